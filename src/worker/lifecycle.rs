//! The `open` and `close` calls of handlers that have a `lifecyclePath`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::json;
use tokio::{sync::watch, time::timeout};
use tracing::warn;

use super::{
    call::{Caller, Presence, Subject},
    ports::Machine,
    status::WorkerStatus,
    task,
    task::{Task, send_if_new},
};
use crate::{
    api::{Grant, HostedService, Problem, Reason, ServiceReport, Span},
    rules::delivery::Outcome,
};

const OPEN_TIMEOUT: Span = Span::millis(30_000);
/// All the closes that are due together share this, which fits the pod's grace period.
const CLOSE_TIMEOUT: Span = Span::millis(5000);
const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Default, PartialEq)]
struct Standing {
    /// What is open or being opened.
    engaged: BTreeSet<Subject>,
    open: BTreeSet<Subject>,
    problem: Option<Problem>,
}

struct Keeper {
    service: String,
    caller: Arc<Caller>,
    wanted: watch::Sender<BTreeSet<Subject>>,
    standing: watch::Receiver<Standing>,
    _task: Task<()>,
}

#[derive(Default)]
pub struct Lifecycles(Vec<Keeper>);

impl Lifecycles {
    /// A hub partition is wanted for as long as it has a reader, so its close follows its last checkpoint.
    pub fn follow<'a>(
        &mut self,
        hosted: &[(&'a HostedService, &'a Arc<Caller>)],
        reading: impl Iterator<Item = (&'a str, &'a Arc<Caller>, Subject)>,
        status: &Arc<WorkerStatus>,
        machine: &dyn Machine,
    ) {
        let replicas = hosted.iter().flat_map(|(service, caller)| {
            let subject = |replica: &crate::api::Replica| Subject { grant: None, partition: replica.partition.clone() };
            service.replicas.iter().map(move |replica| (service.name.as_str(), *caller, subject(replica)))
        });
        let mut wanted = vec![BTreeSet::new(); self.0.len()];
        for (service, caller, subject) in replicas.chain(reading).filter(|(_, caller, _)| caller.presence.is_some()) {
            let index = self.0.iter().position(|keeper| Arc::ptr_eq(&keeper.caller, caller)).unwrap_or_else(|| {
                self.0.push(Keeper::start(service, caller, status, machine));
                wanted.push(BTreeSet::new());
                wanted.len() - 1
            });
            wanted[index].extend([Subject { grant: None, ..subject.clone() }, subject]);
        }
        for (keeper, wanted) in self.0.iter().zip(wanted) {
            send_if_new(&keeper.wanted, wanted);
        }
        self.0.retain(|keeper| !keeper.wanted.borrow().is_empty() || !keeper.standing.borrow().engaged.is_empty());
    }

    pub fn are_closed(&self) -> bool {
        self.0.is_empty()
    }

    /// A replica is not ready until it is open.
    pub fn amend(&self, reports: &mut BTreeMap<String, ServiceReport>) {
        for Keeper { service, wanted, standing, .. } in &self.0 {
            let (wanted, standing) = (wanted.borrow(), standing.borrow());
            let report = reports.entry(service.clone()).or_default();
            report.name.clone_from(service);
            // After a restart the replica stays ready while it is opened again, so that nothing moves.
            report.listening &=
                wanted.iter().filter(|subject| subject.grant.is_none()).all(|replica| standing.open.contains(replica));
            report.problem.clone_from(&standing.problem);
            for reader in report.readers.iter_mut().filter(|_| standing.problem.is_some()) {
                if !standing.open.iter().any(|subject| subject.grant.as_ref() == Some(&reader.grant)) {
                    reader.stall.clone_from(&standing.problem);
                }
            }
        }
    }

    /// The hub partitions that are not let go until they are closed, by service.
    pub fn engaged(&self) -> impl Iterator<Item = (String, Grant)> {
        self.0.iter().flat_map(|Keeper { service, standing, .. }| {
            let grants = standing.borrow().engaged.clone().into_iter().filter_map(|subject| subject.grant);
            grants.map(|grant| (service.clone(), grant))
        })
    }
}

impl Keeper {
    fn start(service: &str, caller: &Arc<Caller>, status: &Arc<WorkerStatus>, machine: &dyn Machine) -> Self {
        let ((wanted, follow), (publish, standing)) =
            (watch::channel(BTreeSet::new()), watch::channel(Standing::default()));
        let (service, caller) = (service.to_owned(), caller.clone());
        let announcer = Announcer { service: service.clone(), caller: caller.clone(), status: status.clone(), publish };
        Self { service, caller, wanted, standing, _task: task::spawn(machine, announcer.run(follow)) }
    }
}

struct Announcer {
    service: String,
    caller: Arc<Caller>,
    status: Arc<WorkerStatus>,
    publish: watch::Sender<Standing>,
}

impl Announcer {
    fn update(&self, change: impl FnOnce(&mut Standing)) {
        let mut standing = self.publish.borrow().clone();
        change(&mut standing);
        if send_if_new(&self.publish, standing) {
            self.status.changed.notify_one();
        }
    }

    async fn run(self, mut follow: watch::Receiver<BTreeSet<Subject>>) {
        let Some(presence) = &self.caller.presence else { return };
        loop {
            let wanted = follow.borrow_and_update().clone();
            self.close_unwanted(presence, &wanted).await;
            let (open, life) = presence.open();
            let mut problem = None;
            for subject in wanted.difference(&open) {
                // A hub partition waits for its replica, and nothing is opened that may no longer be wanted.
                let orphan = subject.grant.is_some() && !presence.is_open(&Subject { grant: None, ..subject.clone() });
                if orphan || follow.has_changed().unwrap_or(true) {
                    continue;
                }
                self.update(|standing| _ = standing.engaged.insert(subject.clone()));
                match self.call("open", subject, OPEN_TIMEOUT).await {
                    Outcome::Done => {
                        presence.opened(subject.clone(), life);
                        self.update(|standing| _ = standing.open.insert(subject.clone()));
                    }
                    Outcome::NotListening | Outcome::Lost(_) => break,
                    Outcome::Rejected(error)
                    | Outcome::Busy(error, _)
                    | Outcome::Failed(error)
                    | Outcome::TimedOut(error) => {
                        self.update(|standing| _ = standing.open.remove(subject));
                        problem.get_or_insert(Reason::OpenFailed.because(format!(
                            "the handler's open call fails ({error}); it is tried again; see the handler's log"
                        )));
                    }
                }
            }
            if let Some(problem) = problem.as_ref().filter(|_| self.publish.borrow().problem.is_none()) {
                warn!(service = self.service, "{problem}");
            }
            self.update(|standing| standing.problem = problem);
            if matches!(timeout(LOOK_EVERY, follow.changed()).await, Ok(Err(_))) {
                return;
            }
        }
    }

    /// A close is tried once: a handler that cannot close must not hold up a handover.
    async fn close_unwanted(&self, presence: &Presence, wanted: &BTreeSet<Subject>) {
        let unwanted: Vec<_> = self.publish.borrow().engaged.difference(wanted).cloned().collect();
        let closing = async {
            for subject in unwanted.iter().rev().filter(|subject| presence.is_open(subject)) {
                if self.call("close", subject, CLOSE_TIMEOUT).await != Outcome::Done {
                    warn!(
                        service = self.service,
                        partition = subject.partition.name,
                        "the handler's close call failed"
                    );
                }
            }
        };
        if timeout(CLOSE_TIMEOUT.get(), closing).await.is_err() {
            warn!(service = self.service, "the handler's close calls took over {CLOSE_TIMEOUT}");
        }
        unwanted.iter().for_each(|subject| presence.closed(subject));
        self.update(|standing| {
            standing.engaged.retain(|subject| wanted.contains(subject));
            standing.open.retain(|subject| wanted.contains(subject));
        });
    }

    async fn call(&self, action: &str, Subject { grant, partition }: &Subject, timeout: Span) -> Outcome {
        let mut body = json!({"action": action, "service": self.service, "partition": partition});
        if let Some(grant) = grant {
            body["input"] = json!(grant.hub_partition.input);
            body["hubPartition"] = json!(grant.hub_partition.id);
            body["epoch"] = json!(grant.epoch);
        }
        self.caller.handler.announce(&body, timeout).await
    }
}
