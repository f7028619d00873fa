//! The blobs that are next, with the small ones already on their way.

use std::collections::VecDeque;

use super::listing::Blobs;
use crate::{
    api::Problem,
    rules::input::{appends::Appends, blob_position::Listed, blob_queue::Sorted},
    worker::{
        ports::Chunk,
        task::{self, Task},
    },
};

const AT_ONCE: usize = 32;
/// Of all downloads ahead together.
const BYTES: u64 = 4 << 20;

type Download = Task<Result<Chunk, Problem>>;

pub struct Ahead {
    later: std::iter::Peekable<Box<dyn Iterator<Item = Listed> + Send + Sync>>,
    next: VecDeque<(Listed, Option<Download>)>,
}

impl Ahead {
    pub fn new(sorted: &Sorted) -> Self {
        let later: Box<dyn Iterator<Item = _> + Send + Sync> = Box::new(sorted.blobs());
        Self { later: later.peekable(), next: VecDeque::new() }
    }

    /// With all its bytes, if it is small and they have come. Whatever went wrong shows when it is asked for again.
    pub async fn next(&mut self, blobs: &Blobs, appends: &Appends) -> Option<(Listed, Option<Vec<u8>>)> {
        let mut bytes: u64 = self.next.iter().map(|(blob, _)| blob.size).sum();
        while self.next.len() < AT_ONCE
            && let Some(blob) = self.later.next_if(|blob| bytes + blob.size <= BYTES)
        {
            bytes += blob.size;
            let download = (!appends.knows(&blob)).then(|| {
                let (container, blob) = (blobs.container.clone(), blob.clone());
                let (work, download) = task::prepare(async move { container.chunk(&blob, 0).await });
                (blobs.background.spawn)(work);
                download
            });
            self.next.push_back((blob, download));
        }
        let (blob, download) = self.next.pop_front().or_else(|| Some((self.later.next()?, None)))?;
        let Some(download) = download else { return Some((blob, None)) };
        let Some(Ok(Chunk::Bytes(bytes))) = download.await else { return Some((blob, None)) };
        Some((blob, Some(bytes)))
    }
}
