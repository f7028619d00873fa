//! Candidates, against a stand-in for the API server that keeps one lease.

use axum::{
    Json, Router,
    body::Bytes,
    http::{Method, StatusCode},
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use serde_json::{Value, json};

use super::*;
use crate::operator::metrics;

#[derive(Default)]
struct Server {
    lease: Option<Value>,
    writes: u64,
}

impl Server {
    fn answer(&mut self, method: &Method, body: &[u8]) -> (StatusCode, Json<Value>) {
        if method != Method::GET {
            let mut new: Value = serde_json::from_slice(body).unwrap();
            let version = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
            if self.lease.as_ref().map(version).unwrap_or_default() != version(&new) {
                return refusal(StatusCode::CONFLICT, "Conflict");
            }
            self.writes += 1;
            new["metadata"]["resourceVersion"] = json!(self.writes.to_string());
            self.lease = Some(new);
        }
        self.lease.clone().map_or(refusal(StatusCode::NOT_FOUND, "NotFound"), |lease| (StatusCode::OK, Json(lease)))
    }
}

fn refusal(code: StatusCode, reason: &str) -> (StatusCode, Json<Value>) {
    (code, Json(json!({"code": code.as_u16(), "reason": reason})))
}

/// For a request that is sent in that second: the seconds until its answer, or nothing if it is refused.
type Weather = fn(u64) -> Option<u64>;

const FAIR: Weather = |_| Some(0);

fn candidate(server: &Arc<Mutex<Server>>, identity: &'static str, weather: Weather) -> Candidate<'static> {
    let (server, start) = (server.clone(), Instant::now());
    let answer = move |method: Method, body: Bytes| async move {
        let Some(seconds) = weather(start.elapsed().as_secs()) else {
            return refusal(StatusCode::FORBIDDEN, "Forbidden");
        };
        sleep(Duration::from_secs(seconds)).await;
        server.lock().answer(&method, &body)
    };
    Candidate::new(Client::new(Router::new().fallback(answer), "penstock"), "penstock", identity)
}

/// Runs the candidate for a minute. Returns the seconds in which it worked, and whether it was deposed.
async fn minute_of(candidate: &Candidate<'_>) -> (Vec<u64>, bool) {
    let (start, mut seconds) = (Instant::now(), Vec::new());
    let work = async {
        loop {
            seconds.push(start.elapsed().as_secs());
            sleep(Duration::from_secs(1)).await;
        }
    };
    let end = timeout(Duration::from_millis(59_500), candidate.while_leading(&CancellationToken::new(), work)).await;
    (seconds, matches!(end, Ok(Err(Error::Deposed))))
}

async fn alone(weather: Weather) -> Vec<u64> {
    minute_of(&candidate(&Arc::default(), "a", weather)).await.0
}

#[tokio::test(start_paused = true)]
async fn work_stands_still_from_ten_seconds_after_a_renewal_until_the_next() {
    let worked = alone(|second| (!(1..30).contains(&second)).then_some(0)).await;
    assert_eq!(worked, Vec::from_iter((0..10).chain(30..60)));
}

#[tokio::test(start_paused = true)]
async fn neither_a_slow_api_server_nor_one_request_that_hangs_stops_the_work() {
    assert_eq!(alone(|_| Some(3)).await, Vec::from_iter(6..60));
    assert_eq!(alone(|second| Some(if second == 5 { 3600 } else { 0 })).await, Vec::from_iter(0..60));
}

/// The minutes of a leader and of a standby that starts just after it.
async fn pair(server: &Arc<Mutex<Server>>, leaders: Weather) -> [(Vec<u64>, bool); 2] {
    let (leader, standby) = (candidate(server, "a", leaders), candidate(server, "b", FAIR));
    let later = async {
        sleep(Duration::from_millis(100)).await;
        minute_of(&standby).await
    };
    tokio::join!(minute_of(&leader), later).into()
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_before_its_successor_starts_and_gives_way_when_it_is_back() {
    let minutes = pair(&Arc::default(), |second| (!(1..30).contains(&second)).then_some(0)).await;
    assert_eq!(minutes, [(Vec::from_iter(0..10), true), (Vec::from_iter(15..60), false)]);
}

#[tokio::test(start_paused = true)]
async fn deleting_the_lease_makes_no_second_leader() {
    let server = Arc::default();
    let (minutes, ()) = tokio::join!(pair(&server, FAIR), async {
        sleep(Duration::from_secs(6)).await;
        server.lock().lease = None;
    });
    assert_eq!(minutes, [(Vec::from_iter(0..60), false), (Vec::new(), false)]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_stands_still_does_not_report_that_it_leads() {
    let leader = candidate(&Arc::default(), "a", |second| (!(1..30).contains(&second)).then_some(0));
    let (started, caches, queues, lags) = Default::default();
    let context = metrics::Context { trust: leader.trust.clone(), started, caches, queues, lags };
    context.started.cancel();
    let scrape_after = async |seconds| {
        sleep(Duration::from_secs(seconds)).await;
        let (mut registry, mut text) = (Registry::default(), String::new());
        metrics::collect(&context, &mut registry);
        encode(&mut text, &registry).unwrap();
        let gauge = text.lines().find(|line| line.starts_with("operator_leader")).unwrap();
        (gauge.ends_with(" 1"), text.contains("reconciles"))
    };
    let (_, scrapes) = tokio::join!(minute_of(&leader), futures::future::join_all([9, 11, 31].map(scrape_after)));
    assert_eq!(scrapes, [(true, true), (false, false), (true, true)]);
}
