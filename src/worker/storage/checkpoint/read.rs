//! Finding and reading checkpoints.

use std::collections::BTreeMap;

use crate::{
    api::{Problem, Reason},
    rules::stored::{
        Head, Source,
        checkpoint::{Checkpoint, name},
    },
    worker::ports::Store,
};

/// The most state, with every byte of it escaped, and the notes.
pub const MAX_BODY: u64 = 768 << 20;

/// A checkpoint, and what the next write of its blob has to know.
pub struct Stored {
    pub checkpoint: Checkpoint,
    pub head: Head,
    pub has_body: bool,
}

pub async fn read(store: &dyn Store, name: &str) -> Result<Option<Stored>, Problem> {
    let Some(blob) = store.get(name, MAX_BODY).await? else { return Ok(None) };
    let has_body = blob.body.as_ref().is_none_or(|body| !body.is_empty());
    Ok(Some(Stored { checkpoint: Checkpoint::decode(&blob)?, head: blob.head, has_body }))
}

/// The readable checkpoints below a source's path, by hub partition and without their notes. A reader reports those
/// that are not.
pub async fn list(store: &dyn Store, path: &str) -> Result<BTreeMap<String, Checkpoint>, Problem> {
    let all = list_blobs(store, path).await?;
    Ok(all.into_iter().filter_map(|(partition, found)| Some((partition, found?))).collect())
}

/// `None` is a blob that cannot be read.
async fn list_blobs(store: &dyn Store, path: &str) -> Result<BTreeMap<String, Option<Checkpoint>>, Problem> {
    let (prefix, mut from, mut all) = (name(path, ""), None, BTreeMap::new());
    loop {
        let page = store.list(&prefix, 2000, from.as_deref()).await?;
        let entry = |head: &Head| Some((head.name.strip_prefix(&prefix)?.to_owned(), Checkpoint::from_head(head).ok()));
        all.extend(page.blobs.iter().filter_map(entry));
        from = page.next;
        if from.is_none() {
            return Ok(all);
        }
    }
}

pub async fn get(store: &dyn Store, path: &str, partition: &str) -> Result<Option<Checkpoint>, Problem> {
    Ok(read(store, &name(path, partition)).await?.map(|stored| stored.checkpoint))
}

/// What [`find`] gives for each hub partition, in far fewer requests, though perhaps without the notes. An inner
/// error is a checkpoint that cannot be read.
pub async fn find_all(
    store: &dyn Store,
    source: &Source,
    partitions: &[String],
) -> Result<Vec<Result<Option<Checkpoint>, Problem>>, Problem> {
    let mut listed = list_blobs(store, &source.path()).await?;
    let has_copies = listed.values().flatten().any(|checkpoint| checkpoint.marks.is_copied);
    if has_copies || partitions.iter().any(|id| !listed.contains_key(id)) {
        for path in source.other_spellings() {
            for (partition, copy) in list_blobs(store, &path).await? {
                // A blob that is only under another spelling gets an empty entry, so that `find` reads it below.
                let own = listed.entry(partition).or_default();
                if let (Some(own), Some(copy)) = (own, copy) {
                    own.catch_up_with(&copy);
                }
            }
        }
    }
    let mut all = Vec::new();
    for id in partitions {
        all.push(match listed.remove(id) {
            // It has a blob, but the listing does not tell enough.
            Some(None) => match find(store, source, id).await {
                Err(problem) if problem.reason != Reason::CheckpointUnreadable => return Err(problem),
                found => found,
            },
            known => Ok(known.flatten()),
        });
    }
    Ok(all)
}

/// The checkpoint that a reader would resume from.
pub async fn find(store: &dyn Store, source: &Source, partition: &str) -> Result<Option<Checkpoint>, Problem> {
    let own = get(store, &source.path(), partition).await?;
    Ok(with_copies(store, source, partition, own).await?.0)
}

/// What to resume from, given the checkpoint under Penstock's own spelling; and those under other clients'.
pub async fn with_copies(
    store: &dyn Store,
    source: &Source,
    partition: &str,
    mut current: Option<Checkpoint>,
) -> Result<(Option<Checkpoint>, Vec<Stored>), Problem> {
    let mut copies = Vec::new();
    for path in source.other_spellings() {
        match read(store, &name(&path, partition)).await {
            Ok(None) => {}
            Ok(Some(copy)) => {
                current.get_or_insert_with(|| copy.checkpoint.clone()).catch_up_with(&copy.checkpoint);
                copies.push(copy);
            }
            // It is not needed, and is left alone.
            Err(problem) if problem.reason == Reason::CheckpointUnreadable && current.is_some() => {}
            Err(problem) => return Err(problem),
        }
    }
    Ok((current, copies))
}
