//! The SDK's prefetch counts events, not bytes, so its number has to allow for the largest. Pure.

/// The most that a hub takes, Dedicated ones aside.
const ASSUMED: usize = 1 << 20;
const MOST: usize = 512;

/// How many events a link may hold within half the `budget`, where one of `largest` bytes has been seen.
pub fn count(budget: u64, largest: usize) -> u32 {
    // A change costs a connection, so sizes go by doubling.
    let size = largest.max(ASSUMED).next_power_of_two();
    ((budget / 2) as usize / size).clamp(1, MOST) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_allows_for_a_megabyte_or_the_largest_seen() {
        let sizes = [0, 1 << 20, (1 << 20) + 1, 2 << 20, 20 << 20, 1 << 30];
        assert_eq!(sizes.map(|largest| count(128 << 20, largest)), [64, 64, 32, 32, 2, 1]);
        assert_eq!([8 << 20, u64::MAX].map(|budget| count(budget, 0)), [4, 512]);
    }
}
