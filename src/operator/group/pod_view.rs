//! Reading a pod's status.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use kube::ResourceExt;

use super::timers::Timers;
use crate::api::{ActivationMode, LastWords, Problem, Reason, WORKER_CONTAINER, names, one_line};

const SLOW_START: Duration = Duration::from_secs(60);

pub fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

/// An init container that has done its work, and does not run beside the others.
fn has_completed(pod: &Pod, container: &ContainerStatus) -> bool {
    let mut inits = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    let ended = container.state.as_ref().and_then(|state| state.terminated.as_ref());
    ended.is_some_and(|end| end.exit_code == 0)
        && inits.any(|it| it.name == container.name && it.restart_policy.is_none())
}

pub fn container_trouble(container: &ContainerStatus) -> Option<String> {
    let (name, state) = (&container.name, container.state.as_ref()?);
    let reason = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
    let last = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref());
    match (reason, last.filter(|_| state.running.is_none())) {
        (Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName"), _) => {
            Some(format!("container {name} cannot pull image {}; check its name and the pull secrets", container.image))
        }
        (Some("CrashLoopBackOff") | None, Some(last)) => {
            let how = last.reason.as_deref().unwrap_or("ended");
            Some(format!("container {name} exits with code {} ({how}); see its log", last.exit_code))
        }
        (None | Some("ContainerCreating" | "PodInitializing"), _) => None,
        (Some(reason), _) => {
            let message = state.waiting.as_ref().and_then(|waiting| waiting.message.as_deref()).unwrap_or(reason);
            Some(format!("container {name} cannot start ({}); correct the package", one_line(message)))
        }
    }
}

#[derive(Clone, Copy)]
pub struct PodView<'a>(pub Option<&'a Pod>);

impl<'a> PodView<'a> {
    /// Those of the package, and the worker.
    pub fn containers(self) -> impl Iterator<Item = &'a ContainerStatus> {
        self.all_containers().filter(move |container| self.is_own(container))
    }

    /// Those that a mesh or an agent has added.
    fn injected(self) -> impl Iterator<Item = &'a ContainerStatus> {
        self.all_containers().filter(move |container| !self.is_own(container))
    }

    fn all_containers(self) -> impl Iterator<Item = &'a ContainerStatus> {
        let status = self.0.and_then(|pod| pod.status.as_ref());
        let all =
            status.into_iter().flat_map(|s| s.init_container_statuses.iter().chain(&s.container_statuses).flatten());
        all.filter(move |container| !self.0.is_some_and(|pod| has_completed(pod, container)))
    }

    fn is_own(self, container: &ContainerStatus) -> bool {
        let own = self.0.and_then(|pod| pod.annotations().get(names::CONTAINERS));
        own.is_none_or(|own| own.split(',').any(|name| name == container.name))
    }

    /// Whether injected containers are all that keeps the pod from being ready. Without its proxy it has no network.
    pub fn waits_only_for_agents(self) -> bool {
        let mut unready = self.all_containers().filter(|container| !container.ready).peekable();
        unready.peek().is_some() && unready.all(|it| !self.is_own(it) && !it.name.contains("proxy"))
    }

    pub fn is_broken(self) -> bool {
        self.has_ended() || self.all_containers().any(|container| container_trouble(container).is_some())
    }

    pub fn injected_trouble(self) -> Option<Problem> {
        let trouble = self.injected().find_map(container_trouble)?;
        let fault = trouble.rsplit_once("; ").map_or(trouble.as_str(), |(fault, _remedy)| fault);
        Some(Reason::InjectedFailing.because(format!("{fault}; it is not of the package, so see to what injects it")))
    }

    /// By container. What ends while the pod is being deleted has not crashed.
    pub fn crashes(self, revision: &str) -> impl Iterator<Item = (String, LastWords)> {
        self.containers().filter_map(move |container| {
            let pod = &self.0?.metadata;
            let mut ends =
                [&container.state, &container.last_state].into_iter().flatten().flat_map(|it| &it.terminated);
            let end = ends.find(|end| end.exit_code != 0 && pod.deletion_timestamp.is_none())?;
            let words = LastWords {
                pod: pod.name.clone()?,
                revision: revision.to_owned(),
                time: end.finished_at.as_ref()?.0,
                exit_code: end.exit_code,
                reason: end.reason.clone().unwrap_or_default(),
                text: end.message.clone().unwrap_or_default(),
            };
            Some((container.name.clone(), words))
        })
    }

    pub fn worker(self) -> Option<&'a ContainerStatus> {
        self.containers().find(|container| container.name == WORKER_CONTAINER)
    }

    pub fn condition(self, type_: &str) -> Option<&'a PodCondition> {
        self.0?.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == type_)
    }

    pub fn has_ended(self) -> bool {
        matches!(self.0.and_then(|pod| pod.status.as_ref()?.phase.as_deref()), Some("Failed" | "Succeeded"))
    }

    pub fn problem(
        self,
        mode: ActivationMode,
        unready_since: Option<Timestamp>,
        timers: &mut Timers,
    ) -> Option<Problem> {
        let (status, since) = (self.0?.status.as_ref()?, unready_since?);
        if let Some(refused) = self.condition("PodScheduled").filter(|scheduled| scheduled.status == "False") {
            let why = refused.message.as_deref().unwrap_or_default().split(" preemption:").next().unwrap_or_default();
            let rule = match mode {
                ActivationMode::SharedProcess => "a shared service has one pod per node at most, so ",
                ActivationMode::ExclusiveProcess => "",
            };
            let why = one_line(why.split(" no new claims").next().unwrap_or_default().trim_end_matches('.'));
            return Some(Reason::Unschedulable.because(format!("{why}; {rule}add nodes or ask for less")));
        }
        let message = if self.has_ended() {
            format!(
                "it has ended ({}); it is replaced",
                one_line(status.message.as_deref().unwrap_or("no cause given"))
            )
        } else if let Some(trouble) = self.containers().find_map(container_trouble) {
            trouble
        } else if let Some(problem) = self.injected_trouble() {
            return Some(problem);
        } else if timers.passed(since, SLOW_START) {
            self.why_slow().to_owned()
        } else {
            return None;
        };
        Some(Reason::PodFailing.because(message))
    }

    /// Whom a pod waits for when its status shows no fault.
    fn why_slow(self) -> &'static str {
        if self.0.and_then(|pod| pod.spec.as_ref()?.node_name.as_ref()).is_none() {
            "it has no node, and the scheduler has given no reason; check that the scheduler runs"
        } else if self.all_containers().next().is_none() {
            "its node has not reported on it; check that node's kubelet"
        } else {
            "it does not become ready; see its probes and volumes with kubectl describe pod"
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_pod_that_is_slow_to_start_names_whom_it_waits_for() {
        let after_a_minute = |node: Value, containers: Value| {
            let status = json!({"phase": "Pending", "containerStatuses": containers});
            let pod = from_value(json!({"spec": {"nodeName": node, "containers": []}, "status": status})).unwrap();
            let (since, mode) = (Timestamp::UNIX_EPOCH, ActivationMode::ExclusiveProcess);
            PodView(Some(&pod)).problem(mode, Some(since), &mut Timers::new(since + SLOW_START)).unwrap().message
        };
        let unready = json!({"name": "a", "image": "", "imageID": "", "ready": false, "restartCount": 0});
        assert!(after_a_minute(Value::Null, Value::Null).contains("the scheduler"));
        assert!(after_a_minute(json!("node-1"), Value::Null).contains("kubelet"));
        assert!(after_a_minute(json!("node-1"), json!([unready])).contains("probes and volumes"));
    }
}
