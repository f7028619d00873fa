//! Hub partitions move while events flow.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::Duration,
};

use crate::support::{
    Value,
    cluster::{Site, machine, name, operator},
    hub::{order, send},
    json,
    manifests::{self, SHOP_IMAGE},
    text, until, until_eq,
};

/// Sends orders for as long as `moves` takes, and returns how many.
fn under_load(site: &Site, moves: impl FnOnce()) -> usize {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (stop, sent, connection) = (AtomicBool::new(false), AtomicUsize::new(0), site.hub.connection());
    // Slow answers keep a call under way on every hub partition, which is when a handover can go wrong.
    site.downstream.ledger().delay = Duration::from_millis(200);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                let first = sent.fetch_add(32, Ordering::Relaxed);
                send(&connection, "orders", &[], (first..first + 32).map(order));
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        let _stop = Stop(&stop);
        site.downstream.gets_at_least(1);
        moves();
    });
    sent.into_inner()
}

fn is_settled(site: &Site, pods: usize) -> Vec<Value> {
    site.shows("orders", "Updated", "Updated");
    site.is_ready("orders");
    site.has_pods(pods)
}

fn a_node_without_the_operator() -> String {
    let taken = operator("get pods -o jsonpath={..nodeName}");
    ["node-1", "node-2", "node-3"].into_iter().rfind(|node| !taken.contains(node)).unwrap().to_owned()
}

#[test]
fn the_example_scales_1_3_2_with_20000_events_each_once_and_in_order() {
    let site = Site::new(8);
    let example = std::fs::read_to_string("examples/shop/orders.yaml").unwrap();
    let example =
        example.replace("http://database:8080", &site.downstream.url()).replace("instanceCount: 3", "instanceCount: 1");
    let example = example.replace("container: checkpoints", &format!("container: {}", site.store.container));
    site.apply(serde_saphyr::from_multiple::<Value>(&example).unwrap());
    site.downstream.ledger().delay = Duration::from_millis(1000);
    site.hub.send_orders(0..8000);
    site.downstream.gets_at_least(1000);
    assert_eq!(site.shares(), [8]);

    site.kubectl("scale psvc/orders --replicas=3");
    site.hub.send_orders(8000..14_000);
    until_eq("the shares", [2, 3, 3], || site.shares());
    site.hub.send_orders(14_000..19_000);
    until_eq("the pods that handle events", 3, || site.downstream.pods().len());
    let nodes: std::collections::BTreeSet<_> =
        site.all("pods").iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    assert_eq!(nodes.len(), 3);

    site.kubectl("scale psvc/orders --replicas=2");
    until_eq("the shares", [4, 4], || site.shares());
    site.downstream.ledger().delay = Duration::ZERO;
    site.hub.send_orders(19_000..20_000);
    site.store.passes(20_000);
    site.downstream.gets_once(0..20_000);
    assert_eq!(site.get("psvc/orders --subresource=scale")["status"]["replicas"], 2);
}

fn rolls_out_halts_and_rolls_back(mode: &str) {
    let site = Site::new(6);
    let release = |image: &str, version: &str| {
        let mut code = site.code("handler", 8080);
        code["image"] = json!(image);
        code["env"].as_array_mut().unwrap().push(json!({"name": "VERSION", "value": version}));
        let before = site.get("psvc/orders")["status"]["revision"].clone();
        site.apply([manifests::package("shop", [code])]);
        until(
            "a new revision",
            || site.get("psvc/orders")["status"]["revision"].clone(),
            |revision| *revision != before,
        )
    };
    site.apply([site.service("orders", json!({"activationMode": mode, "instanceCount": 3}))]);
    let first: Vec<_> = is_settled(&site, 3).iter().map(name).collect();
    let sent = under_load(&site, || {
        let second = text(&release(SHOP_IMAGE, "2"));
        assert!(is_settled(&site, 3).iter().all(|pod| !first.contains(&name(pod))));
        assert_eq!(site.get("psvc/orders")["status"]["revisions"], json!({&second: 3}));

        let broken = text(&release("localhost/absent:1", "2"));
        assert!(site.shows("orders", "Updated", "RolloutHalted").contains("cannot pull image localhost/absent:1"));
        assert_eq!(site.get("psvc/orders")["status"]["revisions"], json!({&second: 3, broken: 1}));
        site.downstream.gets_at_least(site.downstream.numbers().len() + 100);

        let survivors: Vec<_> = site.all(&format!("pods -l penstock.dev/revision={second}")).iter().map(name).collect();
        assert_eq!(release(SHOP_IMAGE, "2"), second);
        let now: Vec<_> = is_settled(&site, 3).iter().map(name).collect();
        assert!(survivors.iter().all(|pod| now.contains(pod)), "undoing the edit restarted good pods");
    });
    site.downstream.gets_once(0..sent);
}

#[test]
fn exclusive_pods_roll_out_halt_and_roll_back() {
    rolls_out_halts_and_rolls_back("ExclusiveProcess");
}

#[test]
fn shared_pods_roll_out_halt_and_roll_back() {
    rolls_out_halts_and_rolls_back("SharedProcess");
}

#[test]
fn the_mode_changes_live_and_close_comes_before_the_next_open() {
    let site = Site::new(4);
    let mut code = site.code("handler", 8080);
    code["serviceTypes"][0]["lifecyclePath"] = json!("/lifecycle");
    site.apply([manifests::package("shop", [code]), site.service("orders", json!({"instanceCount": 2}))]);
    let sent = under_load(&site, || {
        for mode in ["ExclusiveProcess", "SharedProcess"] {
            site.patch("psvc/orders", json!({"activationMode": mode}));
            assert!(
                is_settled(&site, 2)
                    .iter()
                    .all(|pod| pod["metadata"]["labels"]["penstock.dev/activation-mode"] == mode)
            );
        }
    });
    site.downstream.gets_once(0..sent);

    let mut open_in = std::collections::BTreeMap::new();
    for call in &site.downstream.ledger().calls {
        let pod = call.header("x-pod");
        match (call.body["action"].as_str(), call.body["hubPartition"].as_str()) {
            (Some("open"), Some(id)) => assert_eq!(open_in.insert(id, pod), None),
            (Some(_), Some(id)) => assert_eq!(open_in.remove(id), Some(pod)),
            (Some(_), None) => {}
            (None, _) => assert_eq!(open_in[call.body[0]["partitionid"].as_str().unwrap()], pod),
        }
    }
}

#[test]
fn a_settled_service_moves_to_another_application() {
    let site = Site::new(2);
    site.apply([site.service("orders", json!({}))]);
    for (round, application) in ["first", "second", "third"].into_iter().enumerate() {
        let before = name(&is_settled(&site, 1)[0]);
        // With no event under way, no report wakes the group that it leaves.
        site.patch("psvc/orders", json!({"application": application}));
        until("the new pod alone", || site.all("pods"), |pods| pods.len() == 1 && name(&pods[0]) != before);
        site.hub.send_orders(10 * round..10 * (round + 1));
        site.store.passes(10 * (round + 1));
    }
    site.downstream.gets_once(0..30);
}

#[test]
fn a_killed_worker_and_a_deleted_pod_lose_nothing() {
    let site = Site::new(4);
    site.apply([site.service("orders", json!({"activationMode": "ExclusiveProcess", "instanceCount": 2}))]);
    let pods: Vec<_> = is_settled(&site, 2).iter().map(name).collect();
    let sent = under_load(&site, || {
        site.signal(&pods[0], "penstock", nix::sys::signal::Signal::SIGKILL).unwrap();
        until_eq("the restarts", 1, || site.restarts()[&pods[0]]);
        site.kubectl(&format!("delete pod {}", pods[1]));
        until_eq("the pods that handle events", 3, || site.downstream.pods().len());
    });
    site.downstream.gets(0..sent);
    until_eq("the shares", [2, 2], || site.shares());
}

#[test]
fn alone_a_drain_hands_over_at_the_cordon_and_repeats_nothing() {
    let (site, node) = (Site::alone(6), a_node_without_the_operator());
    site.apply([site.service("orders", json!({"activationMode": "ExclusiveProcess", "instanceCount": 3}))]);
    is_settled(&site, 3);
    assert_eq!(site.all("pdb")[0]["spec"]["minAvailable"], 2);
    let sent = under_load(&site, || {
        site.kubectl(&format!("cordon {node}"));
        until_eq("the shares", [0, 3, 3], || site.shares());
        site.kubectl(&format!("drain {node} --timeout=100s"));
        until_eq("the shares", [2, 2, 2], || site.shares());
        assert!(is_settled(&site, 3).iter().all(|pod| pod["spec"]["nodeName"] != node));
    });
    site.kubectl(&format!("uncordon {node}"));
    site.downstream.gets_once(0..sent);
}

#[test]
fn alone_a_lost_nodes_hub_partitions_move_without_its_consent() {
    let (site, node) = (Site::alone(6), a_node_without_the_operator());
    let cluster = |action| machine(&format!("{action} {}", &node[5..]));
    site.apply([site.service("orders", json!({"everyNode": true}))]);
    is_settled(&site, 3);
    let sent = under_load(&site, || {
        cluster("isolate");
        until_eq("the shares", [0, 3, 3], || site.shares());
    });
    site.downstream.gets(0..sent);
    assert!(site.kubectl("get events").contains("its node is lost"));

    cluster("rejoin");
    until_eq("the shares", [2, 2, 2], || site.shares());
    site.hub.send_orders(sent..sent + 100);
    site.downstream.gets(0..sent + 100);
}
