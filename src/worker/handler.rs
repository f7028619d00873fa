//! Calling the user's handler on loopback.

use std::{error::Error, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, body::Incoming, header};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use jiff::Timestamp;
use tokio::{
    sync::{Mutex, RwLock},
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    health,
    metrics::Meter,
    presence::{Presence, Subject},
};
use crate::{
    adapters::{protocol, protocol::Answer},
    api::{Endpoint, Protocol, Span},
    rules::delivery::{CallEnd, CallError, Outcome},
};

/// How much of an answer is read: to quote it, or where it has to be understood.
const QUOTED: usize = 16 << 10;
const UNDERSTOOD: usize = 2 << 20;
/// A success counts only once it has ended, so this much of one is read and thrown away.
const HEARD_OUT: usize = 64 << 20;
/// Shorter than the keep-alive of common servers, whose closing of an idle connection would look like a crash.
const IDLE_CONNECTION: Duration = Duration::from_secs(1);
/// A dying process may still accept a connection. Without this pause the next event would take the blame.
const TIME_TO_DIE: Duration = Duration::from_millis(250);

/// Held for reading by every call to a code package, and for writing by a call that must be alone.
pub type Gate = Arc<RwLock<()>>;

pub struct Handler {
    client: Client<HttpConnector, Full<Bytes>>,
    pub endpoint: Endpoint,
    /// What the handler has been told that it hosts, if it wants to be told.
    pub presence: Option<Presence>,
    pub meter: Meter,
    gate: Gate,
    /// The queue in which a probe's calls wait, so that hub partitions take turns.
    probe_turn: Mutex<()>,
}

#[derive(Clone, Copy)]
pub struct Manner {
    pub timeout: Span,
    pub alone: bool,
    pub probe: bool,
    pub is_suspect: bool,
}

impl Handler {
    pub fn new(endpoint: &Endpoint, gate: Gate, meter: Meter) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut builder = Client::builder(TokioExecutor::new());
        let client = builder.pool_idle_timeout(IDLE_CONNECTION).pool_timer(TokioTimer::new()).build(connector);
        let presence = endpoint.lifecycle_path.as_ref().map(|_| Presence::new(endpoint.port));
        Self { client, endpoint: endpoint.clone(), presence, meter, gate, probe_turn: Mutex::new(()) }
    }

    /// Returns `None` if `stop` came before the call's turn. A call that has begun is seen through.
    pub async fn call(
        &self,
        request: protocol::Request,
        manner: Manner,
        subjects: &[Subject],
        stop: &CancellationToken,
    ) -> Option<CallEnd> {
        let turn = async {
            let probe = if manner.probe { Some(self.probe_turn.lock().await) } else { None };
            match manner.alone {
                true => (probe, None, Some(self.gate.write().await)),
                false => (probe, Some(self.gate.read().await), None),
            }
        };
        let _turn = stop.run_until_cancelled(turn).await.filter(|_| !stop.is_cancelled())?;
        if self.presence.as_ref().is_some_and(|presence| !subjects.iter().all(|subject| presence.is_open(subject))) {
            return Some(Outcome::NotListening.into());
        }
        // An event that hangs or kills the handler silences its health check too, and would never get a strike.
        let health_before = if manner.is_suspect { self.ask_health(manner.timeout, stop).await } else { None };
        if stop.is_cancelled() {
            return None;
        }
        let (events, start) = (request.events, Instant::now());
        let outcome = self.post(&self.endpoint.path, request, manner.timeout).await;
        let took = start.elapsed();
        self.meter.call(&outcome, events, took);
        if let (Some(presence), Outcome::Lost(_) | Outcome::NotListening) = (&self.presence, &outcome) {
            presence.doubt();
        }
        if matches!(outcome, Outcome::Lost(_)) {
            sleep(TIME_TO_DIE).await;
        }
        let mut unhealthy = None;
        let has_failed = matches!(outcome, Outcome::Failed(_) | Outcome::TimedOut(_) | Outcome::Lost(_));
        if let Some(check) = self.endpoint.health.as_ref().filter(|_| has_failed && events == 1) {
            let may_be_silenced = !matches!(outcome, Outcome::Failed(_));
            let status = self.ask_health(manner.timeout, stop).await.or(health_before.filter(|_| may_be_silenced));
            unhealthy = health::complaint(check, status);
        }
        Some(CallEnd { outcome, took, unhealthy })
    }

    async fn ask_health(&self, timeout: Span, stop: &CancellationToken) -> Option<u16> {
        stop.run_until_cancelled(health::ask(&self.client, self.endpoint.health.as_ref()?, timeout.get())).await?
    }

    pub async fn post(&self, path: &str, request: protocol::Request, timeout: Span) -> Outcome {
        let protocol::Request { content_type, body, trace, events } = request;
        let error = |message: String| CallError { status: None, message };
        let late = || Outcome::TimedOut(error(format!("no answer within {timeout}")));
        let lost = || Outcome::Lost(error("the connection ended in mid-call".to_owned()));
        let deadline = Instant::now() + timeout.get();
        let mut request = Request::post(format!("http://127.0.0.1:{}{path}", self.endpoint.port))
            .header(header::CONTENT_TYPE, content_type);
        if let Some(trace) = trace {
            request = trace.state.into_iter().fold(request.header("traceparent", trace.parent), |request, state| {
                request.header("tracestate", state)
            });
        }
        let Ok(request) = request.body(Full::from(body)) else { return Outcome::NotListening };
        let (head, body) = match timeout_at(deadline, self.client.request(request)).await {
            Ok(Ok(response)) => response.into_parts(),
            Ok(Err(cause)) if cause.is_connect() => return Outcome::NotListening,
            Ok(Err(cause)) if cause.source().and_then(|e| e.downcast_ref()).is_some_and(hyper::Error::is_parse) => {
                return Outcome::Failed(error("the answer is not HTTP/1".to_owned()));
            }
            Ok(Err(_)) => return lost(),
            Err(_) => return late(),
        };
        let is_plain = self.endpoint.dialect.protocol == Protocol::CloudEvents || !head.status.is_success();
        let (mut text, limit) = (Vec::new(), if is_plain { QUOTED } else { UNDERSTOOD });
        let most = if head.status.is_success() { HEARD_OUT } else { limit };
        match timeout_at(deadline, read(body, &mut text, limit, most)).await {
            // A handler may send its status before it has done the work.
            Err(_) if head.status.is_success() => late(),
            Ok(Err(_)) if head.status.is_success() => lost(),
            Ok(Ok(false)) if head.status.is_success() => {
                Outcome::Failed(error(format!("the answer is longer than {} MiB", HEARD_OUT >> 20)))
            }
            _ => {
                let asked = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
                let retry_after = asked.and_then(|value| retry_after(value, Timestamp::now()));
                let answer =
                    Answer { status: head.status.as_u16(), cut_short: text.len() >= limit, body: text, retry_after };
                protocol::outcome(&self.endpoint, events, &answer)
            }
        }
    }
}

/// Keeps about `limit` bytes, and returns whether the body ended within `most`.
async fn read(mut body: Incoming, text: &mut Vec<u8>, limit: usize, most: usize) -> Result<bool, hyper::Error> {
    let mut length = 0;
    while length < most {
        let Some(frame) = body.frame().await else { return Ok(true) };
        let data = frame?.into_data().unwrap_or_default();
        if length < limit {
            text.extend_from_slice(&data);
        }
        length += data.len();
    }
    Ok(false)
}

/// Seconds, or an HTTP date.
fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    match value.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => now.duration_until(jiff::fmt::rfc2822::parse(value).ok()?.timestamp()).try_into().ok(),
    }
}

pub async fn until_listening(port: u16) {
    let mut wait = Duration::from_millis(20);
    while tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_err() {
        sleep(wait).await;
        wait = (wait * 2).min(Duration::from_millis(250));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-01-02T03:04:05Z".parse().unwrap();
        for (value, millis) in [
            ("120", Some(120_000)),
            ("0.5", Some(500)),
            ("Fri, 02 Jan 2026 03:04:15 GMT", Some(10_000)),
            ("Fri, 02 Jan 2026 03:04:00 GMT", None),
            ("-1", None),
            ("1e400", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(value, now), millis.map(Duration::from_millis), "{value}");
        }
    }
}
