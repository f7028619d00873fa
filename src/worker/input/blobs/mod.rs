//! The blobs below a prefix as an input with one partition.

mod ahead;
mod decoder;
mod listing;
mod stream;
#[cfg(test)]
mod tests;
mod walk;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use listing::Blobs;
use parking_lot::Mutex;
use walk::{Step, Unread, Walk};

use crate::{
    api::{BlobInput, Decode, Problem, Reason, StartAt},
    rules::{
        delivery::{Notes, Progress},
        event::{Event, Position},
        input::{
            blob_position,
            hub::{Backlog, HubInfo},
        },
        stored::Source,
    },
    worker::ports::{Background, ContainerClient, Found, Goal, Input, Interruption, Outlet, Reading, room_for},
};

pub struct BlobsInput {
    blobs: Blobs,
    poll_interval: Duration,
    source: Source,
    /// The listing that has borne out the checkpoint's notes. What they speak of is read by no other.
    confirmed: Mutex<Option<Unread>>,
}

impl BlobsInput {
    pub fn new(
        container: Arc<dyn ContainerClient>,
        spec: &BlobInput,
        decode: &Decode,
        source: Source,
        background: Background,
    ) -> Self {
        Self {
            blobs: Blobs { container, prefix: spec.prefix.clone(), decode: decode.clone(), background },
            poll_interval: spec.poll_interval.get(),
            source,
            confirmed: Mutex::default(),
        }
    }

    async fn follow(
        &self,
        walk: &mut Walk<'_>,
        reading: &mut Reading,
        outlet: &mut dyn Outlet,
    ) -> Result<(), Interruption> {
        let mut is_flowing = false;
        loop {
            match walk.next().await? {
                Step::Archived(event) if !reading.notes.done.contains(event.sequence) => {
                    let remedy = "set its tier to Hot or Cool, and reading goes on once it is rehydrated; or on a \
                                  cluster pass it with `penstock skip`";
                    return Err(Reason::EventUnreadable
                        .because(format!("{}; {remedy}", event.fault.unwrap_or_default()))
                        .into());
                }
                Step::Record(event) | Step::Archived(event) => {
                    // Not before, or a blob that cannot be read would end its own stall at each try.
                    if !std::mem::replace(&mut is_flowing, true) {
                        outlet.report_flowing();
                    }
                    let charge = room_for(&event, &reading.account, outlet).await;
                    reading.pass(&event);
                    outlet.send_event(event, charge).await;
                }
                Step::Progress(progress) => {
                    if let Progress::Passed(position) = &progress {
                        reading.position = position.clone();
                    }
                    outlet.send_progress(progress).await;
                }
                // A container has no epochs, so only the checkpoint can stop a stale reader.
                Step::Listed => outlet.confirm_claim().await?,
                Step::CaughtUp(as_of) => {
                    outlet.send_tail(reading.position.sequence, as_of).await;
                    outlet.report_flowing();
                    tokio::time::sleep(self.poll_interval).await;
                }
            }
        }
    }

    /// The first record or archived blob that `is_wanted`, up to a sequence number.
    async fn search(
        &self,
        (position, notes): (&Position, &Notes),
        last: i64,
        is_wanted: impl Fn(&Step) -> bool,
    ) -> Result<Option<Event>, Problem> {
        let mut walk = Walk::new(&self.blobs, position, notes)?;
        let confirmed = self.confirmed.lock().take();
        walk.begin(match confirmed {
            Some(unread) => unread,
            None => walk.list().await?,
        });
        loop {
            match walk.next().await.map(|step| (is_wanted(&step), step)) {
                Ok((true, Step::Record(event) | Step::Archived(event))) => return Ok(Some(*event)),
                Ok((_, Step::Record(event) | Step::Archived(event))) if event.sequence >= last => return Ok(None),
                Ok((_, Step::CaughtUp(_))) | Err(Interruption::StartOver(_)) => return Ok(None),
                Ok(_) => {}
                Err(Interruption::Problem(problem)) => return Err(problem),
            }
        }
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
        let walk = Walk::new(&self.blobs, position, notes)?;
        if !walk.is_among_noted() {
            return Ok(true);
        }
        let confirmed = walk.confirm_notes().await?;
        self.confirmed.lock().clone_from(&confirmed);
        Ok(confirmed.is_some())
    }

    async fn read(&self, reading: &mut Reading, outlet: &mut dyn Outlet) -> Result<(), Interruption> {
        let mut walk = Walk::new(&self.blobs, &reading.position, &reading.notes)?;
        let confirmed = self.confirmed.lock().take();
        confirmed.into_iter().for_each(|unread| walk.begin(unread));
        let ended = self.follow(&mut walk, reading, outlet).await;
        reading.notes.appends = walk.appends;
        ended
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
        from: (&Position, &Notes),
        sequence: i64,
        _: Option<i64>,
    ) -> Result<Option<Event>, Problem> {
        if sequence <= from.0.sequence {
            return Ok(None);
        }
        let is_it =
            |step: &Step| matches!(step, Step::Record(event) | Step::Archived(event) if event.sequence >= sequence);
        self.search(from, sequence, is_it).await
    }

    async fn obstacle(&self, from: (&Position, &Notes), read: i64) -> Result<Option<Event>, Problem> {
        let is_it = |step: &Step| matches!(step, Step::Archived(event) if !from.1.done.contains(event.sequence));
        self.search(from, read.saturating_add(1), is_it).await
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
