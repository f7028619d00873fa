//! A group as one pass sees it.

use std::{collections::BTreeSet, sync::Arc};

use super::{nodes::Nodes, observe::Seen, refusal::Edition, resolve::Member};
use crate::{
    api::{
        ActivationMode, ActivationSpec, PackageRollout, PackageRolloutSpec, Problem, Reason, Referral, ServicePackage,
        Stage, Trial,
    },
    operator::shared::key::GroupKey,
};

pub struct Group {
    pub key: GroupKey,
    /// As it is written.
    pub package: Option<Arc<ServicePackage>>,
    pub stored: Option<Arc<PackageRollout>>,
    /// What is to be stored. There is none without a service, or without a package that could ever be used.
    pub rollout: Option<PackageRolloutSpec>,
    pub revisions: Revisions,
    pub worker_revision: String,
    /// Other groups get the new worker before this one may.
    pub upgrade_wait: Option<UpgradeWait>,
    pub members: Vec<Member>,
    pub nodes: Nodes,
    pub seen: Vec<Seen>,
    /// The activations and services whose reported failures their circuit has yet to count.
    pub uncounted: BTreeSet<(String, String)>,
}

/// The digests of a roll-out's packages.
#[derive(Default)]
pub struct Revisions {
    pub newest: String,
    /// That of the services' own pods.
    pub main: String,
    /// During a trial.
    pub fallback: Option<String>,
}

impl Revisions {
    pub fn of(rollout: Option<&PackageRolloutSpec>) -> Self {
        rollout.map_or_else(Self::default, |rollout| Self {
            newest: rollout.package.revision(),
            main: rollout.main().revision(),
            fallback: rollout.trial.as_ref().map(|trial| trial.fallback.revision()),
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum UpgradeWait {
    InLine,
    /// That group has had its turn for long.
    Behind(GroupKey),
}

impl Group {
    pub fn trial(&self) -> Option<&Trial> {
        self.rollout.as_ref()?.trial.as_ref()
    }

    pub fn stage(&self) -> Option<Stage> {
        self.trial().map(|trial| trial.stage)
    }

    pub fn is_newest(&self, spec: &ActivationSpec) -> bool {
        spec.revision == self.revisions.newest
    }

    pub fn is_fallback(&self, spec: &ActivationSpec) -> bool {
        self.revisions.fallback.as_ref() == Some(&spec.revision)
    }

    /// The events of the service that wait for the old revision.
    pub fn referrals(&self, service: &str) -> &[Referral] {
        self.trial().and_then(|trial| trial.records.get(service)).map_or(&[], |record| &record.referrals)
    }

    /// The activations that are not on their way out.
    pub fn live(&self) -> impl Iterator<Item = &Seen> + Clone {
        self.seen.iter().filter(|seen| !seen.ended)
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    pub fn edition(&self) -> Edition {
        let services = self.members.iter().map(|member| &member.service.metadata);
        let package = self.package.iter().map(|package| &package.metadata);
        services.chain(package).map(|object| (object.uid.clone(), object.generation)).collect()
    }

    pub fn describe_trouble(&self, seen: &Seen) -> Option<String> {
        Some(format!("pod {}: {}", seen.name, self.trouble(seen)?.message))
    }

    /// What keeps a pod from proving itself. Shared pods beyond the number of nodes never fit, and do not count.
    pub fn trouble<'a>(&self, seen: &'a Seen) -> Option<&'a Problem> {
        let is_shared =
            |seen: &Seen| seen.activation.spec.mode() == ActivationMode::SharedProcess && !seen.activation.spec.beside;
        let taken = |name| self.seen.iter().any(|other| is_shared(other) && other.node.as_ref() == Some(name));
        let surplus = || is_shared(seen) && self.nodes.eligible.iter().all(|node| !node.open || taken(&node.name));
        seen.problem
            .as_ref()
            .filter(|problem| problem.reason != Reason::Unschedulable || !surplus())
            .or(seen.failing.as_ref())
    }

    pub fn spills(&self) -> bool {
        self.members.iter().any(|member| member.service.spec.event_time.is_some())
    }

    /// Whether a pod made now would differ, apart from its worker.
    pub fn has_outgrown(&self, spec: &ActivationSpec) -> bool {
        let is_spared = self.trial().is_some_and(|trial| trial.spared.as_ref() == Some(&spec.revision));
        spec.revision != self.revisions.main && !is_spared || self.is_stale(spec)
    }

    /// Whether it has to be replaced even by one of its own revision.
    pub fn is_stale(&self, spec: &ActivationSpec) -> bool {
        self.spills() && !spec.spills || self.is_restarted(spec)
    }

    pub fn is_restarted(&self, spec: &ActivationSpec) -> bool {
        spec.services.iter().filter(|hosted| !hosted.replicas.is_empty()).any(|hosted| {
            let asked = self.member(&hosted.name).and_then(|member| member.service.restart());
            asked.is_some_and(|asked| hosted.restart.as_ref() != Some(asked))
        })
    }

    pub fn has_old_worker(&self, seen: &Seen) -> bool {
        seen.activation.spec.has_worker() && seen.activation.spec.worker_revision != self.worker_revision
    }
}
