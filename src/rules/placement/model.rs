//! What placement is given, and what it answers.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::ActivationMode;

/// What one service asks for.
#[derive(Clone, Debug)]
pub struct Demand {
    pub service: String,
    pub mode: ActivationMode,
    pub partitions: Vec<String>,
    pub count: Count,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Fixed(usize),
    EveryNode,
}

/// A node on which the package's pods may stay.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// New pods may be put there too.
    pub open: bool,
}

/// A service and one of its partitions. A host has at most one replica of each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub service: String,
    pub partition: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Unschedulable,
    Pending,
    Scheduled,
    Ready,
    /// Ready for long enough, with no call failing, for a roll-out to go on.
    Proven,
}

/// An activation that is not on its way out.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub mode: ActivationMode,
    /// Where it runs, or else where it is pinned.
    pub node: Option<String>,
    pub phase: Phase,
    /// It is to be replaced.
    pub outdated: bool,
    pub replicas: BTreeSet<Slot>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewHost {
    pub mode: ActivationMode,
    pub pinned_to: Option<String>,
    pub replicas: BTreeSet<Slot>,
}

/// Hosts that are not kept are to be retired.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub keep: BTreeMap<String, BTreeSet<Slot>>,
    pub create: Vec<NewHost>,
}

impl Demand {
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.partitions.iter().map(|partition| Slot { service: self.service.clone(), partition: partition.clone() })
    }
}

impl Host {
    /// An outdated host has nothing left to prove.
    pub(super) fn is_available(&self) -> bool {
        self.phase >= if self.outdated { Phase::Ready } else { Phase::Proven }
    }
}

/// How many pods of `total` a roll-out replaces at a time.
pub fn rollout_step(total: usize) -> usize {
    (total / 4).max(1)
}
