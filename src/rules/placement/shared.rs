//! SharedProcess: at most one activation per node, hosting that node's replicas of every shared service.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{Count, Demand, Host, NewHost, Node, Phase, Placement, Slot, rollout_step};
use crate::api::ActivationMode;

/// A host that exists or is about to, and what it will host.
struct PlannedHost<'a> {
    host: Option<&'a Host>,
    node: Option<&'a str>,
    replicas: BTreeSet<Slot>,
}

pub fn place(demands: &[&Demand], nodes: &[Node], hosts: &[&Host], placement: &mut Placement) {
    let mut planned = planned_hosts(demands, nodes, hosts);
    for demand in demands {
        for slot in demand.slots() {
            fill(&mut planned, &slot, demand.count, nodes);
        }
    }
    for PlannedHost { host, node, replicas } in planned.into_iter().filter(|candidate| !candidate.replicas.is_empty()) {
        match host {
            Some(host) => drop(placement.keep.insert(host.name.clone(), replicas)),
            None => placement.create.push(NewHost {
                mode: ActivationMode::SharedProcess,
                pinned_to: node.map(str::to_owned),
                replicas,
            }),
        }
    }
}

fn planned_hosts<'a>(demands: &[&Demand], nodes: &'a [Node], hosts: &[&'a Host]) -> Vec<PlannedHost<'a>> {
    let everywhere = demands.iter().any(|demand| demand.count == Count::EveryNode);
    let fixed = |demand: &&Demand| if let Count::Fixed(count) = demand.count { count } else { 0 };
    let wanted = demands.iter().map(fixed).max().unwrap_or(0);
    let node_of = |host: &Host| nodes.iter().find(|node| Some(&node.name) == host.node.as_ref());

    let mut hosts: Vec<&Host> = hosts.iter().copied().filter(|h| h.mode == ActivationMode::SharedProcess).collect();
    hosts.sort_by_key(|host| Reverse((host.phase.min(Phase::Ready), !host.outdated, host.replicas.len())));
    let mut taken = BTreeSet::new();
    hosts.retain(|host| {
        let can_start = host.node.is_none() || everywhere && node_of(host).is_some_and(|node| node.open);
        let useful =
            if host.outdated { host.phase >= Phase::Ready } else { host.phase >= Phase::Scheduled || can_start };
        useful && host.node.as_ref().is_none_or(|node| taken.insert(node))
    });

    // With everyNode, each eligible node has its host. Other hosts only make up the largest instance count.
    let (mut kept, others): (Vec<_>, Vec<_>) = hosts.into_iter().partition(|h| everywhere && node_of(h).is_some());
    let vacant = |kept: &[&Host]| -> Vec<&'a Node> {
        let free = |node: &&Node| node.open && !kept.iter().any(|host| host.node.as_ref() == Some(&node.name));
        nodes.iter().filter(|_| everywhere).filter(free).collect()
    };
    let covered = kept.len() + vacant(&kept).len();
    kept.extend(others.into_iter().take(wanted.saturating_sub(covered)));

    // A second pod cannot be scheduled beside the first, so a roll-out deletes before it creates.
    let usable = |node: &&Node| node.open || kept.iter().any(|host| host.node.as_ref() == Some(&node.name));
    let goal = wanted.max(covered).min(nodes.iter().filter(usable).count());
    let available = kept.iter().filter(|host| host.is_available()).count();
    let mut budget = (available + rollout_step(goal)).saturating_sub(goal);
    kept.retain(|host| {
        let replace = host.outdated && budget > 0;
        budget -= usize::from(replace);
        !replace
    });

    let plan = |host, node| PlannedHost { host, node, replicas: BTreeSet::new() };
    let mut planned: Vec<_> = kept.iter().map(|host| plan(Some(*host), host.node.as_deref())).collect();
    planned.extend(vacant(&kept).into_iter().map(|node| plan(None, Some(node.name.as_str()))));
    planned.resize_with(wanted.max(planned.len()), || plan(None, None));
    planned
}

fn fill(planned: &mut [PlannedHost<'_>], slot: &Slot, count: Count, nodes: &[Node]) {
    let mut chosen: Vec<&mut PlannedHost<'_>> = planned.iter_mut().collect();
    match count {
        Count::EveryNode => {
            chosen.retain(|candidate| nodes.iter().any(|node| Some(node.name.as_str()) == candidate.node))
        }
        Count::Fixed(count) => {
            chosen.sort_by_key(|candidate| {
                let phase = candidate.host.map_or(Phase::Pending, |host| host.phase);
                let has_it = candidate.host.is_some_and(|host| host.replicas.contains(slot));
                let load = candidate.host.map_or(0, |host| host.replicas.difference(&candidate.replicas).count());
                (
                    phase == Phase::Unschedulable,
                    !has_it,
                    Reverse(phase.min(Phase::Ready)),
                    load + candidate.replicas.len(),
                )
            });
            chosen.truncate(count);
        }
    }
    for candidate in chosen {
        candidate.replicas.insert(slot.clone());
    }
}
