//! The blobs below a prefix as an input with one partition.

mod listing;
mod walk;

use std::{pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use listing::Blobs;
use walk::{Step, Walk};

use crate::{
    api::{BlobInput, Problem, Reason, StartAt},
    rules::{
        delivery::Notes,
        event::{Event, Position},
        input::{
            blob_position::{self, BlobPosition},
            hub::{Backlog, HubInfo},
        },
        stored::Source,
    },
    worker::{
        memory::{Account, Charge},
        ports::{ContainerClient, Found, Goal, Input, Interruption, Outlet, Reading, clock},
    },
};

pub struct BlobsInput {
    blobs: Blobs,
    poll_interval: Duration,
    source: Source,
}

impl BlobsInput {
    pub fn new(container: Box<dyn ContainerClient>, spec: &BlobInput, source: Source) -> Self {
        Self {
            blobs: Blobs { container, prefix: spec.prefix.clone() },
            poll_interval: spec.poll_interval.get(),
            source,
        }
    }
}

/// Waits for it, and meanwhile names a stall.
async fn room_for(bytes: usize, account: &Arc<Account>, outlet: &mut dyn Outlet) -> Charge {
    let (mut charge, mut is_stalled) = (pin!(account.charge(bytes)), false);
    loop {
        if let Ok(charge) = tokio::time::timeout(Duration::from_secs(1), &mut charge).await {
            is_stalled.then(|| outlet.report_flowing());
            return charge;
        }
        is_stalled |= account.stall(clock::instant()).map(|stall| outlet.report_stalled(stall)).is_some();
    }
}

#[async_trait]
impl Input for BlobsInput {
    fn source(&self) -> &Source {
        &self.source
    }

    async fn info(&self) -> Result<HubInfo, Problem> {
        self.blobs.horizon().await.map(|_| HubInfo { partitions: vec!["0".to_owned()], created: None })
    }

    async fn first_position(&self, _: &str, start_at: StartAt) -> Result<Position, Problem> {
        Ok(match start_at {
            StartAt::Latest => blob_position::before(self.blobs.horizon().await?),
            StartAt::Time(time) => blob_position::before(time.as_second()),
            StartAt::Earliest | StartAt::Checkpoint => Position::start(),
        })
    }

    async fn bears_out(&self, position: &Position, notes: &Notes) -> Result<bool, Problem> {
        let Some((_, last_read)) = &notes.last_read else { return Ok(true) };
        self.blobs.is_unchanged(&BlobPosition::parse(&position.offset)?, &BlobPosition::parse(last_read)?).await
    }

    async fn read(&self, reading: &mut Reading, outlet: &mut dyn Outlet) -> Result<(), Interruption> {
        let mut walk = Walk::new(&self.blobs, &reading.position, reading.noted_through.clone())?;
        loop {
            match walk.next().await? {
                Step::Record(event) => {
                    let charge = room_for(event.body.len(), &reading.account, outlet).await;
                    reading.pass(&event);
                    outlet.send_event(event, charge).await;
                }
                // A container has no epochs, so only the checkpoint can stop a stale reader.
                Step::Listed => {
                    outlet.confirm_claim().await?;
                    outlet.report_flowing();
                }
                Step::CaughtUp(as_of) => {
                    outlet.send_tail(reading.position.sequence, as_of).await;
                    outlet.report_flowing();
                    tokio::time::sleep(self.poll_interval).await;
                }
            }
        }
    }

    async fn backlog(
        &self,
        _: &str,
        _: StartAt,
        position: &Position,
        _: Option<Timestamp>,
    ) -> Result<Backlog, Problem> {
        self.blobs.backlog(position).await
    }

    async fn event(
        &self,
        _: &str,
        position: &Position,
        sequence: i64,
        _: Option<i64>,
    ) -> Result<Option<Event>, Problem> {
        if sequence <= position.sequence {
            return Ok(None);
        }
        let mut walk = Walk::new(&self.blobs, position, None)?;
        loop {
            match walk.next().await {
                Ok(Step::Record(event)) if event.sequence >= sequence => return Ok(Some(*event)),
                Ok(Step::Record(_) | Step::Listed) => {}
                Ok(Step::CaughtUp(_)) | Err(Interruption::StartOver(_)) => return Ok(None),
                Err(Interruption::Problem(problem)) => return Err(problem),
            }
        }
    }

    async fn seek(&self, _: &str, goal: Goal, _: StartAt, _: Option<i64>) -> Result<Found, Problem> {
        let position = match goal {
            Goal::Earliest => Position::start(),
            Goal::Latest => blob_position::before(self.blobs.horizon().await?),
            Goal::Time(time) => blob_position::before(time.as_second().min(self.blobs.horizon().await?)),
            Goal::Sequence(_) => {
                return Err(Reason::InvalidSpec.because("blobs cannot be found by number; give a time"));
            }
        };
        Ok(Found { position, next: None })
    }

    async fn close(self: Box<Self>) {}
}
