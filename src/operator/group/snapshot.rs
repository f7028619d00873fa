//! A group as one pass sees it.

use std::{collections::BTreeSet, sync::Arc};

use super::{nodes::Nodes, observe::Seen, refusal::Edition, resolve::Member};
use crate::{
    api::{ActivationMode, ActivationSpec, Problem, Reason, ServicePackage},
    operator::shared::key::GroupKey,
};

pub struct Group {
    pub key: GroupKey,
    pub package: Option<Arc<ServicePackage>>,
    pub revision: String,
    pub worker_revision: String,
    /// The group that gets the new worker before this one may.
    pub upgrade_after: Option<GroupKey>,
    pub members: Vec<Member>,
    pub nodes: Nodes,
    pub seen: Vec<Seen>,
    /// The activations and services whose reported failures their circuit has yet to count.
    pub uncounted: BTreeSet<(String, String)>,
}

impl Group {
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    pub fn edition(&self) -> Edition {
        let services = self.members.iter().map(|member| &member.service.metadata);
        let package = self.package.iter().map(|package| &package.metadata);
        services.chain(package).map(|object| (object.uid.clone(), object.generation)).collect()
    }

    /// What keeps a pod from proving itself. Shared pods beyond the number of nodes never fit, and do not count.
    pub fn trouble<'a>(&self, seen: &'a Seen) -> Option<&'a Problem> {
        let is_shared = |seen: &Seen| seen.activation.spec.mode() == ActivationMode::SharedProcess;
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
        spec.revision != self.revision || self.spills() && !spec.spills
    }

    pub fn has_old_worker(&self, seen: &Seen) -> bool {
        seen.activation.spec.has_worker() && seen.activation.spec.worker_revision != self.worker_revision
    }
}
