//! Running many endless loops in one task.

use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

/// Polls only those that have been woken. `join!` polls them all whenever one is.
pub async fn run_all<const N: usize>(loops: [LocalBoxFuture<'_, ()>; N]) {
    FuturesUnordered::from_iter(loops).collect().await
}
