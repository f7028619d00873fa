//! A service's status and the Events that a change of it gives. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    draft::{Draft, Plan},
    rates,
    resolve::Member,
    snapshot::Group,
    updated,
};
use crate::{
    api::{
        Accepted, ActivationMode, Conditions, EventTimeStatus, NEARLY_FULL_PERCENT, Problem, Reason, ServiceStatus,
        Stage, StageStatus, names,
    },
    operator::shared::events::News,
};

/// A named cause says more than `Starting` or a probe, wherever it comes in the list.
fn most_telling(problems: impl IntoIterator<Item = Problem>) -> Option<Problem> {
    problems
        .into_iter()
        .min_by_key(|problem| (problem.reason == Reason::Starting, problem.reason == Reason::CircuitHalfOpen))
}

fn in_pod(draft: &Draft<'_>, problem: &Option<Problem>) -> Option<Problem> {
    problem.clone().map(|problem| problem.within(format!("pod {}", draft.seen.name)))
}

fn nearly_full(stages: StageStatus, service: &str) -> Option<Problem> {
    (stages.state_percent >= NEARLY_FULL_PERCENT).then(|| {
        Reason::StateNearlyFull.because(format!(
            "a hub partition's state takes {}% of state.maxBytes, or of its worker's memory for state, and beyond that \
             it stalls; raise that, shorten state.ttl, or find large keys with: penstock state list {service}",
            stages.state_percent
        ))
    })
}

/// The writes of this pass that the API server refused.
#[derive(Default)]
pub struct Refused {
    pub hosting: Option<Problem>,
    pub addresses: Option<Problem>,
}

struct View<'a> {
    group: &'a Group,
    member: &'a Member,
    /// The activations that host it.
    hosts: Vec<&'a Draft<'a>>,
    /// Those of the whole group, also those that are stopping.
    all: &'a [Draft<'a>],
}

pub fn status(group: &Group, member: &Member, plan: &Plan<'_>, refused: Refused, now: Timestamp) -> ServiceStatus {
    let (service, name) = (&member.service, &member.name);
    let hosts =
        plan.drafts.iter().filter(|draft| draft.spec.service(name).is_some_and(|hosted| !hosted.replicas.is_empty()));
    let view = View { group, member, hosts: hosts.collect(), all: &plan.drafts };
    let previous = service.status.as_ref().map_or(&[][..], |status| &status.conditions);

    let (each, partitions) = (view.wanted_per_partition(), service.spec.partitions.list());
    let serving =
        |partition: &str| view.hosts.iter().filter(|it| it.hosts(name, partition) && it.seen.serves(name)).count();
    let ready: usize = partitions.iter().map(|partition| serving(&partition.name).min(each)).sum();
    let wanted = each * partitions.len();

    let resolved = member.resolved.as_ref().err().cloned();
    // With no worker, an event would go unnoticed for as long as lag cannot be measured.
    let blind = || member.lag.as_ref()?.problem.clone().filter(|_| member.scaled_to == Some(0));
    let connected = member.inputs.problem.clone().or_else(blind).or_else(|| {
        let was_connected = member.inputs.known.len() == service.spec.inputs.len();
        (member.inputs.pending && !was_connected).then(|| Reason::Starting.because("asking the hub and the store"))
    });
    let blocked = resolved.clone().or_else(|| connected.clone().filter(|_| member.has_nothing_to_read()));
    let restraint = member.restraint().or(blocked);
    let hosted = match &restraint {
        Some(restraint) if restraint.reason != Reason::CircuitHalfOpen => Some(restraint.clone()),
        _ => most_telling([restraint.clone(), refused.hosting, view.shortfall(ready, wanted)].into_iter().flatten()),
    };
    let unread = connected.clone().filter(|_| member.inputs.known.is_empty());
    let flowing = view.stall().or_else(|| restraint.or(unread).filter(|_| !service.spec.inputs.is_empty()));
    let reports = view.hosts.iter().filter_map(|draft| draft.seen.activation.report_on(name));
    let stages = reports.fold(StageStatus::default(), |sum, report| sum + report.stages);
    let healthy = view
        .hosts
        .iter()
        .filter_map(|draft| in_pod(draft, &draft.seen.health))
        .chain(nearly_full(stages, name))
        .min_by_key(|p| p.reason != Reason::HealthError);
    let ill = healthy.clone().filter(|problem| problem.reason == Reason::HealthError);
    let on_last_good =
        |held: Problem| held.reason.because(format!("{}. The pods keep their last good settings", held.message));
    let held = member.held.clone().map(on_last_good);
    let overall = most_telling(
        [&resolved, &member.restraint(), &connected, &hosted, &flowing, &ill, &held].into_iter().flatten().cloned(),
    );
    let has_started = resolved.is_none() && connected.is_none() && !member.inputs.pending;

    let generation = service.held().map(|held| held.generation).or(service.metadata.generation);
    let make = Conditions { previous, generation, now };
    let has_inputs = !service.spec.inputs.is_empty();
    let updated = updated::obstacle(group, member, &view.hosts);
    let progress = match (resolved.iter().chain(&held).find(|it| it.reason == Reason::InvalidSpec), &updated) {
        (Some(invalid), _) => Some(("Stalled", invalid)),
        (None, Some(halted)) if group.stage() == Some(Stage::Halted) => Some(("Stalled", halted)),
        (None, under_way) => under_way.as_ref().map(|under_way| ("Reconciling", under_way)),
    };
    let progress = progress.map(|(type_, why)| make.make(type_, true, why.reason, &why.message));
    let conditions = [
        ("Ready", overall, true),
        ("Resolved", resolved.or(held), true),
        ("Connected", connected, has_inputs),
        ("Hosted", hosted, true),
        ("Flowing", flowing, has_inputs),
        ("Healthy", healthy, true),
        ("Reachable", refused.addresses, true),
        ("Updated", updated, true),
        ("Lean", view.waste(), service.spec.activation_mode == ActivationMode::ExclusiveProcess),
    ];
    let mut revisions = BTreeMap::new();
    for Draft { spec, .. } in &view.hosts {
        *revisions.entry(spec.revision.clone()).or_default() +=
            spec.service(name).map_or(0, |hosted| hosted.replicas.len() as u32);
    }
    let condition = |(type_, problem, _): &(&str, Option<Problem>, bool)| match (*type_, problem) {
        ("Ready", None) if member.scaled_to == Some(0) => {
            make.make(type_, true, Reason::Idle, "no event waits; the next one starts a pod")
        }
        ("Ready", None) if let Some(why) = rates::holding_back(member, &view.hosts) => {
            make.make(type_, true, Reason::RateLimited, &why)
        }
        ("Updated", None) if let Some(trial) = updated::trial(group, member) => {
            make.make(type_, true, Reason::OnTrial, &trial)
        }
        _ => make.unless(type_, problem.as_ref()),
    };
    let before = service.status.clone().unwrap_or_default();
    let first_accepted =
        || Some(Accepted { generation: generation?, spec: Box::new(service.spec.clone()) }).filter(|_| has_started);
    let own =
        |partition: &str| view.hosts.iter().filter(|draft| draft.hosts(name, partition) && !draft.spec.beside).count();
    ServiceStatus {
        observed_generation: generation,
        accepted: before.accepted.or_else(first_accepted),
        held: before.held,
        edit: before.edit,
        last_circuit: member.circuit_view(),
        dead_letters: member.dead_letters,
        conditions: conditions.iter().filter(|(.., applies)| *applies).map(condition).chain(progress).collect(),
        lag: member.lag.clone(),
        scaled_to: member.scaled_to,
        ready: format!("{ready}/{wanted}"),
        instances: partitions.iter().map(|partition| own(&partition.name)).min().unwrap_or(0) as i32,
        selector: format!("{}={}", names::service_label(name), names::HOSTED),
        scale_selector: match partitions.first().filter(|_| !member.is_cut_off()) {
            Some(first) => format!("{}={}", names::partition_label(name, &first.name), names::HOSTED),
            None => names::NO_POD.to_owned(),
        },
        circuit: service.circuit_name(),
        revision: group.rollout.as_ref().map(|_| group.revisions.newest.clone()),
        revisions,
        event_time: service.spec.event_time.as_ref().map(|_| {
            let reports = view.hosts.iter().filter_map(|draft| draft.seen.activation.report_on(name)?.event_time);
            reports.fold(EventTimeStatus::default(), |mut sum, report| {
                sum += report;
                sum
            })
        }),
        stages,
        inputs: member.inputs.known.clone(),
    }
}

impl View<'_> {
    fn wanted_per_partition(&self) -> usize {
        let spec = &self.member.service.spec;
        let hosts_it = |name: &String| self.hosts.iter().any(|draft| draft.seen.node.as_ref() == Some(name));
        match spec {
            _ if spec.suspend || self.member.service.is_drained() => 0,
            _ if spec.every_node => {
                self.group.nodes.eligible.iter().filter(|node| node.open || hosts_it(&node.name)).count()
            }
            _ => self.member.instances(),
        }
    }

    fn shortfall(&self, ready: usize, wanted: usize) -> Option<Problem> {
        if wanted == 0 && self.member.service.spec.every_node {
            return Some(
                Reason::Unschedulable
                    .because("no node is eligible; check the package's nodeSelector, affinity and tolerations"),
            );
        }
        let unready = self.hosts.iter().filter(|draft| !draft.seen.serves(&self.member.name) && !draft.spec.beside);
        let causes = unready.filter_map(|draft| in_pod(draft, &draft.seen.problem));
        // Pods beyond what fits stay unschedulable, and would hide what is wrong with the rest.
        let cause = causes.min_by_key(|problem| problem.reason == Reason::Unschedulable);
        (ready < wanted).then(|| cause.unwrap_or_else(|| Reason::Starting.because("waiting for pods")))
    }

    fn stall(&self) -> Option<Problem> {
        let (name, mut stalls, mut reading) = (&self.member.name, Vec::new(), 0);
        for draft in self.hosts.iter().filter(|draft| !draft.seen.silent) {
            let readers = draft.seen.activation.report_on(name).map_or(&[][..], |report| &report.readers);
            let granted: Vec<_> = draft.spec.service(name).into_iter().flat_map(|hosted| hosted.grants()).collect();
            for reader in readers.iter().filter(|reader| granted.contains(&&reader.grant)) {
                match &reader.stall {
                    None => reading += 1,
                    Some(stall) if stall.reason == Reason::Starting => {}
                    Some(stall) => stalls.push((&reader.grant.hub_partition, stall)),
                }
            }
        }
        if let Some((place, stall)) = stalls.iter().min_by_key(|(place, _)| *place) {
            let others = if stalls.len() > 1 { format!(" and {} more", stalls.len() - 1) } else { String::new() };
            return Some(Problem::clone(stall).within(format!("{place}{others}")));
        }
        let total: usize = self.member.inputs.known.iter().map(|input| input.hub_partitions.len()).sum();
        (reading < total && self.member.demand().is_some())
            .then(|| self.handover().unwrap_or_else(|| Reason::Starting.because("handing out hub partitions")))
    }

    /// Of the pods that have yet to let a hub partition go, names the one whose time runs out first.
    fn handover(&self) -> Option<Problem> {
        let here = self.all.iter().map(|draft| (draft.seen.name.clone(), &draft.spec));
        let elsewhere = self.member.elsewhere.iter().map(|activation| (activation.name_any(), &activation.spec));
        let releases =
            here.chain(elsewhere).flat_map(|(pod, spec)| spec.releasing.iter().map(move |it| (pod.clone(), it)));
        let own = releases.filter(|(_, release)| release.service == self.member.name);
        let (pod, release) = own.min_by_key(|(_, release)| release.deadline)?;
        let waiting = format!("waiting for pod {pod} to stop reading, until {:.0} at the latest", release.deadline);
        Some(Reason::Starting.because(waiting).within(&release.grant.hub_partition))
    }

    fn waste(&self) -> Option<Problem> {
        let used = &self.member.resolved.as_ref().ok()?.endpoint.as_ref()?.code_package;
        let codes = self.group.rollout.as_ref()?.package.code_packages.iter();
        let idle: Vec<_> = codes
            .filter(|code| code.name != *used && !code.service_types.is_empty())
            .map(|code| code.name.as_str())
            .collect();
        (!idle.is_empty()).then(|| {
            Reason::IdleCodePackages.because(format!(
                "each pod also runs {}, which hosts nothing there; split the package, or use SharedProcess",
                idle.join(", ")
            ))
        })
    }
}

/// Changes of cause are news; a passing `Starting` is not.
pub fn news(before: Option<&ServiceStatus>, after: &ServiceStatus) -> Vec<News> {
    let mut news = Vec::new();
    for now in
        after.conditions.iter().filter(|now| ["Ready", "Updated", "Reachable", "Lean"].contains(&now.type_.as_str()))
    {
        let was = before.and_then(|before| before.conditions.iter().find(|was| was.type_ == now.type_));
        let changed = was.map_or(now.status == "False", |was| was.reason != now.reason);
        if changed && now.reason != Reason::Starting.to_string() {
            let expected = [Reason::Suspended, Reason::Drained, Reason::RollingOut, Reason::CircuitHalfOpen]
                .iter()
                .any(|r| r.to_string() == now.reason);
            let note = if now.message.is_empty() {
                format!("{} replicas are ready", after.ready)
            } else {
                now.message.clone()
            };
            news.push(News { warning: now.status == "False" && !expected, reason: now.reason.clone(), note });
        }
    }
    news
}
