//! Which activations should exist, what each hosts, and who reads which hub partition.
//!
//! Everything here is a pure, deterministic function. One call of [`place`] is one step towards the goal; the
//! operator calls it again as pods come and go.

mod deal;
mod exclusive;
mod shared;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use deal::{deal, range, replicas};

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
    fn slots(&self) -> impl Iterator<Item = Slot> {
        self.partitions.iter().map(|partition| Slot { service: self.service.clone(), partition: partition.clone() })
    }
}

impl Host {
    /// An outdated host has nothing left to prove.
    fn is_available(&self) -> bool {
        self.phase >= if self.outdated { Phase::Ready } else { Phase::Proven }
    }
}

/// How many pods of `total` a roll-out replaces at a time.
pub fn rollout_step(total: usize) -> usize {
    (total / 4).max(1)
}

/// Places the services of one application and package.
pub fn place(demands: &[Demand], nodes: &[Node], hosts: &[Host]) -> Placement {
    let mut placement = Placement::default();
    let mut hosts: Vec<&Host> = hosts.iter().collect();
    hosts.sort_by_key(|host| &host.name);
    let demands = demands.iter().filter(|demand| demand.count != Count::Fixed(0));
    let (shared, exclusive): (Vec<_>, Vec<_>) = demands.partition(|d| d.mode == ActivationMode::SharedProcess);
    let mut holders: BTreeMap<&Slot, Vec<&Host>> = BTreeMap::new();
    for host in &hosts {
        host.replicas.iter().for_each(|slot| holders.entry(slot).or_default().push(host));
    }

    shared::place(&shared, nodes, &hosts, &mut placement);
    for demand in &exclusive {
        exclusive::place(demand, nodes, &holders, &mut placement);
    }
    for demand in shared.iter().chain(&exclusive) {
        bridge_mode_change(demand, nodes, &holders, &mut placement);
    }
    placement
}

/// Replicas in the other activation mode stay until as many in the wanted mode have proved themselves.
fn bridge_mode_change(demand: &Demand, nodes: &[Node], holders: &BTreeMap<&Slot, Vec<&Host>>, plan: &mut Placement) {
    let open = nodes.iter().filter(|node| node.open).count();
    let wanted = match (demand.count, demand.mode) {
        (Count::EveryNode, _) => open,
        (Count::Fixed(count), ActivationMode::SharedProcess) => count.min(open.max(1)),
        (Count::Fixed(count), ActivationMode::ExclusiveProcess) => count,
    };
    for slot in demand.slots() {
        let hosts = holders.get(&slot).map_or(&[][..], Vec::as_slice);
        let arrived = hosts.iter().filter(|host| host.mode == demand.mode && host.is_available()).count();
        let former = hosts.iter().filter(|host| host.mode != demand.mode && host.phase >= Phase::Ready);
        for host in former.take(wanted.saturating_sub(arrived)) {
            plan.keep.entry(host.name.clone()).or_default().insert(slot.clone());
        }
    }
}
