//! `penstock rewind`, `drain` and `check`.

use crate::support::{
    Value, cluster::Site, hub::order, json, manifests::object, merged, process::attempt, text, until, until_eq,
};

fn effects(site: &Site, flags: &str) -> Value {
    let moves: Vec<Value> =
        serde_json::from_str(&site.penstock(&format!("rewind orders -o json {flags}")).unwrap()).unwrap();
    moves.iter().map(|step| json!([step["from"], step["to"]])).collect()
}

/// What has come since this was last asked, once there are so many: each number, and whether it is marked as a replay.
fn arrivals(site: &Site, count: usize) -> Value {
    site.downstream.gets_at_least(count);
    let mut events = site.downstream.handled();
    site.downstream.ledger().calls.clear();
    events.sort_by_key(|event| event["data"]["n"].as_u64());
    events.iter().map(|event| json!([event["data"]["n"], event["replayid"].is_string()])).collect()
}

#[test]
fn rewind_moves_checkpoints_under_running_workers_and_after_a_drain() {
    let site = Site::new(2);
    site.hub.send_to(0, (0..2).map(order));
    site.hub.send_to(1, [order(2)]);
    site.apply([site.service("orders", json!({"instanceCount": 2}))]);
    site.store.passes(3);
    site.hub.send_to(0, [order(3)]);
    site.store.passes(4);
    let time = text(&site.downstream.handled()[3]["enqueuedtime"]);
    arrivals(&site, 4);
    until_eq("the shares", [1, 1], || site.shares());
    site.is_ready("orders");

    let before = site.store.list("/checkpoint/");
    assert_eq!(effects(&site, &format!("--to {time} --dry-run")), json!([[3, 2], [1, 1]]));
    let asked = attempt(&mut site.command("rewind orders --to earliest"), "n\n").unwrap_err();
    assert!(asked.contains("repeats 3 events") && asked.ends_with("nothing was changed"), "{asked}");
    assert!(
        site.penstock("rewind orders --partition 0 --to-sequence 9 --yes").unwrap_err().contains("nothing was changed")
    );
    assert_eq!(site.store.list("/checkpoint/"), before);

    effects(&site, &format!("--to {time} --yes"));
    site.hub.send_to(0, [order(4)]);
    assert_eq!(arrivals(&site, 2), json!([[3, true], [4, false]]));
    effects(&site, "--partition 1 --to-sequence 0 --yes");
    assert_eq!(arrivals(&site, 1), json!([[2, true]]));

    site.penstock("drain orders").unwrap();
    assert_eq!(site.kubectl("get activations -o jsonpath={..grants[*]}{..releasing[*]}"), "");
    // Applying the manifest again, as GitOps does, changes nothing.
    let service = site.service("orders", json!({"instanceCount": 2}));
    site.apply([service.clone()]);
    site.shows("orders", "Ready", "Drained");
    site.hub.send_to(1, (5..8).map(order));
    let checked = attempt(&mut site.command("check -f - -o json"), service.to_string()).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&checked).unwrap()[0]["hubPartitions"][1]["lag"], 3);
    assert_eq!(effects(&site, "--to latest --yes"), json!([[4, 4], [1, 4]]));
    site.hub.send_to(1, [order(8)]);
    site.penstock("drain --all --undo").unwrap();
    assert_eq!(arrivals(&site, 1), json!([[8, false]]));
}

#[test]
fn a_command_from_git_is_kept_and_a_second_pass_changes_nothing() {
    let site = Site::new(1);
    site.hub.send_to(0, (0..2).map(order));
    site.apply([site.service("orders", json!({}))]);
    site.store.passes(2);
    arrivals(&site, 2);
    site.penstock("drain orders").unwrap();
    let command = |name, spec| object("Command", name, merged(json!({"service": "orders", "input": "orders"}), &spec));
    let status = |name: &str| site.get(&format!("command/{name}"))["status"].take();
    let answer = |name| until("the answer", || status(name), |status| status["finished"].is_string());
    let set_finished = |name: &str, time: Value| {
        let patch = json!({"status": {"finished": time}});
        site.kubectl(&format!("patch command/{name} --subresource=status --type=merge -p {patch}"));
    };
    site.apply([
        command("back", json!({"action": "Rewind", "to": "Earliest"})),
        command("look", json!({"action": "List"})),
    ]);
    assert_eq!(answer("back")["moves"], json!([{"hubPartition": "0", "from": 2, "to": 0}]));
    // As when the operator dies before it has stored the answer.
    set_finished("back", Value::Null);
    assert_eq!(answer("back")["moves"], json!([{"hubPartition": "0", "to": 0}]));

    answer("look");
    ["back", "look"].into_iter().for_each(|name| set_finished(name, json!("2020-01-01T00:00:00Z")));
    until_eq("the old listing", Value::Null, || status("look"));
    site.penstock("drain orders --undo").unwrap();
    assert_eq!(arrivals(&site, 2), json!([[0, true], [1, true]]));
    assert_eq!(status("back")["finished"], "2020-01-01T00:00:00Z");
}
