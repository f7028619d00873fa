//! Groups get a new worker image one after another, and a worker that does not run holds up the rest.

use std::collections::BTreeSet;

use super::{observe::Seen, snapshot::Group};
use crate::{operator::shared::key::GroupKey, rules::placement::Phase};

#[derive(Default)]
pub struct Turns {
    holder: Option<GroupKey>,
    waiting: BTreeSet<GroupKey>,
}

impl Turns {
    /// Returns the group that this one has to wait for.
    pub fn take(&mut self, group: &Group) -> Option<GroupKey> {
        let with_worker = group.seen.iter().filter(|seen| seen.activation.spec.has_worker());
        let (old, new): (Vec<&Seen>, Vec<_>) =
            with_worker.filter(|seen| !seen.ended).partition(|seen| group.has_old_worker(seen));
        let worker_fails = new.iter().any(|seen| seen.worker_failing);
        // A roll-out that has halted for a cause of its own goes nowhere, and needs no turn.
        let halted = !worker_fails && new.iter().any(|seen| group.trouble(seen).is_some());
        let leaving = group.seen.iter().any(|seen| group.has_old_worker(seen) && !seen.silent);
        let starting = new.iter().any(|seen| seen.phase < Phase::Ready && seen.problem.is_none());
        let holds = self.holder.as_ref() == Some(&group.key);

        self.waiting.remove(&group.key);
        if halted || !(worker_fails || !old.is_empty() || holds && (leaving || starting)) {
            self.holder.take_if(|_| holds);
            return None;
        }
        let other =
            Some(self.holder.get_or_insert_with(|| group.key.clone()).clone()).filter(|holder| *holder != group.key);
        self.waiting.extend(other.as_ref().map(|_| group.key.clone()));
        other
    }

    /// The group to wake, if the turn is free.
    pub fn next(&self) -> Option<GroupKey> {
        self.waiting.first().filter(|_| self.holder.is_none()).cloned()
    }
}
