//! Claiming and writing a checkpoint, fenced by epoch.

use super::read::{in_other_spellings, read};
use crate::{
    api::{Problem, Reason},
    rules::{
        delivery::Notes,
        event::Position,
        stored::{
            Source,
            checkpoint::{Checkpoint, Claim, encode, name},
        },
    },
    worker::ports::{Precondition, Store},
};

/// A write that meets this many conflicts in a row gives up until its caller tries again.
const CONFLICTS: usize = 4;

/// One reader's hold on the checkpoint of one hub partition.
#[derive(Clone)]
pub struct CheckpointWriter {
    source: Source,
    partition: String,
    claim: Claim,
    expected: Precondition,
}

impl CheckpointWriter {
    pub fn new(source: Source, partition: &str, claim: Claim) -> Self {
        Self { source, partition: partition.to_owned(), claim, expected: Precondition::Absent }
    }

    fn name(&self) -> String {
        name(&self.source.path(), &self.partition)
    }

    /// Writes this reader's epoch, and returns what to resume from. `start` is used if there is no position.
    pub async fn claim(
        &mut self,
        store: &dyn Store,
        take_over_from: Option<&str>,
        start: Result<Position, Problem>,
    ) -> Result<(Position, Notes), Problem> {
        for _ in 0..CONFLICTS {
            let found = match self.refresh(store, take_over_from).await? {
                Some(checkpoint) => Some(checkpoint),
                None => in_other_spellings(store, &self.source, &self.partition).await?,
            };
            let (position, notes) = match found {
                Some(Checkpoint { position: Some(position), notes, .. }) => (position, notes),
                _ => (start.clone()?, Notes::default()),
            };
            if self.try_write(store, &position, &notes).await? {
                return Ok((position, notes));
            }
        }
        Err(self.contended())
    }

    /// Reads the checkpoint again, and fails if it is no longer this reader's to write.
    pub async fn refresh(
        &mut self,
        store: &dyn Store,
        take_over_from: Option<&str>,
    ) -> Result<Option<Checkpoint>, Problem> {
        let (checkpoint, version) = read(store, &self.name()).await?.unzip();
        checkpoint.iter().try_for_each(|checkpoint| checkpoint.admit(&self.claim, take_over_from))?;
        self.expected = version.map_or(Precondition::Absent, Precondition::Version);
        Ok(checkpoint)
    }

    /// A conflict that is no higher claim comes from our own write whose reply was lost, or from another client.
    pub async fn write(&mut self, store: &dyn Store, position: &Position, notes: &Notes) -> Result<(), Problem> {
        for _ in 0..CONFLICTS {
            if self.try_write(store, position, notes).await? {
                return Ok(());
            }
            self.refresh(store, None).await?;
        }
        Err(self.contended())
    }

    async fn try_write(&mut self, store: &dyn Store, position: &Position, notes: &Notes) -> Result<bool, Problem> {
        let (metadata, body) = encode(position, notes, &self.claim);
        let version = store.put(&self.name(), &metadata, &body, &self.expected).await?;
        Ok(version.map(|version| self.expected = Precondition::Version(version)).is_some())
    }

    fn contended(&self) -> Problem {
        Reason::StoreUnreachable
            .because(format!("something else keeps writing {}; stop other users of the consumer group", self.name()))
    }
}
