//! The rolling window of failures, counted in whole seconds.

use std::time::Duration;

use jiff::Timestamp;

use crate::api::{FailureCounts, FailureRecord, WindowEntry};

const LAST_FAILURES: usize = 5;

/// Drops the seconds that ended a whole window ago.
pub fn expire(counts: &mut FailureCounts, window: Duration, now: Timestamp) {
    let start = now.as_millisecond() - window.as_millis() as i64;
    counts.retain(|second, _| second.0.saturating_add(1).saturating_mul(1000) > start);
}

/// Takes in one activation's counts. Taking in the same ones again changes nothing.
pub fn merge(entries: &mut Vec<WindowEntry>, service: &str, activation: &str, counts: &FailureCounts) {
    let place = entries.binary_search_by(|entry| (&*entry.service, &*entry.activation).cmp(&(service, activation)));
    match place {
        Ok(index) => {
            for (second, count) in counts {
                let known = entries[index].failures.entry(*second).or_default();
                *known = (*known).max(*count);
            }
        }
        Err(index) => entries.insert(
            index,
            WindowEntry { service: service.to_owned(), activation: activation.to_owned(), failures: counts.clone() },
        ),
    }
}

pub fn total(entries: &[WindowEntry]) -> u64 {
    entries.iter().flat_map(|entry| entry.failures.values()).map(|count| u64::from(*count)).sum()
}

/// Keeps the latest few of `kept` and `new`, oldest first.
pub fn keep_latest(kept: &mut Vec<FailureRecord>, new: impl IntoIterator<Item = FailureRecord>) {
    kept.extend(new);
    kept.sort();
    kept.dedup();
    kept.drain(..kept.len().saturating_sub(LAST_FAILURES));
}
