//! The service under test, and what can be done to it.

use std::{cell::RefCell, time::Duration};

use nix::sys::signal::Signal;

use crate::support::{
    Value,
    cluster::{Site, kubectl, lease, lease_renewals, machine, name, operator, replicas, signal},
    downstream::{Reply, count, pass_on},
    gateway::{Gateway, Health},
    hub::{KEY, connection_string, signature},
    items, json,
    manifests::{self, azure, object},
    merged,
    proxy::Proxy,
    releases::{self, FLAWS},
    text, until, until_eq,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Scale,
    RollOut,
    /// It is taken back once its roll-out has halted.
    BadRelease,
    /// From Microsoft's client to the direct link, or back.
    SwitchReceiver,
    CircuitByHand,
    /// The downstream is away until the circuit has opened.
    Outage,
    /// It comes back at any moment, perhaps in mid-round.
    BriefOutage,
    /// Each call takes half a second to fail.
    SlowOutage,
    /// Calls are never answered.
    HangingOutage,
    /// A share of the calls fail at random.
    Flaky,
    HubDrops,
    HubDetaches,
    HubSilent,
    HubThrottled,
    StoreAway,
    StoreSlow,
    StoreLosesReplies,
    TokenExpires,
    KillWorker,
    KillHandler,
    /// It is resumed when another has its hub partitions.
    FreezeWorker,
    KillOperator,
    KillNode,
    /// From the API server alone.
    CutOffNode,
    ApiServerAway,
}

use Fault::*;

impl Fault {
    pub const PLANNED: [Self; 4] = [Outage, CircuitByHand, RollOut, Scale];
    pub const EDITS: [Self; 2] = [BadRelease, SwitchReceiver];
    /// These need no API server.
    pub const OF_AZURE: [Self; 11] = [
        BriefOutage,
        SlowOutage,
        HangingOutage,
        Flaky,
        HubDrops,
        HubDetaches,
        HubSilent,
        HubThrottled,
        StoreAway,
        StoreSlow,
        StoreLosesReplies,
    ];
    pub const OF_PODS: [Self; 5] = [TokenExpires, KillWorker, KillHandler, FreezeWorker, KillOperator];
    pub const OF_THE_CLUSTER: [Self; 3] = [KillNode, CutOffNode, ApiServerAway];
}

pub struct Stage {
    /// First, so that its workers stop while the proxies are still there.
    pub site: Site,
    hub: Proxy,
    pub store: Gateway,
    random: RefCell<fastrand::Rng>,
    /// The name of the last good release.
    release: RefCell<String>,
}

type Cure = Box<dyn FnOnce(&Stage)>;

fn cure(cure: impl FnOnce(&Stage) + 'static) -> Cure {
    Box::new(cure)
}

fn grants(host: &Value) -> usize {
    replicas(host).iter().map(|replica| items(&replica["grants"]).len()).sum()
}

impl Stage {
    pub fn new(site: Site, random: fastrand::Rng) -> Self {
        let (hub, store) = (Proxy::to(site.hub.address), Gateway::to(site.store.address()));
        let stage = Self { site, hub, store, random: random.into(), release: "first".to_owned().into() };
        stage.connect_with("");
        let circuit = json!({"failureThreshold": 40, "window": "5s", "recovery": {"after": "2s", "maxAfter": "4s"}});
        let service = json!({
            "activationMode": "ExclusiveProcess", "instanceCount": 3, "checkpoints": {"interval": "1s"},
            "delivery": {"retry": {"backoff": "50ms", "maxBackoff": "1s"}},
            "outputs": [manifests::output("next", json!({}))], "state": {},
        });
        stage.site.downstream.ledger().answer = Some(|events| merged(pass_on(events), &count(events)));
        stage.site.downstream.ledger().by_path = Some(releases::reply);
        stage.site.apply([
            stage.package(),
            object("Circuit", "orders", circuit),
            stage.site.service("orders", service),
        ]);
        stage.site.is_ready("orders");
        stage
    }

    /// For the faults that hang calls. A busy machine lets calls time out too, and their events rightly come again.
    pub fn shorten_the_timeout(&self) {
        self.site.patch("psvc/orders", json!({"delivery": {"timeout": "3s"}}));
    }

    fn package(&self) -> Value {
        releases::package(&self.site, &self.release.borrow())
    }

    fn connect_with(&self, more: &str) {
        let hub = connection_string(self.hub.address, KEY) + more;
        self.site.apply([azure(&hub, &self.site.store.through(self.store.address))]);
    }

    fn pick(&self, range: std::ops::Range<u64>) -> u64 {
        self.random.borrow_mut().u64(range)
    }

    /// How long a fault lasts is part of the fault.
    fn hold(&self) {
        std::thread::sleep(Duration::from_millis(self.pick(300..3000)));
    }

    /// An Activation of the first service that has hub partitions, after `act` has worked on its pod.
    fn victim(&self, act: impl Fn(&str) -> Option<()>) -> Value {
        let choice = self.pick(0..1000) as usize;
        let attempt = || {
            let reads = |host: &Value| grants(host) > 0 && host["spec"]["packageName"] == "shop";
            let hosts: Vec<_> = self.site.all("activations").into_iter().filter(reads).collect();
            let host = hosts.get(choice % hosts.len().max(1))?;
            act(&name(host)).map(|()| host.clone())
        };
        until("a pod that reads", attempt, Option::is_some).unwrap()
    }

    fn is_replaced(&self, host: &Value) {
        until_eq("its grants", 0, || grants(&self.site.get(&format!("activation/{}", name(host)))));
    }

    pub fn inject(&self, fault: Fault) -> Cure {
        let site = &self.site;
        let store = |health| {
            self.store.set(health);
            self.hold();
            self.store.set(Health::Well);
        };
        // Long enough for a batch to be split and for rounds to begin.
        let downstream = |reply: Reply, share: f64, millis: std::ops::Range<u64>| {
            let mut random = self.random.borrow_mut().fork();
            site.downstream.script(move |_| (random.f64() < share).then_some(reply));
            std::thread::sleep(Duration::from_millis(self.pick(millis)));
            site.downstream.script(|_| None);
        };
        match fault {
            SlowOutage => downstream(Reply::after(Duration::from_millis(500), 500), 1.0, 5000..12_000),
            HangingOutage => downstream(Reply::NEVER, 1.0, 20_000..45_000),
            Flaky => downstream(Reply::at_once(500), self.pick(5..61) as f64 / 100.0, 3000..10_000),
            Scale => {
                let now = site.get("psvc/orders")["spec"]["instanceCount"].as_u64().unwrap();
                site.patch("psvc/orders", json!({"instanceCount": 2 + (now - 2 + self.pick(1..3)) % 3}));
                self.hold();
            }
            RollOut => {
                self.release.replace(format!("good-{}", self.pick(0..u64::MAX)));
                site.apply([self.package()]);
                self.hold();
            }
            BadRelease => {
                // Unless the circuit is closed a release has no trial, and a new leader may have yet to open it.
                lease_renewals(2);
                site.circuit_is("orders", "Closed");
                let (flaw, _) = FLAWS[self.pick(0..FLAWS.len() as u64) as usize];
                println!("     the flaw is {flaw}");
                let bad = releases::release(site, flaw);
                site.says("orders", "Updated", "RolloutHalted", &bad);
                site.apply([self.package()]);
            }
            SwitchReceiver => {
                let is_direct = site.get("psvc/orders")["spec"]["inputs"][0]["eventHub"]["receiver"] == "Direct";
                let receiver = if is_direct { "Sdk" } else { "Direct" };
                println!("     the receiver is {receiver}");
                let input = manifests::input("orders", json!({"eventHub": {"receiver": receiver}}));
                site.patch("psvc/orders", json!({"inputs": [input]}));
                self.hold();
            }
            CircuitByHand => {
                site.penstock("circuit open orders").unwrap();
                self.hold();
                site.penstock("circuit close orders").unwrap();
            }
            Outage | BriefOutage => {
                site.downstream.ledger().outage = Some((500, "down"));
                if fault == Outage {
                    _ = site.circuit_is("orders", "Open")
                } else {
                    self.hold()
                }
                site.downstream.ledger().outage = None;
            }
            HubDrops => self.hub.cut(),
            HubDetaches => site.hub.process.signal(Signal::SIGUSR1),
            HubSilent => {
                self.hub.silence();
                self.hold();
            }
            HubThrottled => {
                self.hub.throttle(true);
                self.hold();
                self.hub.throttle(false);
            }
            StoreAway => store(Health::Away),
            StoreSlow => store(Health::Slow(Duration::from_millis(self.pick(500..15_000)))),
            StoreLosesReplies => store(Health::LosesReplies),
            TokenExpires => {
                let expires = jiff::Timestamp::now().as_second() + 2;
                self.connect_with(&signature(expires));
                self.hub.cut();
                let stalls = || site.kubectl("get activations -o jsonpath={..stall.message}");
                until("a refused token", stalls, |stalls| {
                    stalls.contains("expired") || stalls.contains("refuses the credentials")
                });
                self.connect_with("");
            }
            KillWorker | KillHandler => {
                let container = if fault == KillWorker { "penstock" } else { "handler" };
                self.victim(|pod| site.signal(pod, container, Signal::SIGKILL));
                self.hold();
            }
            FreezeWorker => {
                let pod = name(&self.victim(|pod| site.signal(pod, "penstock", Signal::SIGSTOP)));
                let frozen = std::time::Instant::now();
                site.kubectl(&format!("delete activation {pod} --ignore-not-found"));
                let claims = |writes: &[_]| super::record::claims_since(writes, frozen);
                until("a successor", || self.store.writes(claims), |claims| *claims > 0);
                self.hold();
                site.signal(&pod, "penstock", Signal::SIGCONT);
            }
            KillOperator => {
                let kill = || {
                    let leader = lease("holderIdentity");
                    signal("penstock", &leader, "operator", Signal::SIGKILL).map(|()| leader)
                };
                // The kubelet would wait longer before each restart.
                operator(&format!("delete pod {} --wait=false", until("a leader", kill, Option::is_some).unwrap()));
            }
            KillNode | CutOffNode => {
                let host = self.victim(|_| Some(()));
                let node = text(&host["spec"]["node"]).replace("node-", "");
                let [harm, undo] = if fault == KillNode { ["kill", "revive"] } else { ["unplug", "plug"] };
                machine(&format!("{harm} {node}"));
                return cure(move |stage| {
                    stage.is_replaced(&host);
                    stage.hold();
                    machine(&format!("{undo} {node}"));
                    operator("wait --for=condition=Ready nodes --all --timeout=100s");
                });
            }
            ApiServerAway => {
                machine("stop-api");
                return cure(|_| {
                    machine("start-api");
                    until("the API server", || kubectl("default", &["get", "psvc"], ""), Result::is_ok).unwrap();
                });
            }
        }
        cure(|_| {})
    }
}
