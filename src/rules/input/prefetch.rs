//! How many events a hub may send ahead of the reader. Pure.

use std::time::Duration;

/// More events a second than one reader takes. A link that has a round trip's worth of these never waits for credit.
const RATE: f64 = 200_000.0;
/// Covers the pauses of a busy machine, however near the hub is.
const LEAST: u64 = 1000;
/// The most that Microsoft's Java client lets one ask for.
const MOST: u64 = 8000;
/// How many events it takes for the typical size to follow a change.
const SPAN: u64 = 64;

/// What has been seen of a hub partition's events. It outlives a connection.
#[derive(Clone, Copy, Default)]
pub struct Prefetch {
    seen: u64,
    typical_bytes: u64,
}

impl Prefetch {
    pub fn note(&mut self, bytes: usize) {
        self.seen += 1;
        let weight = self.seen.min(SPAN);
        self.typical_bytes = (self.typical_bytes * (weight - 1) + bytes as u64) / weight;
    }

    pub fn is_due_for_review(&self) -> bool {
        self.seen == 1 || self.seen.is_multiple_of(SPAN / 4)
    }

    /// As many as the distance calls for, if that many typical ones fit in half the `cap`.
    pub fn count(&self, round_trip: Duration, cap: u64) -> u32 {
        let for_distance = ((round_trip.as_secs_f64() * RATE) as u64).clamp(LEAST, MOST);
        (cap / 2 / self.typical_bytes.max(1024)).clamp(1, for_distance) as u32
    }
}

/// For a link whose count is fixed: whether the one that is wanted is worth a new connection.
pub fn has_outgrown(fixed: u32, wanted: u32) -> bool {
    wanted / 4 >= fixed
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAP: u64 = 128 << 20;

    #[test]
    fn it_follows_the_round_trip() {
        let count = |millis| Prefetch::default().count(Duration::from_millis(millis), CAP);
        assert_eq!([0, 2, 20, 80, 60_000].map(count), [1000, 1000, 4000, 8000, 8000]);
    }

    #[test]
    fn it_follows_the_sizes_down_and_up_again() {
        let mut prefetch = Prefetch::default();
        let mut after = |events, bytes| {
            (0..events).for_each(|_| prefetch.note(bytes));
            prefetch.count(Duration::from_millis(80), CAP)
        };
        assert_eq!(
            [after(1, 20_000_000), after(1000, 1 << 20), after(1000, 1000), after(1000, 1 << 30)],
            [3, 64, 8000, 1]
        );
    }
}
