//! What an Activation, its pod and its worker's report amount to.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    nodes::Nodes,
    pod_view::{PodView, container_trouble, is_running},
    timers::Timers,
};
use crate::{
    api::{Activation, Grant, HealthState, Problem, Reason, Release, ServiceReport, WORKER_CONTAINER, one_line},
    rules::placement::Phase,
};

/// How long a new pod must be ready and not failing before a roll-out goes on.
const PROOF: Duration = Duration::from_secs(5);
/// How long a failure with no success since counts against a new pod.
const RECENT: Duration = Duration::from_secs(30);
/// A pod keeps its hub partitions through this much unreadiness, so that a handler's restart moves nothing.
const TOLERANCE: Duration = Duration::from_secs(30);
/// A worker that has not seen its spec for this long has lost the API server.
const DEAF: Duration = Duration::from_secs(90);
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
    /// The fault for which it has to be.
    pub fault: Option<&'static str>,
    /// Its worker reads nothing, or cannot be asked: what it holds may be taken at once.
    pub silent: bool,
    pub phase: Phase,
    /// The pod is ready, and its worker runs.
    running: bool,
    /// As Kubernetes sees it.
    pub unready_since: Option<Timestamp>,
    /// It has only just stopped being ready.
    pub tolerated: bool,
    pub cordoned: bool,
    /// What is wrong with the pod.
    pub problem: Option<Problem>,
    /// The trouble is in the worker container.
    pub worker_failing: bool,
    /// Why a ready pod has not proved itself, if it is failing.
    pub failing: Option<Problem>,
    /// The worst health report, or the fault of an injected container.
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
        let worker = view.worker();
        let stopped = activation.report().is_some_and(|report| report.stopped);
        let silent = lost || view.has_ended() || spec.has_worker() && (stopped || !worker.is_some_and(is_running));
        let ready = view.condition("Ready");
        let is_ready = ready.is_some_and(|ready| ready.status == "True");
        // Events do not come through a Service, so they need not wait for a log agent.
        let only_reads = spec.services.iter().all(|service| service.processing.is_some());
        let running = !silent && (is_ready || spec.has_worker() && only_reads && view.waits_only_for_agents());
        let since = ready.and_then(|ready| ready.last_transition_time.as_ref()).map_or(born, |time| time.0);

        // The kubelet would wait longer before each restart; a new pod starts at once.
        let crashed = (stalls(&activation).any(|stall| stall.reason == Reason::HandlerCrashed)
            || activation.has_given_back())
            && view
                .containers()
                .any(|code| code.name != WORKER_CONTAINER && code.restart_count > 0 && !is_running(code));
        let behind = spec.changed.filter(|_| activation.report().is_some() && !activation.is_followed());
        let fault = match () {
            // The scheduler may still choose the node, if it has no taint yet or the pod tolerates that.
            () if lost && timers.passed(born, SHORTEST_LIFE) => Some("its node is lost"),
            () if crashed => Some("its handler keeps dying on an event"),
            () if view.has_ended() && timers.passed(born, SHORTEST_LIFE) => Some("it has ended"),
            () if !silent && behind.is_some_and(|since| timers.passed(since, DEAF)) => {
                Some("its worker does not hear the API server")
            }
            () => None,
        };
        let ended = spec.retiring
            || activation.metadata.deletion_timestamp.is_some()
            || pod.as_ref().map_or(spec.node.is_some(), |pod| pod.metadata.deletion_timestamp.is_some())
            || fault.is_some();

        let mut seen = Self {
            name: activation.name_any(),
            phase: if node.is_some() { Phase::Scheduled } else { Phase::Pending },
            cordoned: node.as_ref().is_some_and(|node| nodes.cordoned.contains(node)),
            tolerated: !running && !silent && !timers.passed(since, TOLERANCE),
            problem: view.problem(spec.mode(), (!running).then_some(since), timers),
            worker_failing: worker.is_some_and(|worker| container_trouble(worker).is_some()),
            health: health(&activation, timers).or_else(|| view.injected_trouble()),
            unready_since: (!is_ready).then_some(since),
            failing: None,
            activation: activation.clone(),
            pod: pod.clone(),
            node,
            ended,
            fault,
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

    /// Takes in why the API server did not let its pod be made. A quota is a lack of room, as a full node is.
    pub fn note_refusal(&mut self, refusal: &Problem) {
        if refusal.message.contains("exceeded quota") {
            (self.phase, self.problem) = (Phase::Unschedulable, Some(Reason::Unschedulable.because(&refusal.message)));
        } else if self.activation.spec.beside {
            self.problem = Some(refusal.clone());
        }
    }

    fn judge(&mut self, since: Timestamp, timers: &mut Timers) {
        let hosted = self.activation.spec.services.iter().filter(|service| !service.replicas.is_empty());
        let (serving, deaf): (Vec<_>, Vec<_>) = hosted.partition(|service| self.serves(&service.name));
        let unheard = deaf.iter().find(|service| self.activation.report_on(&service.name).is_some());
        if let Some(problem) = deaf.iter().find_map(|service| self.activation.report_on(&service.name)?.problem.clone())
        {
            self.problem = Some(problem);
        } else if let Some(service) = unheard.filter(|_| timers.passed(since, SLOW_LISTEN)) {
            let kind = service.service_type.as_deref().unwrap_or_default();
            let endpoint = self.activation.spec.endpoints.iter().find(|endpoint| endpoint.service_type == kind);
            self.problem = Some(match endpoint.and_then(|endpoint| endpoint.dialect.function.as_ref()) {
                Some(function) => Reason::Starting.because(format!("the app is loading function {function}")),
                None => Reason::HandlerNotListening.because(format!(
                    "nothing listens on the port of service type {kind}; check the handler's log, and that it binds that port"
                )),
            });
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
                HandlerNotListening
                    | HandlerBusy
                    | HandlerFailing
                    | TooManySuspects
                    | HandlerCrashed
                    | Blocked
                    | OpenFailed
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
            let listening = self.activation.report().and_then(|report| report.listening_since);
            let tried =
                serving.iter().all(|service| service.grants().all(|grant| self.has_tried(&service.name, grant)));
            let since = listening.map_or(since, |listening| listening.max(since));
            let proven = deaf.is_empty() && tried && self.failing.is_none() && timers.passed(since, PROOF);
            self.phase = if proven { Phase::Proven } else { Phase::Ready };
        }
    }

    /// Whether there is nothing more to wait for from that reader. A fault of the hub or the store is not the pod's.
    fn has_tried(&self, service: &str, grant: &Grant) -> bool {
        let mut readers = self.activation.report_on(service).into_iter().flat_map(|report| &report.readers);
        readers.any(|reader| reader.grant == *grant && (reader.settled || reader.is_stalled()))
    }

    /// Whether it has been ready, as far as that can be told afterwards.
    pub fn has_served(&self) -> bool {
        let mut containers = PodView(self.pod.as_deref()).containers();
        match self.activation.report() {
            Some(report) => report.listening_since.is_some(),
            None => !self.activation.spec.has_worker() && containers.any(is_running),
        }
    }

    /// Whether its replicas of the service are ready.
    pub fn serves(&self, service: &str) -> bool {
        let listening = || self.activation.report_on(service).is_some_and(|report| report.listening);
        self.running && (!self.activation.spec.has_worker() || listening())
    }

    pub fn has_let_go(&self, release: &Release) -> bool {
        let mut readers = self.activation.report_on(&release.service).into_iter().flat_map(|report| &report.readers);
        self.silent || self.activation.is_followed() && !readers.any(|reader| reader.grant == release.grant)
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
