//! Asking a hub partition's next reader to dead-letter events until one succeeds.

use super::CheckpointWriter;
use crate::{
    api::{Problem, Reason},
    worker::ports::Store,
};

/// Returns false, and asks nothing, unless `head` is the oldest failing event.
pub async fn skip_until_success(
    store: &dyn Store,
    mut writer: CheckpointWriter,
    take_over_from: Option<&str>,
    head: i64,
) -> Result<bool, Problem> {
    let (position, mut notes) = writer.claim(store, take_over_from, Err(nothing_to_skip())).await?;
    if notes.failing_head() != Some(head) {
        return Ok(false);
    }
    notes.skipping = true;
    writer.write(store, &position, &notes).await.map(|()| true)
}

pub fn nothing_to_skip() -> Problem {
    Reason::CheckpointMissing.because("the hub partition has no checkpoint, so nothing holds it up")
}
