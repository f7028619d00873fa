//! From lag to a number of instances.

use std::collections::VecDeque;

use jiff::Timestamp;

use crate::api::Autoscaling;

/// What one hub partition asks of the workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Events that another worker could get to sooner.
    pub overdue: i64,
    /// It needs a worker at all.
    pub active: bool,
}

/// The instances that one service partition could use for these hub partitions, bounds aside.
pub fn wish(rules: &Autoscaling, loads: &[Load], merged: bool) -> u32 {
    let overdue = loads.iter().fold(0, |sum: u64, load| sum.saturating_add(load.overdue.unsigned_abs()));
    // A hub partition has one reader, and a merge one for all.
    let useful = if merged { 1 } else { loads.iter().filter(|load| load.overdue > 0).count() as u64 };
    let wanted = overdue.div_ceil(rules.target_lag.max(1).unsigned_abs().into()).min(useful) as u32;
    wanted.max(loads.iter().any(|load| load.active).into())
}

pub struct Scaler {
    instances: u32,
    /// The wishes of the last `scaleDownAfter` that no later one has matched, oldest and highest first.
    wishes: VecDeque<(Timestamp, u32)>,
}

impl Scaler {
    pub fn new(instances: u32, now: Timestamp) -> Self {
        Self { instances, wishes: VecDeque::from([(now, instances)]) }
    }

    pub fn instances(&self, rules: &Autoscaling) -> u32 {
        rules.bound(self.instances)
    }

    /// Goes up at once. Goes down a quarter at a time while events flow, and all the way when none has.
    pub fn step(&mut self, rules: &Autoscaling, wish: u32, now: Timestamp) {
        self.note(wish, now);
        self.wishes.retain(|(time, _)| time.checked_add(rules.scale_down_after.get()).is_ok_and(|end| end > now));
        let (current, highest) = (self.instances(rules), self.wishes.front().map_or(0, |(_, wish)| *wish));
        let least = if highest == 0 { 0 } else { current.saturating_sub((current / 4).max(1)) };
        self.instances = rules.bound(highest.max(least));
        if self.instances < current && self.instances > highest.max(rules.bound(0)) {
            self.note(self.instances, now);
        }
    }

    /// For a time in which lag says nothing: the count stands, and the wait for fewer starts again.
    pub fn hold(&mut self, now: Timestamp) {
        self.note(self.instances, now);
    }

    fn note(&mut self, wish: u32, now: Timestamp) {
        self.wishes.retain(|(_, earlier)| *earlier > wish);
        self.wishes.push_back((now, wish));
    }
}
