//! The rolling window of failures and of handled events, counted in whole seconds.

use std::time::Duration;

use jiff::Timestamp;

use crate::api::{CallReport, CircuitSpec, EventCounts, FailureRecord, Second, WindowEntry};

const LAST_FAILURES: usize = 5;

/// With a ratio every second of every pod has a count, so a long window is kept in about thirty steps.
pub fn step(spec: &CircuitSpec) -> Duration {
    Duration::from_secs(if spec.has_ratio() { (spec.window.get().as_secs() / 30).max(1) } else { 1 })
}

/// Counts events under the last second of the present step.
pub fn count(counts: &mut EventCounts, spec: &CircuitSpec, events: u32, now: Timestamp) {
    let step = step(spec).as_secs() as i64;
    let second = Second(now.as_second().div_euclid(step) * step + step - 1);
    if !counts.contains_key(&second) {
        expire(counts, spec.window.get(), now);
    }
    let count = counts.entry(second).or_default();
    *count = count.saturating_add(events);
}

/// Drops the seconds that ended a whole window ago.
pub fn expire(counts: &mut EventCounts, window: Duration, now: Timestamp) {
    let start = now.as_millisecond() - window.as_millis() as i64;
    counts.retain(|second, _| second.0.saturating_add(1).saturating_mul(1000) > start);
}

/// Takes in one activation's counts. Taking in the same ones again changes nothing.
pub fn merge(entries: &mut Vec<WindowEntry>, service: &str, activation: &str, report: &CallReport) {
    let place = entries.binary_search_by(|entry| (&*entry.service, &*entry.activation).cmp(&(service, activation)));
    let index = place.unwrap_or_else(|index| {
        let (service, activation) = (service.to_owned(), activation.to_owned());
        entries.insert(index, WindowEntry { service, activation, ..WindowEntry::default() });
        index
    });
    let WindowEntry { failures, handled, .. } = &mut entries[index];
    for (known, reported) in [(failures, &report.failures), (handled, &report.handled)] {
        for (second, count) in reported {
            let known = known.entry(*second).or_default();
            *known = (*known).max(*count);
        }
    }
}

/// Drops what has left the window. With no failure in it nothing is kept, so that a healthy stream causes no writes.
pub fn tidy(entries: &mut Vec<WindowEntry>, window: Duration, now: Timestamp) {
    for entry in entries.iter_mut() {
        expire(&mut entry.failures, window, now);
        expire(&mut entry.handled, window, now);
    }
    let has_failures = failures(entries) > 0;
    entries.retain(|entry| has_failures && !(entry.failures.is_empty() && entry.handled.is_empty()));
}

pub fn failures(entries: &[WindowEntry]) -> u64 {
    entries.iter().flat_map(|entry| entry.failures.values()).map(|count| u64::from(*count)).sum()
}

pub fn handled(entries: &[WindowEntry]) -> u64 {
    entries.iter().flat_map(|entry| entry.handled.values()).map(|count| u64::from(*count)).sum()
}

/// Keeps the latest few of `kept` and `new`, oldest first.
pub fn keep_latest(kept: &mut Vec<FailureRecord>, new: impl IntoIterator<Item = FailureRecord>) {
    kept.extend(new);
    kept.sort();
    kept.dedup();
    kept.drain(..kept.len().saturating_sub(LAST_FAILURES));
}
