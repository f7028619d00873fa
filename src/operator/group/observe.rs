//! What an Activation, its pod and its worker's report amount to.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use kube::ResourceExt;

use super::{Timers, nodes::Nodes};
use crate::{
    api::{
        Activation, ActivationMode, HealthState, Problem, Reason, Release, ServiceReport, WORKER_CONTAINER, one_line,
    },
    placement::Phase,
};

/// How long a new pod must be ready and not failing before a roll-out goes on.
const PROOF: Duration = Duration::from_secs(5);
/// How long a failure with no success since counts against a new pod.
const RECENT: Duration = Duration::from_secs(30);
/// A pod keeps its hub partitions through this much unreadiness, so that a handler's restart moves nothing.
const TOLERANCE: Duration = Duration::from_secs(30);
const SLOW_START: Duration = Duration::from_secs(60);
const SLOW_LISTEN: Duration = Duration::from_secs(10);
/// A pod that fails at once is replaced no faster than this.
const SHORTEST_LIFE: Duration = Duration::from_secs(5);

pub struct Seen {
    pub name: String,
    pub activation: Arc<Activation>,
    pub pod: Option<Arc<Pod>>,
    pub node: Option<String>,
    /// It has to be retired, whatever placement would like.
    pub ended: bool,
    /// Its worker reads nothing, or cannot be asked: what it holds may be taken at once.
    pub silent: bool,
    pub phase: Phase,
    /// The pod is ready, and its worker runs.
    running: bool,
    /// It has only just stopped being ready.
    pub tolerated: bool,
    pub cordoned: bool,
    /// What is wrong with the pod.
    pub problem: Option<Problem>,
    /// The trouble is in the worker container.
    pub worker_failing: bool,
    /// Why a ready pod has not proved itself, if it is failing.
    pub failing: Option<Problem>,
    /// The worst health report.
    pub health: Option<Problem>,
}

impl Seen {
    pub fn new(activation: Arc<Activation>, pod: Option<Arc<Pod>>, nodes: &Nodes, timers: &mut Timers) -> Self {
        let pod = pod.filter(|pod| {
            pod.owner_references().iter().any(|owner| Some(&owner.uid) == activation.metadata.uid.as_ref())
        });
        let (spec, view) = (&activation.spec, PodView(pod.as_deref()));
        let born = activation.creation_timestamp().map_or(timers.now, |time| time.0);
        let node = pod.as_ref().and_then(|pod| pod.spec.as_ref()?.node_name.clone()).or_else(|| spec.node.clone());
        let lost = node.as_ref().is_some_and(|node| nodes.lost.contains(node));
        let worker = view.containers().find(|container| container.name == WORKER_CONTAINER);
        let stopped = activation.report().is_some_and(|report| report.stopped);
        let silent = lost || view.has_ended() || spec.has_worker() && (stopped || !worker.is_some_and(is_running));
        let ready = view.condition("Ready");
        let running = !silent && ready.is_some_and(|ready| ready.status == "True");
        let since = ready.and_then(|ready| ready.last_transition_time.as_ref()).map_or(born, |time| time.0);

        // The kubelet would wait longer before each restart; a new pod starts at once.
        let crashed = stalls(&activation).any(|stall| stall.reason == Reason::HandlerCrashed)
            && view
                .containers()
                .any(|code| code.name != WORKER_CONTAINER && code.restart_count > 0 && !is_running(code));
        let ended = spec.retiring
            || activation.metadata.deletion_timestamp.is_some()
            || pod.as_ref().map_or(spec.node.is_some(), |pod| pod.metadata.deletion_timestamp.is_some())
            || lost
            || crashed
            || view.has_ended() && timers.passed(born, SHORTEST_LIFE);

        let mut seen = Self {
            name: activation.name_any(),
            phase: if node.is_some() { Phase::Scheduled } else { Phase::Pending },
            cordoned: node.as_ref().is_some_and(|node| nodes.cordoned.contains(node)),
            tolerated: !running && !silent && !timers.passed(since, TOLERANCE),
            problem: view.problem(spec.mode(), (!running).then_some(since), timers),
            worker_failing: worker.is_some_and(|worker| container_trouble(worker).is_some()),
            health: health(&activation, timers),
            failing: None,
            activation: activation.clone(),
            pod: pod.clone(),
            node,
            ended,
            silent,
            running,
        };
        if running {
            seen.judge(since, timers);
        } else if seen.problem.as_ref().is_some_and(|problem| problem.reason == Reason::Unschedulable) {
            seen.phase = Phase::Unschedulable;
        }
        seen
    }

    fn judge(&mut self, since: Timestamp, timers: &mut Timers) {
        let hosted = self.activation.spec.services.iter().filter(|service| !service.replicas.is_empty());
        let (serving, deaf): (Vec<_>, Vec<_>) = hosted.partition(|service| self.serves(&service.name));
        let unheard = deaf.iter().find(|service| self.activation.report_on(&service.name).is_some());
        if let Some(problem) = deaf.iter().find_map(|service| self.activation.report_on(&service.name)?.problem.clone())
        {
            self.problem = Some(problem);
        } else if let Some(service) = unheard.filter(|_| timers.passed(since, SLOW_LISTEN)) {
            self.problem = Some(Reason::HandlerNotListening.because(format!(
                "nothing listens on the port of service type {}; check the handler's log, and that it binds that port",
                service.service_type.as_deref().unwrap_or_default()
            )));
        } else if self.activation.spec.has_worker()
            && self.activation.report().is_none()
            && timers.passed(since, SLOW_LISTEN)
        {
            self.problem = Some(
                Reason::PodFailing
                    .because("the worker does not report; see its log, and check that it can reach the API server"),
            );
            self.worker_failing = true;
        }
        let by_handler = |stall: &&Problem| {
            use Reason::*;
            matches!(
                stall.reason,
                HandlerNotListening | HandlerBusy | HandlerFailing | HandlerCrashed | Blocked | OpenFailed
            )
        };
        let rejecting = |service: &ServiceReport| {
            let last = service.calls.as_ref().filter(|calls| !calls.succeeding)?.last_failures.last()?;
            (!timers.passed(last.time, RECENT))
                .then(|| Reason::HandlerFailing.because("calls fail and none has succeeded"))
        };
        self.failing = (stalls(&self.activation).find(by_handler).cloned())
            .or_else(|| self.health.clone().filter(|health| health.reason == Reason::HealthError))
            .or_else(|| self.activation.report()?.services.iter().find_map(rejecting));
        if !serving.is_empty() {
            let proven = deaf.is_empty() && self.failing.is_none() && timers.passed(since, PROOF);
            self.phase = if proven { Phase::Proven } else { Phase::Ready };
        }
    }

    /// Whether its replicas of the service are ready.
    pub fn serves(&self, service: &str) -> bool {
        let listening = || self.activation.report_on(service).is_some_and(|report| report.listening);
        self.running && (!self.activation.spec.has_worker() || listening())
    }

    pub fn has_let_go(&self, release: &Release) -> bool {
        let current =
            self.activation.report().map(|report| report.observed_generation) >= self.activation.metadata.generation;
        let mut readers = self.activation.report_on(&release.service).into_iter().flat_map(|report| &report.readers);
        self.silent || current && !readers.any(|reader| reader.grant == release.grant)
    }

    /// What `kubectl get activations` shows.
    pub fn health_word(&self) -> String {
        let first = self.problem.as_ref().or_else(|| stalls(&self.activation).next()).or(self.health.as_ref());
        match first {
            _ if self.ended => "Stopping".to_owned(),
            Some(problem) => problem.reason.to_string(),
            None if self.phase >= Phase::Ready => "Ok".to_owned(),
            None => Reason::Starting.to_string(),
        }
    }
}

fn stalls(activation: &Activation) -> impl Iterator<Item = &Problem> {
    let services = activation.report().into_iter().flat_map(|report| &report.services);
    services.flat_map(|service| &service.readers).filter_map(|reader| reader.stall.as_ref())
}

fn health(activation: &Activation, timers: &mut Timers) -> Option<Problem> {
    let reports = activation.status.iter().flat_map(|status| &status.health_reports);
    let standing = reports.filter(|(_, report)| report.expires.is_none_or(|time| !timers.passed(time, Duration::ZERO)));
    let (property, worst) = standing.max_by_key(|(_, report)| report.state)?;
    let reason = if worst.state == HealthState::Error { Reason::HealthError } else { Reason::HealthWarning };
    Some(reason.because(format!(
        "{} is reported ({}); report Ok to clear it",
        one_line(property),
        one_line(&worst.description)
    )))
}

fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn container_trouble(container: &ContainerStatus) -> Option<String> {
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
struct PodView<'a>(Option<&'a Pod>);

impl<'a> PodView<'a> {
    fn containers(self) -> impl Iterator<Item = &'a ContainerStatus> {
        let status = self.0.and_then(|pod| pod.status.as_ref());
        status.into_iter().flat_map(|s| s.init_container_statuses.iter().chain(&s.container_statuses).flatten())
    }

    fn condition(self, type_: &str) -> Option<&'a PodCondition> {
        self.0?.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == type_)
    }

    fn has_ended(self) -> bool {
        matches!(self.0.and_then(|pod| pod.status.as_ref()?.phase.as_deref()), Some("Failed" | "Succeeded"))
    }

    fn problem(self, mode: ActivationMode, unready_since: Option<Timestamp>, timers: &mut Timers) -> Option<Problem> {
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
        } else if timers.passed(since, SLOW_START) {
            "it does not become ready; see its probes and volumes with kubectl describe pod".to_owned()
        } else {
            return None;
        };
        Some(Reason::PodFailing.because(message))
    }
}
