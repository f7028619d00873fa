//! Starts and stops readers to match an assignment.

mod report;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::{
    sync::watch,
    task::{Id, JoinSet},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{Instrument, error, info_span};

use super::{
    board::{Board, ReaderId, ReaderState, Seat},
    clock, handler,
    handler::{Gate, Handler},
    job,
    job::Job,
    lifecycle::Lifecycles,
    metrics,
    reader::Reader,
    replay::Replays,
};
use crate::{
    adapters::credentials::Credentials,
    api::{Endpoint, EventTimeStatus, HostedService, Processing, Reason, Report},
    rules::circuit::{Breaker, Hosted, Mode},
};

/// Readers' news is gathered no more often than this. Stopping for a circuit does not wait for it.
const NEWS_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Default, PartialEq)]
pub struct Assignment {
    pub generation: i64,
    /// Each service, with its handler if the package has one for it.
    pub services: Vec<(HostedService, Option<Endpoint>)>,
}

pub struct Supervisor {
    credentials: Arc<Credentials>,
    /// There is no operator.
    alone: bool,
    assignment: Assignment,
    board: Arc<Board>,
    jobs: BTreeMap<ReaderId, (Job, Arc<Handler>)>,
    readers: JoinSet<()>,
    reader_ids: HashMap<Id, ReaderId>,
    gates: BTreeMap<String, Gate>,
    /// By service.
    handlers: BTreeMap<String, Arc<Handler>>,
    /// Of event time, by service, as last reported; and when they may next change.
    figures: BTreeMap<String, EventTimeStatus>,
    figures_due: Timestamp,
    _metrics: Option<AbortOnDropHandle<()>>,
    lifecycles: Lifecycles,
    replays: Replays,
    ports: JoinSet<u16>,
    watched_ports: BTreeSet<u16>,
    /// With the time at which each first accepted a connection.
    open_ports: BTreeMap<u16, Timestamp>,
}

impl Supervisor {
    pub fn new(credentials: Arc<Credentials>, alone: bool, metrics: Option<SocketAddr>) -> Self {
        let board = Arc::<Board>::default();
        Self {
            credentials,
            alone,
            assignment: Assignment::default(),
            _metrics: metrics.map(|address| {
                let board = board.clone();
                AbortOnDropHandle::new(tokio::spawn(crate::adapters::metrics_server::serve(address, move |to| {
                    metrics::collect(&board, to)
                })))
            }),
            board,
            jobs: BTreeMap::new(),
            readers: JoinSet::new(),
            reader_ids: HashMap::new(),
            gates: BTreeMap::new(),
            handlers: BTreeMap::new(),
            figures: BTreeMap::new(),
            figures_due: Timestamp::MIN,
            lifecycles: Lifecycles::default(),
            replays: Replays::default(),
            ports: JoinSet::new(),
            watched_ports: BTreeSet::new(),
            open_ports: BTreeMap::new(),
        }
    }

    /// Runs until `shutdown` has come and every reader has stopped. `reports` starts with an earlier process's
    /// report, if there was one.
    pub async fn run(
        mut self,
        mut assignments: watch::Receiver<Assignment>,
        reports: watch::Sender<Report>,
        shutdown: CancellationToken,
    ) {
        self.follow(assignments.borrow_and_update().clone());
        self.restore(&reports.borrow());
        let board = self.board.clone();
        loop {
            let (now, stopping) = (Timestamp::now(), shutdown.is_cancelled());
            self.reconcile(now, stopping);
            let figures_due = self.refresh_figures(now);
            let report = Report {
                stopped: stopping && self.readers.is_empty() && self.replays.are_over() && self.lifecycles.are_closed(),
                ..self.report(now)
            };
            let stopped = report.stopped;
            super::send_if_new(&reports, report);
            if stopped {
                return;
            }
            let wake = board
                .state
                .lock()
                .breakers
                .values()
                .filter_map(|breaker| breaker.next_wake(now))
                .chain(figures_due)
                .min();
            let news = async {
                clock::sleep_until(Some(Instant::now() + NEWS_INTERVAL)).await;
                board.changed.notified().await;
            };
            tokio::select! {
                Ok(()) = assignments.changed() => self.follow(assignments.borrow_and_update().clone()),
                Some(ended) = self.readers.join_next_with_id() => self.on_reader_ended(ended).await,
                Some(Ok(port)) = self.ports.join_next() => { self.open_ports.insert(port, Timestamp::now()); }
                () = shutdown.cancelled(), if !stopping => {}
                () = clock::sleep_until(wake.map(clock::instant)) => {}
                () = news => {}
            }
        }
    }

    fn follow(&mut self, assignment: Assignment) {
        let mut circuits = BTreeMap::new();
        for (service, endpoint) in &assignment.services {
            if let Some(port) = endpoint.as_ref().map(|e| e.port).filter(|port| self.watched_ports.insert(*port)) {
                self.ports.spawn(async move {
                    handler::until_listening(port).await;
                    port
                });
            }
            if let Some(endpoint) =
                endpoint.as_ref().filter(|e| self.handlers.get(&service.name).is_none_or(|known| known.endpoint != **e))
            {
                let gate = self.gates.entry(endpoint.code_package.clone()).or_default().clone();
                self.handlers.insert(
                    service.name.clone(),
                    Arc::new(Handler::new(endpoint, gate, self.board.meters.of(&service.name))),
                );
            }
            if let Some(Processing { circuit: view, delivery, .. }) = &service.processing {
                let (_, services) = circuits.entry(&view.name).or_insert((view, BTreeMap::new()));
                let hosted = Hosted { hub_partitions: service.grants().count(), call_timeout: delivery.timeout.get() };
                services.insert(service.name.clone(), hosted);
            }
        }
        let (breakers, now) = (&mut self.board.state.lock().breakers, Timestamp::now());
        breakers.retain(|name, _| circuits.contains_key(name));
        for (name, (view, services)) in circuits {
            let breaker = breakers.entry(name.clone()).or_insert_with(|| Breaker::new(view.clone(), self.alone, now));
            breaker.follow(view, &services, now);
        }
        self.handlers.retain(|name, _| {
            assignment.services.iter().any(|(service, endpoint)| service.name == *name && endpoint.is_some())
        });
        self.assignment = assignment;
    }

    fn restore(&self, earlier: &Report) {
        for breaker in self.board.state.lock().breakers.values_mut() {
            for service in &earlier.services {
                service.calls.iter().for_each(|calls| breaker.restore(&service.name, calls));
            }
        }
    }

    fn wanted(&self, now: Timestamp) -> BTreeMap<ReaderId, (Job, Arc<Handler>)> {
        let mut state = self.board.state.lock();
        state.advance(now);
        let mut wanted = BTreeMap::new();
        for (service, _) in &self.assignment.services {
            let (Some(processing), Some(handler)) = (&service.processing, self.handlers.get(&service.name)) else {
                continue;
            };
            let circuit = &processing.circuit.name;
            let mode = state.breakers.get(circuit).map_or(Mode::Pause, Breaker::mode);
            for job in job::jobs(service, processing, mode) {
                let id = ReaderId { service: service.name.clone(), place: job.parts[0].grant.hub_partition.clone() };
                wanted.insert(id, (job, handler.clone()));
            }
        }
        wanted
    }

    fn reconcile(&mut self, now: Timestamp, stopping: bool) {
        let wanted = if stopping { BTreeMap::new() } else { self.wanted(now) };
        for (id, reader) in &self.board.state.lock().readers {
            let same = |(job, handler): &(Job, Arc<Handler>)| {
                self.jobs.get(id).is_some_and(|running| running.0 == *job && Arc::ptr_eq(&running.1, handler))
            };
            if !wanted.get(id).is_some_and(same) {
                reader.stop.cancel();
            }
        }
        // A reader's successor starts only when it has ended.
        for (id, (job, handler)) in wanted {
            let overlaps =
                |(other, (running, _)): (&ReaderId, &(Job, _))| other.service == id.service && running.overlaps(&job);
            if !self.jobs.contains_key(&id) && !self.jobs.iter().any(overlaps) {
                self.start(id, job, handler);
            }
        }

        let services = self.assignment.services.iter().filter(|_| !stopping);
        let hosted: Vec<_> =
            services.filter_map(|(service, _)| Some((service, self.handlers.get(&service.name)?))).collect();
        self.replays.follow(&hosted, &self.credentials, &self.board);
        let reading = self.jobs.iter().flat_map(|(id, (job, handler))| {
            job.subjects.iter().map(move |subject| (id.service.as_str(), handler, subject.clone()))
        });
        self.lifecycles.follow(&hosted, reading, &self.board);
    }

    fn start(&mut self, id: ReaderId, job: Job, handler: Arc<Handler>) {
        let stop = CancellationToken::new();
        let intake = vec![Some(Reason::Starting.because("connecting to the input")); job.parts.len()];
        let state = ReaderState {
            circuit: job.circuit.clone(),
            mode: job.mode,
            stop: stop.clone(),
            intake,
            places: job.parts.iter().map(|part| part.grant.hub_partition.clone()).collect(),
            delivery: None,
            stalled_part: 0,
            saving: None,
            held: 0,
            watermark: None,
            settled: false,
        };
        self.board.state.lock().readers.insert(id.clone(), state);
        let reader = Reader {
            job: job.clone(),
            seat: Seat { board: self.board.clone(), id: id.clone() },
            handler: handler.clone(),
            credentials: self.credentials.clone(),
            stop,
            on_a_cluster: !self.alone,
            store: parking_lot::Mutex::default(),
        };
        let span = info_span!("reader", service = id.service, input = id.place.input, partition = id.place.id);
        let task = self.readers.spawn(Arc::new(reader).run().instrument(span));
        self.reader_ids.insert(task.id(), id.clone());
        self.jobs.insert(id, (job, handler));
    }

    async fn on_reader_ended(&mut self, ended: Result<(Id, ()), tokio::task::JoinError>) {
        let task = match ended {
            Ok((task, ())) => task,
            Err(failure) => {
                // The hub's client panics on some malformed answers. The reader starts again from its checkpoint.
                error!("a reader failed and is started again");
                tokio::time::sleep(Duration::from_secs(1)).await;
                failure.id()
            }
        };
        if let Some(id) = self.reader_ids.remove(&task) {
            self.jobs.remove(&id);
            self.board.state.lock().readers.remove(&id);
        }
    }
}
