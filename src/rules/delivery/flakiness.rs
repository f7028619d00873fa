//! How often good events have failed of late, and so how many strikes it takes to rule out chance.

use serde::{Deserialize, Serialize};

/// The fewest strikes that make a dead letter.
pub const STRIKES: u32 = 3;
/// The chance of a good event failing all its attempts and strikes that is accepted.
const RISK: f64 = 1e-9;

/// The last 128 successful calls, the latest in the lowest bit. A bit is set if that call's events had failed before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Flakiness(u128);

impl Flakiness {
    pub fn record_success(&mut self, had_failed: bool) {
        self.0 = self.0 << 1 | u128::from(had_failed);
    }

    /// The highest share of any recent stretch, so that a long calm does not hide the start of trouble.
    fn share(self) -> f64 {
        let (mut failed, mut highest) = (0, 0.0f64);
        for age in (0..u128::BITS - self.0.leading_zeros()).filter(|age| self.0 >> age & 1 == 1) {
            failed += 1;
            highest = highest.max(f64::from(failed) / f64::from(age + 2));
        }
        highest
    }

    pub fn strikes_needed(self, attempts: u32) -> u32 {
        if self.0 == 0 {
            return STRIKES;
        }
        let failures = (RISK.ln() / self.share().ln()).ceil() as u32;
        failures.saturating_sub(attempts).max(STRIKES)
    }

    /// For hub partitions that are read together.
    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl TryFrom<String> for Flakiness {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&hex, 16).map(Self)
    }
}

impl From<Flakiness> for String {
    fn from(flakiness: Flakiness) -> Self {
        format!("{:x}", flakiness.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(successes: impl IntoIterator<Item = bool>) -> u32 {
        let mut flakiness = Flakiness::default();
        successes.into_iter().for_each(|had_failed| flakiness.record_success(had_failed));
        flakiness.strikes_needed(3)
    }

    #[test]
    fn strikes_rise_at_once_with_flakiness_and_fall_as_it_passes() {
        let calm = |count| std::iter::repeat_n(false, count);
        assert_eq!(after(calm(1000)), 3);
        assert_eq!(after(calm(1000).chain([true])), 27, "a half to the power of 30 is below 1e-9");
        assert_eq!(after((0..1000).map(|n| n % 10 == 0)), 6, "a tenth to the power of 9 is 1e-9");
        assert_eq!(after([true].into_iter().chain(calm(30))), 3);
        assert_eq!(after([true; 128].into_iter().chain(calm(128))), 3);
    }
}
