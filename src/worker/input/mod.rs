//! What an input reads: a hub, or blobs that are made to look like a hub with one partition.

mod blobs;
pub mod seek;

pub use blobs::{Blobs, Step};
use jiff::Timestamp;

use super::storage::Source;
pub use crate::rules::input::blob_position::record_id;
use crate::{
    adapters::{
        azure::{Hub, HubInfo, Start},
        credentials::Credentials,
    },
    api::{Input, Problem, Reason, StartAt},
    rules::{
        delivery::Notes,
        event::{Event, Position},
        input::{blob_position, hub},
    },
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
        let container = credentials.container(&spec.account, &spec.container).await?;
        let source = Source {
            namespace: container.host.clone(),
            hub: spec.container.clone(),
            consumer_group: spec.consumer_group.clone(),
        };
        Ok((Self::Blobs(Box::new(Blobs::new(container, spec))), source))
    }

    pub async fn info(&self) -> Result<HubInfo, Problem> {
        match self {
            Self::Hub(hub) => hub.info().await,
            Self::Blobs(blobs) => {
                blobs.horizon().await.map(|_| HubInfo { partitions: vec!["0".to_owned()], created: None })
            }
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
            (Self::Blobs(blobs), StartAt::Latest) => Ok(blob_position::before(blobs.horizon().await?)),
            (Self::Blobs(_), StartAt::Time(time)) => Ok(blob_position::before(time.as_second())),
        })
    }

    /// Whether the sequence numbers in the notes still mean the same events. In a hub they always do.
    pub async fn bears_out(&self, position: &Position, notes: &Notes) -> Result<bool, Problem> {
        match (self, &notes.reach) {
            (Self::Blobs(blobs), Some((_, reach))) => blobs.is_unchanged(position, reach).await,
            _ => Ok(true),
        }
    }

    pub async fn backlog(
        &self,
        id: &str,
        start_at: StartAt,
        position: &Position,
        created: Option<Timestamp>,
    ) -> Result<hub::Backlog, Problem> {
        match self {
            Self::Hub(hub) => Ok(hub::backlog(start_at, position, &hub.partition(id).await?, created)),
            Self::Blobs(blobs) => blobs.backlog(position).await,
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
                let first = hub.peek(id, Start::After(&Position::before(sequence)), Some(epoch)).await?;
                Ok(Some(first).filter(|event| event.sequence == sequence))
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
