//! Each fault is named, and heals once it is put right.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use crate::support::{
    cluster::{Site, operator},
    hub::{self, order},
    json,
    manifests::{self, azure, input, object},
    proxy::Proxy,
    until,
};

const WRONG_KEY: &str = "d3Jvbmcta2V5LXRoYXQtaXMtc2VjcmV0";

fn storage_key(site: &Site) -> &str {
    site.store.connection.split("AccountKey=").nth(1).unwrap()
}

fn shows_no_secret(site: &Site) {
    let everything = [
        site.kubectl("get penstock,pods,events -o yaml"),
        site.kubectl("logs -l penstock.dev/package --tail=-1"),
        operator("logs -l app.kubernetes.io/name=penstock --tail=-1"),
    ];
    for secret in [hub::KEY, WRONG_KEY, storage_key(site)] {
        assert!(everything.iter().all(|text| !text.contains(&secret[..16])), "{secret} has leaked");
    }
}

#[test]
fn faults_before_the_start_are_named_one_by_one() {
    let site = Site::new(2);
    let names = |reason, part: &str| {
        site.says("orders", "Ready", reason, part);
        assert!(site.kubectl("get psvc --no-headers").contains(reason));
    };
    let (hub, store, proxy) = (site.hub.connection(), &site.store.connection, Proxy::to(site.store.address()));
    site.kubectl("delete secret/azure spkg/shop");
    let typo = json!({"circuitName": "db", "serviceType": "typo", "inputs": [input("orders", json!({"eventHub": {"name": "typo"}}))]});
    site.apply([site.service("orders", typo)]);
    names("PackageNotFound", "ServicePackage shop does not exist");
    site.apply([site.package()]);
    names("ServiceTypeNotFound", "one of: handler");
    site.patch("psvc/orders", json!({"serviceType": null}));
    names("CircuitNotFound", "Circuit db does not exist");
    site.apply([object("Circuit", "db", json!({}))]);
    names("SecretNotFound", "Secret azure does not exist");
    site.apply([azure(WRONG_KEY, store)]);
    names("InvalidConnectionString", "Secret azure, key eventhubs");
    site.apply([azure(&hub::connection_string(site.hub.address, WRONG_KEY), store)]);
    names("HubUnauthorized", "refuses the credentials");
    site.apply([azure(&hub, &store.replace(storage_key(&site), WRONG_KEY))]);
    names("HubNotFound", "typo");
    site.patch("psvc/orders", json!({"inputs": [input("orders", json!({}))]}));
    names("StoreUnauthorized", &site.store.container);
    proxy.refuse(true);
    site.apply([azure(&hub, &site.store.through(proxy.address))]);
    names("StoreUnreachable", &proxy.address.to_string());
    assert_eq!(site.all("pods").len(), 0);

    proxy.refuse(false);
    site.hub.send_orders(0..10);
    site.is_ready("orders");
    site.store.passes(10);
    shows_no_secret(&site);
}

#[test]
fn faults_while_running_are_named_and_keys_rotate_without_a_restart() {
    let site = Site::new(1);
    let (hub, store) = (Proxy::to(site.hub.address), Proxy::to(site.store.address()));
    let secret = |key| {
        let storage = site.store.through(store.address);
        site.apply([azure(&hub::connection_string(hub.address, key), &storage)]);
    };
    secret(hub::KEY);
    site.apply([site.service("orders", json!({}))]);
    site.is_ready("orders");
    let pods = site.restarts();

    store.refuse(true);
    site.hub.send_to(0, [order(0)]);
    site.shows("orders", "Flowing", "StoreUnreachable");
    store.refuse(false);
    site.store.passes(1);

    secret(WRONG_KEY);
    hub.cut();
    site.shows("orders", "Flowing", "HubUnauthorized");
    secret(hub::KEY);
    site.hub.send_to(0, [order(1)]);
    site.downstream.gets_once(0..2);
    site.is_ready("orders");
    assert_eq!(site.restarts(), pods);
    shows_no_secret(&site);
}

#[test]
fn pods_that_cannot_run_are_named() {
    let site = Site::new(1);
    site.apply([site.service("orders", json!({"instanceCount": 4}))]);
    assert!(site.shows("orders", "Ready", "Unschedulable").contains("one pod per node at most"));
    crate::support::until_eq("the ready replicas", "3/4", || site.get("psvc/orders")["status"]["ready"].clone());
    // With a third the revision would be proved, and would go on serving in place of those below.
    site.hub.send_orders(0..2);
    site.downstream.gets_once(0..2);

    let with = |changes| {
        site.patch("psvc/orders", json!({"suspend": true, "instanceCount": 1}));
        site.shows("orders", "Ready", "Suspended");
        site.apply([manifests::package("shop", [crate::support::merged(site.code("handler", 8080), &changes)])]);
        site.patch("psvc/orders", json!({"suspend": false}));
    };
    with(json!({"args": ["nonsense"]}));
    assert!(site.shows("orders", "Ready", "PodFailing").contains("container handler exits with code 1"));
    with(json!({"securityContext": {"privileged": true}}));
    assert!(site.shows("orders", "Ready", "WriteRefused").contains("violates PodSecurity"));
    with(json!({"serviceTypes": [{"name": "handler", "port": 9999}]}));
    site.shows("orders", "Ready", "HandlerNotListening");
    with(json!({}));
    site.is_ready("orders");

    let millions = json!({"instanceCount": 1000, "partitions": {"scheme": "UniformInt64Range", "count": 1024}});
    site.apply([site.service("many", millions)]);
    assert!(site.shows("many", "Ready", "InvalidSpec").contains("it asks for 1024000 replicas"));
    assert!(!site.kubectl("get activations").contains("many"));
}

#[test]
fn a_consumer_group_has_one_owner_until_it_is_taken_over() {
    let site = Site::new(2);
    site.apply([site.service("first", json!({}))]);
    site.hub.send_orders(0..100);
    site.downstream.gets(0..100);
    site.apply([site.service("second", json!({"inputs": [input("first", json!({}))]}))]);
    let owner = format!("{}/first", site.namespace);
    assert!(site.shows("second", "Ready", "ConsumerGroupInUse").contains(&format!("takeOverFrom: {owner}")));
    site.has_pods(1);

    site.patch("psvc/second", json!({"checkpoints": {"takeOverFrom": owner}}));
    site.shows("first", "Ready", "ConsumerGroupInUse");
    site.is_ready("second");
    site.hub.send_orders(100..200);
    site.downstream.gets_once(0..200);

    site.kubectl("delete psvc --all");
    crate::support::until_eq("what is left", "", || {
        site.kubectl("get activations,circuits,pods,roles,rolebindings,services -o name")
    });
    site.apply([site.service("second", json!({"inputs": [input("first", json!({}))]}))]);
    site.hub.send_orders(200..300);
    site.downstream.gets_once(0..300);
}

#[test]
fn a_refusal_that_differs_each_time_is_not_rewritten_without_end() {
    let site = Site::new(1);
    site.kubectl("create quota none --hard=count/activations.penstock.dev=0");
    until("the quota", || site.get("quota/none")["status"]["used"].clone(), |used| used.is_object());
    site.apply([site.service("orders", json!({}))]);
    let message = || site.shows("orders", "Ready", "WriteRefused");
    let (first, since) = (message(), Instant::now());
    assert!(first.contains("exceeded quota"), "{first}");
    // Each try is for an Activation with a new name, and the pass that a written status starts is a try too.
    let mut seen = BTreeSet::from([first]);
    until("three messages", || seen.insert(message()).then_some(seen.len()), |count| *count == Some(3));
    assert!(since.elapsed() > Duration::from_secs(5), "{seen:?}");
    site.kubectl("delete quota none");
    site.is_ready("orders");
}
