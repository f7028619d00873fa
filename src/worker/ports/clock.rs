//! Time and chance.
//!
//! Waits and elapsed time go by tokio's clock, which a test can pause and advance.

use std::time::{Duration, Instant};

use jiff::Timestamp;

pub trait Clock: Send + Sync {
    /// The time of day, which may differ between machines.
    fn now(&self) -> Timestamp;

    /// From 0 to 1.
    fn random(&self) -> f64;

    /// The instant at which the time of day will have passed `time`.
    fn instant_of(&self, time: Timestamp) -> Instant {
        let wait = Duration::try_from(self.now().duration_until(time)).unwrap_or_default();
        instant() + wait + Duration::from_millis(1)
    }
}

pub fn instant() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// With no time, waits for ever.
pub async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
