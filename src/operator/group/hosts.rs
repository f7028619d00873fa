//! Puts a group to the rules of placement: its services' own pods, and those of a trial beside them. Pure.

use std::collections::BTreeSet;

use super::{observe::Seen, snapshot::Group};
use crate::{
    api::{ActivationMode, HostedService, Stage},
    rules::{
        placement::{self, Demand, Extra, Host, Phase, Placement, Slot},
        trial::stage::has_referrals,
    },
};

/// The services' own pods, and those beside them.
pub fn place(group: &Group) -> (Placement, Placement) {
    let demands: Vec<_> = group.members.iter().filter_map(|member| member.demand()).collect();
    let (beside, own): (Vec<_>, Vec<_>) =
        group.live().filter(|seen| !is_condemned(group, seen)).partition(|seen| is_beside(group, seen));
    let own = own_hosts(group, &own);
    let beside: Vec<_> = beside.into_iter().map(|seen| host_beside(group, seen)).collect();
    let main = placement::place(&demands, &group.nodes.eligible, &own);

    let extras = Extra::hosting(&demands, &slots_beside(group, &demands, &main, &beside));
    let mut by_them = placement::place_beside(&extras, &beside);
    let is_crowded = group.trial().is_some_and(|trial| trial.crowded);
    if !is_crowded && !is_blocked(group) {
        by_them.keep.extend(lingering(group, &demands, &own, &main));
    }
    if is_crowded && !extras.is_empty() {
        let (demands, nodes) = placement::make_room(&demands, &group.nodes.eligible, &extras);
        return (placement::place(&demands, &nodes, &own), by_them);
    }
    (main, by_them)
}

/// Of the pods that are started beside the others.
pub fn revision_beside(group: &Group) -> &str {
    match (group.stage(), &group.revisions.fallback) {
        (Some(Stage::Replaced), Some(fallback)) => fallback,
        _ => &group.revisions.newest,
    }
}

/// A pod of a release that is at fault, or of one that has been withdrawn and fails, waits for no successor.
fn is_condemned(group: &Group, seen: &Seen) -> bool {
    let spec = &seen.activation.spec;
    match group.is_newest(spec) {
        true => group.stage() == Some(Stage::Halted),
        false => seen.activation.has_given_back(),
    }
}

/// An exclusive pod is like any other once its revision is that of the others. A shared one lacks their rules of spread.
fn is_beside(group: &Group, seen: &Seen) -> bool {
    let spec = &seen.activation.spec;
    spec.beside && (spec.mode() == ActivationMode::SharedProcess || spec.revision != group.revisions.main)
}

fn slots_beside(group: &Group, demands: &[Demand], main: &Placement, beside: &[Host]) -> BTreeSet<Slot> {
    let Some(trial) = group.trial() else { return BTreeSet::new() };
    match trial.stage {
        Stage::Beside if trial.crowded && has_referrals(trial) => BTreeSet::new(),
        Stage::Beside => placement::trial_slots(demands),
        Stage::Replaced => {
            let old = group.live().filter(|seen| group.is_fallback(&seen.activation.spec));
            let with_old: BTreeSet<_> = old.filter_map(|seen| main.keep.get(&seen.name)).flatten().collect();
            let referred = referred_slots(group).into_iter().filter(|slot| !with_old.contains(slot));
            // The old revision's pod stays for later referrals, since a halt takes three strikes.
            let kept =
                beside.iter().filter(|host| !host.outdated && !trial.crowded).flat_map(|host| host.replicas.clone());
            referred.chain(kept).collect()
        }
        Stage::Halted => BTreeSet::new(),
    }
}

fn referred_slots(group: &Group) -> Vec<Slot> {
    let mut slots = Vec::new();
    for member in group.members.iter().filter(|member| !group.referrals(&member.name).is_empty()) {
        let partitions = member.service.spec.partitions.list();
        for (index, partition) in partitions.iter().enumerate() {
            let range = placement::range(&member.inputs.known, partitions.len(), index);
            if group.referrals(&member.name).iter().any(|referral| range.contains(&referral.hub_partition)) {
                slots.push(Slot { service: member.name.clone(), partition: partition.name.clone() });
            }
        }
    }
    slots
}

/// One of the services' own pods has no room, which a pod beside them may be taking.
fn is_blocked(group: &Group) -> bool {
    group.live().any(|it| !it.activation.spec.beside && it.phase == Phase::Unschedulable && group.trouble(it).is_some())
}

/// A shared pod that is left from a trial serves on until the others have been replaced, as each of those goes first.
fn lingering(group: &Group, demands: &[Demand], own: &[Host], main: &Placement) -> Option<(String, BTreeSet<Slot>)> {
    let is_unsettled = |host: &Host| host.outdated || matches!(host.phase, Phase::Pending | Phase::Scheduled);
    let is_replacing =
        !main.create.is_empty() || own.iter().any(is_unsettled) || group.seen.iter().any(|it| it.ended && !it.silent);
    let mut left = group.live().filter(|seen| is_beside(group, seen) && seen.phase >= Phase::Ready);
    let seen = left.find(|seen| seen.activation.spec.revision == group.revisions.main).filter(|_| is_replacing)?;
    let shared = demands.iter().filter(|demand| demand.mode == ActivationMode::SharedProcess).flat_map(Demand::slots);
    Some((seen.name.clone(), shared.collect::<BTreeSet<_>>())).filter(|(_, slots)| !slots.is_empty())
}

fn own_hosts(group: &Group, own: &[&Seen]) -> Vec<Host> {
    let mut hosts: Vec<_> = own.iter().map(|seen| host(group, seen)).collect();
    let halted = own.iter().zip(&hosts).any(|(seen, host)| !host.outdated && group.trouble(seen).is_some());
    let handing_over = group.live().any(|seen| !seen.activation.spec.releasing.is_empty());
    for (seen, host) in own.iter().zip(&mut hosts) {
        if host.outdated && seen.has_served() && (seen.tolerated || halted) {
            // It would be rebuilt at once, from a revision that may be worse.
            host.phase = host.phase.max(Phase::Ready);
        } else if !host.outdated
            && handing_over
            && seen.activation.spec.services.iter().all(|s| s.grants().next().is_none())
        {
            // It has yet to be given the events by which to judge it.
            host.phase = host.phase.min(Phase::Ready);
        }
    }
    hosts
}

fn host_beside(group: &Group, seen: &Seen) -> Host {
    let spec = &seen.activation.spec;
    let outdated = spec.revision != revision_beside(group) || group.is_stale(spec) || group.has_old_worker(seen);
    Host { outdated, ..host(group, seen) }
}

fn host(group: &Group, seen: &Seen) -> Host {
    let spec = &seen.activation.spec;
    let slots = |service: &'_ HostedService| -> Vec<Slot> {
        service
            .replicas
            .iter()
            .map(|r| Slot { service: service.name.clone(), partition: r.partition.name.clone() })
            .collect()
    };
    let is_too_old = group.members.iter().any(|it| spec.service(&it.name).is_some() && it.is_beyond(&seen.activation));
    Host {
        name: seen.name.clone(),
        mode: spec.mode(),
        node: seen.node.clone().or_else(|| spec.pinned_to.clone()),
        phase: seen.phase,
        outdated: group.has_outgrown(spec)
            || group.has_old_worker(seen)
                && (group.upgrade_wait.is_none() || seen.pod.is_none() || seen.worker_failing || is_too_old),
        replicas: spec.services.iter().flat_map(slots).collect(),
    }
}
