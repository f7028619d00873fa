//! Asking the hub and the store about an input without reading it.

use crate::{
    api::{Checkpoints, Input, InputStatus, Problem},
    credentials::Credentials,
    event::Position,
    store::checkpoint::{self, Claim},
    upstream::Upstream,
};

/// The hub's partitions and the highest epoch in its checkpoints, if `owner` may read it.
pub async fn inspect(
    credentials: &Credentials,
    owner: &str,
    input: &Input,
    checkpoints: &Checkpoints,
) -> Result<(InputStatus, i64), Problem> {
    let (upstream, source) = Upstream::connect(credentials, input).await?;
    let hub_partitions = upstream.partitions().await;
    upstream.close().await;
    let hub_partitions = hub_partitions?;

    let found = checkpoint::list(&credentials.store(checkpoints).await?, &source.path()).await?;
    let claim = Claim { owner: owner.to_owned(), epoch: i64::MAX };
    found.values().try_for_each(|checkpoint| checkpoint.admit(&claim, checkpoints.take_over_from.as_deref()))?;
    let highest_epoch = found.values().filter_map(|checkpoint| Some(checkpoint.claim.as_ref()?.epoch)).max();
    Ok((InputStatus { name: input.name.clone(), source: source.path(), hub_partitions }, highest_epoch.unwrap_or(0)))
}

/// How many events lie beyond the checkpoints.
pub async fn backlog(credentials: &Credentials, input: &Input, checkpoints: &Checkpoints) -> Result<i64, Problem> {
    let (upstream, source) = Upstream::connect(credentials, input).await?;
    let count = async {
        let (found, mut total) =
            (checkpoint::list(&credentials.store(checkpoints).await?, &source.path()).await?, 0i64);
        for id in upstream.partitions().await? {
            let position = match found.get(&id).and_then(|checkpoint| checkpoint.position.clone()) {
                Some(position) => position,
                None => upstream.first_position(&id, input.start_at).await?.unwrap_or_else(|_| Position::start()),
            };
            total = total.saturating_add(upstream.backlog(&id, &position).await?);
        }
        Ok(total)
    };
    let total = count.await;
    upstream.close().await;
    total
}
