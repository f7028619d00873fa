//! Lag, and following it with the number of instances.

use jiff::Timestamp;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HubPartition, Problem, Span, is_default, millis, number};

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("self.minInstances <= self.maxInstances").message("write a minInstances of at most maxInstances"))]
pub struct Autoscaling {
    /// The instances per partition while no event waits.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1000))]
    pub min_instances: i32,
    /// The most instances per partition.
    #[schemars(range(min = 1, max = 1000))]
    pub max_instances: i32,
    /// How many overdue events call for one instance.
    #[serde(default = "number::<1000>")]
    #[schemars(range(min = 1))]
    pub target_lag: i32,
    /// How long fewer instances must have been enough before any is removed.
    #[serde(default = "millis::<300_000>")]
    #[x_kube(validation = Span::between("1s", "1d"))]
    pub scale_down_after: Span,
    /// How often lag is measured, and so how long the first event may wait for a pod to be started.
    #[serde(default = "millis::<5000>")]
    #[x_kube(validation = Span::between("1s", "1h"))]
    pub poll_interval: Span,
}

impl Autoscaling {
    pub fn bound(&self, instances: u32) -> u32 {
        instances.max(self.min_instances.unsigned_abs()).min(self.max_instances.unsigned_abs())
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LagStatus {
    /// The events beyond the checkpoints. For a blob input, blobs.
    pub events: i64,
    /// When the figures last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<Timestamp>,
    /// Events a minute that the checkpoints passed, just before that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handled_per_minute: i64,
    /// Events a minute that arrived in the same time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub arriving_per_minute: i64,
    /// About when an unread event expires, if none is handled. It takes the input's `retention`, or a hub that has begun
    /// to let events expire.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// Why the figures are not current.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    /// Each hub partition; of more than 1,024, those that are furthest behind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hub_partitions: Vec<PartitionLag>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartitionLag {
    #[serde(flatten)]
    pub place: HubPartition,
    /// The sequence number of the last event passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<i64>,
    /// The events beyond it.
    pub events: i64,
    /// About when the oldest of them arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// What a reader would stall on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
}

impl PartitionLag {
    pub fn seconds(&self, now: Timestamp) -> i64 {
        self.since.map_or(0, |since| now.duration_since(since).as_secs().max(0))
    }
}
