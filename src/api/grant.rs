//! Hub partitions, and the right to read one.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InputStatus {
    pub name: String,
    /// The hub namespace, hub and consumer group.
    pub source: String,
    /// The hub's partition ids.
    pub hub_partitions: Vec<String>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HubPartition {
    pub input: String,
    pub id: String,
}

impl fmt::Display for HubPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "input {}, hub partition {}", self.input, self.id)
    }
}

/// The right to read a hub partition until a higher epoch is granted.
#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    #[serde(flatten)]
    pub hub_partition: HubPartition,
    pub epoch: i64,
}
