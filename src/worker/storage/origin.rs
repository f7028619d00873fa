//! Which partitions a hub had when Penstock first read it. `startAt` is about those; later ones are read whole.

use serde::{Deserialize, Serialize};

use super::{Metadata, Precondition, Source, Store};
use crate::api::{Problem, Reason};

const VERSION: u32 = 1;
const MAX_SIZE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Origin {
    version: u32,
    hub_partitions: Vec<String>,
}

fn name(source: &Source) -> String {
    format!("{}/origin", source.path())
}

pub async fn read(store: &Store, source: &Source) -> Result<Option<Vec<String>>, Problem> {
    let Some(blob) = store.get(&name(source), MAX_SIZE).await? else { return Ok(None) };
    match blob.body.and_then(|body| serde_json::from_slice(&body).ok()) {
        Some(Origin { version: VERSION, hub_partitions }) => Ok(Some(hub_partitions)),
        _ => Err(Reason::CheckpointUnreadable
            .because(format!("{} is damaged or from a newer release; repair or delete it", name(source)))),
    }
}

/// The first to record wins. Returns what stands.
pub async fn record(store: &Store, source: &Source, hub_partitions: Vec<String>) -> Result<Vec<String>, Problem> {
    let origin = Origin { version: VERSION, hub_partitions };
    store.put(&name(source), &Metadata::new(), &serde_json::json!(origin).to_string(), &Precondition::Absent).await?;
    Ok(read(store, source).await?.unwrap_or(origin.hub_partitions))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::storage::Folder;

    #[tokio::test]
    async fn the_first_format_opens_and_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (store, source) = (
            Store::Folder(Folder(folder.path().into())),
            Source { namespace: "n".into(), hub: "h".into(), consumer_group: "g".into() },
        );
        let first = r#"{"version": 1, "hubPartitions": ["0", "1"]}"#;
        store.put("n/h/g/origin", &Metadata::new(), first, &Precondition::Absent).await.unwrap();
        assert_eq!(record(&store, &source, vec!["2".into()]).await.unwrap(), ["0", "1"]);
    }
}
