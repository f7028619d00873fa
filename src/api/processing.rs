//! The parts of a service that say what to read, how to deliver it and where to checkpoint.

use std::{borrow::Cow, time::Duration};

use jiff::Timestamp;
use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{
    Decode, EventHub, SecretRef, Size, Span, StorageAccount, access::one_credential, all_defaults, bytes, is_default,
    millis, number,
};

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.eventHub) != has(self.blobs)").message("write exactly one of eventHub and blobs"))]
pub struct Input {
    /// Names the input in events, status and commands.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Where to start in a hub partition that has no checkpoint: `Earliest`, `Latest`, an RFC 3339 time, or
    /// `Checkpoint` to stall until there is one.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self in ['Earliest', 'Latest', 'Checkpoint'] || \
        (self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ]') && \
        timestamp(self.replace(' ', 'T')) >= timestamp('1970-01-01T00:00:00Z'))")
        .message("write Earliest, Latest, Checkpoint or a time such as 2026-01-31T09:00:00Z"))]
    pub start_at: StartAt,
    /// What to do when the hub no longer has a checkpoint's position: `Stall`, or `Skip` to its oldest event.
    #[serde(default)]
    pub on_position_lost: OnPositionLost,
    /// An event's key for `ordering: Key`, `scope: Key`, state and windows. By default it is the partition key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<KeySource>,
    /// How bodies or blobs are unpacked and split into events.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decode: Decode,
    /// A CEL expression, such as `data.category == "Audit"`. Only events for which it is true are delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub filter: Option<String>,
    /// The hub to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_hub: Option<EventHub>,
    /// The blobs to read. They count as a hub with one partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blobs: Option<BlobInput>,
}

impl Input {
    /// The hub or container, and the consumer group. Validation refuses an input that has none.
    pub fn place(&self) -> Option<(&str, &str)> {
        let hub = self.event_hub.as_ref().map(|hub| (&*hub.name, &*hub.consumer_group));
        hub.or_else(|| self.blobs.as_ref().map(|blobs| (&*blobs.container, &*blobs.consumer_group)))
    }

    /// The `decode` to apply to the events that the input gives. A blob input has decoded its own already.
    pub fn hub_decode(&self) -> Option<&Decode> {
        Some(&self.decode).filter(|decode| self.event_hub.is_some() && !is_default(*decode))
    }

    pub fn secret(&self) -> Option<&SecretRef> {
        match &self.event_hub {
            Some(hub) => hub.connection.connection_secret_ref.as_ref(),
            None => self.blobs.as_ref()?.account.connection_secret_ref.as_ref(),
        }
    }
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = one_credential("accountUrl"))]
pub struct BlobInput {
    /// The container. Its blobs are read in order of last modification, and append blobs as they grow.
    #[schemars(length(max = 63))]
    #[x_kube(validation = container_name())]
    pub container: String,
    /// Only blobs whose names start with this are read.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub prefix: String,
    /// Names this reader's checkpoint, as a hub's consumer group does. Any name will do.
    #[schemars(length(min = 1, max = 50), pattern(r"^[$A-Za-z0-9][-A-Za-z0-9._]*$"))]
    pub consumer_group: String,
    #[serde(flatten)]
    pub account: StorageAccount,
    /// How often to look for new blobs. Each look lists the whole prefix.
    #[serde(default = "millis::<10_000>")]
    #[x_kube(validation = Span::between("100ms", "1h"))]
    pub poll_interval: Span,
}

fn container_name() -> kube::core::Rule {
    kube::core::Rule::new("self.size() >= 3 && self.matches('^[a-z0-9]+(-[a-z0-9]+)*$')")
        .message("write 3 to 63 lower-case letters, digits and single hyphens")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(expecting = "write Earliest, Latest, Checkpoint or a time such as 2026-01-31T09:00:00Z")]
pub enum StartAt {
    #[default]
    Earliest,
    Latest,
    Checkpoint,
    #[serde(untagged)]
    Time(Timestamp),
}

impl StartAt {
    /// Whether a hub partition that is added later would lose its first events to it, or stall.
    pub fn skips_history(self) -> bool {
        matches!(self, Self::Latest | Self::Checkpoint)
    }
}

impl JsonSchema for StartAt {
    fn schema_name() -> Cow<'static, str> {
        "StartAt".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 64})
    }
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnPositionLost {
    #[default]
    Stall,
    Skip,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.field), has(self.property), has(self.systemProperty)].exists_one(x, x)")
    .message("write exactly one of field, property and systemProperty"))]
pub struct KeySource {
    /// A JSON pointer into the body, such as `/customer/id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    #[x_kube(validation = Rule::new("self.startsWith('/')").message("write a JSON pointer, such as /customer/id"))]
    pub field: Option<String>,
    /// The name of an application property.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub property: Option<String>,
    /// The name of a system property, such as `iothub-connection-device-id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_property: Option<String>,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = one_credential("accountUrl"))]
pub struct Checkpoints {
    /// The blob container for checkpoints and dead letters. It is made if it does not exist.
    #[schemars(length(max = 63))]
    #[x_kube(validation = container_name())]
    pub container: String,
    #[serde(flatten)]
    pub account: StorageAccount,
    /// How often a busy hub partition is checkpointed. A crash repeats about this much work.
    #[serde(default = "millis::<5000>")]
    #[x_kube(validation = Span::between("100ms", "1h"))]
    pub interval: Span,
    /// The service, as `namespace/name`, whose consumer group and checkpoints this one takes over.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 320))]
    #[x_kube(validation = Rule::new("self.matches('^[^/]+/[^/]+$')").message("write namespace/name"))]
    pub take_over_from: Option<String>,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("self.ordering == 'Key' || !has(self.maxConcurrency)")
    .message("maxConcurrency needs ordering: Key"))]
#[x_kube(validation = Rule::new("has(self.maxEventAge) || !has(self.onExpired)").message("onExpired needs maxEventAge"))]
pub struct Delivery {
    /// The most events in one call.
    #[x_kube(validation = Rule::new("self >= 1 && self <= 10000").message("write a number from 1 to 10000"))]
    #[serde(default = "number::<100>")]
    pub max_batch_size: i32,
    /// The most bytes of bodies in one call, unless one event has more; by default `1Mi`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Size::at_least(1024, "1Ki"))]
    pub max_batch_bytes: Option<Size>,
    /// How long to wait for a batch to fill. Without it, only a `maxBatchSize` over 100 waits, and only for a backlog.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Span::between("0s", "1h"))]
    pub max_batch_wait: Option<Span>,
    /// The most that the handler is sent, over all the service's pods. Retries and replays count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    /// An event that arrived longer ago is not delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Span::between("1s", "365d"))]
    pub max_event_age: Option<Span>,
    /// What becomes of such an event: `DeadLetter`, the default, or `Drop`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_expired: Option<OnExpired>,
    /// An output that each dead letter is sent to, as well as being stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub dead_letter_output: Option<String>,
    /// How long the handler has to answer.
    #[x_kube(validation = Span::between("10ms", "1h"))]
    #[serde(default = "millis::<30_000>")]
    pub timeout: Span,
    /// `Partition`: one call at a time per hub partition. `Key`: several at once, each key in order.
    #[serde(default)]
    pub ordering: Ordering,
    /// Under `ordering: Key`, the most calls at once per hub partition; by default 16.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("self >= 1 && self <= 1024").message("write a number from 1 to 1024"))]
    pub max_concurrency: Option<i32>,
    /// The most of a worker's memory budget that one hub partition's events take on their way to the handler.
    #[serde(default = "bytes::<{ 128 << 20 }>")]
    #[x_kube(validation = Size::at_least(8 << 20, "8Mi"))]
    pub max_buffered_bytes: Size,
    /// How a failing event is retried.
    #[serde(default)]
    pub retry: Retry,
    /// `DeadLetter` an event that is shown to be bad, or `Block` its partition until it succeeds or is skipped.
    #[serde(default)]
    pub on_failure: OnFailure,
}

impl Default for Delivery {
    fn default() -> Self {
        all_defaults()
    }
}

impl Delivery {
    /// The default is what common HTTP servers still accept.
    pub fn batch_bytes(&self) -> usize {
        self.max_batch_bytes.map_or(1 << 20, |size| size.0 as usize)
    }

    pub fn batch_wait(&self) -> Duration {
        self.max_batch_wait.map_or(Duration::ZERO, Span::get)
    }

    /// How long a reader may take to stop: its last call, then its last checkpoint.
    pub fn grace(&self) -> Duration {
        self.timeout.get() + Duration::from_secs(30)
    }
}

#[derive(KubeSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.eventsPerSecond) != has(self.callsPerSecond)")
    .message("write exactly one of eventsPerSecond and callsPerSecond"))]
pub struct RateLimit {
    /// Events a second, such as 50 or 0.5.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = a_rate())]
    pub events_per_second: Option<f64>,
    /// Calls a second, whatever their size.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = a_rate())]
    pub calls_per_second: Option<f64>,
}

/// A schema's `minimum` would not do: for a whole number the API server rounds it down.
fn a_rate() -> kube::core::Rule {
    kube::core::Rule::new("self >= 0.01 && self <= 10000000.0").message("write a number from 0.01 to 10000000")
}

impl RateLimit {
    pub fn per_second(self) -> f64 {
        self.events_per_second.or(self.calls_per_second).unwrap_or(f64::MAX)
    }

    pub fn counts_events(self) -> bool {
        self.events_per_second.is_some()
    }
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnExpired {
    DeadLetter,
    Drop,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ordering {
    #[default]
    Partition,
    Key,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnFailure {
    #[default]
    DeadLetter,
    Block,
}

/// By default, in milliseconds.
const MAX_BACKOFF: u64 = 10_000;

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// Failed calls after which an event counts as a failure.
    #[x_kube(validation = Rule::new("self >= 1 && self <= 100").message("write a number from 1 to 100"))]
    #[serde(default = "number::<3>")]
    pub max_attempts: i32,
    /// The first wait. It doubles each time.
    #[x_kube(validation = Span::between("1ms", "1h"))]
    #[serde(default = "millis::<200>")]
    pub backoff: Span,
    /// The longest wait. Left at its default, it does not shorten a longer `backoff`.
    #[x_kube(validation = Span::between("1ms", "1h"))]
    #[serde(default = "millis::<MAX_BACKOFF>")]
    pub max_backoff: Span,
}

impl Retry {
    /// The API server fills in the default, so one that was written cannot be told from it.
    pub fn longest(&self) -> Span {
        if self.max_backoff == Span::millis(MAX_BACKOFF) {
            self.max_backoff.max(self.backoff)
        } else {
            self.max_backoff
        }
    }
}

impl Default for Retry {
    fn default() -> Self {
        all_defaults()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_default_longest_wait_gives_way_to_a_longer_first_one() {
        for (retry, millis) in
            [(json!({}), 10_000), (json!({"backoff": "30s"}), 30_000), (json!({"maxBackoff": "50ms"}), 50)]
        {
            assert_eq!(from_value::<Retry>(retry).unwrap().longest(), Span::millis(millis));
        }
    }
}
