//! The size of batch that the handler can get through in time.

use std::time::Duration;

use crate::api::Delivery;

/// A batch grows as far as would take this share of the time-out, which leaves room for a slower moment.
const SHARE_OF_TIMEOUT: f64 = 0.8;
/// A call's time may not depend on its size at all, so after this many full batches a larger one is tried anyway.
const PATIENCE: u32 = 32;

pub struct BatchLimit {
    size: usize,
    most: usize,
    timeout: Duration,
    full_batches: u32,
}

impl BatchLimit {
    pub fn new(rules: &Delivery) -> Self {
        let most = (rules.max_batch_size.unsigned_abs() as usize).max(1);
        Self { size: most, most, timeout: rules.timeout.get(), full_batches: 0 }
    }

    pub fn get(&self) -> usize {
        self.size
    }

    /// A single event that is too much says nothing about batches.
    pub fn was_too_much(&mut self, events: usize) {
        if events > 1 {
            (self.size, self.full_batches) = (self.size.min(events / 2), 0);
        }
    }

    pub fn succeeded(&mut self, events: usize, took: Duration) {
        if self.size == self.most {
            return;
        }
        self.full_batches += u32::from(events >= self.size);
        let would_fit = (events as f64 * SHARE_OF_TIMEOUT * self.timeout.div_duration_f64(took)) as usize;
        if would_fit > self.size {
            (self.size, self.full_batches) = (would_fit.min(2 * self.size).min(self.most), 0);
        } else if self.full_batches >= PATIENCE {
            (self.size, self.full_batches) = ((self.size + self.size / 4 + 1).min(self.most), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The calls that it takes to grow from one event to a hundred, if each takes so long.
    fn calls_to_regrow(took: Duration) -> usize {
        let mut limit = BatchLimit::new(&Delivery::default());
        limit.was_too_much(2);
        let call = || {
            limit.succeeded(limit.get(), took);
            limit.get()
        };
        std::iter::repeat_with(call).take(1000).position(|size| size == 100).unwrap() + 1
    }

    #[test]
    fn it_doubles_back_for_a_quick_handler_and_creeps_back_for_one_that_is_always_slow() {
        assert_eq!([0, 100, 29_000].map(Duration::from_millis).map(calls_to_regrow), [7, 7, 512]);
    }
}
