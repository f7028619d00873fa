//! Releases, good and bad, under load. `make test-long` runs the ignored ones too.

use std::time::Duration;

use crate::support::{
    Value,
    cluster::{Site, lease, name, operator, signal},
    downstream::Reply,
    hub::{Load, order, poison},
    items, json, manifests, merged,
    process::Daemon,
    releases::{FLAWS, package, release, reply, revision},
    text, until, until_eq,
};

fn start(site: &Site, first: &str, spec: Value) {
    site.downstream.ledger().by_path = Some(reply);
    site.apply([package(site, first), site.service("orders", merged(json!({"delivery": {"timeout": "3s"}}), &spec))]);
}

fn rollout(site: &Site) -> Value {
    site.all("packagerollouts").first().map(|rollout| rollout["spec"].clone()).unwrap_or_default()
}

#[track_caller]
fn is_proved(site: &Site) {
    until_eq("the revision to be proved", true, || rollout(site)["proved"].clone());
}

#[track_caller]
fn runs(site: &Site, revision: &str, instances: usize) {
    let revisions = || {
        site.all("pods").iter().map(|pod| text(&pod["metadata"]["labels"]["penstock.dev/revision"])).collect::<Vec<_>>()
    };
    until_eq("the pods' revisions", vec![revision; instances], revisions);
}

#[track_caller]
fn halts(site: &Site, (flaw, error): (&str, &str), good: &str, instances: usize) {
    let bad = revision(site);
    let message = site.says("orders", "Updated", "RolloutHalted", &format!("Revision {good} serves"));
    assert!(
        message.contains(&bad) && message.contains("codePackages[handler]") && message.contains(error),
        "{flaw}: {message}"
    );
    runs(site, good, instances);
    site.flows();
}

#[track_caller]
fn cost_nothing(site: &Site, sent: usize, closed_since: &Value) {
    site.downstream.gets(0..sent);
    assert_eq!(site.store.dead_letters().len(), 0);
    assert_eq!(site.circuit_is("orders", "Closed")["since"], *closed_since);
}

fn bad_releases_halt(mode: &str, instances: usize, flaws: &[(&str, &str)]) {
    let site = Site::new(4);
    start(&site, "first", json!({"activationMode": mode, "instanceCount": instances}));
    let load = site.light_load(order);
    is_proved(&site);
    site.is_ready("orders");
    let (good, pods, closed_since) =
        (revision(&site), site.restarts(), site.circuit_is("orders", "Closed")["since"].clone());
    for flaw in flaws {
        release(&site, flaw.0);
        halts(&site, *flaw, &good, instances);
        assert_eq!(site.restarts(), pods, "{}", flaw.0);
        let log_of_old = site.penstock("logs orders --no-follow --tail 1000 --container penstock").unwrap();
        let blames = |line: &&str| line.contains("HandlerFailing") && pods.keys().any(|pod| line.contains(pod));
        assert_eq!(log_of_old.lines().find(blames), None);
        if flaw.0 == "crashes" {
            assert!(site.penstock("logs orders --no-follow").unwrap().contains("crashing, as told"));
        }
    }
    let lost = pods.keys().next().unwrap();
    site.kubectl(&format!("delete pod {lost}"));
    runs(&site, &good, instances);

    let last = release(&site, if instances == 1 { "fixed" } else { "first" });
    site.shows("orders", "Updated", "Updated");
    runs(&site, &last, instances);
    cost_nothing(&site, load.stop(), &closed_since);
}

#[test]
fn three_shared_pods_outlast_releases_that_fail_and_crash() {
    bad_releases_halt("SharedProcess", 3, &[FLAWS[0], FLAWS[3]]);
}

#[test]
fn one_exclusive_pod_outlasts_releases_that_reject_and_fail_one_in_ten() {
    bad_releases_halt("ExclusiveProcess", 1, &FLAWS[1..3]);
}

macro_rules! every_flaw {
    ($($name:ident: $mode:literal, $instances:literal;)*) => {$(
        #[test]
        #[ignore = "long"]
        fn $name() {
            bad_releases_halt($mode, $instances, &FLAWS);
        }
    )*};
}

every_flaw! {
    every_flaw_halts_on_one_shared_pod: "SharedProcess", 1;
    every_flaw_halts_on_three_shared_pods: "SharedProcess", 3;
    every_flaw_halts_on_one_exclusive_pod: "ExclusiveProcess", 1;
    every_flaw_halts_on_three_exclusive_pods: "ExclusiveProcess", 3;
}

#[test]
fn an_idle_service_rolls_out_on_trial_and_goes_back_when_events_come() {
    let site = Site::new(1);
    start(&site, "first", json!({}));
    site.hub.send_orders(0..10);
    is_proved(&site);
    let (good, closed_since) = (revision(&site), site.circuit_is("orders", "Closed")["since"].clone());
    let bad = release(&site, "400");
    site.shows("orders", "Updated", "OnTrial");
    runs(&site, &bad, 1);

    let load = Load::of(&site.hub.connection(), &[], 1, Duration::from_millis(50), |n| order(10 + n));
    halts(&site, FLAWS[1], &good, 1);
    cost_nothing(&site, 10 + load.stop(), &closed_since);

    assert!(site.penstock("promote orders").unwrap().contains(&bad));
    site.shows("orders", "Updated", "Updated");
    runs(&site, &bad, 1);
    assert!(site.penstock("promote orders").unwrap_err().contains("no revision on trial"));
}

fn a_good_release_rolls_out(site: &Site) {
    let new = release(site, "second");
    // Each event that is given back costs two handovers.
    for awaited in (5..100).step_by(5) {
        let successes = || rollout(site)["trial"]["records"]["orders"]["successes"].as_u64();
        until("the trial's successes", successes, |count| count.is_none_or(|count| count >= awaited));
    }
    site.shows("orders", "Updated", "Updated");
    runs(site, &new, 2);
}

#[test]
#[ignore = "long"]
fn a_good_release_rolls_out_through_steady_poison() {
    let site = Site::new(4);
    site.apply([manifests::object("Circuit", "orders", json!({"failureThreshold": 1000}))]);
    start(&site, "first", json!({"instanceCount": 2}));
    let load = site.light_load(|n| if n % 20 == 7 { poison(n, 400) } else { order(n) });
    is_proved(&site);
    a_good_release_rolls_out(&site);
    site.downstream.gets((0..load.stop()).filter(|n| n % 20 != 7));
}

#[test]
#[ignore = "long"]
fn a_good_release_rolls_out_over_a_flaky_downstream() {
    let (site, mut random) = (Site::new(4), fastrand::Rng::with_seed(1));
    site.downstream.script(move |body| (body.is_array() && random.f64() < 0.2).then_some(Reply::at_once(500)));
    site.apply([manifests::object("Circuit", "orders", json!({"failureThreshold": 1000}))]);
    start(&site, "first", json!({"instanceCount": 2}));
    let load = site.light_load(order);
    is_proved(&site);
    a_good_release_rolls_out(&site);
    site.store.passes(load.stop());
    assert_eq!(site.store.dead_letters().len(), 0);
}

#[test]
#[ignore = "long"]
fn a_pod_that_is_refused_is_named_and_a_full_quota_makes_an_old_one_give_way() {
    let site = Site::new(4);
    site.kubectl("create quota full --hard=pods=2");
    start(&site, "first", json!({"instanceCount": 2}));
    let load = site.light_load(order);
    is_proved(&site);
    site.is_ready("orders");
    let (good, pods) = (revision(&site), site.restarts());
    let typo = json!({"spec": {"startDeadline": "30s", "podTemplate": {"serviceAccountName": "typo"}}});
    site.apply([merged(package(&site, "first"), &typo)]);
    assert!(
        site.says("orders", "Updated", "RolloutHalted", &format!("Revision {good} serves"))
            .contains("\"typo\" not found")
    );
    assert_eq!(site.restarts(), pods);
    assert!(!site.kubectl("get events").contains("WriteRefused"));

    a_good_release_rolls_out(&site);
    site.downstream.gets_once(0..load.stop());
}

/// The old revision has proved itself, and breaks later.
fn a_fix_rolls_out(circuit: Value, awaited: &str) {
    let site = Site::new(2);
    site.apply([manifests::object("Circuit", "orders", circuit)]);
    start(&site, "first", json!({}));
    let load = site.light_load(order);
    is_proved(&site);
    site.downstream.ledger().by_path = Some(|path, _| path.starts_with("/first").then_some(Reply::at_once(500)));
    until("failures", || site.downstream.failed_calls(), |failed| *failed > 5);
    site.circuit_is("orders", awaited);
    let fixed = release(&site, "fixed");
    site.circuit_is("orders", "Closed");
    site.shows("orders", "Updated", "Updated");
    runs(&site, &fixed, 1);
    site.store.passes(load.stop());
    assert_eq!(site.store.dead_letters().len(), 0);
}

#[test]
#[ignore = "long"]
fn a_fix_rolls_out_while_the_circuit_is_open() {
    a_fix_rolls_out(json!({"failureThreshold": 3, "recovery": {"after": "10s"}}), "Open");
}

#[test]
#[ignore = "long"]
fn a_fix_rolls_out_when_the_old_revision_is_the_broken_one() {
    a_fix_rolls_out(json!({"failureThreshold": 10_000}), "Closed");
}

#[test]
#[ignore = "long"]
fn the_operator_is_killed_at_each_step_of_a_trial() {
    let site = Site::alone(2);
    start(&site, "first", json!({}));
    let load = site.light_load(order);
    is_proved(&site);
    let (good, closed_since) = (revision(&site), site.circuit_is("orders", "Closed")["since"].clone());
    let step = || {
        let trial = rollout(&site)["trial"].clone();
        let record = &trial["records"]["orders"];
        (text(&trial["stage"]), record["strikes"].as_u64(), items(&record["referrals"]).len())
    };
    let kill_until = |stage: &str| {
        let mut last = step();
        while last.0 != stage {
            let holder = lease("holderIdentity");
            signal("penstock", &holder, "operator", nix::sys::signal::Signal::SIGKILL);
            last = until("the next step", step, |now| *now != last);
        }
    };
    release(&site, "500");
    kill_until("Halted");
    halts(&site, FLAWS[0], &good, 1);
    let fixed = release(&site, "fixed");
    kill_until("");
    runs(&site, &fixed, 1);
    cost_nothing(&site, load.stop(), &closed_since);
    assert!(operator("get pods -o jsonpath={..restartCount}").split(' ').any(|count| count != "0"));
    operator("delete pods -l app.kubernetes.io/name=penstock");
    operator("rollout status deployment penstock");
}

#[test]
fn an_init_container_runs_first_and_restart_rolls_with_handover() {
    let site = Site::new(2);
    let migration = json!({"name": "migrate", "image": concat!("localhost/penstock:", env!("CARGO_PKG_VERSION")), "args": ["--version"]});
    let package = merged(site.package(), &json!({"spec": {"podTemplate": {"initContainers": [migration]}}}));
    site.apply([package, site.service("orders", json!({"instanceCount": 2}))]);
    let load = site.light_load(order);
    site.is_ready("orders");
    let before = site.has_pods(2);
    let first = &before[0]["status"]["initContainerStatuses"][0];
    assert_eq!(json!([first["name"], first["state"]["terminated"]["exitCode"]]), json!(["migrate", 0]));

    let logs = Daemon::start(&mut site.command("logs orders"));
    site.penstock("restart orders").unwrap();
    let is_new = |pod: &Value| before.iter().all(|old| name(old) != name(pod));
    let after = until("new pods", || site.all("pods"), |pods| pods.len() == 2 && pods.iter().all(is_new));
    for pod in before.iter().chain(&after) {
        logs.says(&format!("[{}/migrate] penstock ", name(pod)));
    }
    site.downstream.gets_once(0..load.stop());
}
