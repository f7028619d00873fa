//! The tools for the hour after an alert.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::{
    Value,
    cluster::Site,
    copies::Copies,
    downstream::Reply,
    hub::{self, order, poison},
    items, json,
    manifests::{azure, object},
    person::Person,
    process::{Daemon, attempt, penstock},
    text, until, until_eq,
};

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Events whose numbers leave 0, 1 and 2 when divided by 3 are rejected with errors of their own.
fn with_dead_letters(site: &Site, count: usize, spec: Value) {
    site.downstream.script(|body| {
        let n = items(body).first()?["data"]["n"].as_u64()?;
        let message = ["no such user 17", "bad postcode", "price is negative"][n as usize % 3];
        body[0].get("replayid").is_none().then_some(Reply { message, ..Reply::at_once(400) })
    });
    site.hub.send_orders(0..count);
    let circuit = json!({"failureThreshold": 10_000, "stalledFor": "10m"});
    site.apply([object("Circuit", "orders", circuit), site.service("orders", spec)]);
    site.store.passes(count);
}

#[test]
fn dead_letters_are_summed_up_selected_exported_and_replayed_across_a_handover() {
    let site = Site::with_hub(&["--hub", "orders:2", "--hub", "copy:2"]);
    let on_call = Person::with_role(&site, "penstock-on-call");
    let ask = |line: &str| on_call.runs(&format!("dead-letters {line}"), "").unwrap();
    with_dead_letters(&site, 300, json!({"delivery": {"maxBatchSize": 5}}));
    until("status", || on_call.runs("status orders", "").unwrap(), |shown| shown.contains("100 or more dead letters"));

    let groups = json_lines(&ask("summary orders -o json"));
    assert_eq!(
        groups.iter().map(|group| json!([group["count"], group["cause"], group["error"]])).collect::<Vec<_>>(),
        ["bad postcode", "no such user #", "price is negative"].map(|error| json!([
            100,
            "Rejected",
            format!("HTTP 400: {error}")
        ]))
    );
    assert!(ask(&format!("show orders {}", text(&groups[0]["example"]))).contains("bad postcode"));
    let count = |flags: &str| ask(&format!("list orders -o json {flags}")).lines().count();
    let counts = [
        "--error USER",
        "--key c1",
        "--key c1 --error user",
        "--since 1h --cause rejected",
        "--until 1h",
        "--cause Late",
    ];
    assert_eq!(counts.map(count), [100, 5, 1, 300, 0, 0]);

    assert_eq!(json_lines(&ask("export orders --key c1")), [1, 65, 129, 193, 257].map(order));
    hub::send(&site.hub.connection(), "copy", &[], json_lines(&ask("export orders --error price")));
    let mut send = penstock();
    send.args(["send", "--hub=copy", "--dead-letters"]).env("PENSTOCK_CONNECTION_STRING", site.hub.connection());
    assert_eq!(attempt(&mut send, ask("export orders --whole")).unwrap(), "sent 300 to hub copy");

    site.downstream.ledger().delay = Duration::from_millis(300);
    let mut replay = Daemon::start(&mut site.command("dead-letters replay orders --error postcode"));
    site.downstream.gets_at_least(10);
    site.kubectl("delete pods --all --wait=false");
    replay.says("replayed 100 of 100");
    replay.succeeds();

    let mut replay = Daemon::start(&mut site.command("dead-letters replay orders --error user"));
    site.downstream.gets_at_least(110);
    replay.signal(Signal::SIGINT);
    replay.says("Run the same command to go on");
    assert!(!replay.ends().success());
    site.downstream.ledger().delay = Duration::ZERO;
    until("the rest", || on_call.runs("dead-letters replay orders --error user", ""), Result::is_ok).unwrap();
    let mut handled = site.downstream.numbers();
    handled.sort_unstable();
    assert_eq!(handled, (0..300).filter(|n| n % 3 != 2).collect::<Vec<_>>());
    assert_eq!(ask("purge orders --error price --yes"), "purged 100 of 100");
    until_eq("the dead letters in status", Value::Null, || site.get("psvc/orders")["status"]["deadLetters"].clone());
}

#[test]
fn peek_shows_what_the_handler_gets_and_evicts_nobody() {
    let site = Site::new(2);
    let (on_call, viewer) = (Person::with_role(&site, "penstock-on-call"), Person::with_role(&site, "penstock-view"));
    site.apply([site.service("orders", json!({"delivery": {"onFailure": "Block"}}))]);
    site.hub.send_to(1, [order(0), poison(1, 400), order(2)]);
    site.says("orders", "Ready", "Blocked", "event 1 fails");
    let peek = |flags: &str| on_call.runs(&format!("peek orders {flags}"), "").map(|text| json_lines(&text).remove(0));
    let last_call = site.downstream.ledger().calls.iter().rfind(|call| call.status == 400).unwrap().body.clone();
    let epochs = || site.kubectl("get activations -o jsonpath={..grants}");
    let before = epochs();

    until_eq("the head", Ok(last_call.clone()), || peek(""));
    assert_eq!(peek("--partition 1 --sequence 2").unwrap()[0]["data"], order(2));
    assert!(peek("--partition 1 --sequence 3").unwrap_err().contains("no event 3 yet"));
    assert!(peek("--partition 0").unwrap_err().contains("no event waits"));
    assert!(peek("--consumer-group orders").unwrap_err().contains("--pause"));
    assert!(viewer.runs("peek orders", "").unwrap_err().contains("forbidden"));
    assert_eq!(epochs(), before);
    assert!(!on_call.runs("logs orders --no-follow --tail 1000", "").unwrap().contains("Fenced"));

    assert_eq!(peek("--pause").unwrap(), last_call);
    site.downstream.ledger().cured = true;
    site.downstream.gets_once(0..3);
}

#[test]
#[ignore = "long"]
fn one_cause_of_100000_dead_letters_is_found_and_replayed_in_bounded_memory() {
    const LETTERS: usize = 100_000;
    let site = Site::alone(1);
    with_dead_letters(&site, 3, json!({}));
    let real: Vec<_> = site.store.list("/deadletter/").into_keys().collect();
    let folder = real[0].rsplit_once('/').unwrap().0;
    let copy =
        |n: usize| (format!("{folder}/{n:019}-1"), real[if n.is_multiple_of(50) { 0 } else { 1 + n % 2 }].clone());
    let copies = Copies::before(&site.store, (0..LETTERS).map(copy).collect());
    site.apply([azure(&site.hub.connection(), &site.store.through(copies.address))]);
    let within_64_mib = |line: &str| {
        let (command, mut limited) = (site.command(line), std::process::Command::new("prlimit"));
        limited.arg(format!("--data={}", 64 << 20)).arg(command.get_program()).args(command.get_args());
        attempt(limited.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))), "").unwrap()
    };
    let groups = json_lines(&within_64_mib("dead-letters summary orders -o json"));
    assert_eq!(groups.iter().map(|group| group["count"].as_u64().unwrap()).sum::<u64>(), LETTERS as u64);
    assert_eq!(json!([groups[2]["count"], groups[2]["error"]]), json!([2000, "HTTP 400: no such user #"]));
    assert_eq!(within_64_mib("dead-letters replay orders --error user"), "replayed 2000 of 2000");
    assert_eq!((site.downstream.handled().len(), copies.count()), (2000, LETTERS - 2000));
}
