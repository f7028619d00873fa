//! Waiting before the next try.

use std::time::{Duration, Instant};

use crate::api::Problem;

/// Waits that double from 100 ms to 5 s.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn next(&mut self) -> Duration {
        self.0 = self.0.saturating_add(1);
        // Readers that fail together must not all come back together.
        let jitter = 1.0 - f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 1024.0;
        Duration::from_millis(50 << self.0.min(7)).min(Duration::from_secs(5)).mul_f64(jitter)
    }
}

/// A write that is tried until it works.
#[derive(Default)]
pub struct Retrying {
    pub problem: Option<Problem>,
    backoff: Backoff,
    pub not_before: Option<Instant>,
}

impl Retrying {
    pub fn may_try(&self, now: Instant) -> bool {
        self.not_before.is_none_or(|time| now >= time)
    }

    pub fn ended(&mut self, problem: Option<Problem>) {
        match problem {
            Some(problem) => {
                (self.problem, self.not_before) = (Some(problem), Some(Instant::now() + self.backoff.next()))
            }
            None => *self = Self::default(),
        }
    }
}
