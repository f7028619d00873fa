//! The disruption budget. There is one per group, because a pod that two budgets select cannot be evicted.

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::api::ObjectMeta;

use crate::{operator::shared::key::GroupKey, rules::placement::rollout_step};

/// A lone pod gets none: it would block every drain.
pub fn budget(metadata: ObjectMeta, group: &GroupKey, pods: usize) -> Option<PodDisruptionBudget> {
    let spec = PodDisruptionBudgetSpec {
        // `maxUnavailable` works only for pods whose owner can be scaled.
        min_available: Some(IntOrString::Int(pods.checked_sub(rollout_step(pods)).filter(|least| *least > 0)? as i32)),
        selector: Some(LabelSelector { match_labels: Some(group.labels()), match_expressions: None }),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".to_owned()),
        ..PodDisruptionBudgetSpec::default()
    };
    Some(PodDisruptionBudget { metadata, spec: Some(spec), status: None })
}
