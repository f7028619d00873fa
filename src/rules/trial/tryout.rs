//! When a reader on trial gives an event back.

use std::time::{Duration, Instant};

use crate::{
    api::{Delivery, GivenBack, OnFailure, Ordering, Retry, Span},
    rules::delivery::Outcome,
};

/// Fewer failures in a row come too easily by chance.
const FEWEST_FAILURES: u32 = 5;
/// A handler that asks to wait, is away, or has never succeeded gets this long.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Tryout {
    /// The failures of the event under way, and when the first call of it began.
    failures: u32,
    since: Option<Instant>,
    /// With the event's partition.
    pub given_back: Option<(usize, GivenBack)>,
}

/// A call of one event that has ended. No other was under way in the code package.
pub struct Tried<'a> {
    pub partition: usize,
    pub sequence: i64,
    pub outcome: &'a Outcome,
    pub began: Instant,
    /// How many failures in a row recent flakiness cannot explain.
    pub beyond_chance: u32,
    /// Some call in this pod has succeeded.
    pub has_worked: bool,
}

impl Tryout {
    /// One event at a time and in order, so that a failure is of one event and nothing goes ahead of it.
    pub fn rules(usual: &Delivery) -> Delivery {
        Delivery {
            max_batch_size: 1,
            ordering: Ordering::Partition,
            on_failure: OnFailure::Block,
            retry: Retry {
                backoff: usual.retry.backoff.min(Span::millis(100)),
                max_backoff: usual.retry.max_backoff.min(Span::millis(500)),
                ..usual.retry
            },
            ..usual.clone()
        }
    }

    pub fn call_ended(&mut self, call: &Tried<'_>, now: Instant) {
        let is_overdue = now >= *self.since.get_or_insert(call.began) + PATIENCE;
        let error = match call.outcome {
            Outcome::Done => return *self = Self::default(),
            Outcome::Rejected(error) | Outcome::Lost(error) => Some(error.to_string()),
            Outcome::Busy(error, _) => is_overdue.then(|| error.to_string()),
            Outcome::NotListening => is_overdue.then(|| "the handler is not listening".to_owned()),
            Outcome::Failed(error) | Outcome::TimedOut(error) => {
                self.failures += 1;
                let is_enough = self.failures >= call.beyond_chance.max(FEWEST_FAILURES);
                (is_enough || is_overdue && !call.has_worked).then(|| error.to_string())
            }
        };
        self.given_back = error.map(|error| (call.partition, GivenBack { sequence_number: call.sequence, error }));
    }
}
