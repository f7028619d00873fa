//! Keeps one hub partition's events coming, in order and without gaps, across lost and silent links.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use jiff::Timestamp;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    time::sleep,
};

use super::{
    backoff::Backoff,
    clock,
    input::{Blobs, Step, Upstream},
    job::Part,
    reader::{Reader, is_superseded},
    storage::{Source, checkpoint::Holder},
};
use crate::{
    adapters::azure::Hub,
    api::{Problem, Reason},
    rules::{
        event::{Event, Position},
        input::{hub, prefetch},
    },
};

/// A quiet link is checked after these times. Azure allows a namespace 50 such checks a second.
const FIRST_CHECK: Duration = Duration::from_millis(500);
const QUIET: Duration = Duration::from_secs(5);
const LONG_QUIET: Duration = Duration::from_secs(30);

/// The least time between checks while held events wait for one, and between those of a whole service.
const EAGER_CHECK: Duration = Duration::from_millis(500);
const SERVICE_CHECK: Duration = Duration::from_millis(100);
/// Allows for a hub whose clock is behind ours, and for figures that lag.
const SKEW: Duration = Duration::from_secs(1);
/// Of bodies between the feed and the pump.
const BUFFER_BYTES: usize = 1 << 20;
pub const BUFFER_EVENTS: usize = 32;

const NEEDS_THE_STORE: &str = "no events are read until the checkpoint shows that no other reader has taken over";

pub enum Item {
    /// A large one has a permit for its share of `BUFFER_BYTES`.
    Event(Box<Event>, Option<OwnedSemaphorePermit>),
    /// Every event that arrived before the time has a sequence number up to this one.
    Tail(i64, Timestamp),
}

pub struct Feed {
    pub reader: Arc<Reader>,
    pub part: usize,
    pub source: Source,
    pub holder: Holder,
    /// After the last event received.
    pub position: Position,
    /// How far the checkpoint's notes go.
    pub reach: Option<(i64, String)>,
    pub sender: mpsc::Sender<Item>,
    /// The time as of which a held event waits to hear that this hub partition is quiet.
    pub due: watch::Receiver<Option<Timestamp>>,
}

impl Feed {
    /// Ends when the pump does, or with a problem that reattaching cannot cure.
    pub async fn run(mut self, mut upstream: Upstream) -> Option<Problem> {
        let (pump, mut backoff) = (self.sender.clone(), Backoff::default());
        let (buffer, mut largest) = (Arc::new(Semaphore::new(BUFFER_BYTES)), 0);
        loop {
            let before = self.position.sequence;
            let follow = async {
                match &upstream {
                    Upstream::Hub(hub) => self.follow(hub, &mut largest, &buffer).await,
                    Upstream::Blobs(blobs) => self.walk(blobs, &buffer).await,
                }
            };
            let ended = tokio::select! {
                ended = follow => Some(ended.err()),
                () = pump.closed() => None,
            };
            upstream.close().await;
            let problem = ended?.map(|problem| self.with_remedy(problem));
            if problem.as_ref().is_some_and(|problem| matches!(problem.reason, Reason::PositionLost | Reason::Starting))
            {
                return problem;
            }
            if self.position.sequence > before {
                backoff = Backoff::default();
            }
            upstream = tokio::select! {
                result = self.reconnect(problem, &mut backoff) => match result {
                    Ok(upstream) => upstream,
                    Err(problem) => return Some(problem),
                },
                () = pump.closed() => return None,
            };
        }
    }

    /// Only the feed knows which event it is that the hub's client cannot decode.
    fn with_remedy(&self, mut problem: Problem) -> Problem {
        let Part { grant, input, .. } = &self.reader.job.parts[self.part];
        if problem.reason == Reason::EventUnreadable && input.event_hub.is_some() {
            let (arguments, next) = (self.reader.command_arguments(&grant.hub_partition), self.position.sequence + 2);
            problem.message += &match self.reader.on_a_cluster {
                true => format!(", and pass it with: penstock rewind {arguments} --to-sequence {next}"),
                false => {
                    format!(", and pass it by setting the checkpoint's sequencenumber to {} with no offset", next - 1)
                }
            };
        }
        problem
    }

    async fn reconnect(&mut self, mut problem: Option<Problem>, backoff: &mut Backoff) -> Result<Upstream, Problem> {
        let reader = self.reader.clone();
        loop {
            if problem.is_some() {
                reader.seat.intake(self.part, problem);
                sleep(backoff.next()).await;
            }
            // The hub keeps a stale reader out only while its successor is attached; the checkpoint always does.
            let verified = async { self.holder.refresh(&reader.store().await?, None).await };
            problem = match reader.noting_failure(verified.await) {
                Err(problem) if is_superseded(&problem) => return Err(problem),
                Err(problem) => Some(problem.within(NEEDS_THE_STORE)),
                Ok(_) => match Upstream::connect(&reader.credentials, &reader.job.parts[self.part].input).await {
                    Ok((upstream, source)) if source == self.source => return Ok(upstream),
                    Ok((upstream, _)) => {
                        upstream.close().await;
                        return Err(Reason::Starting.because("the Secret now names another hub namespace"));
                    }
                    Err(problem) => Some(problem),
                },
            };
        }
    }

    /// Returns `Ok` to ask for a new connection. `largest` is the size of the largest event on the last one.
    async fn follow(&mut self, hub: &Hub, largest: &mut usize, buffer: &Arc<Semaphore>) -> Result<(), Problem> {
        let reader = self.reader.clone();
        let Part { grant, input, .. } = &reader.job.parts[self.part];
        let (id, start_at, asked) = (&grant.hub_partition.id, input.start_at, Timestamp::now());
        let created = if self.position.enqueued.is_some() { hub.info().await?.created } else { None };
        let partition = hub.partition(id).await?;
        hub::check(&self.position, &partition, created)?;
        self.send(Item::Tail(hub::tail(start_at, &self.position, &partition), asked - SKEW)).await;

        let budget = reader.job.delivery.max_buffered_bytes;
        let count = prefetch::count(budget, std::mem::take(largest));
        let link = hub.attach(id, hub::start(start_at, &self.position), Some(grant.epoch), count).await?;
        let mut events = pin!(link.events());
        let (mut patience, mut confirmed, mut owed) = (FIRST_CHECK, false, false);
        let least = EAGER_CHECK.max(SERVICE_CHECK * reader.job.crowd as u32);
        loop {
            let next = tokio::select! {
                biased;
                event = events.next() => Some(event.unwrap_or_else(|| Err(Reason::HubUnreachable.because("the link ended")))),
                () = quiet(patience.min(hub.time_left()), least, (!owed).then_some(&mut self.due)) => None,
            };
            // Whatever has come is read again on the new connection.
            if hub.time_left().is_zero() {
                return Ok(());
            }
            if let Some(event) = next.transpose()? {
                if event.sequence <= self.position.sequence {
                    continue;
                }
                hub::check_first(&self.position, &event)?;
                // A gap is either retention overtaking the reader, or compaction, which loses nothing.
                if event.sequence > self.position.sequence + 1 && !self.position.is_start() {
                    hub::check(&self.position, &hub.partition(id).await?, created)?;
                }
                *largest = event.body.len().max(*largest);
                if prefetch::count(budget, *largest) < count {
                    return Ok(());
                }
                self.pass_on(event, buffer).await;
                (patience, owed) = (QUIET, false);
            } else {
                let asked = Timestamp::now();
                let tail = hub::tail(start_at, &self.position, &hub.partition(id).await?);
                if owed {
                    return Err(Reason::HubUnreachable.because("the hub has events but sends none; reconnecting"));
                }
                self.send(Item::Tail(tail, asked - SKEW)).await;
                owed = tail > self.position.sequence;
                patience = if owed { LONG_QUIET / 2 } else { (patience * 2).clamp(QUIET, LONG_QUIET) };
            }
            if !std::mem::replace(&mut confirmed, true) {
                reader.seat.intake(self.part, None);
            }
        }
    }

    async fn walk(&mut self, blobs: &Blobs, buffer: &Arc<Semaphore>) -> Result<(), Problem> {
        let (reader, mut walk) = (self.reader.clone(), blobs.walk(&self.position, self.reach.clone())?);
        loop {
            match walk.next().await? {
                Step::Record(event) => self.pass_on(event, buffer).await,
                // A container has no epochs, so only the checkpoint can stop a stale reader.
                Step::Listed => {
                    let verified = async { self.holder.refresh(&reader.store().await?, None).await };
                    reader.noting_failure(verified.await)?;
                    reader.seat.intake(self.part, None);
                }
                Step::CaughtUp(as_of) => {
                    self.send(Item::Tail(self.position.sequence, as_of)).await;
                    reader.seat.intake(self.part, None);
                    sleep(blobs.poll_interval()).await;
                }
            }
        }
    }

    async fn pass_on(&mut self, mut event: Box<Event>, buffer: &Arc<Semaphore>) {
        (self.position.sequence, self.position.enqueued, event.part) =
            (event.sequence, Some(event.enqueued), self.part);
        self.position.offset.clone_from(&event.offset);
        let room = match event.body.len().min(BUFFER_BYTES) {
            small if small <= BUFFER_BYTES / BUFFER_EVENTS => None,
            large => buffer.clone().acquire_many_owned(large as u32).await.ok(),
        };
        self.send(Item::Event(event, room)).await;
    }

    async fn send(&self, item: Item) {
        // If the pump has gone, `run` notices.
        let _ = self.sender.send(item).await;
    }
}

/// Ends after `patience`, or sooner if a check would then release a held event.
async fn quiet(patience: Duration, least: Duration, due: Option<&mut watch::Receiver<Option<Timestamp>>>) {
    let (start, Some(due)) = (Instant::now(), due) else { return sleep(patience).await };
    loop {
        let wanted = due.borrow_and_update().and_then(|time| time.checked_add(SKEW).ok()).map(clock::instant);
        let end = wanted.map_or(start + patience, |time| time.clamp(start + least.min(patience), start + patience));
        tokio::select! {
            () = clock::sleep_until(Some(end)) => return,
            Ok(()) = due.changed() => {}
        }
    }
}
