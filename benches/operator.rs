//! The operator with many services, on an API server with no nodes. The services are spread over four hub namespaces.

mod common;

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use common::{
    cpu_seconds, medians, peak_mib, runs,
    support::{
        Value,
        cluster::{kubeconfig, kubectl, machine, writes},
        json,
        local::Rig,
        manifests,
        process::{Daemon, penstock},
        text,
    },
};
use jiff::Timestamp;

const KINDS: &str = "penstock,pods,serviceaccounts,roles,rolebindings,services,pdb";

fn get(line: &str) -> String {
    kubectl("default", &line.split(' ').collect::<Vec<_>>(), "").unwrap()
}

fn apply(verb: &str, objects: impl IntoIterator<Item = Value>) {
    kubectl("default", &[verb, "--validate=false", "-f", "-"], &manifests::list(objects)).unwrap();
}

fn versions() -> BTreeSet<String> {
    let columns = "custom-columns=KIND:kind,NAME:metadata.name,VERSION:metadata.resourceVersion";
    let listing = get(&format!("get {KINDS} --no-headers -o {columns}"));
    listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn wait_for(what: &str, pause: Duration, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(1800), "gave up waiting for {what}");
        std::thread::sleep(pause);
    }
}

/// Returns the writes in the last of some stretches of time, which end with the first that has none.
fn writes_at_rest(stretch: Duration) -> u64 {
    let during = || {
        let before = writes();
        std::thread::sleep(stretch);
        writes() - before
    };
    (0..5).map(|_| during()).find(|writes| *writes == 0).unwrap_or_else(during)
}

/// In percent, over two rounds of lag polls.
fn share_of_a_core(process: u32) -> f64 {
    let (before, stretch) = (cpu_seconds(process), Duration::from_secs(30));
    std::thread::sleep(stretch);
    100.0 * (cpu_seconds(process) - before) / stretch.as_secs_f64()
}

/// Plays the worker of a service that has just failed too often. Gives the seconds until a watch shows its circuit open.
fn time_to_open(service: &str) -> f64 {
    let hosts: Value = serde_json::from_str(&get("get activations -o json")).unwrap();
    let is_its = |host: &&Value| host["spec"]["services"][0]["name"] == service;
    let host = text(&hosts["items"].as_array().unwrap().iter().find(is_its).unwrap()["metadata"]["name"]);
    let columns = "custom-columns=STATE:status.state,TRANSITION:status.transition";
    let mut watch = Command::new("kubectl");
    watch.args(["get", "circuit", service, "--watch", "--no-headers", "-o", columns]).env("KUBECONFIG", kubeconfig());
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    let transition: i64 = lines.next().unwrap().strip_prefix("Closed").unwrap().trim().parse().unwrap();

    let calls = json!({"transition": transition, "failures": {Timestamp::now().as_second().to_string(): 100_000}});
    let services = json!([{"name": service, "listening": true, "calls": calls}]);
    let status = json!({"status": {"report": {"observedGeneration": 1, "stopped": false, "services": services}}});
    let start = Instant::now();
    get(&format!("patch activation {host} --subresource=status --type=merge -p {status}"));
    lines.find(|line| line.starts_with("Open")).unwrap();
    let seconds = start.elapsed().as_secs_f64();
    watch.kill().and_then(|()| watch.wait()).unwrap();
    seconds
}

fn measure(services: &usize) -> [f64; 9] {
    machine("down");
    machine("up 0");
    get("apply --server-side -f crds");
    get("wait --for=condition=Established crd --all");
    let hubs = [(); 4].map(|()| common::hub(1, &[]));
    let rig = Rig::new(&hubs[0].connection());
    let secret = |n: usize| manifests::secret(&format!("hub{n}"), json!({"eventhubs": hubs[n].connection()}));
    apply("create", (0..4).map(secret).chain([rig.secret.clone(), rig.package.clone()]));
    let service = |n: usize| {
        let (name, hub) = (format!("s{n:04}"), json!({"connectionSecretRef": {"name": format!("hub{}", n % 4)}}));
        let inputs = json!({"inputs": [manifests::input(&name, json!({"eventHub": hub}))]});
        manifests::service(&name, &rig.store.container, inputs)
    };
    apply("create", (0..*services).map(service));

    let start = Instant::now();
    let mut operator = Daemon::start(penstock().args(["operator", "-n", "default"]).env("KUBECONFIG", kubeconfig()));
    let pause = Duration::from_millis(5 * *services as u64);
    wait_for("the pods", pause / 2, || get("get pods --no-headers").lines().count() == *services);
    let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds(operator.id()));
    let lags = || get("get psvc -o jsonpath={.items[*].status.lag.events}").split_whitespace().count();
    wait_for("every service's lag", pause, || lags() == *services);
    let measured = start.elapsed().as_secs_f64();

    // The scheduler turns the pods down at its own pace, and each of those is news for a status.
    let settled = || get("get psvc --no-headers").matches("Unschedulable").count();
    wait_for("every service to say that it has no node", pause, || settled() == *services);
    let at_rest = writes_at_rest(Duration::from_secs(20));
    let resting = share_of_a_core(operator.id());
    let before = versions();
    get("scale psvc/s0007 --replicas=2");
    wait_for("the new pod", pause / 2, || get("get pods --no-headers").lines().count() > *services);
    writes_at_rest(Duration::from_secs(3));
    let others = versions().difference(&before).filter(|object| !object.contains("s0007")).count();
    let ([own, all], opened) = (peak_mib(operator.id()), time_to_open("s0003"));
    operator.stop();
    [seconds, cpu, measured, own, all, resting, at_rest as f64, others as f64, opened]
}

fn main() {
    let titles = [
        "all pods, s",
        "CPU, s",
        "all lags, s",
        "own MiB",
        "with code",
        "% CPU at rest",
        "writes at rest",
        "others edited",
        "to open, s",
    ];
    let sizes = std::env::var("SERVICES").unwrap_or_else(|_| "100 1000 5000".to_owned());
    let sizes: Vec<usize> = sizes.split_whitespace().map(|size| size.parse().unwrap()).collect();
    let all = medians(&sizes, |services| {
        let figures = measure(services);
        eprintln!("{services} services: {figures:.2?}");
        figures
    });
    println!("medians of {}\n{:>10}{}", runs(), "services", titles.map(|title| format!("{title:>16}")).concat());
    for (services, figures) in sizes.iter().zip(all) {
        println!("{services:10}{}", figures.map(|figure| format!("{figure:16.2}")).concat());
    }
}
