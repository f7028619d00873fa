//! Azure allows a namespace 50 questions about its hubs and partitions a second, from all its clients together.

use std::{
    collections::BTreeMap,
    sync::OnceLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// A worker asks in earnest only while its readers start.
const EAGER: Pace = Pace { spacing: Duration::from_millis(40), burst: Duration::from_secs(1) };
/// The operator asks all the time, and must leave room for the workers.
const SPARING: Pace = Pace { spacing: Duration::from_millis(50), burst: Duration::from_millis(500) };
static PACE: OnceLock<Pace> = OnceLock::new();

#[derive(Clone, Copy)]
struct Pace {
    spacing: Duration,
    /// This much of a quiet time's allowance can be used at once.
    burst: Duration,
}

/// By namespace: when all the questions so far would have been asked, had they been evenly spaced.
static PAID_UNTIL: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// For a process that polls, before its first question.
pub fn be_sparing() {
    PACE.get_or_init(|| SPARING);
}

/// Returns how long the question has to wait.
fn reserve(pace: Pace, paid_until: &mut Instant, now: Instant) -> Duration {
    *paid_until = now.max(*paid_until) + pace.spacing;
    paid_until.saturating_duration_since(now + pace.burst)
}

pub(super) async fn turn(namespace: &str) {
    let (now, pace) = (Instant::now(), *PACE.get_or_init(|| EAGER));
    let wait = reserve(pace, PAID_UNTIL.lock().entry(namespace.to_lowercase()).or_insert(now), now);
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_second_has_more_questions_than_the_pace_allows() {
        for (pace, at_once, most) in [(EAGER, 25, 50), (SPARING, 10, 30)] {
            let now = Instant::now();
            let mut paid_until = now;
            let waits: Vec<_> = (0..200).map(|_| reserve(pace, &mut paid_until, now)).collect();
            assert_eq!(waits[at_once - 1], Duration::ZERO);
            assert!(waits.windows(most + 1).all(|run| run[most] - run[0] >= Duration::from_secs(1)));
        }
    }
}
