//! `penstock hub`, held against Microsoft's clients.

use crate::support::{
    Value,
    hub::{self, Hub},
    json,
    local::{LOOPBACK, Rig},
    merged,
    process::{Daemon, attempt, peer, penstock, penstock_within},
    text, until,
};

const CLIENTS: [&str; 2] = ["peer.py", "peer.cjs"];

fn start(client: &str, connection: &str, action: &str, options: Value) -> Daemon {
    Daemon::start(
        peer(client).args([action, &merged(json!({"hub": "orders"}), &options).to_string()]).env("HUB", connection),
    )
}

fn run(client: &str, connection: &str, action: &str, options: Value) -> Vec<Value> {
    let mut process = start(client, connection, action, options);
    process.succeeds();
    process.json_lines()
}

fn column(lines: &[Value], name: &str) -> Value {
    lines.iter().map(|line| line[name].clone()).collect()
}

#[test]
fn each_client_reads_what_each_has_sent() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:3", "--hub", "other:1"]);
    let (connection, properties) = (hub.connection(), json!({"count": 7, "word": "größe"}));
    for client in CLIENTS {
        let sent = run(
            client,
            &connection,
            "send",
            json!({"key": "alice", "bodies": ["a", client], "properties": properties}),
        );
        assert_eq!(sent, [json!({"partitions": ["0", "1", "2"]})]);
        run(client, &connection, "send", json!({"hub": "other", "bodies": ["0123456789"], "repeat": 90_000}));
    }
    hub::send(&connection, "orders", &["--key", "alice"], [json!({"from": "penstock"})]);

    let rig = Rig::new(&connection);
    let _run = rig.run(json!({}));
    let handled = until("five events", || rig.handler.handled(), |events| events.len() == 5);
    assert_eq!(column(&handled, "data_base64"), json!(["YQ==", "cGVlci5weQ==", "YQ==", "cGVlci5janM=", null]));
    assert!(
        handled[..4]
            .iter()
            .all(|event| serde_json::from_str::<Value>(&text(&event["properties"])).unwrap() == properties)
    );

    for client in CLIENTS {
        let read = run(client, &connection, "receive", json!({"partition": handled[0]["partitionid"], "count": 5}));
        assert_eq!(
            column(&read, "body"),
            json!(["a", "peer.py", "a", "peer.cjs", r#"{"from":"penstock"}"#]),
            "{client}"
        );
        assert_eq!(column(&read, "sequence"), json!([0, 1, 2, 3, 4]));
        assert_eq!(column(&read, "key"), json!(["alice"; 5].to_vec()));
        assert!(read[..4].iter().all(|event| event["properties"] == properties));
        let large = run(client, &connection, "receive", json!({"hub": "other", "partition": "0", "count": 2}));
        assert!(large.len() == 2 && large.iter().all(|event| event["body"] == "0123456789".repeat(90_000)));
    }
}

#[test]
fn readers_start_where_they_ask_within_retention() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--retain-events", "6"]);
    hub.send_to(0, (0..8).map(|n| json!(n)));
    let time = until(
        "the next millisecond",
        {
            let sent = jiff::Timestamp::now();
            move || (sent, jiff::Timestamp::now())
        },
        |(sent, now)| now.as_millisecond() > sent.as_millisecond() + 1,
    )
    .1;
    hub.send_to(0, (8..10).map(|n| json!(n)));
    for client in CLIENTS {
        for (start, first) in [(json!({}), 4), (json!({"start": 6}), 7), (json!({"time": format!("{time:.3}")}), 8)] {
            let read = run(client, &hub.connection(), "receive", merged(json!({"partition": "0", "count": 1}), &start));
            assert_eq!(column(&read, "sequence"), json!([first]), "{client} from {start}: {read:?}");
        }
    }
}

#[test]
fn a_higher_epoch_evicts_and_a_lower_one_is_refused() {
    for client in CLIENTS {
        let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
        hub.send_to(0, [json!(0)]);
        let reader = |epoch: i64, group: &str| {
            start(
                client,
                &hub.connection(),
                "receive",
                json!({"partition": "0", "count": 9, "epoch": epoch, "group": group}),
            )
        };
        let (first, bystander) = (reader(5, "a"), reader(1, "b"));
        first.says("sequence");
        assert!(reader(4, "a").says("error").contains("epoch"), "{client}");
        let second = reader(6, "a");
        first.says("error");
        hub.send_to(0, [json!("next")]);
        second.says("next");
        bystander.says("next");
    }
}

#[test]
fn wrong_keys_names_and_sizes_are_refused() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1:billing", "--max-message-size", "2000"]);
    let (right, wrong) = (hub.connection(), hub::connection_string(hub.address, "d3Jvbmc="));
    for client in CLIENTS {
        let error =
            |connection, action, options| text(&run(client, connection, action, options)[0]["error"]).to_lowercase();
        let refused = error(&wrong, "send", json!({"bodies": ["a"]}));
        assert!(refused.contains("auth"), "{client}: {refused}");
        assert!(
            error(&right, "send", json!({"hub": "absent", "bodies": ["a"]})).contains("could not be found"),
            "{client}"
        );
        assert!(
            error(&right, "receive", json!({"group": "absent", "partition": "0", "count": 1}))
                .contains("could not be found"),
            "{client}"
        );
        assert_ne!(error(&right, "send", json!({"bodies": ["a"], "repeat": 3000})), "");
    }
}

#[test]
fn send_names_a_bad_line_and_says_what_was_sent() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1", "--max-message-size", "2000"]);
    let send = |args: &[&str], input: &str| {
        attempt(
            penstock().args(["send", "--hub", "orders"]).args(args).env("PENSTOCK_CONNECTION_STRING", hub.connection()),
            input,
        )
    };
    assert_eq!(send(&[], "\u{feff}1\r\n\r\n2").unwrap(), "sent 2 to hub orders");
    let refusal = send(&[], "1\n{oops\n3\n").unwrap_err();
    assert!(refusal.contains("line 2 is not JSON") && refusal.ends_with("events sent by then: 1"), "{refusal}");
    assert!(send(&["--key-field", "/a"], "{}").unwrap_err().contains("line 1 has no /a"));
    assert_eq!(send(&["--raw", "--key", "k"], &"x".repeat(1800)).unwrap(), "sent 1 to hub orders");
    assert!(send(&["--raw"], &"x".repeat(3000)).unwrap_err().contains("3000 bytes is too large"));

    let file = tempfile::NamedTempFile::new().unwrap();
    let send_file = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        send(&[file.path().to_str().unwrap()], "")
    };
    for (second_line, why) in
        [("{oops".to_owned(), "line 2 is not JSON"), ("1".repeat(1999), "line 2: an event of 1999")]
    {
        let refusal = send_file(format!("1\n{second_line}\n").as_bytes()).unwrap_err();
        assert!(refusal.contains(why) && refusal.ends_with("events sent by then: 0"), "{refusal}");
    }
    let utf16: Vec<u8> = "\u{feff}\"é\"\r\n2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(send_file(&utf16).unwrap(), "sent 2 to hub orders");
    let mut endless = penstock_within(512);
    endless.args(["send", "--hub=orders", "/dev/zero"]).env("PENSTOCK_CONNECTION_STRING", hub.connection());
    assert!(attempt(&mut endless, "").unwrap_err().contains("line 1 is over 64 MiB"));
}

#[test]
fn send_says_to_start_a_local_hub_that_is_not_running() {
    let nobody = format!("{LOOPBACK}:{}", crate::support::free_port()).parse().unwrap();
    let mut send = penstock();
    send.args(["send", "--hub=orders"]).env("PENSTOCK_CONNECTION_STRING", hub::connection_string(nobody, hub::KEY));
    let refusal = attempt(&mut send, "1").unwrap_err();
    assert!(refusal.starts_with(&format!("error: no hub answers at {nobody}; start penstock run")), "{refusal}");
}
