//! A namespace in the test cluster, with a hub, a container and a downstream on this machine.

use std::{any::Any, collections::BTreeMap, net::SocketAddr, process::Command, time::Duration};

use nix::{sys::signal::Signal, unistd::Pid};
use parking_lot::RwLock;

use super::{
    Value,
    distance::Distant,
    downstream::Downstream,
    http,
    hub::{Hub, Load},
    items, json, manifests,
    process::{attempt, penstock},
    setting,
    store::Store,
    text, unique, until, until_eq,
};

/// Held for writing by tests that disturb the nodes or the operator. `make test` runs last those named `alone_`.
static CLUSTER: RwLock<()> = RwLock::new(());

pub struct Site {
    pub namespace: String,
    pub hub: Hub,
    pub store: Store,
    pub downstream: Downstream,
    _turn: Box<dyn Any>,
}

/// The address at which pods reach this machine.
pub fn host() -> String {
    format!("{}.0.1", setting("CLUSTER_NET"))
}

pub fn kubeconfig() -> String {
    format!("{}/kubeconfig", setting("CLUSTER_STATE_DIR"))
}

/// It works for as long as the proxy is kept.
pub fn kubeconfig_at_a_distance(round_trip: Duration) -> (Distant, tempfile::NamedTempFile) {
    let mut config = read_kubeconfig();
    let cluster = &mut config["clusters"][0]["cluster"];
    let server: SocketAddr = text(&cluster["server"]).strip_prefix("https://").unwrap().parse().unwrap();
    let proxy = Distant::new(server, round_trip, false);
    cluster["server"] = json!(format!("https://{}", proxy.address));
    cluster["tls-server-name"] = json!(server.ip());
    (proxy, saved(&config))
}

fn read_kubeconfig() -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(kubeconfig()).unwrap()).unwrap()
}

fn saved(config: &Value) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    file
}

pub fn kubectl(namespace: &str, args: &[&str], input: &str) -> Result<String, String> {
    attempt(Command::new("kubectl").args(["--kubeconfig", &kubeconfig(), "-n", namespace]).args(args), input)
}

pub fn operator(line: &str) -> String {
    kubectl("penstock", &words(line), "").unwrap()
}

pub fn scale_operator(replicas: usize) {
    operator(&format!("scale deployment penstock --replicas={replicas}"));
    until_eq("the operator's pods", replicas, || operator("get pods -o name").lines().count());
}

/// Gives the chart's first values back when dropped.
pub struct Release(tempfile::NamedTempFile);

impl Release {
    pub fn now() -> Self {
        let values = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&values, helm("get values penstock -o json")).unwrap();
        Self(values)
    }

    /// The first values, with these flags.
    pub fn upgrade(&self, flags: &str) {
        let values = self.0.path().display();
        helm(&format!("upgrade --install penstock charts/penstock --wait --force-conflicts -f {values} {flags}"));
        until_eq("the operator's pods", 2, || operator("get pods -o name").lines().count());
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        self.upgrade("");
    }
}

pub fn helm(line: &str) -> String {
    attempt(Command::new("helm").args(words(line)).args(["-n", "penstock"]).env("KUBECONFIG", kubeconfig()), "")
        .unwrap()
}

pub fn lease(field: &str) -> String {
    operator(&format!("get lease penstock -o jsonpath={{.spec.{field}}}"))
}

pub fn lease_renewals(count: usize) {
    for _ in 0..count {
        let before = lease("renewTime");
        until("the lease's renewal", || lease("renewTime"), |time| *time != before);
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

pub fn name(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

pub fn condition(object: &Value, type_: &str) -> Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == type_)
        .cloned()
        .unwrap_or_default()
}

impl Site {
    pub fn new(hub_partitions: usize) -> Self {
        Self::with_hub(&["--hub", &format!("orders:{hub_partitions}")])
    }

    pub fn with_hub(flags: &[&str]) -> Self {
        Self::start(flags, Box::new(CLUSTER.read()))
    }

    pub fn alone(hub_partitions: usize) -> Self {
        Self::alone_with_hub(&["--hub", &format!("orders:{hub_partitions}")])
    }

    pub fn alone_with_hub(flags: &[&str]) -> Self {
        Self::start(flags, Box::new(CLUSTER.write()))
    }

    fn start(hub_flags: &[&str], turn: Box<dyn Any>) -> Self {
        let hub = Hub::start(&host(), hub_flags);
        let (store, downstream) = (Store::new("PENSTOCK_TEST_CLUSTER_STORAGE"), Downstream::start(&host()));
        let site = Self { namespace: unique("test"), hub, store, downstream, _turn: turn };
        let metadata = json!({"name": site.namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        site.apply([
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
            site.secret(),
            site.package(),
        ]);
        site
    }

    pub fn secret(&self) -> Value {
        manifests::azure(&self.hub.connection(), &self.store.connection)
    }

    pub fn code(&self, name: &str, port: u16) -> Value {
        manifests::code(name, port, &self.downstream.url())
    }

    pub fn package(&self) -> Value {
        manifests::package("shop", [self.code("handler", 8080)])
    }

    pub fn service(&self, name: &str, changes: Value) -> Value {
        manifests::service(name, &self.store.container, changes)
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        kubectl(&self.namespace, &words(line), "").unwrap()
    }

    #[track_caller]
    pub fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        kubectl(&self.namespace, &["apply", "-f", "-"], &manifests::list(objects)).unwrap();
    }

    #[track_caller]
    pub fn patch(&self, object: &str, spec: Value) {
        kubectl(&self.namespace, &["patch", object, "--type=merge", "-p", &json!({"spec": spec}).to_string()], "")
            .unwrap();
    }

    pub fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {object} --ignore-not-found -o json"))).unwrap_or_default()
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        items(&self.get(kind)["items"]).to_vec()
    }

    pub fn kubeconfig_with(&self, token: &str) -> tempfile::NamedTempFile {
        let mut config = read_kubeconfig();
        config["users"][0]["user"] = json!({"token": token});
        saved(&config)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = penstock();
        command.env("KUBECONFIG", kubeconfig()).args(words(line)).args(["-n", &self.namespace]);
        command
    }

    pub fn penstock(&self, line: &str) -> Result<String, String> {
        attempt(&mut self.command(line), "")
    }

    /// Waits until a condition of the service's present generation has the reason, and returns its message.
    #[track_caller]
    pub fn shows(&self, service: &str, type_: &str, reason: &str) -> String {
        let look = || {
            let service = self.get(&format!("psvc/{service}"));
            (condition(&service, type_), service["metadata"]["generation"].clone())
        };
        let holds = |(condition, generation): &(Value, Value)| {
            condition["reason"] == reason && condition["observedGeneration"] == *generation
        };
        text(&until(&format!("{service} to show {reason}"), look, holds).0["message"])
    }

    /// Waits until the message has `part` too.
    #[track_caller]
    pub fn says(&self, service: &str, type_: &str, reason: &str, part: &str) -> String {
        until(
            &format!("{reason} with {part:?}"),
            || self.shows(service, type_, reason),
            |message| message.contains(part),
        )
    }

    /// Orders from 0 on, 50 a second.
    pub fn light_load(&self, event: fn(usize) -> Value) -> Load {
        Load::of(&self.hub.connection(), &["--key-field=/customer"], 5, Duration::from_millis(100), event)
    }

    #[track_caller]
    pub fn flows(&self) {
        self.downstream.gets_at_least(self.downstream.numbers().len() + 20);
    }

    #[track_caller]
    pub fn is_ready(&self, service: &str) {
        self.shows(service, "Ready", "Ready");
    }

    #[track_caller]
    pub fn has_pods(&self, count: usize) -> Vec<Value> {
        until_eq("the number of pods", count, || self.all("pods").len());
        self.all("pods")
    }

    #[track_caller]
    pub fn circuit_is(&self, name: &str, state: &str) -> Value {
        until(
            &format!("{name} to be {state}"),
            || self.get(&format!("circuit/{name}"))["status"].clone(),
            |status| status["state"] == state,
        )
    }

    #[track_caller]
    pub fn lags(&self, service: &str, events: i64) {
        until_eq("the lag", events, || self.get(&format!("psvc/{service}"))["status"]["lag"]["events"].clone());
    }

    /// How many times each pod's containers have restarted.
    pub fn restarts(&self) -> BTreeMap<String, u64> {
        let count =
            |pod: &Value| (name(pod), containers(pod).map(|status| status["restartCount"].as_u64().unwrap()).sum());
        self.all("pods").iter().map(count).collect()
    }

    /// How many hub partitions each activation is granted, in rising order.
    pub fn shares(&self) -> Vec<usize> {
        let mut shares: Vec<_> = self
            .all("activations")
            .iter()
            .map(|host| replicas(host).iter().map(|r| items(&r["grants"]).len()).sum())
            .collect();
        shares.sort_unstable();
        shares
    }

    pub fn crash_handler(&self, pod: &str) {
        let ip = text(&self.get(&format!("pod/{pod}"))["status"]["podIP"]);
        http("POST", &format!("http://{ip}:8080/events"), r#"[{"data": {"crash": true}}]"#).unwrap_err();
    }

    pub fn signal(&self, pod: &str, container: &str, what: Signal) -> Option<()> {
        signal(&self.namespace, pod, container, what)
    }
}

/// If the container runs. The nodes are on this machine, and its id is in the name of its cgroup.
pub fn signal(namespace: &str, pod: &str, container: &str, what: Signal) -> Option<()> {
    let pod: Value = serde_json::from_str(&kubectl(namespace, &["get", "pod", pod, "-o", "json"], "").ok()?).unwrap();
    let id = text(&containers(&pod).find(|status| status["name"] == container)?["containerID"]);
    let id = id.strip_prefix("containerd://")?;
    let inside = |entry: &std::fs::DirEntry| {
        std::fs::read_to_string(entry.path().join("cgroup")).is_ok_and(|groups| groups.contains(id))
    };
    let process = std::fs::read_dir("/proc").unwrap().flatten().find(inside)?.file_name().to_str()?.parse().ok()?;
    nix::sys::signal::kill(Pid::from_raw(process), what).ok()
}

pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["status"]["initContainerStatuses"]).iter().chain(items(&pod["status"]["containerStatuses"]))
}

/// A command of `cluster.sh`.
pub fn machine(line: &str) {
    attempt(Command::new("deploy/local/cluster.sh").args(words(line)), "").unwrap();
}

/// The API server's own count of writes to the kinds that Penstock writes.
pub fn writes() -> u64 {
    let metrics = operator("get --raw /metrics");
    let is_ours = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
            && !line.contains("subresource=\"token\"")
            && (line.contains("penstock.dev")
                || ["pods", "serviceaccounts", "roles", "rolebindings", "services", "poddisruptionbudgets"]
                    .iter()
                    .any(|kind| line.contains(&format!("resource=\"{kind}\""))))
    };
    metrics.lines().filter(is_ours).map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

pub fn replicas(activation: &Value) -> Vec<&Value> {
    items(&activation["spec"]["services"]).iter().flat_map(|service| items(&service["replicas"])).collect()
}

impl Drop for Site {
    fn drop(&mut self) {
        let run = |namespace: &str, line: &str| kubectl(namespace, &words(line), "").unwrap_or_else(|error| error);
        if std::thread::panicking() {
            eprintln!("{}", run(&self.namespace, "get penstock,pods,events -o wide"));
            eprintln!("{}", run(&self.namespace, "logs -l penstock.dev/package --tail=25 --prefix"));
            let log = run("penstock", "logs -l app.kubernetes.io/name=penstock --tail=-1");
            log.lines().filter(|line| line.contains(&self.namespace)).for_each(|line| eprintln!("{line}"));
        }
        // The workers stop while their hub and store are still there.
        self.downstream.ledger().outage = None;
        run(&self.namespace, "delete psvc --all");
        run(&self.namespace, "wait --for=delete pods --all --timeout=70s");
        run(&self.namespace, &format!("delete namespace {} --wait=false", self.namespace));
    }
}
