//! Waiting for the times that the pure rules ask for.

use std::time::{Duration, Instant};

use jiff::Timestamp;

/// With no time, waits for ever.
pub async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}

/// The instant at which the wall clock will have passed `time`.
pub fn instant(time: Timestamp) -> Instant {
    let wait = Duration::try_from(Timestamp::now().duration_until(time)).unwrap_or_default();
    Instant::now() + wait + Duration::from_millis(1)
}
