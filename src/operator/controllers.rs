//! Gives each controller its context, and runs them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::Client;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    circuit, command, edit, group, lag,
    leader::Trust,
    metrics, notice, package,
    settings::Settings,
    shared::{
        caches::Caches, credentials::ServiceCredentials, events::Events, link::Links, queue::Outcome, queues::Queues,
        tasks::run_all,
    },
    stray, survey, watches,
};

pub struct Controllers<'a> {
    client: Client,
    settings: &'a Settings,
    links: Arc<Links>,
    caches: Arc<Caches>,
    queues: Arc<Queues>,
    lags: Arc<lag::Lags>,
    /// Cancelled once this operator leads and its caches are filled.
    started: CancellationToken,
}

impl<'a> Controllers<'a> {
    pub fn new(client: Client, settings: &'a Settings, links: Arc<Links>) -> Self {
        Self {
            client,
            settings,
            links,
            caches: Arc::default(),
            queues: Arc::default(),
            lags: Arc::default(),
            started: CancellationToken::new(),
        }
    }

    pub fn metrics(&self, trust: Trust) -> metrics::Context {
        metrics::Context {
            trust,
            started: self.started.clone(),
            caches: self.caches.clone(),
            queues: self.queues.clone(),
            lags: self.lags.clone(),
        }
    }

    /// For as long as this operator leads.
    pub async fn run(&self) {
        let watching = watches::Context {
            client: &self.client,
            settings: self.settings,
            caches: &self.caches,
            queues: &self.queues,
        };
        let controlling = async {
            self.caches.until_filled().await;
            info!("reconciling");
            self.started.cancel();
            self.control().await;
        };
        tokio::join!(watches::run(&watching), controlling);
    }

    async fn control(&self) {
        let (client, settings) = (&self.client, self.settings);
        let (caches, queues, lags) = (&*self.caches, &*self.queues, &*self.lags);
        let credentials = &ServiceCredentials::new(client.clone(), self.caches.clone());
        let events = &Events { client: client.clone(), identity: settings.identity.clone() };
        let (surveys, posts) = (&survey::Surveys::default(), &notice::Posts::default());

        let sources = group::Sources { caches, surveys, lags, upgrades: &Default::default(), worker: &settings.worker };
        let group = &group::Context { client, sources, queues, events, refusals: Default::default() };
        let circuit = &circuit::Context { client, caches, posts };
        let survey = &survey::Context { caches, queues, credentials, surveys };
        let lag = &lag::Context { caches, queues, credentials, events, survey, lags, polls: &Default::default() };
        let edit = &edit::Context { client, caches, queues, credentials, inquiries: &Default::default() };
        let command = &command::Context { client, caches, credentials, listing: command::Listing::default() };
        let notice = &notice::Context { client, settings, caches, queues, events, links: &self.links, posts };
        run_all([
            Box::pin(queues.group.run(16, |key| once_seen(caches.sees(&key.namespace), group::reconcile(group, key)))),
            Box::pin(queues.edit.run(16, |key| once_seen(caches.sees(&key.namespace), edit::reconcile(edit, key)))),
            Box::pin(
                queues
                    .package
                    .run(16, |key| once_seen(caches.sees(&key.namespace), package::reconcile(client, caches, key))),
            ),
            Box::pin(queues.stray.run(4, |key| stray::reconcile(client, caches, key))),
            Box::pin(queues.invalid.run(1, |key| group::report_invalid(group, key))),
            Box::pin(
                queues.circuit.run(16, |key| once_seen(caches.sees(&key.namespace), circuit::reconcile(circuit, key))),
            ),
            Box::pin(queues.survey.run(16, |key| survey::reconcile(survey, key))),
            Box::pin(queues.lag.run(usize::MAX, |key| lag::reconcile(lag, key))),
            Box::pin(queues.command.run(4, |key| command::reconcile(command, key))),
            Box::pin(queues.notice.run(16, |key| notice::reconcile(notice, key))),
            Box::pin(credentials.connections.close_unused()),
        ])
        .await;
    }
}

async fn once_seen(seen: bool, pass: impl Future<Output = Outcome>) -> Outcome {
    if seen { pass.await } else { Ok(Some(Instant::now() + Duration::from_secs(1))) }
}
