//! The blobs below a prefix, as far as no more can appear among them.

use std::sync::Arc;

use jiff::Timestamp;
use tracing::warn;

use crate::{
    api::{Decode, Problem, Reason, one_line},
    rules::{
        event::Position,
        input::{
            blob_position::{BlobPosition, Listed},
            hub::Backlog,
        },
    },
    worker::ports::{Background, ContainerClient},
};

/// A second's blobs are read only when it is this far past, so that no more of them can appear.
const SETTLE_SECONDS: i64 = 1;

pub struct Blobs {
    pub container: Arc<dyn ContainerClient>,
    pub prefix: String,
    pub decode: Decode,
    pub background: Background,
}

impl Blobs {
    /// The first second that may still get blobs, by the store's clock.
    pub async fn horizon(&self) -> Result<i64, Problem> {
        Ok(self.container.scan(&self.prefix, None).await?.time - SETTLE_SECONDS)
    }

    /// Visits the blobs that are not empty, with the horizon, and returns that.
    pub async fn each(&self, mut visit: impl FnMut(Listed, i64)) -> Result<i64, Problem> {
        let (mut from, mut first) = (None, None);
        loop {
            let page = self.container.scan(&self.prefix, from).await?;
            let horizon = *first.get_or_insert(page.time - SETTLE_SECONDS);
            page.blobs.into_iter().filter(|blob| blob.size > 0).for_each(|blob| visit(blob, horizon));
            from = page.next;
            if from.is_none() {
                return Ok(horizon);
            }
        }
    }

    /// The SDK trims slashes and spaces from the ends of a name, so such a blob only seems to have gone.
    pub async fn confirm_changed(&self, blob: &Listed) -> Result<(), Problem> {
        let name = one_line(&blob.name);
        if self.container.scan(&blob.name, None).await?.blobs.iter().any(|now| now.version == blob.version) {
            return Err(Reason::EventUnreadable.because(format!(
                "blob {name} cannot be read under its name; copy it to a plainer one, and delete it"
            )));
        }
        warn!(blob = name, "a blob has changed or gone; if it is there, it is read anew later");
        Ok(())
    }

    /// A blob that is not read to its end counts as one event.
    pub async fn backlog(&self, position: &Position) -> Result<Backlog, Problem> {
        let (from, mut backlog) = (BlobPosition::parse(&position.offset)?, Backlog::default());
        self.each(|blob, horizon| {
            if from.precedes(&blob) && (blob.modified < horizon || blob.appended_since.is_some()) {
                let time = Timestamp::from_second(blob.modified).ok();
                backlog.oldest = backlog.oldest.into_iter().chain(time).min();
                (backlog.events, backlog.newest) = (backlog.events + 1, backlog.newest.max(time));
            }
        })
        .await?;
        Ok(Backlog { last: position.sequence.saturating_add(backlog.events), ..backlog })
    }
}
