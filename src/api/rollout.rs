//! `PackageRollout`: what the operator remembers of a package's revisions, and the state of a trial.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HubPartition, ServicePackageSpec, any_object, is_default};

#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "penstock.dev", version = "v1alpha1", kind = "PackageRollout", namespaced, derive = "PartialEq")]
#[kube(
    doc = "The revisions of a package that one application runs, and the trial of the newest. Only Penstock writes it."
)]
#[kube(printcolumn(name = "Application", type_ = "string", json_path = ".spec.application"))]
#[kube(printcolumn(name = "Package", type_ = "string", json_path = ".spec.packageName"))]
#[kube(printcolumn(name = "Proved", type_ = "boolean", json_path = ".spec.proved"))]
#[kube(printcolumn(name = "Trial", type_ = "string", json_path = ".spec.trial.stage"))]
#[kube(printcolumn(name = "Change", type_ = "string", json_path = ".spec.change"))]
#[serde(rename_all = "camelCase")]
pub struct PackageRolloutSpec {
    pub application: String,
    pub package_name: String,
    /// The newest revision that could be used.
    #[schemars(schema_with = "any_object")]
    pub package: ServicePackageSpec,
    /// How it differs from the one before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub change: String,
    /// It has proved itself.
    pub proved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// By container: how it last crashed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_words: BTreeMap<String, LastWords>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    /// The last revision that proved itself.
    #[schemars(schema_with = "any_object")]
    pub fallback: ServicePackageSpec,
    pub stage: Stage,
    /// Why it has halted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fault: String,
    /// A revision in between that had replaced the pods and met no event. Its pods stay for the time being.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spared: Option<String>,
    /// Since when pods of the new revision are wanted, and none serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starting_since: Option<Timestamp>,
    /// Since when an event has been given back, and the old revision has no pod that serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_awaited_since: Option<Timestamp>,
    /// Since when nothing has been waiting for a decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet_since: Option<Timestamp>,
    /// Since when a pod beside the others has found no room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unscheduled_since: Option<Timestamp>,
    /// One of the other pods has to go for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crowded: bool,
    /// The services' restart annotations. A restart begins a halted trial again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: BTreeMap<String, String>,
    /// By service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub records: BTreeMap<String, TrialRecord>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The old revision has all its pods, and the new one starts beside them.
    Beside,
    /// Too few events came to tell. The new revision has the pods, and an old one starts for an event that it fails.
    Replaced,
    Halted,
}

/// How the new revision has done with one service's events.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TrialRecord {
    pub passed: bool,
    /// Since the last strike.
    pub successes: u32,
    /// When the first of those was counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub succeeding_since: Option<Timestamp>,
    /// By pod: how many of its successes have been counted.
    pub counted: BTreeMap<String, u32>,
    /// Events that it failed and the old revision then handled, each after the one before.
    pub strikes: u32,
    /// The last of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_strike: Option<Referral>,
    pub referrals: Vec<Referral>,
}

/// An event that the new revision has failed. Its hub partition is with the old one until that is done with it.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Referral {
    #[serde(flatten)]
    pub hub_partition: HubPartition,
    /// That of the reader which gave it back.
    pub epoch: i64,
    pub sequence_number: i64,
    pub error: String,
    /// How many successes came before it.
    pub after: u32,
    /// It can still become a strike.
    pub counts: bool,
}

/// An event, as a worker is told to report on it.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Referred {
    #[serde(flatten)]
    pub hub_partition: HubPartition,
    pub sequence_number: i64,
}

/// An event that a reader on trial has failed. The reader delivers nothing more.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GivenBack {
    pub sequence_number: i64,
    pub error: String,
}

/// How the old revision has done with a referred event.
#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// At the first try.
    Handled,
    /// It has failed it too, and is not done with it.
    Failing,
    /// It is done with it, in some other way than at the first try.
    Excused,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastWords {
    pub pod: String,
    pub revision: String,
    pub time: Timestamp,
    pub exit_code: i32,
    /// Such as `OOMKilled`.
    pub reason: String,
    /// The end of its log.
    pub text: String,
}

impl PackageRolloutSpec {
    /// The revision that the services' own pods are to run.
    pub fn main(&self) -> &ServicePackageSpec {
        self.trial
            .as_ref()
            .filter(|trial| trial.stage != Stage::Replaced)
            .map_or(&self.package, |trial| &trial.fallback)
    }

    /// `None` if no more pods are made of it.
    pub fn with_revision(&self, revision: &str) -> Option<&ServicePackageSpec> {
        let fallback = self.trial.iter().map(|trial| &trial.fallback);
        fallback.chain([&self.package]).find(|package| package.revision() == revision)
    }
}
