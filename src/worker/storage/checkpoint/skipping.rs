//! Asking a hub partition's next reader to dead-letter events until one succeeds.

use super::Holder;
use crate::{
    api::{Problem, Reason},
    worker::storage::Store,
};

/// Returns false, and asks nothing, unless `head` is the oldest failing event.
pub async fn skip_until_success(
    store: &Store,
    mut holder: Holder,
    take_over_from: Option<&str>,
    head: i64,
) -> Result<bool, Problem> {
    let (position, mut notes) = holder.claim(store, take_over_from, Err(nothing_to_skip())).await?;
    if notes.failing_head() != Some(head) {
        return Ok(false);
    }
    notes.skipping = true;
    holder.write(store, &position, &notes).await.map(|()| true)
}

pub fn nothing_to_skip() -> Problem {
    Reason::CheckpointMissing.because("the hub partition has no checkpoint, so nothing holds it up")
}
