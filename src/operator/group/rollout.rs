//! The group's PackageRollout as it should be after this pass. Pure.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::ResourceExt;

use super::{
    observe::Seen,
    pod_view::PodView,
    resolve::{self, Member},
    snapshot::{Group, Revisions},
    timers::Timers,
};
use crate::{
    api::{
        PackageRollout, PackageRolloutSpec, PartitionedService, Problem, Reason, ServicePackageSpec, Stage, Trial,
        TrialRecord, names,
    },
    operator::shared::key::GroupKey,
    rules::{
        placement::Phase,
        trial::{FIRST_PROOF, record, record::Reports, release, stage, stage::Pods},
    },
};

/// Takes in the package as it is written, or says why that cannot be used.
pub fn follow(
    key: &GroupKey,
    written: Result<&ServicePackageSpec, Problem>,
    stored: Option<&PackageRollout>,
    services: &[Arc<PartitionedService>],
) -> (Option<PackageRolloutSpec>, Option<Problem>) {
    let mut rollout = match (stored, &written) {
        _ if services.is_empty() => return (None, None),
        (Some(stored), _) => stored.spec.clone(),
        (None, Ok(package)) => PackageRolloutSpec {
            application: key.application.clone(),
            package_name: key.package.clone(),
            package: (*package).clone(),
            ..PackageRolloutSpec::default()
        },
        (None, Err(_)) => return (None, written.err()),
    };
    let usable = written.and_then(|package| {
        if *package == rollout.package {
            return Ok(package);
        }
        let has_run =
            |service: &&Arc<PartitionedService>| service.status.as_ref().is_some_and(|it| it.accepted.is_some());
        let mut running = services.iter().filter(has_run).filter(|it| resolve::endpoint(it, &rollout.package).is_ok());
        running.try_for_each(|service| resolve::endpoint(service, package).map(drop)).map(|()| package)
    });
    let unusable = usable.map(|package| release(&mut rollout, package.clone())).err();
    (Some(rollout), unusable)
}

/// Takes in what the pods show. `has_node` says whether any node suits a revision.
pub fn advance(group: &mut Group, has_node: impl Fn(&ServicePackageSpec) -> bool, timers: &mut Timers) {
    let Some(mut rollout) = group.rollout.clone() else { return };
    for seen in &group.seen {
        for (container, words) in PodView(seen.pod.as_deref()).crashes(&seen.activation.spec.revision) {
            if rollout.last_words.get(&container).is_none_or(|known| known.time < words.time) {
                rollout.last_words.insert(container, words);
            }
        }
    }
    let is_promoted =
        group.members.iter().any(|it| it.service.annotations().get(names::PROMOTED) == Some(&group.revisions.newest));
    rollout.trial.take_if(|trial| is_promoted || is_pointless(group, trial));
    if let Some(trial) = &mut rollout.trial {
        let restart = |member: &Member| Some((member.name.clone(), member.service.restart()?.clone()));
        let restarts: BTreeMap<_, _> = group.members.iter().filter_map(restart).collect();
        if trial.stage == Stage::Halted && restarts.iter().any(|(name, asked)| trial.restarts.get(name) != Some(asked))
        {
            *trial = stage::begin(trial.fallback.clone());
        }
        trial.restarts = restarts;
        if trial.stage != Stage::Halted {
            if is_cut_off(group) {
                // The probe is the new revision's. All that is left to judge is whether it starts.
                (trial.stage, trial.spared) = (Stage::Replaced, None);
            }
            keep_score(group, trial, timers);
            let extra = if trial.stage == Stage::Beside { &rollout.package } else { &trial.fallback };
            let pods = pods(group, has_node(extra));
            if let Some(wake) = stage::step(trial, &pods, rollout.package.start_deadline(), timers.now) {
                timers.passed(wake, Duration::ZERO);
            }
        }
    }
    let start_deadline = rollout.package.start_deadline();
    rollout.trial.take_if(|trial| stage::old_does_not_come(trial, start_deadline, timers.now));
    let has_passed = |trial: &mut Trial| trial.stage != Stage::Halted && trial.records.values().all(|it| it.passed);
    rollout.proved |= match rollout.trial.take_if(has_passed) {
        Some(_) => true,
        None => rollout.trial.is_none() && has_proved_itself(group),
    };
    (group.revisions, group.rollout) = (Revisions::of(Some(&rollout)), Some(rollout));
}

fn newest(group: &Group) -> impl Iterator<Item = &Seen> + Clone {
    group.live().filter(|seen| group.is_newest(&seen.activation.spec))
}

fn running(group: &Group) -> impl Iterator<Item = &Member> {
    group.members.iter().filter(|member| member.resolved.is_ok())
}

/// No service that reads has a closed circuit.
fn is_cut_off(group: &Group) -> bool {
    let mut reading = running(group).filter(|member| member.has_inputs()).peekable();
    reading.peek().is_some() && reading.all(Member::is_cut_off)
}

/// Where the old revision cannot serve, nothing is gained by holding back a new one that can.
fn is_pointless(group: &Group, trial: &Trial) -> bool {
    let may_cure = is_cut_off(group) && newest(group).any(serves);
    let lacks_a_type = running(group).any(|member| resolve::endpoint(&member.service, &trial.fallback).is_err());
    trial.stage != Stage::Halted && (may_cure || lacks_a_type)
}

fn serves(seen: &Seen) -> bool {
    let lacks_function =
        seen.problem.as_ref().is_some_and(|it| matches!(it.reason, Reason::AppFailing | Reason::FunctionRefused));
    seen.phase >= Phase::Ready && !lacks_function
}

/// Without a trial.
fn has_proved_itself(group: &Group) -> bool {
    let has_handled = |seen: &Seen| {
        seen.activation.report().iter().flat_map(|report| &report.services).any(|it| it.successes >= FIRST_PROOF)
    };
    match group.members.iter().any(Member::has_inputs) {
        true => newest(group).any(has_handled),
        false => newest(group).any(|seen| seen.phase == Phase::Proven),
    }
}

fn keep_score(group: &Group, trial: &mut Trial, timers: &mut Timers) {
    trial.records.retain(|name, _| group.member(name).is_some());
    for member in &group.members {
        let (name, record) = (&member.name, trial.records.entry(member.name.clone()).or_default());
        if !member.has_inputs() {
            record.passed |=
                newest(group).any(|it| it.phase == Phase::Proven && it.activation.spec.service(name).is_some());
        } else if member.is_cut_off() {
            *record = TrialRecord { passed: record.passed, ..TrialRecord::default() };
        } else if !record.passed {
            let exists = |input: &str| member.service.spec.inputs.iter().any(|known| known.name == input);
            record.referrals.retain(|referral| exists(&referral.hub_partition.input));
            record::step(record, &reports(group, name), timers.now);
            record.succeeding_since.map(|since| timers.passed(since, record::SLOW_PROOF.unsigned_abs()));
        }
    }
}

fn reports<'a>(group: &'a Group, service: &str) -> Reports<'a> {
    let mut reports = Reports::default();
    for Seen { name, activation, .. } in &group.seen {
        let is_newest = group.is_newest(&activation.spec);
        if let Some(report) = activation.report_on(service).filter(|_| is_newest) {
            reports.successes.insert(name.clone(), report.successes);
        }
        for reader in activation.readers(service) {
            reports.given_back.extend(reader.given_back.as_ref().map(|event| (&reader.grant, event, is_newest)));
            reports.verdicts.extend(reader.verdict.map(|verdict| (&reader.grant, verdict)));
        }
    }
    reports
}

fn pods(group: &Group, has_node: bool) -> Pods {
    let new = || newest(group);
    let lacks_room = |seen: &Seen| {
        seen.activation.spec.beside && seen.problem.as_ref().is_some_and(|it| it.reason == Reason::Unschedulable)
    };
    let old = || group.live().filter(|seen| group.is_fallback(&seen.activation.spec));
    let is_ready = |seen: &Seen| seen.phase >= Phase::Ready;
    Pods {
        old_serves: old().any(is_ready) && old().filter(|seen| seen.activation.spec.beside).all(is_ready),
        are_wanted: group.members.iter().any(|member| member.demand().is_some()),
        new_serves: new().any(serves),
        new_are_steady: new().next().is_some() && new().all(|seen| seen.phase == Phase::Proven),
        new_trouble: new().find_map(|seen| group.describe_trouble(seen)),
        lack_room: has_node
            && group.live().any(lacks_room)
            && !group.seen.iter().any(|seen| seen.ended && !seen.silent),
    }
}
