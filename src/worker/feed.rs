//! Keeps one partition's events coming, across lost connections.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    time::sleep,
};
use tracing::Instrument;

use super::{
    context::{ReaderContext, is_superseded},
    job::GrantedPartition,
    ports::{Input, Interruption, Outlet, Reading},
    status::Intake,
    storage::checkpoint::CheckpointWriter,
    task,
    task::Task,
};
use crate::{
    api::{Problem, Reason},
    rules::{
        delivery::Resume,
        event::Event,
        retry::{Backoff, Retries},
        stored::Source,
    },
};

/// Of bodies between the feed and the pipeline.
const BUFFER_BYTES: usize = 1 << 20;
const BUFFER_EVENTS: usize = 32;

const NEEDS_THE_STORE: &str = "no events are read until the checkpoint shows that no other reader has taken over";

pub enum Item {
    /// A large one has a permit for its share of `BUFFER_BYTES`.
    Event(Box<Event>, Option<OwnedSemaphorePermit>),
    /// Every event that arrived before the time has a sequence number up to this one.
    Tail(i64, Timestamp),
}

/// The pipeline's end of a feed.
pub struct FeedHandle {
    pub source: Source,
    /// Dropping it ends the feed.
    pub items: mpsc::Receiver<Item>,
    /// The other end of [`Reading::due`].
    pub due: watch::Sender<Option<Timestamp>>,
    pub task: Task<Result<(), Interruption>>,
}

pub fn start(
    context: &Arc<ReaderContext>,
    partition: usize,
    input: Box<dyn Input>,
    writer: CheckpointWriter,
    resume: &Resume,
) -> FeedHandle {
    let GrantedPartition { grant, input: spec, .. } = &context.job.partitions[partition];
    let (sender, items) = mpsc::channel(BUFFER_EVENTS);
    let due = watch::Sender::new(None);
    let reading = Reading {
        id: grant.hub_partition.id.clone(),
        epoch: grant.epoch,
        start_at: spec.start_at,
        position: resume.position.clone(),
        noted_through: resume.notes.last_read.clone(),
        max_buffered_bytes: context.job.delivery.max_buffered_bytes,
        largest_event: 0,
        due: due.subscribe(),
        partitions_in_service: context.job.partitions_in_service,
        clock: context.ports.clock.clone(),
    };
    let source = input.source().clone();
    let feed = Feed {
        context: context.clone(),
        partition,
        source: source.clone(),
        writer,
        sender,
        room: Arc::new(Semaphore::new(BUFFER_BYTES)),
        retries: Retries::new(Backoff::USUAL),
    };
    let task = task::spawn(&*context.ports.machine, feed.run(input, reading).in_current_span());
    FeedHandle { source, items, due, task }
}

struct Feed {
    context: Arc<ReaderContext>,
    partition: usize,
    source: Source,
    writer: CheckpointWriter,
    sender: mpsc::Sender<Item>,
    room: Arc<Semaphore>,
    retries: Retries,
}

impl Feed {
    /// Ends when the pipeline does, or with what a new connection cannot cure.
    async fn run(mut self, mut input: Box<dyn Input>, mut reading: Reading) -> Result<(), Interruption> {
        let pipeline = self.sender.clone();
        loop {
            let before = reading.position.sequence;
            let ended = tokio::select! {
                biased;
                () = pipeline.closed() => None,
                ended = input.read(&mut reading, &mut self) => Some(ended),
            };
            input.close().await;
            let problem = match ended {
                None => return Ok(()),
                Some(Ok(())) => None,
                Some(Err(Interruption::Problem(problem))) if problem.reason != Reason::PositionLost => {
                    Some(self.with_remedy(problem, reading.position.sequence))
                }
                Some(Err(interruption)) => return Err(interruption),
            };
            if reading.position.sequence > before {
                self.retries.reset();
            }
            input = tokio::select! {
                biased;
                () = pipeline.closed() => return Ok(()),
                input = self.reconnect(problem) => input?,
            };
        }
    }

    /// Only the feed knows which event it is that the hub's client cannot decode.
    fn with_remedy(&self, mut problem: Problem, last_read: i64) -> Problem {
        let GrantedPartition { grant, input, .. } = &self.context.job.partitions[self.partition];
        if problem.reason == Reason::EventUnreadable && input.event_hub.is_some() {
            let (arguments, unreadable) = (self.context.command_arguments(&grant.hub_partition), last_read + 1);
            problem.message += &match self.context.on_a_cluster {
                true => format!(", and pass it with: penstock rewind {arguments} --to-sequence {}", unreadable + 1),
                false => {
                    format!(", and pass it by setting the checkpoint's sequencenumber to {unreadable} with no offset")
                }
            };
        }
        problem
    }

    async fn reconnect(&mut self, mut problem: Option<Problem>) -> Result<Box<dyn Input>, Interruption> {
        let context = self.context.clone();
        loop {
            if let Some(problem) = problem {
                context.reporter.intake(self.partition, Intake::Stalled(problem));
                sleep(self.retries.next_spread_wait(context.ports.clock.random())).await;
            }
            // The hub keeps a stale reader out only while its successor is attached; the checkpoint always does.
            problem = match self.confirm_claim().await {
                Err(problem) if is_superseded(&problem) => return Err(problem.into()),
                Err(problem) => Some(problem.within(NEEDS_THE_STORE)),
                Ok(()) => match context.ports.connector.input(&context.job.partitions[self.partition].input).await {
                    Ok(input) if *input.source() == self.source => return Ok(input),
                    Ok(input) => {
                        input.close().await;
                        return Err(Interruption::StartOver("the Secret now names another hub namespace"));
                    }
                    Err(problem) => Some(problem),
                },
            };
        }
    }
}

// A send fails only if the pipeline has gone, which `run` notices.
#[async_trait]
impl Outlet for Feed {
    async fn send_event(&mut self, mut event: Box<Event>) {
        event.partition = self.partition;
        let room = match event.body.len().min(BUFFER_BYTES) {
            small if small <= BUFFER_BYTES / BUFFER_EVENTS => None,
            large => self.room.clone().acquire_many_owned(large as u32).await.ok(),
        };
        let _ = self.sender.send(Item::Event(event, room)).await;
    }

    async fn send_tail(&mut self, sequence: i64, as_of: Timestamp) {
        let _ = self.sender.send(Item::Tail(sequence, as_of)).await;
    }

    fn report_flowing(&self) {
        self.context.reporter.intake(self.partition, Intake::Flowing);
    }

    async fn confirm_claim(&mut self) -> Result<(), Problem> {
        let writer = &mut self.writer;
        self.context.with_store(|store| async move { writer.refresh(&*store, None).await.map(drop) }).await
    }
}
