//! The SDK's prefetch counts events, not bytes, so its number follows the size of the events. Pure.

/// What the events on a link are taken to weigh until they have shown themselves to be small: the most that a hub
/// takes, Dedicated ones aside.
const ASSUMED: usize = 1 << 20;
const MOST_CAUTIOUS: usize = 16;
const EAGER: u32 = 256;

pub struct Prefetch {
    /// The bytes that a link may hold.
    allowance: usize,
    count: u32,
    mean_size: usize,
    /// Events since the mean was last large.
    calm: u64,
    /// How many of those it takes to become eager. A change costs a connection, so each retreat doubles this.
    proof: u64,
}

impl Prefetch {
    pub fn new(budget: u64) -> Self {
        let mut prefetch = Self { allowance: (budget / 4) as usize, count: 0, mean_size: 0, calm: 0, proof: 1000 };
        prefetch.count = prefetch.cautious(ASSUMED);
        prefetch
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn is_eager(&self) -> bool {
        self.count == EAGER
    }

    fn cautious(&self, size: usize) -> u32 {
        (self.allowance / size.max(ASSUMED)).clamp(1, MOST_CAUTIOUS) as u32
    }

    /// For when nothing is taken from the link, and so nobody sees what fills it.
    pub fn retreat(&mut self) {
        (self.count, self.calm, self.proof) = (self.cautious(ASSUMED), 0, self.proof.saturating_mul(2).min(100_000));
    }

    /// Returns whether the count has changed.
    pub fn observe(&mut self, size: usize) -> bool {
        let (before, large) = (self.count, self.allowance / EAGER as usize);
        self.mean_size = (self.mean_size * 31 + size) / 32;
        self.calm = if self.mean_size < large / 4 { self.calm + 1 } else { 0 };
        if self.is_eager() && self.mean_size > large {
            self.retreat();
        } else if self.calm >= self.proof {
            self.count = EAGER;
        }
        if !self.is_eager() {
            self.count = self.count.min(self.cautious(size));
        }
        self.count != before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_eager_only_while_events_are_small() {
        let mut prefetch = Prefetch::new(64 << 20);
        let mut until_it_changes = |size| ((1..100_000).find(|_| prefetch.observe(size)), prefetch.count());
        assert_eq!(until_it_changes(1 << 10), (Some(1000), EAGER));
        assert_eq!(until_it_changes(1 << 20), (Some(3), 16));
        assert_eq!(until_it_changes(1 << 20), (None, 16));
        assert_eq!(until_it_changes(20 << 20), (Some(1), 1));
        assert!(matches!(until_it_changes(1 << 10), (Some(2000..2300), EAGER)));
        assert_eq!(Prefetch::new(8 << 20).count(), 2);
    }
}
