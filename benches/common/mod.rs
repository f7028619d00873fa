//! What the benchmarks share: a handler that only keeps count, and the figures of a process.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod sink;
#[path = "../../tests/e2e/support/mod.rs"]
pub mod support;

use std::{
    borrow::Cow,
    collections::BTreeMap,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{body::Bytes, response::IntoResponse};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::value::RawValue;
use support::{
    RUNTIME, Value,
    downstream::ANSWER,
    hub::Hub,
    json,
    local::{LOOPBACK, Rig},
    manifests, median,
    process::Daemon,
};
use tokio_util::task::AbortOnDropHandle;

/// How many times each measure is taken.
pub fn runs() -> usize {
    std::env::var("RUNS").map_or(5, |runs| runs.parse().unwrap())
}

/// Runs those that have `FILTER` in their names.
pub fn run_parts(parts: &[(&str, fn())]) {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    println!("medians of {}", runs());
    for (_, part) in parts.iter().filter(|(name, _)| name.contains(&std::env::var("FILTER").unwrap_or_default())) {
        println!();
        part();
    }
}

pub const RECEIVERS: [&str; 2] = ["Sdk", "Direct"];

/// The part of a service's spec that chooses the receiver.
pub fn receiving(receiver: &str) -> Value {
    json!({"inputs": [manifests::input("billing", json!({"eventHub": {"receiver": receiver}}))]})
}

/// The median and the 99th percentile, in milliseconds.
pub fn percentiles(mut delays: Vec<Duration>) -> [f64; 2] {
    delays.sort_unstable();
    [50, 99].map(|percent| delays[delays.len() * percent / 100].as_secs_f64() * 1000.0)
}

/// Takes each case in turn, so that a change in the machine's speed falls on all alike, and gives their medians.
pub fn medians<C, const N: usize>(cases: &[C], mut measure: impl FnMut(&C) -> [f64; N]) -> Vec<[f64; N]> {
    let rounds: Vec<Vec<_>> = (0..runs()).map(|_| cases.iter().map(&mut measure).collect()).collect();
    let of = |case: usize| std::array::from_fn(|figure| median(rounds.iter().map(|round| round[case][figure])));
    (0..cases.len()).map(of).collect()
}

/// Of all its threads, in user and kernel mode.
pub fn cpu_seconds(process: u32) -> f64 {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(process as i32)).unwrap();
    Duration::from(clock.now().unwrap()).as_secs_f64()
}

/// The most that has been resident in MiB: without the program's own file, which processes share, and with it.
pub fn peak_mib(process: u32) -> [f64; 2] {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let mib =
        |name| status.split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0;
    [mib("VmHWM:") - mib("RssFile:"), mib("VmHWM:")]
}

/// A hub that forgets nothing.
pub fn hub(partitions: usize, flags: &[&str]) -> Hub {
    let name = format!("orders:{partitions}");
    Hub::start(LOOPBACK, &[&["--hub", &name, "--retain-bytes=4000000000", "--retain-events=10000000"], flags].concat())
}

pub fn fill(hub: &Hub, partitions: usize, events: usize, event: impl Fn(usize) -> Value) {
    (0..partitions).for_each(|partition| hub.send_to(partition, (partition..events).step_by(partitions).map(&event)));
}

/// About 1 KB.
pub fn order(n: usize) -> Value {
    let line = |line: usize| json!({"sku": format!("sku-{:06}", (n + line) % 999_983), "quantity": line + 1, "price": 12.5, "note": "x".repeat(60)});
    json!({"n": n, "key": n % 1000, "currency": "EUR", "lines": (0..8).map(line).collect::<Value>()})
}

#[derive(Default)]
pub struct Tally {
    seen: Vec<bool>,
    /// Events of different numbers.
    pub count: usize,
    pub repeats: usize,
    /// From the hub to the handler, for each event.
    pub delays: Vec<Duration>,
}

#[derive(Deserialize)]
struct Delivered<'a> {
    enqueuedtime: Timestamp,
    key: Option<&'a str>,
    #[serde(borrow)]
    state: Option<Cow<'a, str>>,
    data: Numbered,
}

#[derive(Deserialize)]
struct Numbered {
    n: usize,
}

#[derive(Deserialize)]
struct Whole<'a> {
    id: &'a str,
    #[serde(borrow)]
    data: &'a RawValue,
}

fn emit_all(body: &[u8], events: &[Delivered<'_>]) -> String {
    let entry = |(Whole { id, data }, event): (Whole<'_>, &Delivered<'_>)| {
        format!(r#"{{"output":"next","for":"{id}","key":"{}","data":{data}}}"#, event.data.n % 1000)
    };
    let entries: Vec<_> = serde_json::from_slice::<Vec<_>>(body).unwrap().into_iter().zip(events).map(entry).collect();
    format!(r#"{{"emit":[{}]}}"#, entries.join(","))
}

/// Each key's count, and so many spaces.
fn count_all(events: &[Delivered<'_>], padding: usize) -> String {
    let mut counts = BTreeMap::new();
    for Delivered { key, state, .. } in events {
        let before = || state.as_ref().map_or(0, |text| text.trim_matches(['"', ' ']).parse::<u64>().unwrap());
        *counts.entry(key.unwrap()).or_insert_with(before) += 1;
    }
    let entries: Vec<_> = counts.iter().map(|(key, count)| format!(r#""{key}":"{count}{:padding$}""#, "")).collect();
    format!(r#"{{"state":{{{}}}}}"#, entries.join(","))
}

#[derive(Clone, Copy)]
enum Answer {
    Nothing,
    Emit,
    Count { padding: usize },
}

pub struct Counter {
    pub address: SocketAddr,
    tally: Arc<Mutex<Tally>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Counter {
    /// It takes `work` over each event of a call.
    pub fn start(work: Duration) -> Self {
        Self::answering(work, Answer::Nothing)
    }

    /// It emits each event to the output `next`, with one of 1,000 keys.
    pub fn emitting() -> Self {
        Self::answering(Duration::ZERO, Answer::Emit)
    }

    /// It counts each key's events in its state, which takes `padding` bytes more.
    pub fn counting(padding: usize) -> Self {
        Self::answering(Duration::ZERO, Answer::Count { padding })
    }

    fn answering(work: Duration, answer: Answer) -> Self {
        let (listener, tally) =
            (RUNTIME.block_on(tokio::net::TcpListener::bind((LOOPBACK, 0))).unwrap(), Arc::<Mutex<Tally>>::default());
        let (address, shared) = (listener.local_addr().unwrap(), tally.clone());
        let handler = async move |body: Bytes| {
            let (now, events) = (Timestamp::now(), serde_json::from_slice::<Vec<Delivered<'_>>>(&body).unwrap());
            if !work.is_zero() {
                tokio::time::sleep(work * events.len() as u32).await;
            }
            let answer = match answer {
                Answer::Nothing => None,
                Answer::Emit => Some(emit_all(&body, &events)),
                Answer::Count { padding } => Some(count_all(&events, padding)),
            };
            let answer = answer.map(|text| ([("content-type", ANSWER)], text));
            let tally = &mut *shared.lock();
            for Delivered { enqueuedtime, data: Numbered { n }, .. } in events {
                tally.seen.resize(tally.seen.len().max(n + 1), false);
                *if std::mem::replace(&mut tally.seen[n], true) { &mut tally.repeats } else { &mut tally.count } += 1;
                tally.delays.push(now.duration_since(enqueuedtime).unsigned_abs());
            }
            answer.map_or(().into_response(), IntoResponse::into_response)
        };
        let routes = axum::Router::new().fallback(handler).layer(axum::extract::DefaultBodyLimit::disable());
        Self {
            address,
            tally,
            _task: AbortOnDropHandle::new(RUNTIME.spawn(axum::serve(listener, routes).into_future())),
        }
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
    }

    /// Returns how many there are by then.
    pub fn reaches(&self, count: usize) -> usize {
        let start = Instant::now();
        while self.tally().count < count {
            assert!(start.elapsed() < Duration::from_secs(90), "{} of {count} events came", self.tally().count);
            std::thread::sleep(Duration::from_millis(2));
        }
        self.tally().count
    }

    /// Events a second, and events for each CPU second of `consumer`, from its first delivery to its last.
    pub fn rates(&self, consumer: &Daemon, events: usize) -> [f64; 2] {
        let (first, start, cpu) = (self.reaches(1), Instant::now(), cpu_seconds(consumer.id()));
        assert_eq!(self.reaches(events), events);
        [start.elapsed().as_secs_f64(), cpu_seconds(consumer.id()) - cpu].map(|time| (events - first) as f64 / time)
    }

    /// For `penstock run` with this as its handler.
    pub fn rig(&self, hub: &Hub) -> Rig {
        self.rig_at(&hub.connection())
    }

    pub fn rig_at(&self, connection: &str) -> Rig {
        let mut rig = Rig::new(connection);
        rig.package = manifests::package("shop", [manifests::code("handler", self.address.port(), "")]);
        rig
    }
}
