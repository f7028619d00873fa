//! Keeps one hub partition's events coming, in order and without gaps, across lost and silent links.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{sleep, timeout},
};

use super::{
    prefetch::Prefetch,
    reader::{Backoff, Reader, is_superseded},
    resume,
};
use crate::{
    api::{Problem, Reason},
    azure::Hub,
    event::{Event, Position},
    store::{Source, checkpoint::Holder},
};

/// A quiet link is checked after these times. Azure allows a namespace 50 such checks a second.
const FIRST_CHECK: Duration = Duration::from_millis(500);
const QUIET: Duration = Duration::from_secs(5);
const LONG_QUIET: Duration = Duration::from_secs(30);

/// Of bodies between the feed and the pump.
const BUFFER_BYTES: usize = 1 << 20;

pub enum Item {
    /// The permit is its share of `BUFFER_BYTES`.
    Event(Event, Option<OwnedSemaphorePermit>),
    /// The hub's last sequence number.
    Tail(i64),
}

pub struct Feed {
    pub reader: Arc<Reader>,
    pub source: Source,
    pub holder: Holder,
    /// After the last event received.
    pub position: Position,
    pub sender: mpsc::Sender<Item>,
}

impl Feed {
    /// Ends when the pump does, or with a problem that reattaching cannot cure.
    pub async fn run(mut self, mut hub: Hub) -> Option<Problem> {
        let (pump, mut backoff, mut prefetch) = (self.sender.clone(), Backoff::default(), Prefetch::default());
        let buffer = Arc::new(Semaphore::new(BUFFER_BYTES));
        loop {
            let before = self.position.sequence;
            let ended = tokio::select! {
                ended = self.follow(&hub, &mut prefetch, &buffer) => Some(ended.err()),
                () = pump.closed() => None,
            };
            hub.close().await;
            let problem = ended?;
            if problem.as_ref().is_some_and(|problem| problem.reason == Reason::PositionLost) {
                return problem;
            }
            if self.position.sequence > before {
                backoff = Backoff::default();
            }
            hub = tokio::select! {
                result = self.reconnect(problem, &mut backoff) => match result {
                    Ok(hub) => hub,
                    Err(problem) => return Some(problem),
                },
                () = pump.closed() => return None,
            };
        }
    }

    async fn reconnect(&mut self, mut problem: Option<Problem>, backoff: &mut Backoff) -> Result<Hub, Problem> {
        let reader = self.reader.clone();
        loop {
            if problem.is_some() {
                reader.seat.intake(problem);
                sleep(backoff.next()).await;
            }
            // The hub keeps a stale reader out only while its successor is attached; the checkpoint always does.
            let verified = async { self.holder.refresh(&reader.store().await?, None).await };
            problem = match reader.noting_failure(verified.await) {
                Err(problem) if is_superseded(&problem) => return Err(problem),
                Err(problem) => Some(problem),
                Ok(_) => match reader.connect().await {
                    Ok((hub, source)) if source == self.source => return Ok(hub),
                    Ok((hub, _)) => {
                        hub.close().await;
                        return Err(Reason::Starting.because("the Secret now names another hub namespace"));
                    }
                    Err(problem) => Some(problem),
                },
            };
        }
    }

    /// Returns `Ok` to ask for a new connection.
    async fn follow(&mut self, hub: &Hub, prefetch: &mut Prefetch, buffer: &Arc<Semaphore>) -> Result<(), Problem> {
        let reader = self.reader.clone();
        let (id, start_at) = (&reader.job.grant.hub_partition.id, reader.job.input.start_at);
        let created = if self.position.enqueued.is_some() { hub.info().await?.created } else { None };
        let partition = hub.partition(id).await?;
        resume::check(&self.position, &partition, created)?;
        self.send(Item::Tail(resume::tail(start_at, &self.position, &partition))).await;

        let link =
            hub.attach(id, resume::start(start_at, &self.position), reader.job.grant.epoch, prefetch.count()).await?;
        let mut events = pin!(link.events());
        let (mut patience, mut confirmed, mut owed) = (FIRST_CHECK, false, false);
        loop {
            if let Ok(event) = timeout(patience, events.next()).await {
                let event = event.unwrap_or_else(|| Err(Reason::HubUnreachable.because("the link ended")))?;
                if event.sequence <= self.position.sequence {
                    continue;
                }
                resume::check_first(&self.position, &event)?;
                // A gap is either retention overtaking the reader, or compaction, which loses nothing.
                if event.sequence > self.position.sequence + 1 && !self.position.is_start() {
                    if hub.is_old() {
                        return Ok(());
                    }
                    resume::check(&self.position, &hub.partition(id).await?, created)?;
                }
                self.position = event.position();
                let size = event.body.len();
                let permit = buffer.clone().acquire_many_owned(size.min(BUFFER_BYTES) as u32).await.ok();
                self.send(Item::Event(event, permit)).await;
                if prefetch.observe(size) {
                    return Ok(());
                }
                (patience, owed) = (QUIET, false);
            } else if hub.is_old() {
                return Ok(());
            } else {
                let tail = resume::tail(start_at, &self.position, &hub.partition(id).await?);
                if owed {
                    return Err(Reason::HubUnreachable.because("the hub has events but sends none; reconnecting"));
                }
                self.send(Item::Tail(tail)).await;
                owed = tail > self.position.sequence;
                patience = if owed { LONG_QUIET / 2 } else { (patience * 2).clamp(QUIET, LONG_QUIET) };
            }
            if !std::mem::replace(&mut confirmed, true) {
                reader.seat.intake(None);
            }
        }
    }

    async fn send(&self, item: Item) {
        // If the pump has gone, `run` notices.
        let _ = self.sender.send(item).await;
    }
}
