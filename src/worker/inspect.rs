//! Asking the hub and the store about an input without reading it.

use super::{
    input::Upstream,
    storage::{Source, checkpoint, checkpoint::Claim, origin},
};
use crate::{
    adapters::credentials::Credentials,
    api::{Checkpoints, HubPartition, Input, InputStatus, Problem, Reason, StartAt},
    rules::{event::Position, scaling::Standing},
};

/// The hub's partitions and the highest epoch in its checkpoints, if `owner` may read it.
pub async fn inspect(
    credentials: &Credentials,
    owner: &str,
    input: &Input,
    checkpoints: &Checkpoints,
) -> Result<(InputStatus, i64), Problem> {
    let (upstream, source) = Upstream::connect(credentials, input).await?;
    let info = upstream.info().await;
    upstream.close().await;
    let hub_partitions = info?.partitions;

    let found = checkpoint::list(&credentials.store(checkpoints).await?, &source.path()).await?;
    let claim = Claim { owner: owner.to_owned(), epoch: i64::MAX };
    found.values().try_for_each(|checkpoint| checkpoint.admit(&claim, checkpoints.take_over_from.as_deref()))?;
    let highest_epoch = found.values().filter_map(|checkpoint| Some(checkpoint.claim.as_ref()?.epoch)).max();
    Ok((InputStatus { name: input.name.clone(), source: source.path(), hub_partitions }, highest_epoch.unwrap_or(0)))
}

/// Where each hub partition would resume, and what lies beyond that. Nothing is written.
pub async fn standings(
    credentials: &Credentials,
    input: &Input,
    checkpoints: &Checkpoints,
) -> Result<Vec<Standing>, Problem> {
    let (upstream, source) = Upstream::connect(credentials, input).await?;
    let measured = measure(credentials, input, checkpoints, (&upstream, &source)).await;
    upstream.close().await;
    measured
}

async fn measure(
    credentials: &Credentials,
    input: &Input,
    checkpoints: &Checkpoints,
    (upstream, source): (&Upstream, &Source),
) -> Result<Vec<Standing>, Problem> {
    let (store, info) = (credentials.store(checkpoints).await?, upstream.info().await?);
    let (mut listed, mut standings) = (checkpoint::list(&store, &source.path()).await?, Vec::new());
    let unread = info.partitions.iter().any(|id| !listed.contains_key(id));
    let original = if unread && input.start_at.skips_history() { origin::read(&store, source).await? } else { None };
    for id in info.partitions {
        let found = match listed.remove(&id) {
            Some(found) => Ok(Some(found)),
            None => checkpoint::find(&store, source, &id).await,
        };
        let (found, mut problem) = match found {
            Err(problem) if problem.reason == Reason::CheckpointUnreadable => (None, Some(problem)),
            found => (found?, None),
        };
        let (checkpoint, read) = found.map_or((None, None), |found| (found.position, found.read));
        let is_new = original.as_ref().is_some_and(|original| !original.contains(&id));
        let start_at = if is_new { StartAt::Earliest } else { input.start_at };
        let position = match checkpoint.clone() {
            Some(position) => position,
            None => upstream.first_position(&id, start_at).await?.unwrap_or_else(|missing| {
                problem.get_or_insert(missing);
                Position::start()
            }),
        };
        let backlog = upstream.backlog(&id, start_at, &position, info.created).await?;
        standings.push(Standing {
            place: HubPartition { input: input.name.clone(), id },
            problem: problem.or_else(|| backlog.lost.clone()),
            start_at,
            checkpoint,
            read,
            backlog,
        });
    }
    Ok(standings)
}
