//! `helm upgrade` from a release to the working tree and back, while events flow.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use super::manifests::{admitted, means_the_same, of_release};
use crate::support::{
    Value,
    cluster::{Site, helm, name, operator},
    hub::{KEY, order, poison},
    json,
    manifests::{object, package},
    merged, setting, text, until, until_eq,
};

fn install(flags: &str) {
    helm(&format!("upgrade --install penstock {flags} --create-namespace --wait --timeout 3m"));
    until_eq("the operator's pods", 2, || operator("get pods -o name").lines().count());
}

/// The pods whose worker is that of the release with this tag, and the others.
fn old_and_new(site: &Site, tag: &str) -> (BTreeSet<String>, BTreeSet<String>) {
    let is_old = |pod: &Value| text(&pod["spec"]["containers"][0]["image"]).ends_with(tag);
    let (old, new): (Vec<_>, Vec<_>) = site.all("pods").into_iter().partition(is_old);
    (old.iter().map(name).collect(), new.iter().map(name).collect())
}

/// Whether some hub partition has gone from one of the `old` pods to another pod, and back to one of them.
fn has_passed_both_ways(site: &Site, old: &BTreeSet<String>) -> bool {
    let mut by_old: BTreeMap<String, Vec<bool>> = BTreeMap::new();
    for call in site.downstream.ledger().calls.iter().filter(|call| call.status == 200) {
        by_old.entry(text(&call.body[0]["partitionid"])).or_default().push(old.contains(call.header("x-pod")));
    }
    by_old.into_values().any(|mut calls| {
        calls.dedup();
        calls.starts_with(&[true, false, true])
    })
}

/// The service `orders`, with the release's own handler.
fn start(site: &Site, tag: &str, instances: usize) {
    let code = merged(site.code("handler", 8080), &json!({"image": format!("localhost/penstock-shop:{tag}")}));
    let spec = json!({"activationMode": "ExclusiveProcess", "instanceCount": instances});
    site.apply([package("shop", [code]), object("Circuit", "orders", json!({})), site.service("orders", spec)]);
    site.is_ready("orders");
}

fn failed_in_checkpoint(site: &Site) -> Value {
    let body = site.store.list("/checkpoint/").into_keys().next().map(|name| site.store.text(&name));
    serde_json::from_str::<Value>(&body.unwrap_or_default()).unwrap_or_default()["failed"].take()
}

#[test]
#[ignore = "make test-upgrade runs it"]
fn nothing_is_lost_or_repeated_and_manifests_mean_the_same() {
    let release = PathBuf::from(setting("PENSTOCK_TEST_RELEASE"));
    let tag = release.file_name().unwrap().to_str().unwrap();
    let old_chart = format!("{}/charts/penstock --set image.tag={tag}", release.display());
    install(&old_chart);
    let (busy, quiet) = (Site::new(8), Site::new(1));
    let manifests = of_release(&release, &busy);
    let before = admitted(&manifests);
    assert!(manifests.len() > 15, "{}", manifests.len());

    // The quiet service has two dead letters, and a suspect that no later event has judged.
    start(&busy, tag, 4);
    start(&quiet, tag, 1);
    quiet.hub.send_to(0, [poison(0, 400), poison(1, 400), order(2)]);
    quiet.store.passes(3);
    quiet.hub.send_to(0, [poison(3, 500)]);
    until_eq("the suspect in the checkpoint", json!([[3, 3]]), || failed_in_checkpoint(&quiet));
    let dead_letters = quiet.store.dead_letters();
    let load = busy.hub.steady_load(KEY);
    let (old, _) = old_and_new(&busy, tag);
    until_eq("the pods that handle events", old.clone(), || busy.downstream.pods());

    install("charts/penstock --reset-values");
    // A new pod that is deleted leaves its hub partitions to the old ones.
    let delete_new_readers = || {
        let (_, new) = old_and_new(&busy, tag);
        let is_done = has_passed_both_ways(&busy, &old);
        for pod in new.intersection(&busy.downstream.pods()).filter(|_| !is_done) {
            busy.kubectl(&format!("delete pod {pod} --ignore-not-found"));
        }
        is_done
    };
    until_eq("a hub partition to pass both ways", true, delete_new_readers);
    for site in [&busy, &quiet] {
        until("the last old pod to go", || old_and_new(site, tag).0, BTreeSet::is_empty);
        site.shows("orders", "Updated", "Updated");
    }
    busy.is_ready("orders");
    for (before, after) in before.iter().zip(admitted(&manifests)) {
        assert!(means_the_same(before, &after), "{before} has become {after}");
    }

    assert_eq!((failed_in_checkpoint(&quiet), quiet.store.dead_letters()), (json!([[3, 3]]), dead_letters));
    let listed = quiet.penstock("dead-letters list orders -o json").unwrap();
    let ids: Vec<_> = listed.lines().map(|line| text(&serde_json::from_str::<Value>(line).unwrap()["id"])).collect();
    quiet.downstream.ledger().cured = true;
    quiet.store.passes(4);
    assert_eq!(quiet.penstock(&format!("dead-letters replay orders {}", ids.join(" "))).unwrap(), "replayed 2 of 2");
    assert_eq!(quiet.downstream.numbers(), [2, 3, 0, 1]);

    // The way back has a suspect too, noted by the new worker.
    quiet.downstream.ledger().cured = false;
    quiet.hub.send_to(0, [poison(4, 500)]);
    until_eq("the suspect in the checkpoint", json!([[4, 4]]), || failed_in_checkpoint(&quiet));
    install(&old_chart);
    for site in [&busy, &quiet] {
        until("the last new pod to go", || old_and_new(site, tag).1, BTreeSet::is_empty);
    }
    quiet.downstream.ledger().cured = true;
    quiet.store.passes(5);
    assert_eq!((quiet.downstream.numbers(), quiet.store.dead_letters().len()), (vec![2, 3, 0, 1, 4], 0));

    let sent = load.stop();
    busy.store.passes(sent);
    busy.downstream.gets_once(0..sent);
    assert_eq!(busy.store.dead_letters().len(), 0);
    println!("{sent} events each came once, and {} manifests mean the same", manifests.len());
}
