//! Asking the hub and the store about an input without reading it.

use super::{
    ports::{Connector, Input},
    storage::{checkpoint, origin},
};
use crate::{
    api::{self, Checkpoints, HubPartition, InputStatus, Problem, Reason, StartAt},
    rules::{event::Position, input::hub, scaling::Standing, stored::checkpoint::Claim},
};

/// The hub's partitions and the highest epoch in its checkpoints, if `owner` may read it.
pub async fn inspect(
    connector: &dyn Connector,
    owner: &str,
    spec: &api::Input,
    checkpoints: &Checkpoints,
) -> Result<(InputStatus, i64), Problem> {
    let input = connector.input(spec).await?;
    let (info, source) = (input.info().await, input.source().clone());
    input.close().await;
    let hub_partitions = info?.partitions;

    let found = checkpoint::list(&*connector.store(checkpoints).await?, &source.path()).await?;
    let claim = Claim { owner: owner.to_owned(), epoch: i64::MAX };
    found.values().try_for_each(|checkpoint| checkpoint.admit(&claim, checkpoints.take_over_from.as_deref()))?;
    let highest_epoch = found.values().filter_map(|checkpoint| Some(checkpoint.claim.as_ref()?.epoch)).max();
    Ok((InputStatus { name: spec.name.clone(), source: source.path(), hub_partitions }, highest_epoch.unwrap_or(0)))
}

/// Where each hub partition would resume, and what lies beyond that. Nothing is written.
pub async fn standings(
    connector: &dyn Connector,
    spec: &api::Input,
    checkpoints: &Checkpoints,
) -> Result<Vec<Standing>, Problem> {
    let input = connector.input(spec).await?;
    let measured = measure(connector, spec, checkpoints, &*input).await;
    input.close().await;
    measured
}

async fn measure(
    connector: &dyn Connector,
    spec: &api::Input,
    checkpoints: &Checkpoints,
    input: &dyn Input,
) -> Result<Vec<Standing>, Problem> {
    let (store, source) = (connector.store(checkpoints).await?, input.source());
    let info = input.info().await?;
    let (all, mut standings) = (checkpoint::find_all(&*store, source, &info.partitions).await?, Vec::new());
    let unread = all.iter().any(|found| !matches!(found, Ok(Some(_))));
    let original = if unread && spec.start_at.skips_history() { origin::read(&*store, source).await? } else { None };
    for (id, found) in info.partitions.into_iter().zip(all) {
        let (found, mut problem) = match found {
            Ok(found) => (found, None),
            Err(unreadable) => (None, Some(unreadable)),
        };
        let created = hub::created_since(info.created, found.as_ref().and_then(|found| found.marks.hub_seen));
        let window_end = found.as_ref().and_then(|found| found.window_end);
        let (mut checkpoint, read, mut lone_offset) =
            found.map(|found| (found.position, found.read, found.lone_offset)).unwrap_or_default();
        if let Some(offset) = &lone_offset {
            match input.position_at(&id, offset, None).await {
                Ok(position) => (checkpoint, lone_offset) = (Some(position), None),
                // The consumer that wrote it is still reading, and the hub lets nobody look beside it.
                Err(refusal) if refusal.reason == Reason::Fenced => {}
                Err(lost) if lost.reason == Reason::PositionLost => problem = Some(lost),
                Err(other) => return Err(other),
            }
        }
        let is_new = original.as_ref().is_some_and(|original| !original.contains(&id));
        let start_at = if is_new || lone_offset.is_some() { StartAt::Earliest } else { spec.start_at };
        let position = match checkpoint.clone() {
            Some(position) => position,
            None => start_without_checkpoint(input, &id, start_at).await?.unwrap_or_else(|missing| {
                problem.get_or_insert(missing);
                Position::start()
            }),
        };
        let backlog = input.backlog(&id, start_at, &position, created).await?;
        standings.push(Standing {
            place: HubPartition { input: spec.name.clone(), id },
            problem: problem.or_else(|| backlog.lost.clone()),
            start_at,
            checkpoint,
            lone_offset,
            read,
            window_end,
            backlog,
        });
    }
    Ok(standings)
}

/// The inner error matters only if there is indeed no checkpoint.
pub async fn start_without_checkpoint(
    input: &dyn Input,
    id: &str,
    start_at: StartAt,
) -> Result<Result<Position, Problem>, Problem> {
    if start_at == StartAt::Checkpoint {
        return Ok(Err(Reason::CheckpointMissing.because(
            "there is no checkpoint and startAt is Checkpoint; check the container and consumer group, or change startAt",
        )));
    }
    input.first_position(id, start_at).await.map(Ok)
}
