//! Azure allows a namespace 50 questions about its hubs and partitions a second. One process asks half as many.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const SPACING: Duration = Duration::from_millis(40);
/// This much of a quiet time's allowance can be used at once.
const BURST: Duration = Duration::from_secs(1);

/// By namespace: when all the questions so far would have been asked, had they been evenly spaced.
static PAID_UNTIL: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// Returns how long the question has to wait.
fn reserve(paid_until: &mut Instant, now: Instant) -> Duration {
    *paid_until = now.max(*paid_until) + SPACING;
    paid_until.saturating_duration_since(now + BURST)
}

pub async fn turn(namespace: &str) {
    let now = Instant::now();
    let wait = reserve(PAID_UNTIL.lock().entry(namespace.to_owned()).or_insert(now), now);
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_second_has_more_than_fifty_questions() {
        let now = Instant::now();
        let mut paid_until = now;
        let waits: Vec<_> = (0..200).map(|_| reserve(&mut paid_until, now)).collect();
        assert_eq!(waits[24], Duration::ZERO);
        assert!(waits.windows(51).all(|run| run[50] - run[0] >= Duration::from_secs(1)));
    }
}
