//! Looks up in the caches what a command is about.

use std::sync::Arc;

use super::error::Error;
use crate::{
    adapters::credentials::Credentials,
    api::{
        Action, Checkpoints, Command, CommandSpec, Input, InputStatus, LetterResult, PartitionedService, Problem,
        Reason,
    },
    operator::shared::{
        caches::Caches,
        key::{Key, Tag},
    },
    rules::{decode::events_of, event::Event, stored::checkpoint::Claim},
    worker::{ports::Connector, storage::checkpoint::CheckpointWriter},
};

pub struct Target<'a> {
    pub service: &'a PartitionedService,
    pub input: &'a Input,
    pub known: &'a InputStatus,
    pub checkpoints: &'a Checkpoints,
    pub credentials: Arc<Credentials>,
}

impl Target<'_> {
    /// For the checkpoint of that hub partition.
    pub async fn writer(&self, id: &str, epoch: i64) -> Result<CheckpointWriter, Problem> {
        let connection = self.credentials.input(self.input).await?;
        let source = connection.source().clone();
        connection.close().await;
        Ok(CheckpointWriter::new(source, id, Claim { owner: self.service.owner(), epoch }))
    }
}

pub fn target<'a>(
    spec: &CommandSpec,
    service: &'a PartitionedService,
    credentials: Arc<Credentials>,
) -> Result<Target<'a>, Error> {
    let found =
        service.spec.inputs.iter().find(|given| given.name == spec.input).zip(service.spec.checkpoints.as_ref());
    let (input, checkpoints) = found.ok_or_else(|| Error::NoInput(spec.input.clone()))?;
    let known = service.known_inputs().iter().find(|known| known.name == input.name);
    let known = known.ok_or_else(|| Error::UnknownSource(input.name.clone()))?;
    // Dead letters may be left from hub partitions that a new hub does not have.
    let needs_it = matches!(
        spec.action,
        Action::Replay | Action::Skip | Action::Heads | Action::Rewind | Action::Peek | Action::DeleteState
    );
    match spec.hub_partition.as_ref().filter(|id| needs_it && !known.hub_partitions.contains(id)) {
        Some(absent) => Err(Error::NoHubPartition(absent.clone())),
        None => Ok(Target { service, input, known, checkpoints, credentials }),
    }
}

/// What a worker has reported of a replay. `None` while it has yet to.
pub fn replayed(
    caches: &Caches,
    service: &PartitionedService,
    command: &Command,
) -> Result<Option<Vec<LetterResult>>, Error> {
    let (name, place) = (&command.spec.service, command.hub_partition());
    let hosts = caches.activations.tagged(&Tag::Service(Key::of(&service.metadata)));
    let mut reports = hosts.iter().filter_map(|host| host.report_on(name)).flat_map(|report| &report.replays);
    if let Some(report) = reports.find(|report| Some(&report.id) == command.metadata.uid.as_ref()) {
        return Ok(Some(report.results.clone()));
    }
    let mut grants = hosts.iter().filter_map(|host| host.spec.service(name)).flat_map(|hosted| hosted.grants());
    let mut conditions = service.status.iter().flat_map(|status| &status.conditions);
    let obstacle =
        conditions.find(|c| c.type_ == "Hosted" && c.status == "False" && c.reason != Reason::Starting.to_string());
    match obstacle.filter(|_| !grants.any(|grant| Some(&grant.hub_partition) == place.as_ref())) {
        Some(obstacle) => Err(Error::NoWorker(obstacle.message.clone())),
        None => Ok(None),
    }
}

impl Target<'_> {
    /// What the input's `decode` makes of an event that it has given: that record, or else the first.
    pub fn record_of(&self, mut event: Event, record: Option<u32>) -> Option<Event> {
        let Some(decode) = self.input.hub_decode() else { return Some(event) };
        let body = std::mem::take(&mut event.body);
        events_of(&event, &body, decode).find(|it| record.is_none() || it.record == record)
    }
}
