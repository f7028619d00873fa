//! Finding and reading checkpoints.

use std::collections::BTreeMap;

use crate::{
    api::Problem,
    rules::stored::{
        Head, Source,
        checkpoint::{Checkpoint, name},
    },
    worker::ports::Store,
};

const MAX_BODY: u64 = 256 << 20;

/// With the blob's version.
pub async fn read(store: &dyn Store, name: &str) -> Result<Option<(Checkpoint, String)>, Problem> {
    let Some(blob) = store.get(name, MAX_BODY).await? else { return Ok(None) };
    Ok(Some((Checkpoint::decode(&blob)?, blob.head.version)))
}

/// The readable checkpoints below a source's path, by hub partition and without their notes. A reader reports those
/// that are not.
pub async fn list(store: &dyn Store, path: &str) -> Result<BTreeMap<String, Checkpoint>, Problem> {
    let (prefix, mut from, mut all) = (name(path, ""), None, BTreeMap::new());
    loop {
        let page = store.list(&prefix, 2000, from.as_deref()).await?;
        let entry =
            |head: &Head| Some((head.name.strip_prefix(&prefix)?.to_owned(), Checkpoint::from_head(head).ok()?));
        all.extend(page.blobs.iter().filter_map(entry));
        from = page.next;
        if from.is_none() {
            return Ok(all);
        }
    }
}

pub async fn get(store: &dyn Store, path: &str, partition: &str) -> Result<Option<Checkpoint>, Problem> {
    Ok(read(store, &name(path, partition)).await?.map(|(checkpoint, _)| checkpoint))
}

/// The checkpoint that a reader would resume from.
pub async fn find(store: &dyn Store, source: &Source, partition: &str) -> Result<Option<Checkpoint>, Problem> {
    match get(store, &source.path(), partition).await? {
        None => in_other_spellings(store, source, partition).await,
        found => Ok(found),
    }
}

/// Go, Java and Rust clients keep the case of the names, and KEDA that of all but the group.
pub async fn in_other_spellings(
    store: &dyn Store,
    source: &Source,
    partition: &str,
) -> Result<Option<Checkpoint>, Problem> {
    let keda = Source { consumer_group: source.consumer_group.to_lowercase(), ..source.clone() };
    let mut paths = vec![source.path_as_written(), keda.path_as_written()];
    paths.dedup();
    for path in paths.into_iter().filter(|path| *path != source.path()) {
        if let Some(checkpoint) = get(store, &path, partition).await? {
            return Ok(Some(checkpoint));
        }
    }
    Ok(None)
}
