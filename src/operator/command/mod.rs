//! Answers Commands with the service's own credentials.
//!
//! The group controller has a part in some: it gives a `Replay` to a worker, and takes the hub partitions of a `Skip` or
//! a `Rewind` from their readers.

mod rewind;
mod skip;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tracing::info;

use super::{
    shared::{
        key::{Key, Tag},
        queue::Outcome,
    },
    world::World,
};
use crate::{
    adapters::credentials::Credentials,
    api::{
        Action, Checkpoints, Command, CommandSpec, CommandStatus, FailingHead, Input, InputStatus, LetterResult,
        PartitionedService, Problem, Reason,
    },
    worker::{
        clock,
        storage::{Store, checkpoint, dead_letter::Shelf},
    },
};

/// An answer that nobody has fetched is deleted after this long.
const KEEP: Duration = Duration::from_secs(300);
/// With JSON's escapes, a piece still fits an object in etcd.
const PIECE: usize = 512 << 10;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("there is no service {0}")]
    NoService(String),
    #[error("the service has no input {0}")]
    NoInput(String),
    #[error("the service has not reached input {0}, or does not own it; see kubectl describe psvc")]
    UnknownSource(String),
    #[error("the input has no hub partition {0}")]
    NoHubPartition(String),
    #[error("the command lacks {0}")]
    Incomplete(&'static str),
    #[error("a replay needs a running worker, and there is none: {0}")]
    NoWorker(String),
    #[error("event {0} no longer holds up the hub partition; nothing was skipped")]
    NotTheHead(i64),
    #[error("the hub no longer has event {0}; set the input's onPositionLost: Skip")]
    Expired(i64),
    #[error("{}", .0.message)]
    Problem(#[from] Problem),
}

pub async fn reconcile(world: &World, key: Key) -> Outcome {
    let (Some(command), writer) = (world.commands.get(&key), world.writer(&world.commands)) else { return Ok(None) };
    if let Some(finished) = command.status.as_ref().and_then(|status| status.finished) {
        // One with a name of its own may be kept in Git, which would make it again.
        let changes = matches!(command.spec.action, Action::Replay | Action::Purge | Action::Skip | Action::Rewind);
        if changes && command.metadata.generate_name.is_none() {
            return Ok(None);
        }
        let end = finished.checked_add(KEEP).unwrap_or(finished);
        return if end > Timestamp::now() {
            Ok(Some(clock::instant(end)))
        } else {
            writer.delete(&command, None).await.map(|()| None)
        };
    }
    let answer = match answer(world, &key, &command).await {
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

struct Target<'a> {
    service: &'a PartitionedService,
    input: &'a Input,
    known: &'a InputStatus,
    checkpoints: &'a Checkpoints,
    credentials: Arc<Credentials>,
}

/// `None` while it waits for a worker or the group controller.
async fn answer(world: &World, key: &Key, command: &Command) -> Result<Option<CommandStatus>, Error> {
    let CommandSpec { service: name, input, hub_partition, letters, from, .. } = &command.spec;
    let service = world.services.get(&key.beside(name)).ok_or_else(|| Error::NoService(name.clone()))?;
    let found = service.spec.inputs.iter().find(|given| given.name == *input).zip(service.spec.checkpoints.as_ref());
    let (input, checkpoints) = found.ok_or_else(|| Error::NoInput(input.clone()))?;
    let known = service.known_inputs().iter().find(|known| known.name == input.name);
    let known = known.ok_or_else(|| Error::UnknownSource(input.name.clone()))?;
    let credentials = world.credentials_of(&service);
    let target = Target { service: &service, input, known, checkpoints, credentials };

    let store = async || target.credentials.store(checkpoints).await;
    let partition = hub_partition.as_deref().ok_or(Error::Incomplete("hubPartition"));
    let absent = |id: &&String| !known.hub_partitions.contains(id);
    // Dead letters may be left from hub partitions that a new hub does not have.
    if let (Some(id), Action::Replay | Action::Skip | Action::Heads | Action::Rewind) =
        (hub_partition.as_ref().filter(absent), command.spec.action)
    {
        return Err(Error::NoHubPartition(id.clone()));
    }
    let mut answer = CommandStatus::default();
    match command.spec.action {
        Action::List => {
            let store = store().await?;
            (answer.letters, answer.next) =
                Shelf::new(&store, &known.source).list(partition.ok(), from.as_deref()).await?;
        }
        Action::Show => {
            let letter = letters.first().ok_or(Error::Incomplete("letters"))?;
            let text = Shelf::new(&store().await?, &known.source).text(partition?, letter).await?;
            let start = text.floor_char_boundary(from.as_ref().and_then(|from| from.parse().ok()).unwrap_or(0));
            let end = text.floor_char_boundary(start + PIECE);
            (answer.content, answer.next) = (text[start..end].to_owned(), (end < text.len()).then(|| end.to_string()));
        }
        Action::Purge => answer.results = purge(&Shelf::new(&store().await?, &known.source), partition?, letters).await,
        Action::Heads => answer.heads = heads(&store().await?, known, partition.ok()).await?,
        Action::Replay => {
            partition?;
            let Some(results) = replayed(world, &service, command)? else { return Ok(None) };
            answer.results = results;
        }
        Action::Skip => {
            let (id, sequence) = (partition?, command.spec.sequence_number.ok_or(Error::Incomplete("sequenceNumber"))?);
            let Some(epoch) = command.status.as_ref().and_then(|status| status.epoch) else { return Ok(None) };
            match command.spec.until_success {
                true => skip::skip_until_success(&target, &store().await?, id, sequence, epoch).await?,
                false => skip::skip(&target, &store().await?, id, sequence, epoch).await?,
            }
        }
        Action::Rewind => {
            let (goal, epoch) = (rewind::goal(&command.spec)?, command.status.as_ref().and_then(|status| status.epoch));
            if epoch.is_none() && !command.spec.dry_run {
                return Ok(None);
            }
            let ids = known.hub_partitions.iter().filter(|id| hub_partition.as_ref().is_none_or(|only| only == *id));
            let (store, replay_id) = (store().await?, command.metadata.uid.clone().unwrap_or_default());
            let rewind = rewind::Rewind {
                target: &target,
                store: &store,
                goal,
                replay_id,
                epoch: epoch.filter(|_| !command.spec.dry_run),
            };
            answer.moves = stream::iter(ids).map(|id| rewind.one(id)).buffered(8).collect().await;
        }
    }
    Ok(Some(answer))
}

async fn purge(shelf: &Shelf<'_>, partition: &str, letters: &[String]) -> Vec<LetterResult> {
    let remove = async |letter: &String| LetterResult {
        letter: letter.clone(),
        error: shelf.remove(partition, letter).await.err().map(|problem| problem.message),
    };
    stream::iter(letters).map(remove).buffered(8).collect().await
}

async fn heads(store: &Store, known: &InputStatus, only: Option<&str>) -> Result<Vec<FailingHead>, Problem> {
    let mut heads = Vec::new();
    for id in known.hub_partitions.iter().filter(|id| only.is_none_or(|only| only == *id)) {
        let Some(notes) = checkpoint::get(store, &known.source, id).await?.map(|found| found.notes) else { continue };
        let last_error = notes.error.as_ref().map(|error| error.to_string()).unwrap_or_default();
        heads.extend(notes.failing_head().map(|sequence_number| FailingHead {
            hub_partition: id.clone(),
            sequence_number,
            last_error,
        }));
    }
    Ok(heads)
}

fn replayed(
    world: &World,
    service: &PartitionedService,
    command: &Command,
) -> Result<Option<Vec<LetterResult>>, Error> {
    let (name, place) = (&command.spec.service, command.hub_partition());
    let hosts = world.activations.tagged(&Tag::Service(Key::of(&service.metadata)));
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
