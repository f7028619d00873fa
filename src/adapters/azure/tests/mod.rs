//! Both receivers against the local hub, with a tap on the wire between.

mod closing;
mod direct;
mod pool;
mod receivers;

use std::{net::SocketAddr, sync::Arc};

use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use serde_amqp::Value;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use super::{Hub, HubAccess};
use crate::{
    adapters::amqp::{
        frame::{self, Frame},
        frames::Frames,
    },
    api::Problem,
    devhub::{self, Namespace, Settings},
    rules::{event::Event, input::hub::HubPosition, memory::Budget},
    worker::{
        memory::Memory,
        ports::{Attach, HubClient, Link},
    },
};

/// Changes the fields of a frame from the hub, given its code.
type Edit = Arc<dyn Fn(u64, &mut Vec<Value>) + Send + Sync>;

struct Tapped {
    namespace: Arc<Namespace>,
    address: SocketAddr,
    /// For each connection: the frames that the client has sent.
    said: watch::Sender<Vec<Vec<Bytes>>>,
}

impl Tapped {
    async fn start(edit: impl Fn(u64, &mut Vec<Value>) + Send + Sync + 'static) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let namespace = Arc::new(Namespace::new(vec!["orders:1".parse().unwrap()], Settings::default()));
        let (hub, tap) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (hub_address, address) = (hub.local_addr().unwrap(), tap.local_addr().unwrap());
        let (said, edit): (_, Edit) = (watch::Sender::new(Vec::new()), Arc::new(edit));
        tokio::spawn(devhub::serve(hub, namespace.clone()));
        let shared = said.clone();
        tokio::spawn(async move {
            for index in 0.. {
                let (client, hub) = (tap.accept().await.unwrap().0, TcpStream::connect(hub_address).await.unwrap());
                client.set_nodelay(true).and(hub.set_nodelay(true)).unwrap();
                let ((from_client, to_client), (from_hub, to_hub)) = (client.into_split(), hub.into_split());
                let (said, edit) = (shared.clone(), edit.clone());
                said.send_modify(|said| said.push(Vec::new()));
                let record = move |frame: Bytes| {
                    said.send_modify(|said| said[index].push(frame.clone()));
                    frame
                };
                tokio::spawn(carry(from_client, to_hub, record));
                tokio::spawn(carry(from_hub, to_client, move |frame| edited(frame, &edit)));
            }
        });
        Self { namespace, address, said }
    }

    async fn connect(&self, receiver: &str) -> Hub {
        connect(self.address, receiver).await.unwrap()
    }

    /// What the client has said on its newest connection, heartbeats aside.
    fn last_said(&self) -> Vec<Frame> {
        self.said.borrow().last().unwrap().iter().filter_map(parse).collect()
    }
}

async fn connect(address: SocketAddr, receiver: &str) -> Result<Hub, Problem> {
    // By name, so that the namespace's host can be told from the relay's.
    let address = format!("localhost:{}", address.port());
    let access = HubAccess::parse(&devhub::connection_string(address, devhub::DEFAULT_KEY)).unwrap();
    let spec = json!({"name": "orders", "consumerGroup": "$Default", "receiver": receiver});
    Hub::connect(&access, &serde_json::from_value(spec).unwrap()).await
}

async fn carry(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    change: impl Fn(Bytes) -> Bytes,
) -> std::io::Result<()> {
    let mut frames = Frames::new(from);
    loop {
        to.write_all(&change(frames.next().await?)).await?;
    }
}

fn parse(frame: &Bytes) -> Option<Frame> {
    Frame::parse(&frame.slice(4..)).ok().flatten()
}

fn edited(bytes: Bytes, edit: &Edit) -> Bytes {
    let Some(frame) = parse(&bytes) else { return bytes };
    let mut fields: Vec<_> =
        (0..if frame.code == frame::DETACH { 3 } else { 14 }).map(|at| frame.field(at).clone()).collect();
    let before = fields.clone();
    edit(frame.code, &mut fields);
    if fields == before {
        return bytes;
    }
    let mut out = BytesMut::new();
    frame::write(&mut out, frame.channel, frame.code, fields, &frame.payload);
    out.freeze()
}

async fn attach(hub: &Hub, id: &str, start: HubPosition, prefetch: u32) -> Result<Box<dyn Link>, Problem> {
    let account = &Memory::new(Budget::within(None)).open_account();
    hub.attach(Attach { id, start, epoch: Some(7), prefetch, account, direct: false }).await
}

/// Up to `count`, or to the first problem.
async fn take(link: &dyn Link, count: usize) -> Result<Vec<Event>, Problem> {
    futures::TryStreamExt::try_collect(link.events().take(count).map(|next| next.map(|(event, _)| *event))).await
}
