//! The operator itself: at rest, away, doubled and upgraded; and what workers may do.

use std::process::Command;

use crate::support::{
    cluster::{Site, kubeconfig, kubectl, name, operator, scale_operator},
    json,
    manifests::object,
    process::{Daemon, attempt, penstock},
    text, until, until_eq,
};

/// The API server's own count of writes to the kinds that Penstock writes.
fn writes() -> u64 {
    let metrics = operator("get --raw /metrics");
    let is_ours = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
            && (line.contains("penstock.dev")
                || ["pods", "roles", "rolebindings", "services", "poddisruptionbudgets"]
                    .iter()
                    .any(|kind| line.contains(&format!("resource=\"{kind}\""))))
    };
    metrics.lines().filter(is_ours).map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

fn lease(field: &str) -> String {
    operator(&format!("get lease penstock -o jsonpath={{.spec.{field}}}"))
}

fn lease_renewals(count: usize) {
    for _ in 0..count {
        let before = lease("renewTime");
        until("the lease's renewal", || lease("renewTime"), |time| *time != before);
    }
}

#[test]
fn a_settled_cluster_is_not_written_to_even_by_a_new_leader() {
    let site = Site::alone(4);
    let named = json!({"instanceCount": 2, "partitions": {"scheme": "Named", "names": ["a", "b"]}});
    site.apply([site.service("orders", named)]);
    site.is_ready("orders");
    until_eq("the namespaces of earlier tests", 1, || operator("get namespaces -o name").matches("/test-").count());
    until_eq("the shares", [2, 2], || site.shares());
    lease_renewals(2);

    let before = writes();
    lease_renewals(3);
    assert_eq!(writes(), before);

    let versions = || {
        site.kubectl(
            "get penstock,pods,roles,rolebindings,services,pdb -o jsonpath={.items[*].metadata.resourceVersion}",
        )
    };
    let (before, leader) = (versions(), lease("holderIdentity"));
    scale_operator(2);
    operator(&format!("delete pod {leader}"));
    until("a new leader", || lease("holderIdentity"), |holder| !holder.is_empty() && *holder != leader);
    lease_renewals(1);
    assert_eq!(versions(), before);
    scale_operator(1);
}

#[test]
fn workers_work_pause_and_recover_with_the_operator_away() {
    let site = Site::alone(2);
    let circuit = object("Circuit", "orders", json!({"failureThreshold": 5, "recovery": {"after": "2s"}}));
    site.apply([circuit, site.service("orders", json!({"delivery": {"retry": {"backoff": "10ms"}}}))]);
    site.is_ready("orders");
    scale_operator(0);
    site.hub.send_orders(0..100);
    site.downstream.gets_once(0..100);

    site.downstream.ledger().outage = Some((500, "down"));
    site.hub.send_orders(100..200);
    until(
        "the worker's pause",
        || site.kubectl("logs -l penstock.dev/package --tail=-1"),
        |log| log.contains("circuit is Open"),
    );
    site.downstream.ledger().outage = None;
    site.downstream.gets_once(0..200);

    // One from outside the cluster does as well.
    let mut outside = Daemon::start(
        penstock()
            .args(["operator", "-n", "penstock", "--worker-pull-policy=IfNotPresent"])
            .env("KUBECONFIG", kubeconfig()),
    );
    site.kubectl("scale psvc/orders --replicas=2");
    until_eq("the shares", [1, 1], || site.shares());
    outside.stop();
    scale_operator(1);
}

#[test]
fn an_upgrade_gives_services_the_new_worker_one_after_another() {
    let site = Site::alone(2);
    site.apply(["a", "b"].map(|name| site.service(name, json!({"activationMode": "ExclusiveProcess"}))));
    site.is_ready("a");
    site.is_ready("b");
    let before: Vec<_> = site.all("pods").iter().map(name).collect();
    let upgrade = |value: &str| {
        let args = [
            "upgrade",
            "penstock",
            "charts/penstock",
            "-n",
            "penstock",
            "--wait",
            "--force-conflicts",
            "--reset-values",
            "--set",
            value,
        ];
        attempt(Command::new("helm").args(args).env("KUBECONFIG", kubeconfig()), "").unwrap();
    };
    upgrade("image.pullPolicy=Never");
    let old_pods = || {
        let pods = site.all("pods");
        assert!(
            pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count() <= 3,
            "both were replaced at once"
        );
        pods.iter().filter(|pod| before.contains(&name(pod))).count()
    };
    until_eq("the old pods", 0, old_pods);
    assert!(site.kubectl("get events").contains("to get the new worker first"));
    site.kubectl("delete psvc --all");
    upgrade("log=info");
}

#[test]
fn a_worker_may_touch_only_its_own_objects() {
    let site = Site::new(1);
    site.apply(["a", "b"].map(|name| site.service(name, json!({}))));
    let pods = site.has_pods(2);
    let account =
        format!("--as=system:serviceaccount:{}:{}", site.namespace, text(&pods[0]["spec"]["serviceAccountName"]));
    let may = |what: &str| {
        let args: Vec<_> = ["auth", "can-i", &account].into_iter().chain(what.split(' ')).collect();
        kubectl(&site.namespace, &args, "").is_ok()
    };
    let [own, other] = [0, 1].map(|index| name(&pods[index]));
    assert!(may("get secret/azure") && may(&format!("patch activations/{own} --subresource=status")));
    for what in [
        "get secret/other",
        "list secrets",
        "list activations",
        &format!("get activations/{other}"),
        &format!("patch activations/{own}"),
    ] {
        assert!(!may(what), "{what}");
    }
    assert_eq!(pods[0]["spec"]["initContainers"][0]["volumeMounts"], json!(null), "the handler has a token");
}
