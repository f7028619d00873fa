//! What the person on call sees: `penstock status`, metrics, the dashboard, and Argo CD's health.

use std::process::Command;

use crate::support::{
    Value,
    cluster::{Site, helm, kubeconfig, kubectl, lease, name, operator},
    downstream::count,
    hub::{order, poison},
    items, json,
    manifests::input,
    metrics::scrape_until,
    process::{Daemon, attempt},
    text,
};

fn lua(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            format!("{{{}}}", fields.iter().map(|(name, it)| format!("[{name:?}]={},", lua(it))).collect::<String>())
        }
        Value::Array(items) => format!("{{{}}}", items.iter().map(|it| lua(it) + ",").collect::<String>()),
        Value::Null => "nil".to_owned(),
        other => other.to_string(),
    }
}

fn argo_health(object: &Value) -> String {
    let patch: Value = serde_saphyr::from_str(&std::fs::read_to_string("deploy/argocd.yaml").unwrap()).unwrap();
    let script = text(&patch["data"][format!("resource.customizations.health.penstock.dev_{}", text(&object["kind"]))]);
    attempt(Command::new("lua").arg("-"), format!("obj = {}\nprint((function()\n{script}\nend)().status)", lua(object)))
        .unwrap()
}

#[test]
fn a_stall_shows_in_status_metrics_and_health_and_the_dashboard_has_its_metrics() {
    let site = Site::with_hub(&["--hub", "orders:2", "--retain-events", "10"]);
    let changes = json!({
        "inputs": [input("orders", json!({"eventHub": {"retention": "1d"}}))],
        "delivery": {"onFailure": "Block"}, "eventTime": {"lateArrivalTolerance": "0s"}, "state": {},
    });
    assert_eq!(argo_health(&site.service("orders", changes.clone())), "Progressing");
    site.downstream.ledger().answer = Some(count);
    site.hub.send_to(0, (0..12).map(order));
    site.apply([site.service("orders", changes)]);
    site.is_ready("orders");
    assert_eq!(["psvc/orders", "circuit/orders"].map(|it| argo_health(&site.get(it))), ["Healthy", "Healthy"]);
    let plugins = std::path::Path::new(env!("CARGO_BIN_EXE_kubectl-penstock")).parent().unwrap();
    let watch = Daemon::start(
        Command::new("kubectl")
            .args(["penstock", "-n", &site.namespace, "status", "orders", "--watch", "--kubeconfig", &kubeconfig()])
            .env("PATH", format!("{}:{}", plugins.display(), std::env::var("PATH").unwrap())),
    );
    watch.says("Circuit:    orders is Closed");

    site.hub.send_to(1, [order(12), poison(13, 400), order(14)]);
    assert!(watch.says("orders 1: Blocked: event 1 fails").ends_with("`penstock skip`"));
    site.store.passes(13);
    site.lags("orders", 2);
    let (pod, summary) = (site.has_pods(1).remove(0), site.penstock("status orders -o yaml").unwrap());
    let row = serde_saphyr::from_str::<Value>(&summary).unwrap()["hubPartitions"][1].take();
    assert_eq!(
        json!([row["owner"], row["checkpoint"], row["lag"]["events"], row["stall"]["reason"]]),
        json!([name(&pod), 0, 2, "Blocked"])
    );
    assert!(site.penstock("status -A").unwrap().contains(&format!("{}/orders", site.namespace)));
    assert_eq!(argo_health(&site.get("psvc/orders")), "Degraded");

    site.patch("psvc/orders", json!({"packageName": "typo"}));
    let leader = operator(&format!("get pod {} -o jsonpath={{.status.podIP}}", lease("holderIdentity")));
    let ours = |metric, rest| format!(r#"penstock_{metric}{{namespace="{}",service="orders",{rest}"#, site.namespace);
    let pages = scrape_until(
        &format!("http://{leader}:19464/metrics"),
        &[
            &ours("lag_events", r#"input="orders",partition="1"} 2"#),
            &ours("retention_headroom_events", r#"input="orders",partition="0"} 10"#),
            &ours("service_ready", r#"reason="Blocked"} 0"#),
            &ours("edit_held", r#"reason="PackageNotFound"} 1"#),
        ],
    ) + &scrape_until(
        &format!("http://{}:19464/metrics", text(&pod["status"]["podIP"])),
        &[r#"penstock_handled_events_total{service="orders"} 11"#, r#"partition="1",reason="Blocked"} 1"#],
    );
    let (pattern, manual) =
        (regex::Regex::new("penstock_[a-z_]+").unwrap(), std::fs::read_to_string("docs/monitoring.md").unwrap());
    for file in ["dashboard.json", "rules.yaml"] {
        let content = std::fs::read_to_string(format!("charts/penstock/monitoring/{file}")).unwrap();
        for metric in pattern.find_iter(&content).map(|found| found.as_str()) {
            assert!(
                pages.contains(&format!("\n{metric}{{")) || pages.contains(&format!("\n{metric} ")),
                "{file} uses {metric}"
            );
        }
    }
    for metric in pages.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{metric}`")), "the manual lacks {metric}");
    }
}

#[test]
fn the_optional_parts_of_the_chart_are_well_formed() {
    let site = Site::new(1);
    let flags =
        "monitoring.podMonitors=true,monitoring.rules=true,monitoring.dashboard=true,networkPolicy.enabled=true";
    let rendered =
        helm(&format!("template penstock charts/penstock --kube-version 1.34.0 --set crds.install=false,{flags}"));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let of = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    for object in of("NetworkPolicy").chain(of("ConfigMap")) {
        kubectl("penstock", &["create", "--dry-run=server", "-f", "-"], &object.to_string()).unwrap();
    }
    assert_eq!([of("NetworkPolicy").count(), of("PodMonitor").count()], [1, 2]);

    let dashboard: Value =
        serde_json::from_str(&text(&of("ConfigMap").next().unwrap()["data"]["penstock.json"])).unwrap();
    let queries = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let rules: Vec<_> = queries
        .enumerate().map(|(n, it)| json!({"record": format!("panel{n}"), "expr": text(&it["expr"]).replace("$__rate_interval", "5m")}))
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    for groups in [
        json!({"groups": [{"name": site.namespace, "rules": rules}]}),
        of("PrometheusRule").next().unwrap()["spec"].clone(),
    ] {
        std::fs::write(&file, groups.to_string()).unwrap();
        assert!(
            attempt(Command::new("promtool").args(["check", "rules"]).arg(file.path()), "")
                .unwrap()
                .contains("SUCCESS")
        );
    }
}
