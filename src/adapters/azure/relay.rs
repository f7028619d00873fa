//! Stands between Microsoft's client and the hub, because that client takes in whatever comes, and cannot hang up.
//!
//! Every byte that the hub hears is the client's. In the other direction an event is passed on only when the memory
//! budget has room for it, and only if the client can decode it without great cost in stack or memory.
//!
//! A client that is closed or dropped spins on a whole core until the hub answers its farewell, which a silent hub never
//! does. Dropping the relay ends its connection, so every client has one.

use std::{
    collections::VecDeque,
    io,
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWriteExt, ReadHalf},
    net::{TcpListener, tcp::WriteHalf},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{HubAccess, connection_string::HubCredential, identity, target::Target};
use crate::{
    adapters::amqp::{
        frame::{self, Frame},
        frames::Frames,
        section,
        transfer::{Assembly, Transfer},
        wire::{self, Wire},
    },
    api::Problem,
    worker::memory::{Account, Charge},
};

/// The most that a hub takes, Dedicated ones aside, and its annotations. The client copies an event several times.
const LARGEST: usize = (1 << 20) + (16 << 10);

/// What the relay and the client's link share.
pub struct Passage {
    account: Arc<Account>,
    /// For the events that the client has, in their order.
    charges: Mutex<VecDeque<Charge>>,
    /// No more events are passed on: the next is not for the client, or the link is no longer wanted.
    pub closed: CancellationToken,
    pub frames: AtomicU64,
}

impl Passage {
    /// For the event that the client has just yielded.
    pub fn charge(&self) -> Option<Charge> {
        self.charges.lock().pop_front()
    }
}

pub struct Relay {
    address: SocketAddr,
    next: Arc<Mutex<Option<Arc<Passage>>>>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// A client that reads events must call its links for them `link_name`. `target` learns of the connection's end.
    pub async fn connect(access: &HubAccess, target: &Target, link_name: Option<String>) -> Result<Self, Problem> {
        let route = access.route()?;
        // An identity that cannot sign in is named as that, whatever the network is like.
        if let HubCredential::Identity(identity) = &access.credential {
            identity.token(identity::HUBS).await?;
        }
        let start = async { Self::start(wire::connect(&route).await?, link_name, target.ended.clone()).await };
        target.in_time(start).await?.map_err(|error| target.broken(&error))
    }

    /// Where the client is to connect.
    pub fn endpoint(&self) -> String {
        format!("amqp://{}", self.address)
    }

    async fn start(hub: Wire, link_name: Option<String>, ended: CancellationToken) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, next) = (listener.local_addr()?, Arc::<Mutex<_>>::default());
        let inward = Inward { link_name, next: next.clone(), link: None, ready: BytesMut::new() };
        let run = async move {
            let _ = carry(&listener, hub, inward).await;
            ended.cancel();
            // The port is kept, or a client that connects again might reach another namespace's relay.
            while listener.accept().await.is_ok() {}
            std::future::pending().await
        };
        Ok(Self { address, next, _task: AbortOnDropHandle::new(tokio::spawn(run)) })
    }

    /// For the next link that the client attaches.
    pub fn open(&self, account: &Arc<Account>) -> Arc<Passage> {
        let (charges, closed, frames) = Default::default();
        self.next.lock().insert(Arc::new(Passage { account: account.clone(), charges, closed, frames })).clone()
    }
}

async fn carry(listener: &TcpListener, hub: Wire, inward: Inward) -> io::Result<()> {
    let (mut client, _) = listener.accept().await?;
    client.set_nodelay(true)?;
    let ((mut from_client, to_client), (from_hub, mut to_hub)) = (client.split(), tokio::io::split(hub));
    tokio::select! {
        result = tokio::io::copy(&mut from_client, &mut to_hub) => result.map(drop),
        result = inward.run(Frames::new(from_hub), to_client) => result,
    }
}

struct Inward {
    link_name: Option<String>,
    next: Arc<Mutex<Option<Arc<Passage>>>>,
    link: Option<EventLink>,
    /// To be written to the client. Frames that were read together join it without being copied.
    ready: BytesMut,
}

/// The client gives it a session, and so a channel, of its own.
struct EventLink {
    channel: u16,
    passage: Arc<Passage>,
    assembly: Assembly,
    /// The frames of an event that is not whole yet.
    held: Vec<u8>,
}

impl Inward {
    async fn run(mut self, mut frames: Frames<ReadHalf<Wire>>, mut client: WriteHalf<'_>) -> io::Result<()> {
        loop {
            let Some(frame) = frames.buffered()? else {
                flush(&mut self.ready, &mut client).await?;
                frames.read_more().await?;
                continue;
            };
            let passes = match (Transfer::of(&frame), &mut self.link) {
                (Some(transfer), Some(link)) if transfer.channel == link.channel => {
                    link.admit(&frame, &transfer, &mut self.ready, &mut client).await?
                }
                _ => {
                    self.notice_link(&frame);
                    true
                }
            };
            if passes {
                self.ready.unsplit(frame);
            }
        }
    }

    fn notice_link(&mut self, frame: &[u8]) {
        let Some(link_name) = &self.link_name else { return };
        let Ok(Some(frame)) = Frame::parse(&Bytes::copy_from_slice(&frame[4..])) else { return };
        if frame.code == frame::ATTACH && frame::text(frame.field(0)) == Some(link_name) {
            let (channel, passage) = (frame.channel, self.next.lock().clone());
            self.link =
                passage.map(|passage| EventLink { channel, passage, assembly: Assembly::default(), held: Vec::new() });
        } else if frame.code == frame::END {
            self.link.take_if(|link| link.channel == frame.channel);
        }
    }
}

impl EventLink {
    /// Whether to pass the frame on. If so it ends an event, whose earlier frames have been added to `ready`.
    async fn admit(
        &mut self,
        frame: &[u8],
        transfer: &Transfer<'_>,
        ready: &mut BytesMut,
        client: &mut WriteHalf<'_>,
    ) -> io::Result<bool> {
        let Passage { account, charges, closed, frames } = &*self.passage;
        frames.fetch_add(1, Ordering::Relaxed);
        if self.assembly.least_size(transfer) > LARGEST {
            closed.cancel();
        }
        if closed.is_cancelled() {
            return Ok(false);
        }
        let mut adding = pin!(self.assembly.add(transfer, account));
        let whole = match adding.as_mut().now_or_never() {
            Some(whole) => whole,
            None => {
                // There will be room only when the client has yielded those before.
                flush(ready, client).await?;
                closed.run_until_cancelled(adding).await.flatten()
            }
        };
        match whole {
            Some((message, _)) if !section::is_ordinary(&message) => closed.cancel(),
            Some((_, charge)) => {
                charges.lock().push_back(charge);
                ready.extend_from_slice(&std::mem::take(&mut self.held));
                return Ok(true);
            }
            None if transfer.is_last() => closed.cancel(),
            None => self.held.extend_from_slice(frame),
        }
        Ok(false)
    }
}

async fn flush(ready: &mut BytesMut, client: &mut WriteHalf<'_>) -> io::Result<()> {
    client.write_all(&std::mem::take(ready)).await
}
