//! One event's timestamp: the missing, early, late and out-of-order rules, in that order.

use jiff::Timestamp;

use super::{minus, plus};
use crate::api::{EventTime, OnBehind, OnEarly, OnMissing, RuleCounts};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Missing,
    Early,
    Late,
    OutOfOrder,
}

impl Rule {
    pub fn count_in(self, counts: &mut RuleCounts) {
        *match self {
            Self::Missing => &mut counts.missing,
            Self::Early => &mut counts.early,
            Self::Late => &mut counts.late,
            Self::OutOfOrder => &mut counts.out_of_order,
        } += 1;
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Accepted(Timestamp),
    Dropped,
    DeadLettered(Rule, String),
}

/// The event's fate, and the rules that applied. `own` is its application time.
pub fn stamp(
    rules: &EventTime,
    own: &Result<Timestamp, String>,
    arrival: Timestamp,
    watermark: Timestamp,
) -> (Fate, Vec<Rule>) {
    let mut applied = Vec::new();
    let mut time = match own {
        Ok(time) => *time,
        Err(why) if rules.on_missing == OnMissing::DeadLetter => {
            return (Fate::DeadLettered(Rule::Missing, why.clone()), vec![Rule::Missing]);
        }
        Err(_) => {
            applied.push(Rule::Missing);
            arrival
        }
    };
    let (own, tolerance) = (time, rules.early_arrival_tolerance);
    if time > plus(arrival, tolerance.get()) {
        applied.push(Rule::Early);
        match rules.on_early {
            OnEarly::Accept => {}
            OnEarly::Drop => return (Fate::Dropped, applied),
            OnEarly::DeadLetter => {
                return (
                    Fate::DeadLettered(Rule::Early, format!("{own} is over {tolerance} after its arrival")),
                    applied,
                );
            }
        }
    }
    let late = minus(arrival, rules.late_arrival_tolerance.get());
    for (rule, bound, policy) in
        [(Rule::Late, late, rules.on_late), (Rule::OutOfOrder, watermark, rules.on_out_of_order)]
    {
        if time < bound {
            applied.push(rule);
            let what = if rule == Rule::Late { "the late-arrival bound" } else { "the watermark" };
            match policy {
                OnBehind::Adjust => time = bound,
                OnBehind::Drop => return (Fate::Dropped, applied),
                OnBehind::DeadLetter => {
                    return (Fate::DeadLettered(rule, format!("{own} is before {what}, {bound}")), applied);
                }
            }
        }
    }
    (Fate::Accepted(time), applied)
}
