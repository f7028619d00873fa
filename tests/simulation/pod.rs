//! A pod as its kubelet runs it: the worker's process, started again when it dies, until the pod is deleted.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    handler::PodHandler,
    process::{Azure, Process},
    scenario::Flaw,
    world::World,
};
use crate::{
    api::Report,
    worker::{
        Assignment, Supervisor,
        ports::{Machine, Ports},
    },
};

const START_TIME: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// What the API server is told of the pod, while its node can tell it.
#[derive(Clone, Default)]
pub struct PodState {
    pub running: bool,
    pub gone: bool,
    pub report: Option<Report>,
}

pub struct Pod {
    pub node: String,
    pub handler: PodHandler,
    pub process: Mutex<Option<Process>>,
    pub state: Mutex<PodState>,
    pub assignment: watch::Sender<Assignment>,
    pub deleted: CancellationToken,
    changed: Arc<Notify>,
}

impl Pod {
    /// `grace` is how long its worker may take to stop.
    pub fn start(
        world: &Arc<World>,
        azure: &Azure,
        (node, flaw): (String, Flaw),
        grace: Duration,
        changed: Arc<Notify>,
    ) -> Arc<Self> {
        let pod = Arc::new(Self {
            node,
            handler: PodHandler::new(world.clone(), flaw),
            process: Mutex::default(),
            state: Mutex::default(),
            assignment: watch::Sender::default(),
            deleted: CancellationToken::new(),
            changed,
        });
        tokio::spawn(pod.clone().run(world.clone(), azure.clone(), grace));
        pod
    }

    fn update(&self, change: impl FnOnce(&mut PodState)) {
        change(&mut self.state.lock());
        self.changed.notify_one();
    }

    async fn run(self: Arc<Self>, world: Arc<World>, azure: Azure, grace: Duration) {
        if self.handler.flaw == Flaw::NoImage {
            self.deleted.cancelled().await;
        }
        while self.deleted.run_until_cancelled(sleep(START_TIME)).await.is_some() {
            let process = Process::new(world.clone(), self.handler.clone());
            let ports = Ports {
                clock: Arc::new(process.clone()),
                connector: Arc::new(azure.clone()),
                machine: Arc::new(process.clone()),
            };
            let ended = process.ended.clone();
            process.spawn(self.clone().work(ports).map(move |()| ended.cancel()).boxed());
            *self.process.lock() = Some(process.clone());
            self.update(|state| state.running = true);
            let overdue = self.deleted.cancelled().then(|()| sleep(grace));
            process.ended.run_until_cancelled(overdue).await;
            process.kill();
            self.update(|state| state.running = false);
        }
        self.update(|state| state.gone = true);
    }

    async fn work(self: Arc<Self>, ports: Ports) {
        let (reports, mut reported) = watch::channel(self.state.lock().report.clone().unwrap_or_default());
        let working = Supervisor::new(ports, false).run(self.assignment.subscribe(), reports, self.deleted.clone());
        let reporting = async {
            while reported.changed().await.is_ok() {
                self.update(|state| state.report = Some(reported.borrow_and_update().clone()));
                sleep(REPORT_INTERVAL).await;
            }
        };
        tokio::join!(working, reporting);
    }
}
