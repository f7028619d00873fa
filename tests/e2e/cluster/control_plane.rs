//! The operator itself: at rest, away, doubled and upgraded; and what workers may do.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::{
    cluster::{
        Release, Site, helm, kubeconfig, kubeconfig_at_a_distance, kubectl, lease, lease_renewals, machine, name,
        operator, scale_operator, signal, writes,
    },
    hub, json,
    manifests::{azure, object, secret},
    process::{Daemon, penstock},
    proxy::Proxy,
    text, until, until_eq,
};

const OUTSIDE_OPERATOR: [&str; 4] = ["operator", "-n", "penstock", "--worker-pull-policy=IfNotPresent"];

#[test]
fn alone_a_settled_cluster_is_not_written_to_even_by_a_new_leader() {
    let site = Site::alone(4);
    let named = json!({"instanceCount": 2, "partitions": {"scheme": "Named", "names": ["a", "b"]}});
    site.apply([site.service("orders", named)]);
    site.is_ready("orders");
    until_eq("the namespaces of earlier tests", 1, || operator("get namespaces -o name").matches("/test-").count());
    until_eq("the shares", [2, 2], || site.shares());
    site.lags("orders", 0);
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
    operator(&format!("delete pod {leader}"));
    until("a new leader", || lease("holderIdentity"), |holder| !holder.is_empty() && *holder != leader);
    lease_renewals(1);
    assert_eq!(versions(), before);

    // The leader makes a deleted lease again, and no standby takes it meanwhile.
    let leader = lease("holderIdentity");
    operator("delete lease penstock");
    let holders = || operator("get leases -o jsonpath={..holderIdentity}");
    until("a new lease", holders, |holder| !holder.is_empty());
    assert_eq!(holders(), leader);

    // A leader that has stood still gives way when it wakes, and leaves its successor's lease alone.
    let frozen = lease("holderIdentity");
    let restarts = || operator(&format!("get pod {frozen} -o jsonpath={{..restartCount}}"));
    let earlier_restarts = restarts();
    signal("penstock", &frozen, "operator", Signal::SIGSTOP).unwrap();
    until("a successor", || lease("holderIdentity"), |holder| *holder != frozen);
    let term = lease("acquireTime");
    signal("penstock", &frozen, "operator", Signal::SIGCONT).unwrap();
    until("its end", restarts, |restarts| *restarts != earlier_restarts);
    lease_renewals(1);
    assert_eq!((lease("acquireTime"), versions()), (term, before));
}

#[test]
#[ignore = "long"]
fn alone_logs_go_on_after_the_api_server_has_restarted() {
    let site = Site::alone(1);
    site.apply([site.service("orders", json!({}))]);
    site.is_ready("orders");
    let logs = Daemon::start(&mut site.command("logs orders"));
    logs.says("/penstock] ");
    machine("stop-api");
    logs.says("has broken off");
    machine("start-api");
    site.downstream.ledger().outage = Some((400, "refused"));
    site.hub.send_orders(0..1);
    logs.says("dead-lettered an event");
}

#[test]
fn alone_workers_work_pause_and_recover_with_the_operator_away() {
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

    // One from outside the cluster does as well. Of several that start together, only one leads.
    let mut outside =
        [(); 4].map(|()| Daemon::start(penstock().args(OUTSIDE_OPERATOR).env("KUBECONFIG", kubeconfig())));
    site.kubectl("scale psvc/orders --replicas=2");
    until_eq("the shares", [1, 1], || site.shares());
    outside.iter().for_each(|candidate| drop(candidate.says("waiting to lead")));
    lease_renewals(1);
    assert_eq!(outside.iter().filter(|candidate| candidate.log().contains("leading")).count(), 1);
    outside.iter_mut().for_each(Daemon::stop);
    scale_operator(2);
}

#[test]
fn alone_a_distant_operator_stops_a_worker_whose_status_never_stands_still() {
    let site = Site::alone(1);
    site.apply([site.service("orders", json!({}))]);
    site.is_ready("orders");
    let host = name(&site.has_pods(1)[0]);
    scale_operator(0);
    let (_proxy, config) = kubeconfig_at_a_distance(Duration::from_millis(600));
    let mut distant = Daemon::start(penstock().args(OUTSIDE_OPERATOR).env("KUBECONFIG", config.path()));
    distant.says("reconciling");

    site.kubectl(r#"patch psvc/orders --type=merge -p {"spec":{"suspend":true}}"#);
    let mut reports = 0;
    let is_retiring = || {
        reports += 1;
        let report =
            json!({"status": {"healthReports": {"busy": {"state": "Warning", "description": reports.to_string()}}}});
        let line = format!("patch activation/{host} --subresource=status --type=merge -p {report}");
        site.kubectl(&format!("{line} -o jsonpath={{.spec.retiring}}")) == "true"
    };
    until_eq("the order to stop", true, is_retiring);
    distant.stop();
    scale_operator(2);
}

#[test]
fn alone_under_load_an_upgrade_a_killed_leader_and_a_new_key_lose_nothing_and_uninstalling_leaves_nothing_stuck() {
    let (site, release) = (Site::alone(2), Release::now());
    // The store's first connection string goes through a gateway, whose shutting stands in for a revoked key.
    let gateway = Proxy::to(site.store.address());
    site.apply([azure(&site.hub.connection(), &site.store.through(gateway.address))]);
    site.apply([
        site.service("orders", json!({"activationMode": "ExclusiveProcess", "checkpoints": {"interval": "1s"}})),
        site.service("other", json!({"inputs": null})),
    ]);
    site.is_ready("orders");
    site.is_ready("other");
    let load = site.hub.steady_load(hub::SECOND_KEY);
    let before: Vec<_> = site.all("pods").iter().map(name).collect();

    release.upgrade(&format!("--set image.pullPolicy=Never --set namespaces={{default,{}}}", site.namespace));
    let old_pods = || {
        let pods = site.all("pods");
        let live = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        assert!(live.count() <= 3, "both were replaced at once");
        pods.iter().filter(|pod| before.contains(&name(pod))).count()
    };
    until_eq("the old pods", 0, old_pods);
    assert!(site.kubectl("get events").contains("to get the new worker first"));
    // As when that namespace is deleted. The next leader must serve the other all the same.
    kubectl("default", &["delete", "rolebinding", "-l", "app.kubernetes.io/name=penstock"], "").unwrap();
    let may_read = |namespace| {
        kubectl(namespace, &["auth", "can-i", "get", "secrets", "--as=system:serviceaccount:penstock:penstock"], "")
            .is_ok()
    };
    assert_eq!([&site.namespace, "kube-public", "penstock"].map(may_read), [true, false, false]);

    until("a leader", || signal("penstock", &lease("holderIdentity"), "operator", Signal::SIGKILL), Option::is_some);
    site.apply([azure(&hub::connection_string(site.hub.address, hub::SECOND_KEY), &site.store.connection)]);
    gateway.refuse(true);
    site.hub.process.signal(Signal::SIGHUP);
    let flowed = site.downstream.numbers().len();
    site.downstream.gets_at_least(flowed + 500);
    site.kubectl("scale psvc/orders --replicas=2");
    until_eq("the shares", [0, 1, 1], || site.shares());
    let sent = load.stop();
    site.downstream.gets_once(0..sent);
    site.store.passes(sent);

    assert_eq!(site.penstock("drain orders").unwrap(), format!("{}/orders is drained", site.namespace));
    helm("uninstall penstock --wait");
    assert_eq!(site.all("psvc").len(), 2, "the definitions and the services stay");
    site.kubectl(&format!("delete namespace {} --timeout=90s", site.namespace));
}

#[test]
fn a_worker_may_touch_only_its_own_objects() {
    let site = Site::new(1);
    site.apply(["a", "b"].map(|name| site.service(name, json!({}))));
    let pods = site.has_pods(2);
    site.apply([secret("other", json!({"k": "v"}))]);
    let token = site.kubectl(&format!("create token {}", text(&pods[0]["spec"]["serviceAccountName"])));
    let config = site.kubeconfig_with(&token);
    let attempt = |what: &str| {
        let args: Vec<_> =
            ["--kubeconfig", config.path().to_str().unwrap()].into_iter().chain(what.split(' ')).collect();
        kubectl(&site.namespace, &args, "")
    };
    let [own, other] = [0, 1].map(|index| name(&pods[index]));
    let patch = "--type=merge -p {} --dry-run=server";
    attempt("get secret/azure").unwrap();
    for what in [
        "get secret/other",
        "get secrets",
        "get secret/penstock-link-key -n penstock",
        "get activations",
        &format!("get activations/{other}"),
        &format!("patch activations/{own} {patch}"),
        &format!("delete activations/{other}"),
        &format!("delete pod/{other}"),
        "delete psvc/b",
        "delete circuit/b",
        "create token default",
    ] {
        assert!(attempt(what).unwrap_err().contains("orbidden"), "{what}");
    }
    let may_report = |pod| attempt(&format!("auth can-i patch activations/{pod} --subresource=status")).is_ok();
    assert_eq!([&own, &other].map(may_report), [true, false]);
    assert_eq!(pods[0]["spec"]["initContainers"][0]["volumeMounts"], json!(null), "the handler has a token");
}
