//! Finding what holds up hub partitions.

use std::time::Duration;

use tracing::warn;

use super::read::Target;
use crate::{
    api::{FailingHead, Problem},
    rules::{event::Event, stored::checkpoint::Checkpoint},
    worker::{
        ports::{Connector, Store},
        storage::checkpoint,
    },
};

/// Within the time that the command line waits.
const SEARCH_DEADLINE: Duration = Duration::from_secs(45);

pub async fn heads(target: &Target<'_>, store: &dyn Store, only: Option<&str>) -> Result<Vec<FailingHead>, Problem> {
    let mut heads = Vec::new();
    for id in target.known.hub_partitions.iter().filter(|id| only.is_none_or(|only| only == *id)) {
        let Some(found) = checkpoint::get(store, &target.known.source, id).await? else { continue };
        let (event, error) = match found.notes.failing_head() {
            Some(head) => (found.notes.event_of(head), found.notes.error.map(|error| error.to_string())),
            None => match obstacle(target, &found).await {
                Some(obstacle) => ((obstacle.sequence, None), obstacle.fault),
                None => continue,
            },
        };
        let ((sequence_number, record), last_error) = (event, error.unwrap_or_default());
        heads.push(FailingHead { hub_partition: id.clone(), sequence_number, record, last_error });
    }
    Ok(heads)
}

/// Only blobs have any. An input that cannot be searched must not hide the heads of the service's others.
async fn obstacle(target: &Target<'_>, found: &Checkpoint) -> Option<Event> {
    let position = found.position.as_ref().filter(|_| target.input.blobs.is_some())?;
    let search = async {
        let connection = target.credentials.input(target.input).await?;
        let obstacle = connection.obstacle((position, &found.notes), found.read.unwrap_or(position.sequence)).await;
        connection.close().await;
        obstacle
    };
    let obstacle = tokio::time::timeout(SEARCH_DEADLINE, search).await.ok()?;
    obstacle.inspect_err(|problem| warn!("cannot look for an archived blob: {}", problem.message)).ok()?
}
