//! The snapshots of a hub partition's state.

use tracing::warn;

use super::read::{MAX_BODY, get};
use crate::{
    api::{Problem, Reason},
    rules::{
        state::{Saved, Table},
        stored::{
            Metadata,
            state::{Base, StoredState, read_snapshot},
        },
    },
    worker::ports::{Precondition, Store},
};

/// A running reader may replace a snapshot between the reading of its checkpoint and its own.
const READS: usize = 5;
const LISTED: u32 = 100;

/// Those of one hub partition.
pub struct Snapshots<'a> {
    store: &'a dyn Store,
    prefix: String,
}

impl<'a> Snapshots<'a> {
    pub fn new(store: &'a dyn Store, path: &str, partition: &str) -> Self {
        Self { store, prefix: crate::rules::stored::state::prefix(path, partition) }
    }

    pub async fn open(&self, stored: StoredState) -> Result<(Saved, Base), Problem> {
        let Some(snapshot) = &stored.snapshot else { return Ok(stored.open(Table::default())) };
        let name = format!("{}{snapshot}", self.prefix);
        let table = self.store.get(&name, MAX_BODY).await?.and_then(|blob| read_snapshot(&blob.body?));
        let remedy = "restore it, or on a cluster go on without it with penstock rewind --clear-state";
        let missing = || Reason::CheckpointUnreadable.because(format!("state {name} is missing or damaged; {remedy}"));
        Ok(stored.open(table.ok_or_else(missing)?))
    }

    /// Its name comes from its body, so one that is there already is the same.
    pub async fn put(&self, snapshot: &str, body: &str) -> Result<(), Problem> {
        let metadata = Metadata::from([("penstockversion".to_owned(), "1".to_owned())]);
        self.store.put(&format!("{}{snapshot}", self.prefix), &metadata, body, &Precondition::Absent).await.map(drop)
    }

    /// For when a checkpoint has been written with a new base. What this misses goes the next time.
    pub async fn remove_outdated(&self, base: &Base, epoch: i64) {
        let remove = async {
            for blob in self.store.list(&self.prefix, LISTED, None).await?.blobs {
                if blob.name.strip_prefix(&self.prefix).is_some_and(|snapshot| base.outdates(snapshot, epoch)) {
                    self.store.delete(&blob.name).await?;
                }
            }
            Ok::<_, Problem>(())
        };
        if let Err(problem) = remove.await {
            warn!("cannot remove old snapshots of state: {}", problem.message);
        }
    }
}

/// The state in a hub partition's checkpoint, which is not claimed.
pub async fn read_state(store: &dyn Store, path: &str, partition: &str) -> Result<Saved, Problem> {
    let read = || async {
        let Some(stored) = get(store, path, partition).await?.and_then(|found| found.state) else {
            return Ok(Saved::default());
        };
        Ok::<_, Problem>(Snapshots::new(store, path, partition).open(stored).await?.0)
    };
    for _ in 1..READS {
        match read().await {
            Err(problem) if problem.reason == Reason::CheckpointUnreadable => {}
            result => return result,
        }
    }
    read().await
}
