//! The operator. Watches fill the caches and wake the controllers, each of which has a queue of its own:
//!
//! - [`group`] turns the services of one application and package into Activations and pods;
//! - [`edit`] lets an edit of a running service take effect, or holds it;
//! - [`circuit`] turns workers' reports into a Circuit's state;
//! - [`survey`] asks the hub and the store what a service has to read;
//! - [`lag`] measures how far each service is behind, and how many instances it needs;
//! - [`command`] answers `penstock dead-letters`, `peek`, `skip`, `rewind` and `state`;
//! - [`notice`] tells people of a Circuit's transitions;
//! - [`package`] says when an edit of a package shows in its services' status;
//! - [`stray`] deletes pods that no Activation owns;
//! - [`group::report_invalid`] reports a service that cannot be read.

mod build;
pub mod circuit;
mod command;
mod controllers;
mod edit;
mod error;
pub mod group;
mod lag;
mod leader;
mod metrics;
mod notice;
mod package;
mod settings;
pub mod shared;
mod stray;
pub mod survey;
mod watches;
mod web;

use std::sync::Arc;

pub use build::{account_name, network};
use controllers::Controllers;
pub use error::Error;
use kube::{Client, api::ListParams};
pub use settings::{Settings, Worker};
use shared::{link::Links, writer};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    adapters::{azure::pace, kubernetes, metrics_server},
    api::{Activation, Circuit, Command, PackageRollout, PartitionedService, ServicePackage},
};

pub async fn run(client: Client, settings: Settings, shutdown: CancellationToken) -> Result<(), Error> {
    pace::be_sparing();
    let start = async {
        check::<ServicePackage>(&client, &settings).await?;
        check::<PartitionedService>(&client, &settings).await?;
        check::<Circuit>(&client, &settings).await?;
        check::<PackageRollout>(&client, &settings).await?;
        check::<Command>(&client, &settings).await?;
        check::<Activation>(&client, &settings).await
    };
    shutdown.run_until_cancelled(start).await.transpose()?;

    let links = Arc::new(Links::new(client.clone(), &settings));
    let _server = match settings.listen {
        Some(address) => {
            let listener = metrics_server::listen(address).await.map_err(|error| Error::Listen(address, error))?;
            let context = web::Context { client: client.clone(), links: links.clone() };
            Some(AbortOnDropHandle::new(tokio::spawn(web::serve(listener, context))))
        }
        None => None,
    };
    let controllers = Controllers::new(client.clone(), &settings, links);
    let candidate = leader::Candidate::new(client, &settings.namespace, &settings.identity);
    let _metrics = settings.metrics_listen.map(|address| {
        let context = controllers.metrics(candidate.trust.clone());
        let serving = metrics_server::serve(address, move |registry| metrics::collect(&context, registry), || async {});
        AbortOnDropHandle::new(tokio::spawn(serving))
    });
    candidate.while_leading(&shutdown, controllers.run()).await
}

async fn check<K: writer::Kind>(client: &Client, settings: &Settings) -> Result<(), Error> {
    let (api, one) = (watches::api_in::<K>(client, settings.scopes()[0]), ListParams::default().limit(1));
    match kubernetes::call(format!("list {}", K::plural(&())), api.list_metadata(&one)).await {
        Err(error) if error.is_not_found() => Err(Error::NoDefinition(format!("{}.{}", K::plural(&()), K::group(&())))),
        Err(error) if error.is_forbidden() && settings.namespaces.len() > 1 => Ok(()),
        result => Ok(result.map(drop)?),
    }
}
