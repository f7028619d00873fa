//! Which nodes a package's pods may run on, and which nodes are lost.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use kube::{ResourceExt, api::ObjectMeta};

use super::timers::Timers;
use crate::{api::PodTemplate, rules::placement};

/// Taints that only mirror the Ready condition.
const UNREADY_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
/// The taint of a node that the cluster autoscaler is about to drain.
const AUTOSCALERS_CORDON: &str = "ToBeDeletedByClusterAutoscaler";
/// When the control plane has been away, all nodes are marked unready, but one after another.
const ALL_ARE_MARKED: Duration = Duration::from_secs(10);
/// They then come back one after another too.
const ALL_ARE_BACK: Duration = Duration::from_secs(60);

/// Keeps what placement depends on, so that a heartbeat is no change.
pub fn trim_node(node: &mut core::Node) {
    let conditions =
        readiness(node).cloned().map(|core::NodeCondition { type_, status, last_transition_time, .. }| {
            vec![core::NodeCondition { type_, status, last_transition_time, ..Default::default() }]
        });
    let core::Node { metadata: ObjectMeta { name, labels, resource_version, .. }, spec, .. } = std::mem::take(node);
    let core::NodeSpec { taints, unschedulable, .. } = spec.unwrap_or_default();
    *node = core::Node {
        metadata: ObjectMeta { name, labels, resource_version, ..Default::default() },
        spec: Some(core::NodeSpec { taints, unschedulable, ..Default::default() }),
        status: Some(core::NodeStatus { conditions, ..Default::default() }),
    };
}

fn readiness(node: &core::Node) -> Option<&core::NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

fn is_ready(node: &core::Node) -> bool {
    readiness(node).is_some_and(|condition| condition.status == "True")
}

/// Whether it has been ready, or unready, for that long.
fn has_stayed(node: &core::Node, wait: Duration, timers: &mut Timers) -> bool {
    let since = readiness(node).and_then(|condition| condition.last_transition_time.as_ref());
    since.is_none_or(|since| timers.passed(since.0, wait))
}

fn is_cordoned(node: &core::Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| {
        spec.unschedulable == Some(true) || spec.taints.iter().flatten().any(|taint| taint.key == AUTOSCALERS_CORDON)
    })
}

#[derive(Default)]
pub struct Nodes {
    pub eligible: Vec<placement::Node>,
    pub cordoned: BTreeSet<String>,
    pub lost: BTreeSet<String>,
}

pub fn sort(nodes: &[Arc<core::Node>], template: &PodTemplate, timers: &mut Timers) -> Nodes {
    let lost = lost(nodes, template, timers);
    let eligible = nodes.iter().filter(|node| suits(node, template) && !lost.contains(&node.name_any()));
    Nodes {
        eligible: eligible
            .map(|node| placement::Node { name: node.name_any(), open: is_open(node, template) })
            .collect(),
        cordoned: nodes.iter().filter(|node| is_cordoned(node)).map(|node| node.name_any()).collect(),
        lost,
    }
}

/// Those that have stayed unready. Unless a node that could take over has stayed ready there are none, as it is more
/// likely the control plane that has been cut off.
fn lost(nodes: &[Arc<core::Node>], template: &PodTemplate, timers: &mut Timers) -> BTreeSet<String> {
    let unready: Vec<_> = nodes.iter().filter(|node| !is_ready(node)).collect();
    let mut refuges = nodes.iter().filter(|node| could_take_pods(node, template));
    if unready.is_empty() || !refuges.any(|node| has_stayed(node, ALL_ARE_BACK, timers)) {
        return BTreeSet::new();
    }
    unready.into_iter().filter(|node| has_stayed(node, ALL_ARE_MARKED, timers)).map(|node| node.name_any()).collect()
}

/// Whether a new pod may go there.
pub fn is_open(node: &core::Node, template: &PodTemplate) -> bool {
    could_take_pods(node, template) && !is_cordoned(node)
}

fn could_take_pods(node: &core::Node, template: &PodTemplate) -> bool {
    suits(node, template) && is_ready(node) && !is_barred(node, template, "NoSchedule")
}

/// Whether a pod may stay there.
fn suits(node: &core::Node, template: &PodTemplate) -> bool {
    is_selected(node, template) && !is_barred(node, template, "NoExecute")
}

fn is_barred(node: &core::Node, template: &PodTemplate, effect: &str) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.any(|taint| {
        taint.effect == effect
            && (effect == "NoSchedule" || !UNREADY_TAINTS.contains(&taint.key.as_str()))
            && !template.tolerations.iter().any(|toleration| tolerates(toleration, taint))
    })
}

fn tolerates(toleration: &core::Toleration, taint: &core::Taint) -> bool {
    let covers =
        |given: &Option<String>, actual: &str| given.as_deref().is_none_or(|given| given.is_empty() || given == actual);
    let same_value = toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
    covers(&toleration.key, &taint.key)
        && covers(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists") || same_value)
}

fn is_selected(node: &core::Node, template: &PodTemplate) -> bool {
    let labels = node.labels();
    let affinity = template.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let holds = |term: &core::NodeSelectorTerm| {
        let by_label = term.match_expressions.iter().flatten().map(|rule| meets(rule, labels.get(&rule.key)));
        let by_name = term.match_fields.iter().flatten().map(|rule| meets(rule, node.metadata.name.as_ref()));
        by_label.chain(by_name).reduce(|all, this| all && this).unwrap_or(false)
    };
    template.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        && required.is_none_or(|required| required.node_selector_terms.iter().any(holds))
}

fn meets(rule: &core::NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match rule.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn node(name: &str, ready: bool, spec: Value) -> Arc<core::Node> {
        node_since(0, name, ready, spec)
    }

    fn node_since(second: i64, name: &str, ready: bool, spec: Value) -> Arc<core::Node> {
        let status = if ready { "True" } else { "Unknown" };
        let conditions = json!([{"type": "Ready", "status": status, "lastTransitionTime": at(second)}]);
        let labels = json!({"name": name, "size": name.len().to_string()});
        let mut node =
            json!({"metadata": {"name": name, "labels": labels}, "spec": spec, "status": {"conditions": conditions}});
        node["apiVersion"] = json!("v1");
        let mut node = from_value(node).unwrap();
        trim_node(&mut node);
        Arc::new(node)
    }

    fn eligible(template: Value) -> Vec<String> {
        let taint = |effect| json!({"taints": [{"key": "gpu", "value": "yes", "effect": effect}]});
        let nodes = [
            node("plain", true, json!({})),
            node("cordoned", true, json!({"unschedulable": true})),
            node("shy", true, taint("NoSchedule")),
            node("evicting", true, taint("NoExecute")),
            node("down", false, json!({})),
        ];
        let describe = |node: &placement::Node| format!("{}{}", node.name, if node.open { "" } else { " closed" });
        sort(&nodes, &from_value(template).unwrap(), &mut Timers::new(at(1000))).eligible.iter().map(describe).collect()
    }

    #[test]
    fn taints_and_cordons_close_nodes() {
        assert_eq!(eligible(json!({})), ["plain", "cordoned closed", "shy closed"]);
        let tolerating = |toleration| eligible(json!({"tolerations": [toleration]}));
        assert_eq!(tolerating(json!({"operator": "Exists"})), ["plain", "cordoned closed", "shy", "evicting"]);
        assert_eq!(
            tolerating(json!({"key": "gpu", "value": "yes", "effect": "NoSchedule"})),
            ["plain", "cordoned closed", "shy"]
        );
        assert_eq!(tolerating(json!({"key": "gpu", "value": "no"})), eligible(json!({})));
    }

    #[test]
    fn selectors_and_affinity_choose_nodes() {
        assert_eq!(eligible(json!({"nodeSelector": {"name": "plain"}})), ["plain"]);
        let terms = json!([
            {"matchExpressions": [{"key": "size", "operator": "Lt", "values": ["6"]}, {"key": "name", "operator": "NotIn", "values": ["shy"]}]},
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["cordoned"]}]},
            {},
        ]);
        let affinity =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
        assert_eq!(eligible(json!({"affinity": affinity})), ["plain", "cordoned closed"]);
    }

    /// Each node is ready or not since a second. Returns how many are lost, and when that may change by itself.
    fn lost_at(now: i64, nodes: [(bool, i64); 3]) -> (usize, Option<i64>) {
        let node = |(index, (ready, since))| node_since(since, &format!("node-{index}"), ready, json!({}));
        let (nodes, mut timers): (Vec<_>, _) =
            (nodes.into_iter().enumerate().map(node).collect(), Timers::new(at(now)));
        (sort(&nodes, &PodTemplate::default(), &mut timers).lost.len(), timers.next.map(Timestamp::as_second))
    }

    #[test]
    fn a_node_is_lost_when_it_has_stayed_unready_beside_a_ready_one() {
        let nodes = [(false, 1000), (false, 1005), (true, 0)];
        assert_eq!([1009, 1010, 1015].map(|now| lost_at(now, nodes)), [(0, Some(1010)), (1, Some(1015)), (2, None)]);
    }

    #[test]
    fn no_node_is_lost_as_all_go_and_come_back_one_after_another() {
        assert_eq!(lost_at(1000, [(false, 1000), (true, 0), (true, 0)]).0, 0);
        assert_eq!(lost_at(1020, [(false, 1000), (false, 1000), (false, 1005)]).0, 0);
        assert_eq!(lost_at(1050, [(true, 1030), (true, 1040), (false, 1005)]), (0, Some(1090)));
        assert_eq!(lost_at(1090, [(true, 1030), (true, 1040), (false, 1005)]).0, 1);
        assert_eq!(lost_at(1050, [(true, 1030), (true, 1040), (true, 1050)]), (0, None));
    }
}
