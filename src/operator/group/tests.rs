//! Handover, as the plan sees it.

use std::sync::Arc;

use serde_json::{Value, from_value, json};

use super::{
    draft,
    nodes::Nodes,
    observe::Seen,
    plan, resolve,
    resolve::{Inputs, Member},
    snapshot::{Group, UpgradeWait},
    status,
    timers::Timers,
    upgrade::Turns,
};
use crate::{
    api::{Activation, PartitionedService},
    rules::placement::Phase,
};

const NOW: i64 = 1000;

fn time(second: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(second).unwrap()
}

/// An exclusive activation with a ready pod, whose worker reads what it is granted.
struct Host {
    activation: Value,
    pod: Value,
}

fn grant(id: &str, epoch: i64) -> Value {
    json!({"input": "in", "id": id, "epoch": epoch})
}

fn host(name: &str, ids: &[&str]) -> Host {
    let grants: Vec<_> = ids.iter().map(|id| grant(id, 1)).collect();
    let activation = json!({
        "metadata": {"name": name, "uid": name, "generation": 1},
        "spec": {
            "application": "", "packageName": "", "activationId": name, "revision": "", "workerRevision": "",
            "endpoints": [{"serviceType": "t", "codePackage": "c", "port": 1, "path": "/"}], "retiring": false, "releasing": [],
            "services": [{"name": "s", "replicas": [{"partition": {"name": "0"}, "grants": grants}]}],
        },
        "status": {"report": {"observedGeneration": 1, "stopped": false, "services": [{"name": "s", "listening": true, "readers": grants}]}},
    });
    let worker = json!({"name": "penstock", "image": "", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {}}});
    let pod = json!({
        "metadata": {"ownerReferences": [{"apiVersion": "", "kind": "", "name": name, "uid": name}]},
        "spec": {"nodeName": name, "containers": []},
        "status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": time(0)}], "containerStatuses": [worker]},
    });
    Host { activation, pod }
}

fn group(hosts: &[Host], highest_epoch: i64, timers: &mut Timers) -> Group {
    let secret = json!({"name": "azure", "key": "k"});
    let service: PartitionedService = from_value(json!({"metadata": {"name": "s"}, "spec": {
        "packageName": "p", "activationMode": "ExclusiveProcess", "instanceCount": hosts.len(),
        "inputs": [{"name": "in", "eventHub": {"name": "h", "consumerGroup": "g", "connectionSecretRef": secret}}],
    }}))
    .unwrap();
    let known = from_value(json!([{"name": "in", "source": "n/h/g", "hubPartitions": ["0", "1"]}])).unwrap();
    let member = Member {
        name: "s".to_owned(),
        service: Arc::new(service),
        resolved: Ok(resolve::Resolved { endpoint: None, circuit: None }),
        inputs: Inputs { known, ..Inputs::default() },
        may_grant: true,
        highest_epoch,
        elsewhere: Vec::new(),
        commands: Vec::new(),
        held: None,
        lag: None,
        dead_letters: 0,
        scaled_to: None,
        wants_a_node: false,
        awaits_own_secret: false,
        has_pods: !hosts.is_empty(),
    };
    let see = |host: &Host| {
        let activation: Activation = from_value(host.activation.clone()).unwrap();
        Seen::new(
            Arc::new(activation),
            Some(Arc::new(from_value(host.pod.clone()).unwrap())),
            &Nodes::default(),
            timers,
        )
    };
    let (key, package, stored, rollout, revisions, worker_revision, nodes, uncounted) = Default::default();
    Group {
        seen: hosts.iter().map(see).collect(),
        members: vec![member],
        upgrade_wait: None,
        key,
        package,
        stored,
        rollout,
        revisions,
        worker_revision,
        nodes,
        uncounted,
    }
}

/// Plans and applies. Returns each host's grants, and what it is releasing, as `id@epoch`.
fn pass(hosts: &mut [Host], second: i64, highest_epoch: i64) -> Value {
    let mut timers = Timers::new(time(second));
    let group = group(hosts, highest_epoch, &mut timers);
    let plan = plan::plan(&group, &mut timers, &mut uuid::Uuid::nil);
    let show = |grant: &crate::api::Grant| format!("{}@{}", grant.hub_partition.id, grant.epoch);
    let apply = |(host, draft): (&mut Host, &draft::Draft<'_>)| {
        if draft.spec != draft.seen.activation.spec {
            host.activation["spec"] = json!(draft.spec);
            host.activation["metadata"]["generation"] = json!(draft.seen.activation.metadata.generation.unwrap() + 1);
        }
        let granted = draft.spec.services.iter().flat_map(|service| service.grants()).map(show);
        json!(
            granted
                .chain(draft.spec.releasing.iter().map(|release| format!("releasing {}", show(&release.grant))))
                .collect::<Vec<_>>()
        )
    };
    hosts.iter_mut().zip(&plan.drafts).map(apply).collect()
}

#[test]
fn a_hub_partition_is_granted_only_when_its_reader_has_let_go() {
    let mut hosts = [host("a", &["0", "1"]), host("b", &[])];
    let waiting = json!([["0@1", "releasing 1@1"], []]);
    assert_eq!(pass(&mut hosts, NOW, 0), waiting);

    // A report from before the order says nothing: that reader may be just about to start.
    hosts[0].activation["status"]["report"]["services"][0]["readers"] = json!([grant("0", 1)]);
    assert_eq!(pass(&mut hosts, NOW, 0), waiting);
    hosts[0].activation["status"]["report"]["observedGeneration"] = json!(2);
    assert_eq!(pass(&mut hosts, NOW, 0), json!([["0@1"], ["1@1000000"]]));
}

#[test]
fn a_reader_that_does_not_let_go_is_replaced_at_its_deadline_with_an_epoch_above_all() {
    let mut hosts = [host("a", &["0", "1"]), host("b", &[])];
    pass(&mut hosts, NOW, 0);
    assert_eq!(pass(&mut hosts, NOW + 59, 0), json!([["0@1", "releasing 1@1"], []]));
    assert_eq!(pass(&mut hosts, NOW + 60, 5_000_000), json!([["0@1"], ["1@5000001"]]));
}

#[test]
fn a_dead_worker_is_replaced_at_once_and_an_unready_pod_after_a_while() {
    let mut hosts = [host("a", &["0"]), host("b", &["1"])];
    hosts[0].pod["status"]["conditions"][0] =
        json!({"type": "Ready", "status": "False", "lastTransitionTime": time(NOW)});
    assert_eq!(pass(&mut hosts, NOW + 29, 0), json!([["0@1"], ["1@1"]]));
    assert_eq!(pass(&mut hosts, NOW + 30, 0), json!([["releasing 0@1"], ["1@1"]]));

    let mut hosts = [host("a", &["0"]), host("b", &["1"])];
    hosts[0].pod["status"]["containerStatuses"][0]["state"] = json!({"terminated": {"exitCode": 137}});
    assert_eq!(pass(&mut hosts, NOW, 0), json!([[], ["0@1000000", "1@1"]]));
}

fn condition(hosts: &[Host], type_: &str) -> String {
    condition_in(group(hosts, 0, &mut Timers::new(time(NOW))), type_)
}

fn condition_in(group: Group, type_: &str) -> String {
    let mut timers = Timers::new(time(NOW));
    let plan = plan::plan(&group, &mut timers, &mut uuid::Uuid::nil);
    let status = status::status(&group, &group.members[0], &plan, status::Refused::default(), time(NOW));
    let found = status.conditions.iter().find(|condition| condition.type_ == type_).unwrap();
    format!("{} {}: {}", found.status, found.reason, found.message)
}

#[test]
fn a_handover_names_the_pod_that_it_waits_for() {
    let waiting = |id: &str| {
        format!(
            "False Starting: input in, hub partition {id}: \
             waiting for pod a to stop reading, until 1970-01-01T00:17:40Z at the latest"
        )
    };
    assert_eq!(condition(&[host("a", &["0", "1"]), host("b", &[])], "Ready"), waiting("1"));

    let mut hosts = [host("a", &["0"]), host("b", &["1"])];
    hosts[0].activation["spec"]["retiring"] = json!(true);
    assert_eq!(condition(&hosts, "Flowing"), waiting("0"));

    // The service has moved to another application, which is another group.
    pass(&mut hosts, NOW, 0);
    let mut moved = group(&hosts[1..], 0, &mut Timers::new(time(NOW)));
    moved.members[0].elsewhere.push(Arc::new(from_value(hosts[0].activation.clone()).unwrap()));
    assert_eq!(condition_in(moved, "Flowing"), waiting("0"));
}

#[test]
fn a_stall_is_named_with_its_hub_partition() {
    let mut hosts = [host("a", &["0"]), host("b", &["1"])];
    assert_eq!(condition(&hosts, "Ready"), "True Ready: ");
    hosts[1].activation["status"]["report"]["services"][0]["readers"][0]["stall"] =
        json!({"reason": "Blocked", "message": "why"});
    assert_eq!(condition(&hosts, "Ready"), "False Blocked: input in, hub partition 1: why");
}

fn seen(host: Host, second: i64) -> Seen {
    group(&[host], 0, &mut Timers::new(time(second))).seen.remove(0)
}

#[test]
fn a_new_pod_on_a_lost_node_is_not_replaced_at_once() {
    let mut host = host("a", &[]);
    host.activation["metadata"]["creationTimestamp"] = json!(time(NOW));
    let (activation, pod) = (Arc::new(from_value(host.activation).unwrap()), Arc::new(from_value(host.pod).unwrap()));
    let nodes = Nodes { lost: ["a".to_owned()].into(), ..Nodes::default() };
    let fault = |second| {
        Seen::new(Arc::clone(&activation), Some(Arc::clone(&pod)), &nodes, &mut Timers::new(time(second))).fault
    };
    assert_eq!([fault(NOW + 4), fault(NOW + 5)], [None, Some("its node is lost")]);
}

#[test]
fn a_pod_is_proven_only_after_its_handler_has_listened_for_a_while_and_taken_events() {
    let phase = |listening: i64, settled: bool| {
        let mut host = host("a", &["0"]);
        host.activation["status"]["report"]["listeningSince"] = json!(time(listening));
        host.activation["status"]["report"]["services"][0]["readers"][0]["settled"] = json!(settled);
        seen(host, NOW).phase
    };
    assert_eq!(
        [phase(NOW - 4, true), phase(NOW - 5, false), phase(NOW - 5, true)],
        [Phase::Ready, Phase::Ready, Phase::Proven]
    );
}

#[test]
fn an_old_pod_is_not_rebuilt_for_a_moment_of_unreadiness() {
    for (unready_since, retiring) in [(NOW - 29, false), (NOW - 30, true)] {
        let mut hosts = [host("a", &["0", "1"])];
        hosts[0].activation["spec"]["revision"] = json!("old");
        hosts[0].activation["status"]["report"]["listeningSince"] = json!(time(0));
        hosts[0].pod["status"]["conditions"][0] =
            json!({"type": "Ready", "status": "False", "lastTransitionTime": time(unready_since)});
        pass(&mut hosts, NOW, 0);
        assert_eq!(hosts[0].activation["spec"]["retiring"], retiring);
    }
}

#[test]
fn a_worker_that_no_longer_follows_its_spec_is_replaced() {
    let mut hosts = [host("a", &[])];
    for (second, retiring) in [(NOW, false), (NOW + 89, false), (NOW + 90, true)] {
        pass(&mut hosts, second, 0);
        assert_eq!(hosts[0].activation["spec"]["retiring"], retiring);
    }
}

#[test]
fn a_renamed_input_is_handed_over() {
    let mut hosts = [host("a", &["0"])];
    hosts[0].activation["spec"]["services"][0]["replicas"][0]["grants"][0]["input"] = json!("former");
    assert_eq!(pass(&mut hosts, NOW, 0), json!([["releasing 0@1"]]));
}

#[test]
fn one_group_at_a_time_gets_the_new_worker_unless_it_is_halted_by_its_own_fault() {
    let upgrading = |name: &str, new_pod: Option<Value>| {
        let mut hosts = vec![host("old", &[])];
        hosts[0].activation["spec"]["workerRevision"] = json!("old");
        hosts.extend(new_pod.map(|container| {
            let mut new = host("new", &[]);
            new.pod["status"] = json!({"containerStatuses": [{"name": container, "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": "ErrImagePull"}}}]});
            new
        }));
        let mut group = group(&hosts, 0, &mut Timers::new(time(NOW)));
        group.key.package = name.to_owned();
        group
    };
    let (mut turns, second) = (Turns::default(), upgrading("second", None));
    for (new_pod, holds_up) in [(None, true), (Some(json!("penstock")), true), (Some(json!("handler")), false)] {
        assert_eq!(turns.take(&upgrading("first", new_pod), time(0)), None);
        assert_eq!(turns.take(&second, time(0)), holds_up.then_some(UpgradeWait::InLine));
    }
    let first = upgrading("first", None);
    assert_eq!(turns.take(&first, time(119)), Some(UpgradeWait::InLine));
    assert_eq!(turns.take(&first, time(120)), Some(UpgradeWait::Behind(second.key.clone())));
}

#[test]
fn a_worker_that_would_ignore_a_stage_is_given_nothing() {
    let (mut hosts, mut timers) = ([host("old", &["0"]), host("new", &["1"])], Timers::new(time(NOW)));
    hosts[1].activation["status"]["report"]["knowsStages"] = json!(true);
    let mut group = group(&hosts, 0, &mut timers);
    Arc::make_mut(&mut group.members[0].service).spec.inputs[0].filter = Some("true".to_owned());
    let plan = plan::plan(&group, &mut timers, &mut uuid::Uuid::nil);
    let grants = plan.drafts.iter().map(|draft| draft.spec.services.iter().flat_map(|it| it.grants()).count());
    assert_eq!((Vec::from_iter(grants), plan.drafts[0].spec.releasing.len()), (vec![0, 1], 1));
}

#[test]
fn an_injected_container_that_fails_takes_no_hub_partition_from_a_pod() {
    let beside = |own: &str, name: &str| {
        let mut host = host("a", &["0"]);
        let state = json!({"terminated": {"exitCode": 1}});
        let agent =
            json!({"name": name, "image": "", "imageID": "", "ready": false, "restartCount": 3, "state": state});
        host.pod["metadata"]["annotations"] = json!({"penstock.dev/containers": own});
        host.pod["status"]["initContainerStatuses"] = json!([agent]);
        host.pod["status"]["conditions"][0]["status"] = json!("False");
        let mut service = group(&[], 0, &mut Timers::new(time(NOW))).members[0].service.as_ref().clone();
        service.spec.checkpoints = from_value(json!({"container": "c"})).unwrap();
        let circuit = crate::api::CircuitView::new("c", &Default::default(), &Default::default());
        host.activation["spec"]["services"][0]["processing"] = json!(service.processing(Vec::new(), circuit));
        let seen = seen(host, NOW);
        (seen.serves("s"), seen.health_word())
    };
    assert_eq!(beside("penstock", "agent"), (true, "InjectedFailing".to_owned()));
    assert_eq!(beside("penstock", "istio-proxy"), (false, "InjectedFailing".to_owned()));
    assert_eq!(beside("agent,penstock", "agent"), (false, "PodFailing".to_owned()));
}
