//! Groups get a new worker image one after another, and a worker that does not run holds up the rest.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{
    observe::Seen,
    snapshot::{Group, UpgradeWait},
};
use crate::{operator::shared::key::GroupKey, rules::placement::Phase};

/// To name each holder would rewrite the status of every group that waits at every turn.
const NAMED_AFTER: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Turns {
    /// With the start of its turn.
    holder: Option<(GroupKey, Timestamp)>,
    waiting: BTreeSet<GroupKey>,
}

impl Turns {
    /// Returns what the group has to wait for.
    pub fn take(&mut self, group: &Group, now: Timestamp) -> Option<UpgradeWait> {
        let with_worker = group.seen.iter().filter(|seen| seen.activation.spec.has_worker());
        let (old, new): (Vec<&Seen>, Vec<_>) =
            with_worker.filter(|seen| !seen.ended).partition(|seen| group.has_old_worker(seen));
        let worker_fails = new.iter().any(|seen| seen.worker_failing);
        // A roll-out that has halted for a cause of its own goes nowhere, and needs no turn.
        let halted = !worker_fails && new.iter().any(|seen| group.trouble(seen).is_some());
        let leaving = group.seen.iter().any(|seen| group.has_old_worker(seen) && !seen.silent);
        let starting = new.iter().any(|seen| seen.phase < Phase::Ready && seen.problem.is_none());
        let holds = self.holder.as_ref().is_some_and(|(holder, _)| *holder == group.key);

        self.waiting.remove(&group.key);
        if halted || !(worker_fails || !old.is_empty() || holds && (leaving || starting)) {
            self.holder.take_if(|_| holds);
            return None;
        }
        let (holder, since) = self.holder.get_or_insert_with(|| (group.key.clone(), now));
        if *holder == group.key {
            return None;
        }
        self.waiting.insert(group.key.clone());
        Some(if now >= *since + NAMED_AFTER { UpgradeWait::Behind(holder.clone()) } else { UpgradeWait::InLine })
    }

    /// The group to wake, if the turn is free.
    pub fn next(&self) -> Option<GroupKey> {
        self.waiting.first().filter(|_| self.holder.is_none()).cloned()
    }
}
