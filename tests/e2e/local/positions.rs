//! Where reading resumes when the hub is not as the checkpoints left it, and what `penstock check` says of that.

use nix::sys::signal::Signal;

use crate::support::{
    Value,
    hub::{self, Hub, order},
    json,
    local::{LOOPBACK, Rig},
    manifests::input,
    merged,
    process::{attempt, penstock},
    proxy::Proxy,
    text, until,
};

/// Whether it passes, and what it says of the one service.
fn check(rig: &Rig, changes: Value) -> (bool, Value) {
    let output = rig.command("check", changes).args(["-o", "json", "-n", "penstock-run"]).output().unwrap();
    (output.status.success(), serde_json::from_slice::<Value>(&output.stdout).unwrap()[0].take())
}

fn with(changes: Value) -> Value {
    json!({"inputs": [input("billing", changes)]})
}

#[test]
fn check_tells_where_each_partition_would_resume_and_writes_nothing() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:3"]);
    let rig = Rig::new(&hub.connection());
    (0..2).for_each(|partition| hub.send_to(partition, (0..10).map(order)));
    rig.store.put_checkpoint(&format!("{}/orders/billing/checkpoint/0", hub.address), 3, "");
    let before = rig.store.list("");
    let said = attempt(&mut rig.command("check", json!({})), "").unwrap();
    let rows: Vec<_> = said.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows[2..5],
        [
            "orders 0 after event 3 6",
            "orders 1 at Earliest (no checkpoint) 10",
            "orders 2 at Earliest (no checkpoint) 0"
        ]
    );
    let (passes, found) = check(&rig, with(json!({"startAt": "Checkpoint"})));
    assert_eq!((passes, &found["problems"][1]["reason"]), (false, &json!("CheckpointMissing")));
    assert_eq!(check(&rig, with(json!({"startAt": "Latest"}))).1["hubPartitions"][1]["lag"], 0);
    assert_eq!(check(&rig, with(json!({"eventHub": {"name": "absent"}}))).1["problems"][0]["reason"], "HubNotFound");
    assert_eq!(rig.store.list(""), before);
}

#[test]
fn a_new_hub_partition_is_read_from_its_start_whatever_start_at_says() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let (rig, latest) = (Rig::new(&hub.connection()), with(json!({"startAt": "Latest"})));
    hub.send_to(0, [order(99)]);
    let mut run = rig.run(latest.clone());
    rig.store.passes(1);
    run.stop();

    hub.process.signal(Signal::SIGUSR2);
    let send = || {
        attempt(
            penstock()
                .args(["send", "--hub=orders", "--partition=1"])
                .env("PENSTOCK_CONNECTION_STRING", hub.connection()),
            order(0).to_string(),
        )
    };
    until("the new partition", send, Result::is_ok).unwrap();
    assert_eq!(check(&rig, latest.clone()).1["hubPartitions"][1]["lag"], 1);
    let _run = rig.run(latest);
    rig.handler.gets_once([0]);
}

#[test]
fn a_checkpoint_whose_offset_is_of_no_use_resumes_by_its_sequence_number() {
    for (flags, offset) in [(&[][..], "no offset"), (&[], "1:2:900"), (&["--geo-replicated"], "900")] {
        let hub = Hub::start(LOOPBACK, &[&["--hub", "orders:1"], flags].concat());
        let rig = Rig::new(&hub.connection());
        hub.send_to(0, (0..25).map(order));
        rig.store.put_checkpoint(&format!("{}/orders/billing/checkpoint/0", hub.address), 19, offset);
        let mut run = rig.run(json!({}));
        rig.store.passes(25);
        run.stop();
        hub.send_to(0, (25..30).map(order));
        let _run = rig.run(json!({}));
        rig.handler.gets_once(20..30);
    }
}

#[test]
fn a_hub_whose_replies_lack_fields_is_checked_and_read() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:2", "--terse"]);
    let rig = Rig::new(&hub.connection());
    hub.send_to(1, (0..3).map(order));
    let (passes, report) = check(&rig, json!({}));
    assert!(passes, "{report}");
    let _run = rig.run(with(json!({"startAt": "Latest"})));
    until("the checkpoints", || rig.store.list("/checkpoint/").len(), |count| *count == 2);
    rig.store.passes(3);
    hub.send_to(0, [order(3)]);
    hub.send_to(1, [order(4)]);
    rig.handler.gets_once([3, 4]);
}

#[test]
fn a_checkpoint_with_only_an_offset_resumes_after_it() {
    for (sequence, waiting) in [(String::new(), 5), (i64::MIN.to_string(), 0)] {
        let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
        let (rig, name) = (Rig::new(&hub.connection()), format!("{}/orders/billing/checkpoint/0", hub.address));
        hub.send_to(0, (0..20).map(order));
        let mut run = rig.run(json!({}));
        rig.store.passes(20);
        run.stop();
        let offset = &rig.store.list(&name)[&name]["offset"];
        rig.store.put_with(&name, &json!({"offset": offset, "sequencenumber": sequence}), "");

        hub.send_to(0, (20..20 + waiting).map(order));
        let from_checkpoint = with(json!({"startAt": "Checkpoint"}));
        let found = check(&rig, from_checkpoint.clone()).1["hubPartitions"][0].take();
        assert_eq!([&found["checkpoint"], &found["lag"]], [19, waiting]);
        let _run = rig.run(from_checkpoint);
        hub.send_to(0, (20 + waiting..30).map(order));
        rig.handler.gets_once(0..30);
    }
}

#[test]
fn a_lone_offset_that_is_refused_or_has_expired_stalls_until_told_to_skip() {
    for (flag, why, kept) in [("--geo-replicated", "geo-replication", 0..5), ("--retain-events=2", "has expired", 3..5)]
    {
        let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", flag]);
        let rig = Rig::new(&hub.connection());
        hub.send_to(0, (0..5).map(order));
        rig.store.put_with(&format!("{}/orders/billing/checkpoint/0", hub.address), &json!({"offset": "0"}), "");
        let mut run = rig.run(json!({}));
        let stall = run.says("set the input's onPositionLost: Skip");
        assert!(stall.contains(why), "{stall}");
        run.stop();
        assert_eq!(rig.handler.numbers().len(), 0);
        let _run = rig.run(with(json!({"onPositionLost": "Skip"})));
        rig.handler.gets_once(kept);
    }
}

#[test]
fn a_blob_under_gos_spelling_is_kept_current_and_no_blob_is_uploaded_again() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let rig = Rig::new(&hub.connection());
    let [ours, gos] = ["$default", "$Default"].map(|group| format!("{}/orders/{group}/checkpoint/0", hub.address));
    rig.store.put_checkpoint(&gos, 0, "0");
    rig.store.put_checkpoint(&ours, 0, "0");
    let uploaded_as = rig.store.content_type(&ours);
    hub.send_to(0, (0..500).map(order));
    let busy = json!({"delivery": {"maxBatchSize": 1}, "checkpoints": {"interval": "100ms"}});
    let _run = rig.run(merged(with(json!({"eventHub": {"consumerGroup": "$Default"}})), &busy));
    rig.handler.gets_once(1..500);
    let blobs = until("the copy", || rig.store.list("/checkpoint/"), |blobs| blobs[&gos]["sequencenumber"] == "499");
    assert_eq!(blobs[&gos]["offset"].parse::<i64>().unwrap().to_string(), blobs[&ours]["offset"]);
    // Penstock uploads as JSON.
    assert!(!uploaded_as.contains("json"));
    assert_eq!([&ours, &gos].map(|name| rig.store.content_type(name)), [uploaded_as.as_str(); 2]);
}

#[test]
fn reading_resumes_after_times_that_go_back_to_before_the_hub() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--arrival-time-field=/at", "--producer-times"]);
    let rig = Rig::new(&hub.connection());
    let event = |n: usize| json!({"n": n, "at": format!("{}-01-01T00:00:00Z", 2020 - n)});
    hub.send_to(0, (0..5).map(event));
    let mut run = rig.run(json!({}));
    rig.store.passes(5);
    hub.process.signal(Signal::SIGUSR1);
    run.says("HubDetached");
    hub.send_to(0, (5..10).map(event));
    rig.store.passes(10);
    run.stop();

    hub.send_to(0, (10..15).map(event));
    let (passes, found) = check(&rig, json!({}));
    assert_eq!((passes, &found["hubPartitions"][0]["lag"]), (true, &json!(5)));
    let _run = rig.run(json!({}));
    rig.handler.gets_once(0..15);
    assert!(text(&rig.handler.handled()[14]["time"]).starts_with("2006-"));
}

#[test]
fn a_hub_that_was_made_again_stalls_and_all_its_events_are_lag() {
    let mut hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let proxy = Proxy::to(hub.address);
    let rig = Rig::new(&hub::connection_string(proxy.address, hub::KEY));
    hub.send_to(0, (0..5).map(order));
    let run = rig.run(json!({}));
    rig.store.passes(5);

    hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    hub.send_to(0, (5..15).map(order));
    proxy.divert(Some(hub.address));
    run.says("made again");
    let (passes, found) = check(&rig, json!({}));
    assert!(!passes && text(&found["problems"][0]["message"]).contains("made again"), "{found}");
    assert_eq!((&found["hubPartitions"][0]["lag"], rig.handler.numbers().len()), (&json!(10), 5));
}

#[test]
fn a_lost_position_stays_lost_when_the_hub_has_grown_past_it() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let (rig, name) = (Rig::new(&hub.connection()), format!("{}/orders/billing/checkpoint/0", hub.address));
    rig.store.put_checkpoint(&name, 20, "");
    hub.send_to(0, (0..5).map(order));
    let mut run = rig.run(json!({}));
    until("the loss to be noted", || rig.store.text(&name), |notes| notes.contains("lost"));
    run.stop();

    hub.send_to(0, (5..30).map(order));
    rig.run(json!({})).says("PositionLost");
    let _run = rig.run(with(json!({"onPositionLost": "Skip"})));
    rig.handler.gets_once(0..30);
}
