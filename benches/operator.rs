//! The operator with many services, on an API server with no nodes. The services are spread over four hub namespaces.

mod common;

use std::{
    collections::BTreeSet,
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
    },
};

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
        assert!(start.elapsed() < Duration::from_secs(900), "gave up waiting for {what}");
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

fn measure(services: &usize) -> [f64; 7] {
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

    let at_rest = writes_at_rest(Duration::from_secs(20));
    let before = versions();
    get("scale psvc/s0007 --replicas=2");
    wait_for("the new pod", pause / 2, || get("get pods --no-headers").lines().count() > *services);
    writes_at_rest(Duration::from_secs(3));
    let others = versions().difference(&before).filter(|object| !object.contains("s0007")).count();
    let [own, all] = peak_mib(operator.id());
    operator.stop();
    [seconds, cpu, measured, own, all, at_rest as f64, others as f64]
}

fn main() {
    let titles = ["all pods, s", "CPU, s", "all lags, s", "own MiB", "with code", "writes at rest", "others edited"];
    let all = medians(&[100, 1000], |services| {
        let figures = measure(services);
        eprintln!("{services} services: {figures:.1?}");
        figures
    });
    println!("medians of {}\n{:>10}{}", runs(), "services", titles.map(|title| format!("{title:>16}")).concat());
    for (services, figures) in [100, 1000].iter().zip(all) {
        println!("{services:10}{}", figures.map(|figure| format!("{figure:16.1}")).concat());
    }
}
