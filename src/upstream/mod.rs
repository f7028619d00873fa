//! What an input reads: a hub, or blobs that are made to look like a hub with one partition.

mod blobs;
mod mark;
mod records;
pub mod resume;

use std::pin::pin;

pub use blobs::{Blobs, Step};
use futures::StreamExt;
pub use mark::record_id;

use crate::{
    api::{Input, Problem, Reason, StartAt},
    azure::{Hub, Start},
    credentials::Credentials,
    delivery::Notes,
    event::{Event, Position},
    store::Source,
};

/// One connection. After any error, close it and make another.
pub enum Upstream {
    Hub(Box<Hub>),
    Blobs(Box<Blobs>),
}

impl Upstream {
    pub async fn connect(credentials: &Credentials, input: &Input) -> Result<(Self, Source), Problem> {
        if let Some(spec) = &input.event_hub {
            let access = credentials.hub(spec).await?;
            let hub = Hub::connect(&access, &spec.name, &spec.consumer_group).await?;
            return Ok((Self::Hub(Box::new(hub)), Source::new(&access, spec)));
        }
        let spec = input.blobs.as_ref().ok_or_else(|| Reason::InvalidSpec.because("write eventHub or blobs"))?;
        let container = credentials.container(&spec.connection_secret_ref, &spec.container).await?;
        let source = Source {
            namespace: container.host.clone(),
            hub: spec.container.clone(),
            consumer_group: spec.consumer_group.clone(),
        };
        Ok((Self::Blobs(Box::new(Blobs::new(container, spec))), source))
    }

    pub async fn partitions(&self) -> Result<Vec<String>, Problem> {
        match self {
            Self::Hub(hub) => Ok(hub.info().await?.partitions),
            Self::Blobs(blobs) => blobs.horizon().await.map(|_| vec!["0".to_owned()]),
        }
    }

    /// The position to store when there is no checkpoint. The inner error matters only if there is none.
    pub async fn first_position(&self, id: &str, start_at: StartAt) -> Result<Result<Position, Problem>, Problem> {
        Ok(match (self, start_at) {
            (_, StartAt::Checkpoint) => Err(Reason::CheckpointMissing.because(
                "there is no checkpoint and startAt is Checkpoint; check the container and consumer group, or change startAt",
            )),
            (_, StartAt::Earliest) | (Self::Hub(_), StartAt::Time(_)) => Ok(Position::start()),
            // It is resolved here, once: a reconnection must not move it.
            (Self::Hub(hub), StartAt::Latest) => Ok(hub.partition(id).await?.last),
            (Self::Blobs(blobs), StartAt::Latest) => Ok(mark::before(blobs.horizon().await?)),
            (Self::Blobs(_), StartAt::Time(time)) => Ok(mark::before(time.as_second())),
        })
    }

    /// Whether the sequence numbers in the notes still mean the same events. In a hub they always do.
    pub async fn bears_out(&self, position: &Position, notes: &Notes) -> Result<bool, Problem> {
        match (self, &notes.reach) {
            (Self::Blobs(blobs), Some((_, reach))) => blobs.is_unchanged(position, reach).await,
            _ => Ok(true),
        }
    }

    /// The events beyond the position. A blob counts as one.
    pub async fn backlog(&self, id: &str, position: &Position) -> Result<i64, Problem> {
        match self {
            Self::Hub(hub) => {
                let partition = hub.partition(id).await?;
                Ok(partition
                    .last
                    .sequence
                    .saturating_sub(position.sequence.max(partition.first.saturating_sub(1)))
                    .max(0))
            }
            Self::Blobs(blobs) => blobs.count_after(position).await,
        }
    }

    /// One event beyond the position, if it is still there.
    pub async fn event(
        &self,
        id: &str,
        position: &Position,
        sequence: i64,
        epoch: i64,
    ) -> Result<Option<Event>, Problem> {
        match self {
            Self::Hub(hub) if hub.partition(id).await?.first > sequence => Ok(None),
            Self::Hub(hub) => {
                let before = Position { sequence: sequence.saturating_sub(1), offset: String::new(), enqueued: None };
                let link = hub.attach(id, Start::After(&before), epoch, 1).await?;
                let first = pin!(link.events()).next().await.transpose()?;
                Ok(first.filter(|event| event.sequence == sequence))
            }
            Self::Blobs(blobs) => {
                let mut walk = blobs.walk(position, None)?;
                loop {
                    match walk.next().await? {
                        Step::Record(event) if event.sequence == sequence => return Ok(Some(*event)),
                        Step::CaughtUp(_) => return Ok(None),
                        Step::Record(_) | Step::Listed => {}
                    }
                }
            }
        }
    }

    pub async fn close(self) {
        if let Self::Hub(hub) = self {
            hub.close().await;
        }
    }
}
