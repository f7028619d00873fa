//! Receiving with Microsoft's client.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
};

use azure_messaging_eventhubs::{ConsumerClient, EventReceiver, OpenReceiverOptions, StartLocation, StartPosition};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use tokio_util::sync::DropGuard;

use super::{
    message,
    relay::{Passage, Relay},
    target::{self, Target},
};
use crate::{
    api::Problem,
    rules::{event::Event, input::hub::HubPosition},
    worker::{
        memory::Charge,
        ports::{Attach, Link},
    },
};

pub struct SdkLink {
    receiver: EventReceiver,
    passage: Arc<Passage>,
    target: Target,
    /// Lets the relay pass over the events that are on their way, to the hub's farewell.
    wanted: DropGuard,
}

impl SdkLink {
    /// The link is attached when its events are first awaited, so that is where a refusal shows.
    pub async fn open(
        client: &ConsumerClient,
        relay: &Relay,
        target: &Target,
        attach: Attach<'_>,
    ) -> Result<Self, Problem> {
        let (location, inclusive) = match attach.start {
            HubPosition::Earliest => (StartLocation::Earliest, false),
            HubPosition::AfterOffset(offset) => (StartLocation::Offset(offset), false),
            HubPosition::AfterSequence(sequence) => (StartLocation::SequenceNumber(sequence), false),
            HubPosition::From(time) => (StartLocation::EnqueuedTime(time.max(Timestamp::UNIX_EPOCH).into()), true),
        };
        let options = OpenReceiverOptions {
            owner_level: attach.epoch,
            prefetch: Some(attach.prefetch),
            start_position: Some(StartPosition { location, inclusive }),
            receive_timeout: None,
        };
        let receiver = target.call(client.open_receiver_on_partition(attach.id.to_owned(), Some(options))).await?;
        let passage = relay.open(attach.account);
        Ok(Self { receiver, wanted: passage.closed.clone().drop_guard(), passage, target: target.clone() })
    }

    /// Otherwise the client would hand the same link to the next caller.
    pub async fn close(self) {
        drop(self.wanted);
        let _ = self.receiver.close().await;
    }
}

impl Link for SdkLink {
    fn events(&self) -> BoxStream<'_, Result<(Box<Event>, Charge), Problem>> {
        let events = self.receiver.stream_events().map(|received| {
            let received = received.map_err(|error| self.target.explain(&error))?;
            message::event(&received).map(Box::new).zip(self.passage.charge()).ok_or_else(target::unreadable)
        });
        // Nobody has shown that the client cannot panic on what the relay lets through.
        let events =
            AssertUnwindSafe(events).catch_unwind().map(|event| event.unwrap_or_else(|_| Err(target::unreadable())));
        events
            .take_until(self.passage.closed.cancelled())
            .chain(stream::once(async { Err(target::unreadable()) }))
            .boxed()
    }

    fn set_prefetch(&self, _: u32) -> bool {
        false
    }

    fn progress(&self) -> u64 {
        self.passage.frames.load(Ordering::Relaxed)
    }
}
