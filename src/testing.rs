//! Helpers for unit tests.

use proptest::test_runner::{Config, RngSeed};

/// The same on every run, unless `PENSTOCK_SEED` asks for another.
pub fn seed() -> u64 {
    std::env::var("PENSTOCK_SEED").map_or(1, |seed| seed.parse().expect("PENSTOCK_SEED is a number"))
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(seed()), failure_persistence: None, ..Config::default() }
}
