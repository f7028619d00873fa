//! The worker's metrics.

use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::board::Board;
use crate::{
    adapters::metrics_server::{Counters, Labels, gauges, labels},
    api::Reason,
    rules::delivery::{Cause, Outcome},
};

const SECONDS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];
const OUTCOMES: [&str; 6] = ["success", "rejected", "busy", "not_listening", "failed", "lost"];

/// What is counted as it happens.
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

pub fn collect(board: &Board, registry: &mut Registry) {
    let Meters { calls, handled, dead_letters, seconds } = &board.meters;
    registry.register("calls", "Calls to the handler", calls.clone());
    registry.register("handled_events", "Events in calls that succeeded", handled.clone());
    registry.register("dead_letters", "Dead letters written", dead_letters.clone());
    registry.register("handler_duration_seconds", "How long calls to the handler take", seconds.clone());

    let state = board.state.lock();
    let stalled = gauges(registry, "stalled", "1 for each hub partition from which events do not flow");
    for (id, reader) in &state.readers {
        for (part, place) in reader.places.iter().enumerate() {
            if let Some(stall) = reader.stall(part).filter(|stall| stall.reason != Reason::Starting) {
                let reason = stall.reason.to_string();
                stalled
                    .get_or_create(&labels([
                        ("service", &id.service),
                        ("input", &place.input),
                        ("partition", &place.id),
                        ("reason", &reason),
                    ]))
                    .set(1);
            }
        }
    }

    let ruled = Counters::default();
    registry.register("event_time_rules", "Events that each rule of event time has applied to", ruled.clone());
    let held = gauges(registry, "held_events", "Events that wait for the watermark");
    let delay = gauges(registry, "watermark_delay_seconds", "How far the lowest watermark is behind the clock");
    for service in state.counts.keys() {
        let Some(figures) = state.event_time(service, Timestamp::now(), true) else { continue };
        let counts = figures.counts;
        for (rule, count) in [
            ("early", counts.early),
            ("late", counts.late),
            ("out_of_order", counts.out_of_order),
            ("missing", counts.missing),
        ] {
            ruled.get_or_create(&labels([("service", service), ("rule", rule)])).inc_by(count);
        }
        held.get_or_create(&labels([("service", service)])).set(figures.held as i64);
        delay.get_or_create(&labels([("service", service)])).set(figures.watermark_delay_seconds as i64);
    }
}
