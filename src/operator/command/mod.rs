//! Answers Commands with the service's own credentials.
//!
//! The group controller has a part in some: it gives a `Replay` to a worker, and takes the hub partitions of a `Skip` or
//! a `Rewind` from their readers.

use std::time::Duration;

use error::Error;
use jiff::Timestamp;
use kube::Client;
use tracing::info;

use super::shared::{caches::Caches, credentials::ServiceCredentials, key::Key, queue::Outcome, writer::Writer};
use crate::{
    adapters::system::System,
    api::{Action, Command, CommandStatus},
    worker::ports::Clock,
};

mod apply;
mod error;
mod read;
mod rewind;
mod skip;

/// An answer that nobody has fetched is deleted after this long.
const KEEP: Duration = Duration::from_secs(300);

pub struct Context<'a> {
    pub client: &'a Client,
    pub caches: &'a Caches,
    pub credentials: &'a ServiceCredentials,
}

pub async fn reconcile(context: &Context<'_>, key: Key) -> Outcome {
    let (Some(command), writer) =
        (context.caches.commands.get(&key), Writer::new(context.client, &context.caches.commands))
    else {
        return Ok(None);
    };
    if let Some(finished) = command.status.as_ref().and_then(|status| status.finished) {
        // One with a name of its own may be kept in Git, which would make it again.
        let changes = matches!(command.spec.action, Action::Replay | Action::Purge | Action::Skip | Action::Rewind);
        if changes && command.metadata.generate_name.is_none() {
            return Ok(None);
        }
        let end = finished.checked_add(KEEP).unwrap_or(finished);
        return if end > Timestamp::now() {
            Ok(Some(System.instant_of(end)))
        } else {
            writer.delete(&command, None).await.map(|()| None)
        };
    }
    let answer = match answer(context, &key, &command).await {
        Ok(None) => return Ok(None),
        Ok(Some(answer)) => answer,
        Err(error) => CommandStatus { error: Some(error.to_string()), ..CommandStatus::default() },
    };
    info!(service = command.spec.service, action = ?command.spec.action, error = answer.error, "answered a command");
    let status = CommandStatus { finished: Some(Timestamp::now()), ..answer };
    match writer.patch_status(&command, serde_json::json!(status)).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(None),
    }
}

async fn answer(context: &Context<'_>, key: &Key, command: &Command) -> Result<Option<CommandStatus>, Error> {
    let name = &command.spec.service;
    let service = context.caches.services.get(&key.beside(name)).ok_or_else(|| Error::NoService(name.clone()))?;
    let target = read::target(&command.spec, &service, context.credentials.of(&service))?;
    apply::apply(context.caches, &target, command).await
}
