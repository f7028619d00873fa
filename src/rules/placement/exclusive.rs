//! ExclusiveProcess: one activation per replica.

use std::collections::{BTreeMap, BTreeSet};

use super::{Count, Demand, Host, NewHost, Node, Phase, Placement, Slot, rollout_step};
use crate::api::ActivationMode;

/// Hosts that stand in for one another: a partition's, or with everyNode a partition's on one node.
struct Pool<'a> {
    slot: Slot,
    pinned_to: Option<&'a Node>,
    wanted: usize,
    current: Vec<&'a Host>,
    outdated: Vec<&'a Host>,
}

pub fn place(demand: &Demand, nodes: &[Node], holders: &BTreeMap<&Slot, Vec<&Host>>, placement: &mut Placement) {
    let mut pools = Vec::new();
    for slot in demand.slots() {
        let hosts = holders.get(&slot).into_iter().flatten().copied();
        let hosts = hosts.filter(|host| host.mode == ActivationMode::ExclusiveProcess);
        match demand.count {
            Count::Fixed(count) => {
                // A host pinned to a node that has closed would wait for ever.
                let can_start = |host: &Host| {
                    host.node.as_ref().is_none_or(|name| nodes.iter().any(|node| node.open && node.name == *name))
                };
                let hosts = hosts.filter(|host| host.phase >= Phase::Scheduled || can_start(host));
                pools.push(Pool::new(&slot, None, count, hosts));
            }
            Count::EveryNode => pools.extend(nodes.iter().map(|node| {
                let here = |host: &&Host| host.node.as_ref() == Some(&node.name);
                let hosts = hosts.clone().filter(here).filter(|host| node.open || host.phase >= Phase::Scheduled);
                Pool::new(&slot, Some(node), 1, hosts)
            })),
        }
    }

    // A roll-out starts new pods beside the old ones, and goes on only as they prove themselves.
    let unproven = pools.iter().flat_map(|pool| &pool.current).filter(|host| host.phase < Phase::Proven).count();
    let mut surge = rollout_step(pools.iter().map(|pool| pool.wanted).sum()).saturating_sub(unproven);
    let has_proof = pools.iter().flat_map(|pool| &pool.current).any(|host| host.phase == Phase::Proven);
    for mut pool in pools {
        if has_proof {
            pool.make_room();
        }
        for host in pool.current.iter().chain(&pool.outdated) {
            placement.keep.insert(host.name.clone(), BTreeSet::from([pool.slot.clone()]));
        }
        if pool.pinned_to.is_some_and(|node| !node.open) {
            continue;
        }
        let unbuilt = pool.wanted - pool.current.len();
        let missing = unbuilt.saturating_sub(pool.outdated.len());
        let extra = (unbuilt - missing).min(surge);
        surge -= extra;
        let new = NewHost {
            mode: ActivationMode::ExclusiveProcess,
            pinned_to: pool.pinned_to.map(|node| node.name.clone()),
            replicas: BTreeSet::from([pool.slot]),
        };
        placement.create.extend(std::iter::repeat_n(new, missing + extra));
    }
}

impl<'a> Pool<'a> {
    fn new(slot: &Slot, pinned_to: Option<&'a Node>, wanted: usize, hosts: impl Iterator<Item = &'a Host>) -> Self {
        let (mut outdated, mut current): (Vec<_>, Vec<_>) = hosts.partition(|host| host.outdated);
        trim(&mut current, &[], wanted);
        outdated.retain(|host| host.phase >= Phase::Ready);
        let proven = current.iter().filter(|host| host.phase == Phase::Proven).count();
        trim(&mut outdated, &current, wanted - proven);
        Self { slot: slot.clone(), pinned_to, wanted, current, outdated }
    }

    /// In a full cluster, an old pod goes for each new one that cannot be scheduled.
    fn make_room(&mut self) {
        let is_settled = |host: &&&Host| matches!(host.phase, Phase::Proven | Phase::Unschedulable);
        trim(&mut self.outdated, &self.current, self.wanted - self.current.iter().filter(is_settled).count());
    }
}

/// Drops hosts that are not ready first, then those on the most crowded node.
fn trim(hosts: &mut Vec<&Host>, beside: &[&Host], size: usize) {
    let mut crowd: BTreeMap<Option<&String>, usize> = BTreeMap::new();
    hosts.iter().chain(beside).for_each(|host| *crowd.entry(host.node.as_ref()).or_default() += 1);
    while hosts.len() > size {
        let worth = |host: &Host| (host.phase.min(Phase::Ready), usize::MAX - crowd[&host.node.as_ref()], host.phase);
        let Some(index) = (0..hosts.len()).min_by_key(|index| worth(hosts[*index])) else { return };
        crowd.entry(hosts.remove(index).node.as_ref()).and_modify(|count| *count -= 1);
    }
}
