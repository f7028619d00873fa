//! Keeps one partition's events coming, across lost connections.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tracing::Instrument;

use super::{
    context::{ReaderContext, is_superseded},
    job::GrantedPartition,
    memory::{Account, Charge},
    ports::{Input, Interruption, Learned, Outlet, Reading, room_for},
    status::Intake,
    storage::checkpoint::CheckpointWriter,
    task,
    task::Task,
};
use crate::{
    api::{Decode, Problem, Reason},
    rules::{
        decode::events_of,
        delivery::{Notes, Progress, Resume},
        event::Event,
        retry::{Backoff, Retries},
        stored::Source,
    },
};

/// Between the feed and the pipeline. The account bounds their bytes.
const BUFFER_EVENTS: usize = 128;

const NEEDS_THE_STORE: &str = "no events are read until the checkpoint shows that no other reader has taken over";

pub enum Item {
    Event(Box<Event>, Charge),
    Progress(Progress),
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
    pub account: Arc<Account>,
    pub task: Task<Result<(), Interruption>>,
}

pub fn start(
    context: &Arc<ReaderContext>,
    partition: usize,
    input: Box<dyn Input>,
    writer: &CheckpointWriter,
    resume: &Resume,
) -> FeedHandle {
    let GrantedPartition { grant, input: spec, .. } = &context.job.partitions[partition];
    let (sender, items) = mpsc::channel(BUFFER_EVENTS);
    let decodes = spec.hub_decode().is_some();
    let account = if decodes { context.memory.open_account_for_records() } else { context.memory.open_account() };
    let due = watch::Sender::new(None);
    let reading = Reading {
        id: grant.hub_partition.id.clone(),
        epoch: grant.epoch,
        start_at: spec.start_at,
        position: resume.position.clone(),
        notes: Notes { state: None, ..resume.notes.clone() },
        max_buffered_bytes: context.job.delivery.max_buffered_bytes.0,
        // Records could never be charged to an account that the events behind them have filled.
        account: if decodes { context.memory.open_account() } else { account.clone() },
        learned: Learned { hub_seen: writer.hub_seen(), ..Learned::default() },
        due: due.subscribe(),
        partitions_in_service: context.job.partitions_in_service,
        clock: context.ports.clock.clone(),
    };
    let source = input.source().clone();
    let feed = Feed {
        context: context.clone(),
        partition,
        source: source.clone(),
        writer: writer.twin(),
        sender,
        decoding: decodes.then(|| Arc::new((spec.decode.clone(), account.clone()))),
        retries: Retries::new(Backoff::USUAL),
    };
    let task = task::spawn(&*context.ports.machine, feed.run(input, reading).in_current_span());
    FeedHandle { source, items, due, account, task }
}

struct Feed {
    context: Arc<ReaderContext>,
    partition: usize,
    source: Source,
    writer: CheckpointWriter,
    sender: mpsc::Sender<Item>,
    /// With the account of the records.
    decoding: Option<Arc<(Decode, Arc<Account>)>>,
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
                Some(Err(Interruption::Problem(problem))) if problem.reason != Reason::PositionLost => Some(problem),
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

    /// `charge` is the whole event's, which is kept until its last record has gone.
    async fn send_decoded(&mut self, mut event: Box<Event>, charge: Charge, decode: &Decode, account: &Arc<Account>) {
        let body = std::mem::take(&mut event.body);
        let _charge = decode.makes_records().then_some(charge);
        for record in events_of(&event, &body, decode) {
            let room = room_for(&record, account, self).await;
            let _ = self.sender.send(Item::Event(Box::new(record), room)).await;
        }
        if decode.makes_records() {
            self.send_progress(Progress::Passed(event.position())).await;
        }
    }

    async fn reconnect(&mut self, mut problem: Option<Problem>) -> Result<Box<dyn Input>, Interruption> {
        let context = self.context.clone();
        loop {
            if let Some(problem) = problem {
                let wait = self.retries.next_wait_after(problem.reason, context.ports.clock.random());
                context.reporter.intake(self.partition, Intake::Stalled(problem));
                sleep(wait).await;
            }
            // The hub keeps a stale reader out only while its successor is attached; the checkpoint always does.
            problem = match self.confirm_claim().await {
                Err(problem) if is_superseded(&problem) => return Err(problem.into()),
                Err(problem) => Some(problem.within(NEEDS_THE_STORE)),
                Ok(()) => match context.ports.connector.input(&context.job.partitions[self.partition].input).await {
                    Ok(input) if *input.source() == self.source => return Ok(input),
                    Ok(input) => {
                        input.close().await;
                        return Err(Interruption::StartOver(
                            "the Secret now names another hub namespace or storage account",
                        ));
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
    async fn send_event(&mut self, mut event: Box<Event>, charge: Charge) {
        event.partition = self.partition;
        match self.decoding.clone().as_deref() {
            Some((decode, account)) => Box::pin(self.send_decoded(event, charge, decode, account)).await,
            None => _ = self.sender.send(Item::Event(event, charge)).await,
        }
    }

    async fn send_progress(&mut self, progress: Progress) {
        let _ = self.sender.send(Item::Progress(progress)).await;
    }

    async fn send_tail(&mut self, sequence: i64, as_of: Timestamp) {
        let _ = self.sender.send(Item::Tail(sequence, as_of)).await;
    }

    fn report_flowing(&self) {
        self.context.reporter.intake(self.partition, Intake::Flowing);
    }

    fn report_stalled(&self, problem: Problem) {
        self.context.reporter.intake(self.partition, Intake::Stalled(problem));
    }

    async fn confirm_claim(&mut self) -> Result<(), Problem> {
        let writer = &mut self.writer;
        self.context.with_store(|store| async move { writer.refresh(&*store, None).await.map(drop) }).await
    }
}
