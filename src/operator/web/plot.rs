//! The running sum of failures in the window, against the threshold, as SVG.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};

use crate::api::{CircuitSpec, WindowEntry};

const LEFT: f64 = 48.0;
const RIGHT: f64 = 790.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 180.0;

/// Seconds before the opening, and the sum up to then.
fn sums(window: &[WindowEntry], opened: Timestamp) -> Vec<(i64, u64)> {
    let mut counts: BTreeMap<i64, u64> = BTreeMap::new();
    for (second, count) in window.iter().flat_map(|entry| &entry.failures) {
        *counts.entry(second.0).or_default() += u64::from(*count);
    }
    let add = |sum: &mut u64, (second, count): (i64, u64)| {
        *sum += count;
        Some((opened.as_second().saturating_sub(second).max(0), *sum))
    };
    counts.into_iter().scan(0, add).collect()
}

pub fn plot(spec: &CircuitSpec, window: &[WindowEntry], opened: Timestamp) -> Markup {
    let (sums, threshold) = (sums(window, opened), f64::from(spec.failure_threshold));
    let total = sums.last().map_or(0, |(_, sum)| *sum);
    let (span, height) = (spec.window.get().as_secs_f64(), (total as f64).max(threshold).max(1.0) * 1.15);
    let x = |before: i64| (RIGHT - (RIGHT - LEFT) * (before as f64 / span).min(1.0)).round();
    let y = |sum: f64| (BOTTOM - (BOTTOM - TOP) * sum / height).round();
    // A second's failures lie between its start and its end.
    let steps: String = sums
        .iter()
        .map(|(before, sum)| format!("H{}L{} {}", x(before.saturating_add(1)), x(*before), y(*sum as f64)))
        .collect();
    html! {
        svg viewBox="0 0 800 205" role="img" aria-label={ (total) " failures against a threshold of " (threshold) } {
            path.axis d={ "M" (LEFT) " " (TOP) "V" (BOTTOM) "H" (RIGHT) } fill="none" {}
            line.threshold x1=(LEFT) x2=(RIGHT) y1=(y(threshold)) y2=(y(threshold)) {}
            text.threshold x=(LEFT + 8.0) y=(y(threshold) - 6.0) { "threshold " (threshold) }
            path.failures d={ "M" (LEFT) " " (BOTTOM) (steps) "H" (RIGHT) } {}
            text x=(LEFT - 8.0) y=(BOTTOM + 4.0) text-anchor="end" { "0" }
            @if total > 0 { text x=(LEFT - 8.0) y=(y(total as f64) + 4.0) text-anchor="end" { (total) } }
            text x=(LEFT) y=(BOTTOM + 20.0) { (spec.window) " before" }
            text x=(RIGHT) y=(BOTTOM + 20.0) text-anchor="end" { "opened" }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_are_summed_over_pods_and_seconds() {
        let entry = |failures| serde_json::json!({"service": "a", "activation": "p", "failures": failures});
        let window = [entry(serde_json::json!({"90": 2, "100": 1})), entry(serde_json::json!({"90": 3}))];
        let window = window.map(|entry| serde_json::from_value(entry).unwrap());
        assert_eq!(sums(&window, Timestamp::from_second(100).unwrap()), [(10, 5), (0, 6)]);
    }
}
