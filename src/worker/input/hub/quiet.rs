//! When a link that brings no events is checked.

use std::time::Duration;

use crate::worker::ports::{Reading, clock};

/// After these times. Azure allows a consumer group 50 such checks a second.
pub const FIRST_CHECK: Duration = Duration::from_millis(500);
pub const QUIET: Duration = Duration::from_secs(5);
pub const LONG_QUIET: Duration = Duration::from_secs(30);

/// The least time between checks while held events wait for one, and between those of a whole service.
const EAGER_CHECK: Duration = Duration::from_millis(500);
const SERVICE_CHECK: Duration = Duration::from_millis(100);
/// Allows for a hub whose clock is behind ours, and for figures that lag.
pub const SKEW: Duration = Duration::from_secs(1);

/// Ends after `patience`. If it `is_eager` it ends sooner when a check would then release a held event.
pub async fn wait(patience: Duration, is_eager: bool, reading: &mut Reading) {
    if !is_eager {
        return tokio::time::sleep(patience).await;
    }
    let least = EAGER_CHECK.max(SERVICE_CHECK * reading.partitions_in_service as u32);
    let start = clock::instant();
    let (soonest, latest) = (start + least.min(patience), start + patience);
    loop {
        let due = reading.due.borrow_and_update().and_then(|time| time.checked_add(SKEW).ok());
        let end = due.map_or(latest, |time| reading.clock.instant_of(time).clamp(soonest, latest));
        tokio::select! {
            biased;
            () = clock::sleep_until(Some(end)) => return,
            Ok(()) = reading.due.changed() => {}
        }
    }
}
