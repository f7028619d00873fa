//! The direct link: a connection of Penstock's own with one receiving link, which hands over each event's bytes.
//!
//! It says to the hub what Microsoft's client says. It reads only when an event is wanted, so what is prefetched waits
//! in the network and not in memory.

mod connection;
mod error;
mod handshake;
mod questions;
mod receiving;
mod request;

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering},
};

use error::Error;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
pub use handshake::Destination;
pub use questions::Questions;
use receiving::Receiving;
use tokio::sync::Mutex;

use super::{target::Target, token::Token};
use crate::{
    api::Problem,
    rules::event::Event,
    worker::{
        memory::{Account, Charge},
        ports::{Attach, Link},
    },
};

const MOST_REDIRECTS: usize = 3;

pub struct DirectLink {
    receiving: Mutex<Receiving>,
    account: Arc<Account>,
    prefetch: AtomicU32,
    frames: AtomicU64,
    target: Target,
}

impl DirectLink {
    pub async fn open(
        mut to: Destination,
        token: &Token,
        target: &Target,
        attach: Attach<'_>,
    ) -> Result<Self, Problem> {
        for _ in 0..=MOST_REDIRECTS {
            match target.in_time(handshake::attach(&to, token, &attach)).await? {
                Ok(receiving) => {
                    return Ok(Self {
                        receiving: Mutex::new(receiving),
                        account: attach.account.clone(),
                        prefetch: attach.prefetch.into(),
                        frames: AtomicU64::default(),
                        target: target.clone(),
                    });
                }
                Err(Error::Redirect(redirect)) => to = to.following(redirect),
                Err(error) => return Err(error.explain(target)),
            }
        }
        Err(target.unreachable("it redirects again and again"))
    }
}

impl Link for DirectLink {
    fn events(&self) -> BoxStream<'_, Result<(Box<Event>, Charge), Problem>> {
        let events = stream::once(self.receiving.lock()).flat_map(move |receiving| {
            stream::unfold(receiving, move |mut receiving| async move {
                let next = receiving.next(&self.account, self.prefetch.load(Ordering::Relaxed), &self.frames).await;
                Some((next.map_err(|error| error.explain(&self.target)), receiving))
            })
        });
        events.boxed()
    }

    fn set_prefetch(&self, count: u32) -> bool {
        self.prefetch.store(count, Ordering::Relaxed);
        true
    }

    fn progress(&self) -> u64 {
        self.frames.load(Ordering::Relaxed)
    }
}
