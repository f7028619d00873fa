//! Asking the hub and the store about an input without reading it.

use crate::{
    api::{Checkpoints, Input, InputStatus, Problem, StartAt},
    azure::Hub,
    credentials::Credentials,
    store::{
        Source,
        checkpoint::{self, Claim},
    },
};

/// The hub's partitions and the highest epoch in its checkpoints, if `owner` may read it.
pub async fn inspect(
    credentials: &Credentials,
    owner: &str,
    input: &Input,
    checkpoints: &Checkpoints,
) -> Result<(InputStatus, i64), Problem> {
    let spec = &input.event_hub;
    let access = credentials.hub(spec).await?;
    let hub = Hub::connect(&access, &spec.name, &spec.consumer_group).await?;
    let info = hub.info().await;
    hub.close().await;
    let (hub_partitions, source) = (info?.partitions, Source::new(&access, spec));

    let found = checkpoint::list(&credentials.store(checkpoints).await?, &source.path()).await?;
    let claim = Claim { owner: owner.to_owned(), epoch: i64::MAX };
    found.values().try_for_each(|checkpoint| checkpoint.admit(&claim, checkpoints.take_over_from.as_deref()))?;
    let highest_epoch = found.values().filter_map(|checkpoint| Some(checkpoint.claim.as_ref()?.epoch)).max();
    Ok((InputStatus { name: input.name.clone(), source: source.path(), hub_partitions }, highest_epoch.unwrap_or(0)))
}

/// How many events lie beyond the checkpoints.
pub async fn backlog(credentials: &Credentials, input: &Input, checkpoints: &Checkpoints) -> Result<i64, Problem> {
    let spec = &input.event_hub;
    let access = credentials.hub(spec).await?;
    let found = checkpoint::list(&credentials.store(checkpoints).await?, &Source::new(&access, spec).path()).await?;
    let hub = Hub::connect(&access, &spec.name, &spec.consumer_group).await?;
    let count = async {
        let mut total: i64 = 0;
        for id in hub.info().await?.partitions {
            let partition = hub.partition(&id).await?;
            let position = found.get(&id).and_then(|checkpoint| checkpoint.position.as_ref());
            let unread = if input.start_at == StartAt::Latest { partition.last.sequence } else { -1 };
            let done = position.map_or(unread, |position| position.sequence).max(partition.first.saturating_sub(1));
            total = total.saturating_add(partition.last.sequence.saturating_sub(done).max(0));
        }
        Ok(total)
    };
    let total = count.await;
    hub.close().await;
    total
}
