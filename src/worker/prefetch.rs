//! The SDK's prefetch counts events, not bytes, so its number follows the size of the events. Pure.

/// What a link starts with, and goes back to for large events.
const CAUTIOUS: u32 = 16;
const EAGER: u32 = 256;
/// Above this mean size an eager link could hold over 16 MiB.
const LARGE: usize = 64 << 10;

pub struct Prefetch {
    count: u32,
    mean_size: usize,
    /// Events since the mean was last near `LARGE`.
    calm: u64,
    /// How many of those it takes to become eager. A change costs a connection, so each retreat doubles this.
    proof: u64,
}

impl Default for Prefetch {
    fn default() -> Self {
        Self { count: CAUTIOUS, mean_size: 0, calm: 0, proof: 1000 }
    }
}

impl Prefetch {
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Returns whether the count has changed.
    pub fn observe(&mut self, size: usize) -> bool {
        self.mean_size = (self.mean_size * 31 + size) / 32;
        self.calm = if self.mean_size < LARGE / 4 { self.calm + 1 } else { 0 };
        match self.count {
            CAUTIOUS if self.calm >= self.proof => self.count = EAGER,
            EAGER if self.mean_size > LARGE => (self.count, self.proof) = (CAUTIOUS, self.proof.saturating_mul(2)),
            _ => return false,
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_eager_only_while_events_are_small() {
        let mut prefetch = Prefetch::default();
        let mut until_it_changes = |size| ((1..100_000).find(|_| prefetch.observe(size)), prefetch.count());
        assert_eq!(until_it_changes(1 << 10), (Some(1000), EAGER));
        assert_eq!(until_it_changes(1 << 20), (Some(3), CAUTIOUS));
        assert_eq!(until_it_changes(1 << 20), (None, CAUTIOUS));
        assert!(matches!(until_it_changes(1 << 10), (Some(2000..2200), EAGER)));
    }
}
