//! What stands behind the handler, or in for it: it answers as it is told, and keeps a ledger.
//!
//! An event with `"answer": 400` gets that status, and one with `"answer": "never"` none.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    extract::{ConnectInfo, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use parking_lot::{Mutex, MutexGuard};
use tokio_util::task::AbortOnDropHandle;

use super::{RUNTIME, Value, items, json, text, until};

pub const ANSWER: &str = "application/vnd.penstock.answer+json";

/// An answer that emits each order to the output `next`.
pub fn pass_on(events: &[Value]) -> Value {
    let emit = |event: &Value| json!({"output": "next", "for": event["id"], "key": event["data"]["customer"], "data": event["data"]});
    json!({"emit": events.iter().map(emit).collect::<Value>()})
}

/// An answer whose state is how many events each key has had.
pub fn count(events: &[Value]) -> Value {
    let mut state = json!({});
    for event in events.iter().filter(|event| event["type"] == "dev.penstock.event") {
        let count = &mut state[text(&event["key"])];
        *count = json!(count.as_u64().or_else(|| event["state"].as_str()?.parse().ok()).unwrap_or(0) + 1);
    }
    json!({"state": state})
}

#[derive(Clone, Debug)]
pub struct Call {
    pub time: Instant,
    pub from: IpAddr,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
    pub status: u16,
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

#[derive(Clone, Copy)]
pub struct Reply {
    pub status: u16,
    pub message: &'static str,
    pub delay: Duration,
}

impl Reply {
    /// The ledger has it with the status 0.
    pub const NEVER: Self = Self::after(Duration::MAX, 0);

    pub const fn after(delay: Duration, status: u16) -> Self {
        Self { status, message: "", delay }
    }

    pub const fn at_once(status: u16) -> Self {
        Self::after(Duration::ZERO, status)
    }
}

type Script = Box<dyn FnMut(&Value) -> Option<Reply> + Send>;

#[derive(Default)]
pub struct Ledger {
    script: Option<Script>,
    /// By the path that a handler calls: what it gets in place of any other reply.
    pub by_path: Option<fn(&str, &Value) -> Option<Reply>>,
    /// The answer to every call that `by_path` and the script leave alone.
    pub outage: Option<(u16, &'static str)>,
    /// Events' own answers are ignored.
    pub cured: bool,
    pub delay: Duration,
    /// What a success answers to the call's events, as Penstock's own answer.
    pub answer: Option<fn(&[Value]) -> Value>,
    pub calls: Vec<Call>,
    in_flight: usize,
    pub most_in_flight: usize,
}

pub struct Downstream {
    pub address: SocketAddr,
    ledger: Arc<Mutex<Ledger>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

async fn answer(
    State(ledger): State<Arc<Mutex<Ledger>>>,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let (reply, own_answer) = {
        let ledger = &mut *ledger.lock();
        ledger.in_flight += 1;
        ledger.most_in_flight = ledger.most_in_flight.max(ledger.in_flight);
        let own = items(&body).iter().find_map(|event| event["data"].get("answer")).filter(|_| !ledger.cured);
        let delay = ledger.delay;
        let plain = |status, message| Reply { status, message, delay };
        let scripted = ledger.by_path.and_then(|reply| reply(uri.path(), &body));
        let reply = match (scripted.or_else(|| ledger.script.as_mut()?(&body)), ledger.outage, own) {
            (Some(reply), ..) => reply,
            (None, Some((status, message)), _) => plain(status, message),
            (None, None, Some(Value::Number(status))) => plain(status.as_u64().unwrap() as u16, "poison"),
            (None, None, Some(_)) => Reply::NEVER,
            (None, None, None) => plain(200, ""),
        };
        let (time, path) = (Instant::now(), uri.path().to_owned());
        let own_answer = ledger.answer.filter(|_| reply.status == 200).map(|answer| answer(items(&body)));
        ledger.calls.push(Call { time, from: from.ip(), path, headers, body, status: reply.status });
        (reply, own_answer)
    };
    tokio::time::sleep(reply.delay).await;
    ledger.lock().in_flight -= 1;
    match own_answer {
        Some(answer) => ([("content-type", ANSWER)], answer.to_string()).into_response(),
        None => (StatusCode::from_u16(reply.status).unwrap(), reply.message).into_response(),
    }
}

impl Downstream {
    pub fn start(host: &str) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind((host, 0))).unwrap();
        let (address, ledger) = (listener.local_addr().unwrap(), Arc::<Mutex<Ledger>>::default());
        let routes =
            Router::new().fallback(answer).layer(axum::extract::DefaultBodyLimit::disable()).with_state(ledger.clone());
        Self {
            address,
            ledger,
            _task: AbortOnDropHandle::new(RUNTIME.spawn(
                axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).into_future(),
            )),
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// It is given each call's body, and its reply comes before any but that of `by_path`.
    pub fn script(&self, script: impl FnMut(&Value) -> Option<Reply> + Send + 'static) {
        self.ledger().script = Some(Box::new(script));
    }

    fn each_handled<T>(&self, pick: impl Fn(&Value) -> T) -> Vec<T> {
        self.ledger()
            .calls
            .iter()
            .filter(|call| call.status == 200)
            .flat_map(|call| items(&call.body))
            .map(pick)
            .collect()
    }

    /// The events that were answered with success, repeats included.
    pub fn handled(&self) -> Vec<Value> {
        self.each_handled(Value::clone)
    }

    pub fn numbers(&self) -> Vec<usize> {
        self.each_handled(|event| event["data"]["n"].as_u64().unwrap() as usize)
    }

    pub fn failed_calls(&self) -> usize {
        self.ledger().calls.iter().filter(|call| call.status != 200).count()
    }

    /// The pods that have handled events.
    pub fn pods(&self) -> BTreeSet<String> {
        let ledger = self.ledger();
        let calls = ledger.calls.iter().filter(|call| call.status == 200 && call.body.is_array());
        calls.map(|call| call.header("x-pod").to_owned()).collect()
    }

    #[track_caller]
    pub fn gets_at_least(&self, count: usize) {
        until(&format!("{count} events"), || self.numbers().len(), |handled| *handled >= count);
    }

    /// Waits for exactly these events, and checks that none first came after a later one of its `scope`.
    #[track_caller]
    pub fn gets_by(&self, scope: &str, numbers: impl IntoIterator<Item = usize>) {
        let wanted: BTreeSet<_> = numbers.into_iter().collect();
        let missing = || wanted.difference(&self.numbers().into_iter().collect()).copied().collect::<Vec<_>>();
        until("no event to be missing", missing, Vec::is_empty);
        assert_eq!(self.numbers().into_iter().find(|n| !wanted.contains(n)), None, "an event came that should not");

        let (mut seen, mut highest) = (BTreeSet::new(), BTreeMap::new());
        let place = |event: &Value| (text(&event[scope]), text(&event["sequencenumber"]).parse::<i64>().unwrap());
        for (lane, sequence) in self.each_handled(place).into_iter().filter(|place| seen.insert(place.clone())) {
            let before = highest.insert(lane.clone(), sequence);
            assert!(before < Some(sequence), "in {scope} {lane}, event {sequence} came after {before:?}");
        }
    }

    #[track_caller]
    pub fn gets(&self, numbers: impl IntoIterator<Item = usize>) {
        self.gets_by("partitionid", numbers);
    }

    /// Exactly these events have come, and within each hub partition their last deliveries are in order.
    #[track_caller]
    pub fn gets_last_in_order(&self, numbers: impl IntoIterator<Item = usize>) {
        assert_eq!(self.numbers().into_iter().collect::<BTreeSet<_>>(), numbers.into_iter().collect());
        let (mut seen, mut lowest) = (BTreeSet::new(), BTreeMap::new());
        let place =
            |event: &Value| (text(&event["partitionid"]), text(&event["sequencenumber"]).parse::<i64>().unwrap());
        for (partition, sequence) in self.each_handled(place).into_iter().rev().filter(|it| seen.insert(it.clone())) {
            let after = lowest.insert(partition, sequence);
            assert!(after.is_none_or(|after| sequence < after), "event {sequence} last came before {after:?}");
        }
    }

    #[track_caller]
    pub fn gets_once(&self, numbers: impl IntoIterator<Item = usize> + Clone) {
        self.gets(numbers.clone());
        assert_eq!(self.numbers().len(), numbers.into_iter().count(), "events were repeated");
    }
}
