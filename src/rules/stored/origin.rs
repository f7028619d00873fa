//! Which partitions a hub had when Penstock first read it. `startAt` is about those; later ones are read whole.

use serde::{Deserialize, Serialize};

use super::{Blob, Source};
use crate::api::{Problem, Reason};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Origin {
    version: u32,
    hub_partitions: Vec<String>,
}

pub fn name(source: &Source) -> String {
    format!("{}/origin", source.path())
}

pub fn encode(hub_partitions: &[String]) -> String {
    serde_json::json!(Origin { version: VERSION, hub_partitions: hub_partitions.to_vec() }).to_string()
}

pub fn decode(Blob { head, body }: Blob) -> Result<Vec<String>, Problem> {
    match body.and_then(|body| serde_json::from_slice(&body).ok()) {
        Some(Origin { version: VERSION, hub_partitions }) => Ok(hub_partitions),
        _ => Err(Reason::CheckpointUnreadable
            .because(format!("{} is damaged or from a newer release; repair or delete it", head.name))),
    }
}
