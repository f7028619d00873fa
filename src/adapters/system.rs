//! This machine and its clock, and a worker that runs on them.

use std::{net::SocketAddr, sync::Arc};

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{handler::HttpHandler, metrics_server, spill::Files};
use crate::{
    api::{Endpoint, Report},
    rules::event_time::Spill,
    worker::{
        Assignment, Supervisor,
        ports::{Clock, Connector, Handler, Machine, Ports},
    },
};

pub struct System;

impl Clock for System {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random(&self) -> f64 {
        fastrand::f64()
    }
}

impl Machine for System {
    fn handler(&self, endpoint: &Endpoint) -> Box<dyn Handler> {
        Box::new(HttpHandler::new(endpoint))
    }

    fn spill(&self) -> Box<dyn Spill> {
        Box::<Files>::default()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}

pub struct Worker {
    pub connector: Arc<dyn Connector>,
    /// There is no operator.
    pub alone: bool,
    pub metrics: Option<SocketAddr>,
}

impl Worker {
    /// As [`Supervisor::run`].
    pub async fn run(
        self,
        assignments: watch::Receiver<Assignment>,
        reports: watch::Sender<Report>,
        shutdown: CancellationToken,
    ) {
        let ports = Ports { clock: Arc::new(System), connector: self.connector, machine: Arc::new(System) };
        let supervisor = Supervisor::new(ports, self.alone);
        let serve =
            |address| AbortOnDropHandle::new(tokio::spawn(metrics_server::serve(address, supervisor.metrics())));
        let _server = self.metrics.map(serve);
        supervisor.run(assignments, reports, shutdown).await;
    }
}
