//! The operator. Watches fill the caches of the [`world`] and wake the controllers, each of which has a [`queue`]:
//!
//! - [`group`] turns the services of one application and package into Activations and pods;
//! - [`circuit`] turns workers' reports into a Circuit's state;
//! - [`survey`] asks the hub and the store what a service has to read;
//! - [`lag`] measures how far each service is behind, and how many instances it needs;
//! - [`command`] answers `penstock dead-letters`, `skip` and `rewind`;
//! - [`notice`] tells people of a Circuit's transitions.

mod build;
mod circuit;
mod command;
mod group;
mod lag;
mod leader;
mod metrics;
mod notice;
mod shared;
mod survey;
mod watches;
mod web;
mod world;

use std::{
    collections::BTreeSet,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

pub use build::{account_name, network};
use kube::{Client, api::ListParams};
use shared::{queue, writer};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::info;
use world::World;

use crate::api::{Activation, Circuit, Command, PartitionedService, ServicePackage};

pub struct Settings {
    pub worker: Worker,
    /// Where the lease and the key that signs links are kept.
    pub namespace: String,
    pub identity: String,
    pub listen: Option<SocketAddr>,
    /// Where people reach that server.
    pub external_url: Option<url::Url>,
    pub metrics_listen: Option<SocketAddr>,
    /// If there are any, only these are served.
    pub namespaces: BTreeSet<String>,
}

impl Settings {
    /// One for each watch of a kind. `None` is all namespaces.
    fn scopes(&self) -> Vec<Option<&str>> {
        if self.namespaces.is_empty() {
            vec![None]
        } else {
            self.namespaces.iter().map(|name| Some(name.as_str())).collect()
        }
    }
}

/// What goes into the worker container of each pod.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Worker {
    pub image: String,
    pub pull_policy: Option<String>,
    pub pull_secrets: Vec<String>,
    pub log_level: String,
    pub log_format: String,
    /// In PEM, besides the public roots.
    pub trusted_certificates: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cluster has no {0}; install the definitions with: penstock crds | kubectl apply -f -")]
    NoDefinition(String),
    #[error(transparent)]
    Api(#[from] crate::adapters::kubernetes::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot take part in leader election: {0}")]
    Lease(#[from] Box<kube_lease_manager::LeaseManagerError>),
    #[error("another operator has become the leader")]
    Deposed,
}

pub async fn run(client: Client, settings: Settings, shutdown: CancellationToken) -> Result<(), Error> {
    crate::adapters::azure::pace::be_sparing();
    let world = Arc::new(World::new(client.clone(), settings));
    let start = async {
        check::<ServicePackage>(&world).await?;
        check::<PartitionedService>(&world).await?;
        check::<Circuit>(&world).await?;
        check::<Command>(&world).await?;
        check::<Activation>(&world).await
    };
    shutdown.run_until_cancelled(start).await.transpose()?;
    let _server = match world.settings.listen {
        Some(address) => {
            let listener =
                crate::adapters::metrics_server::listen(address).await.map_err(|e| Error::Listen(address, e))?;
            Some(AbortOnDropHandle::new(tokio::spawn(web::serve(listener, world.clone()))))
        }
        None => None,
    };
    let _metrics = world.settings.metrics_listen.map(|address| {
        let world = world.clone();
        AbortOnDropHandle::new(tokio::spawn(crate::adapters::metrics_server::serve(address, move |to| {
            metrics::collect(&world, to)
        })))
    });
    leader::while_leading(client, &world.settings, &shutdown, lead(&world)).await
}

async fn check<K: writer::Kind>(world: &World) -> Result<(), Error> {
    let (api, one) = (watches::api_in::<K>(&world.client, world.settings.scopes()[0]), ListParams::default().limit(1));
    match crate::adapters::kubernetes::call(format!("list {}", K::plural(&())), api.list_metadata(&one)).await {
        Err(error) if error.is_not_found() => Err(Error::NoDefinition(format!("{}.{}", K::plural(&()), K::group(&())))),
        Err(crate::adapters::kubernetes::Error::Refused { code: 403, .. }) if world.settings.namespaces.len() > 1 => {
            Ok(())
        }
        result => Ok(result.map(drop)?),
    }
}

async fn once_seen(seen: bool, pass: impl Future<Output = queue::Outcome>) -> queue::Outcome {
    if seen { pass.await } else { Ok(Some(Instant::now() + Duration::from_secs(1))) }
}

async fn lead(world: &World) {
    let control = async {
        world.until_filled().await;
        info!("reconciling");
        world.leading.cancel();
        tokio::join!(
            world.group_queue.run(16, |key| once_seen(world.sees(&key.namespace), group::reconcile(world, key))),
            world.circuit_queue.run(16, |key| once_seen(world.sees(&key.namespace), circuit::reconcile(world, key))),
            world.survey_queue.run(16, |key| survey::reconcile(world, key)),
            world.lag_queue.run(usize::MAX, |key| lag::reconcile(world, key)),
            world.command_queue.run(4, |key| command::reconcile(world, key)),
            world.notice_queue.run(16, |key| notice::reconcile(world, key)),
            world.invalid_queue.run(1, |key| group::report_invalid(world, key)),
        )
    };
    tokio::join!(watches::run(world), control);
}
