//! What a worker counts as it happens.

use std::time::Duration;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::families::{Counters, Labels, labels};
use crate::rules::delivery::{Cause, Outcome};

const SECONDS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];
const OUTCOMES: [&str; 6] = ["success", "rejected", "busy", "not_listening", "failed", "lost"];

pub struct Meters {
    calls: Counters,
    handled: Counters,
    dead_letters: Counters,
    seconds: Family<Labels, Histogram, fn() -> Histogram>,
}

impl Default for Meters {
    fn default() -> Self {
        let (calls, handled, dead_letters) = Default::default();
        Self { calls, handled, dead_letters, seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)) }
    }
}

/// One service's.
pub struct Meter {
    calls: [Counter; OUTCOMES.len()],
    handled: Counter,
    dead_letters: [Counter; Cause::ALL.len()],
    seconds: Histogram,
}

impl Meters {
    pub fn register(&self, registry: &mut Registry) {
        let Meters { calls, handled, dead_letters, seconds } = self;
        registry.register("calls", "Calls to the handler", calls.clone());
        registry.register("handled_events", "Events in calls that succeeded", handled.clone());
        registry.register("dead_letters", "Dead letters written", dead_letters.clone());
        registry.register("handler_duration_seconds", "How long calls to the handler take", seconds.clone());
    }

    /// Every series starts at zero, or `increase()` would miss its first count.
    pub fn of(&self, service: &str) -> Meter {
        let own = labels([("service", service)]);
        let with = |family: &Counters, name, value: &str| {
            family.get_or_create_owned(&labels([("service", service), (name, value)]))
        };
        Meter {
            calls: OUTCOMES.map(|outcome| with(&self.calls, "outcome", outcome)),
            handled: self.handled.get_or_create_owned(&own),
            dead_letters: Cause::ALL.map(|cause| with(&self.dead_letters, "cause", &format!("{cause:?}"))),
            seconds: self.seconds.get_or_create_owned(&own),
        }
    }
}

impl Meter {
    pub fn call(&self, outcome: &Outcome, events: usize, took: Duration) {
        let index = match outcome {
            Outcome::Done => 0,
            Outcome::Rejected(_) => 1,
            Outcome::Busy(..) => 2,
            Outcome::NotListening => 3,
            Outcome::Failed(_) | Outcome::TimedOut(_) => 4,
            Outcome::Lost(_) => 5,
        };
        self.calls[index].inc();
        if *outcome == Outcome::Done {
            self.handled.inc_by(events as u64);
        }
        if *outcome != Outcome::NotListening {
            self.seconds.observe(took.as_secs_f64());
        }
    }

    pub fn dead_letter(&self, cause: Cause) {
        Cause::ALL
            .iter()
            .zip(&self.dead_letters)
            .filter(|(each, _)| **each == cause)
            .for_each(|(_, count)| _ = count.inc());
    }
}
