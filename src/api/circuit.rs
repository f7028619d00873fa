//! `Circuit`: a breaker shared by every instance of the services that name it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CircuitReason, CircuitState, Notice, Notices, Percent, Span, all_defaults, is_default, millis, number};

#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(group = "penstock.dev", version = "v1alpha1", kind = "Circuit", namespaced)]
#[kube(category = "penstock", status = "CircuitStatus")]
#[kube(doc = "Takes the services that name it to zero replicas while their calls fail.")]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Since", type_ = "date", json_path = ".status.since"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"))]
#[kube(printcolumn(name = "Recovery", type_ = "string", json_path = ".spec.recovery.mode"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
pub struct CircuitSpec {
    /// The circuit opens on more than this many failures within `window`, summed over all instances.
    #[x_kube(validation = Rule::new("self >= 0 && self <= 10000").message("write a number from 0 to 10000"))]
    #[serde(default = "number::<100>")]
    pub failure_threshold: i32,
    /// The failures must also be at least this share of the events that failed or were handled within `window`, such as
    /// `20%`. By default any share will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Percent::rule())]
    pub failure_ratio: Option<Percent>,
    /// The rolling window in which failures are counted.
    #[x_kube(validation = Span::between("1s", "1h"))]
    #[serde(default = "millis::<30_000>")]
    pub window: Span,
    /// The circuit also opens when, for this long, a service's calls have failed, none has succeeded and more than
    /// one event waits.
    #[x_kube(validation = Span::between("1s", "1d"))]
    #[serde(default = "millis::<60_000>")]
    pub stalled_for: Span,
    /// The circuit also opens when every call of a service has been answered 503 for this long. By default it never
    /// does.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Span::between("1s", "1d"))]
    pub unavailable_for: Option<Span>,
    /// How an open circuit closes.
    #[serde(default)]
    pub recovery: Recovery,
    /// Who is told of each transition, besides the Kubernetes Event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notices: Option<Notices>,
}

impl CircuitSpec {
    pub fn has_ratio(&self) -> bool {
        self.failure_ratio.is_some_and(|ratio| !ratio.is_zero())
    }
}

impl Default for CircuitSpec {
    fn default() -> Self {
        all_defaults()
    }
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// `Automatic`: probe with real events after a wait. `Manual`: stay open until someone closes it.
    #[serde(default)]
    pub mode: RecoveryMode,
    /// The wait before the first probe. It doubles after each probe that fails, and whenever the circuit opens again
    /// within `maxAfter` of recovering.
    #[x_kube(validation = Span::between("1s", "1d"))]
    #[serde(default = "millis::<30_000>")]
    pub after: Span,
    /// The longest wait between probes.
    #[x_kube(validation = Span::between("1s", "1d"))]
    #[serde(default = "millis::<600_000>")]
    pub max_after: Span,
    /// A probe that has had no result for this long has failed. By default it is 10 minutes and twice the service's
    /// `delivery.timeout`; once calls are failing, twice that time-out for each hub partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Span::between("1s", "1d"))]
    pub probe_deadline: Option<Span>,
}

impl Default for Recovery {
    fn default() -> Self {
        all_defaults()
    }
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecoveryMode {
    #[default]
    Automatic,
    Manual,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CircuitStatus {
    /// `Closed`, `Open` or `HalfOpen`.
    #[serde(default)]
    pub state: CircuitState,
    /// When it entered this state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Why it entered this state.
    #[serde(default)]
    pub reason: CircuitReason,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// Rises with each transition. Workers' reports that carry another value are ignored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transition: i64,
    /// How it came to leave `Closed`. Failed probes do not change this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opening: Option<Opening>,
    /// Transitions that someone has yet to be told of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outbox: Vec<Notice>,
    /// The services whose failures opened it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub opened_by: Vec<String>,
    /// The latest failures, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_failures: Vec<FailureRecord>,
    /// When an open circuit is next probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_probe: Option<Timestamp>,
    /// Probes that have failed since it opened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_probes: u32,
    /// How often the wait before a probe had doubled in the openings that came just before this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_doublings: u32,
    /// The package revision of each service at the last transition. A new one is probed at once.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub revisions: BTreeMap<String, String>,
    /// The failures in the window, kept here so that they outlive pods. While open: those that opened it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub window: Vec<WindowEntry>,
    /// Written by `penstock circuit`. The operator carries it out once and removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<CircuitRequest>,
    /// `Closed` is true while the circuit is closed, and `Notified` false while a notice cannot be sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opening {
    pub transition: i64,
    pub time: Timestamp,
    pub message: String,
}

/// Events by Unix second.
pub type EventCounts = BTreeMap<Second, u32>;

/// A Unix second as an object key, which is always a string.
#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Second(pub i64);

impl TryFrom<String> for Second {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<Second> for String {
    fn from(second: Second) -> Self {
        second.0.to_string()
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WindowEntry {
    pub service: String,
    pub activation: String,
    pub failures: EventCounts,
    /// With a `failureRatio`: the events that were handled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handled: EventCounts,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureRecord {
    pub time: Timestamp,
    pub service: String,
    pub input: String,
    pub hub_partition: String,
    pub sequence_number: i64,
    /// The handler's HTTP status, if it answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The start of the handler's answer, or what went wrong with the call.
    pub message: String,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CircuitRequest {
    pub action: CircuitAction,
    /// Who asks, or why. It goes into the circuit's message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: String,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CircuitAction {
    Open,
    Close,
}
