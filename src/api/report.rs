//! An Activation's status: the worker's report, and what others say of its health.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    EventCounts, EventTimeStatus, FailureRecord, GivenBack, Grant, Problem, Reason, ReplayReport, StageStatus, Verdict,
    is_default,
};

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActivationStatus {
    /// `Ok`, `Stopping`, or the reason of its first problem. The operator writes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: String,
    /// How many replicas it hosts. The operator writes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// The worker's report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
    /// What `penstock report-health` has reported, by property.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub health_reports: BTreeMap<String, HealthReport>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthReport {
    pub state: HealthState,
    pub description: String,
    /// When it stops counting.
    pub expires: Option<Timestamp>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HealthState {
    Warning,
    Error,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The generation of the spec that the worker follows.
    pub observed_generation: i64,
    /// The worker has let go of everything and is exiting.
    pub stopped: bool,
    /// It knows outputs, filters and the other stages. A worker of the first release does not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub knows_stages: bool,
    /// The same of state and windows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub knows_state: bool,
    /// When a handler last began to accept connections.
    pub listening_since: Option<Timestamp>,
    pub services: Vec<ServiceReport>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceReport {
    pub name: String,
    /// The handler has accepted a connection, and has opened its replicas if it asks to.
    pub listening: bool,
    /// Why it has not opened them, or why its function cannot be called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    /// Every hub partition that the worker still holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<ReaderReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<CallReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_time: Option<EventTimeStatus>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stages: StageStatus,
    /// Whether it uses all its share of the `rateLimit`, once it has made calls for some seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limited: Option<bool>,
    /// Events handled. Unless it is on trial, the count stops at a few.
    #[serde(default, skip_serializing_if = "is_default")]
    pub successes: u32,
    /// The replays that have ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replays: Vec<ReplayReport>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReaderReport {
    #[serde(flatten)]
    pub grant: Grant,
    /// A call has succeeded, or there was nothing to deliver.
    #[serde(default)]
    pub settled: bool,
    /// Why events do not flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<Problem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given_back: Option<GivenBack>,
    /// On the event that was referred to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

impl ReaderReport {
    /// For a hub partition that is held, and not read.
    pub fn holding(grant: Grant) -> Self {
        Self { grant, settled: false, stall: None, given_back: None, verdict: None }
    }

    /// By something other than its start.
    pub fn is_stalled(&self) -> bool {
        self.stall.as_ref().is_some_and(|stall| stall.reason != Reason::Starting)
    }
}

/// How one service's calls have gone in one worker since the circuit's last transition.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallReport {
    pub transition: i64,
    /// Failures by Unix second.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: EventCounts,
    /// With a `failureRatio`: handled events by Unix second.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handled: EventCounts,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_failures: Vec<FailureRecord>,
    /// This worker alone saw more failures than the threshold, and has paused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tripped: bool,
    /// A call succeeded within the circuit's `stalledFor`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub succeeding: bool,
    /// Calls have failed for `stalledFor`, and none has succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stalled: bool,
    /// While calls fail: how many events wait, counted up to two.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: u32,
    /// Every call has been answered 503 for the circuit's `unavailableFor`. This is the first such answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    /// Within that time a call has ended in some other way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub available: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub probe: ProbeReport,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeReport {
    pub succeeded: bool,
    /// Hub partitions on which every call of the probe failed.
    pub failed: u32,
    /// Hub partitions with no backlog.
    pub idle: u32,
    /// What a person can do, where no probe will get past the failing events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}
