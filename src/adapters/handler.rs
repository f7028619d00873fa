//! The user's handler, over HTTP on loopback.

use std::{
    collections::BTreeSet,
    error::Error,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Uri,
    body::Incoming,
    header::{self, HeaderValue},
};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use jiff::Timestamp;
use serde_json::Value;
use thread_local::ThreadLocal;
use tokio::time::{Instant, timeout_at};

use super::{protocol, protocol::Answer, sockets};
use crate::{
    api::{Endpoint, Span},
    rules::delivery::{Answered, CallError, Outcome},
    worker::ports::{Batch, Handler},
};

/// How much of an answer is read to quote it.
const QUOTED: usize = 16 << 10;
/// One that has to be understood may be this much longer than twice its request.
const UNDERSTOOD: usize = 16 << 20;
/// A success counts only once it has ended, so this much of one is read and thrown away.
const HEARD_OUT: usize = 64 << 20;
/// Shorter than the keep-alive of common servers, whose closing of an idle connection would look like a crash.
const IDLE_CONNECTION: Duration = Duration::from_secs(1);

pub struct HttpHandler {
    threads: ThreadLocal<Local>,
    endpoint: Endpoint,
}

/// A connection is served by the thread that made it. Used from another, it costs two wakings for each call.
struct Local {
    client: Client<HttpConnector, Full<Bytes>>,
    /// The endpoint's path, and the `Host` header. Making them for each call slows small calls.
    uri: Option<Uri>,
    host: HeaderValue,
}

#[async_trait]
impl Handler for HttpHandler {
    async fn deliver(&self, batch: Batch<'_>, timeout: Span) -> Answered {
        match self.post(&self.endpoint.path, protocol::request(&self.endpoint, batch), timeout).await {
            Ok(answer) => protocol::answered(&self.endpoint, batch, &answer),
            Err(outcome) => outcome.into(),
        }
    }

    async fn announce(&self, message: &Value, timeout: Span) -> Outcome {
        let path = self.endpoint.lifecycle_path.as_deref().unwrap_or_default();
        match self.post(path, protocol::Request::json(message), timeout).await {
            Ok(answer) => answer.by_status(),
            Err(outcome) => outcome,
        }
    }

    async fn health(&self, timeout: Duration) -> Option<u16> {
        let check = self.endpoint.health.as_ref()?;
        let request = Request::get(format!("http://{}{}", address(check.port), check.path));
        let request = check.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let answer = tokio::time::timeout(timeout, self.local().client.request(request.body(Full::default()).ok()?));
        Some(answer.await.ok()?.ok()?.status().as_u16())
    }

    async fn is_listening(&self) -> bool {
        tokio::net::TcpStream::connect(address(self.endpoint.port)).await.is_ok()
    }

    fn listening_sockets(&self) -> BTreeSet<u64> {
        sockets::listening_on(self.endpoint.port)
    }
}

/// The handler is in the same pod.
fn address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl HttpHandler {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self { threads: ThreadLocal::new(), endpoint: endpoint.clone() }
    }

    fn local(&self) -> &Local {
        self.threads.get_or(|| {
            let mut connector = HttpConnector::new();
            connector.set_nodelay(true);
            let mut builder = Client::builder(TokioExecutor::new());
            let client = builder.pool_idle_timeout(IDLE_CONNECTION).pool_timer(TokioTimer::new()).build(connector);
            let host = HeaderValue::try_from(address(self.endpoint.port).to_string());
            Local { client, uri: self.uri(&self.endpoint.path), host: host.expect("an address is fit for a header") }
        })
    }

    fn uri(&self, path: &str) -> Option<Uri> {
        format!("http://{}{path}", address(self.endpoint.port)).try_into().ok()
    }

    /// Fails with the outcome of a call that has no whole answer.
    pub async fn post(&self, path: &str, request: protocol::Request, timeout: Span) -> Result<Answer, Outcome> {
        let protocol::Request { content_type, body, headers, trace } = request;
        let error = |message: String| CallError { status: None, message };
        let late = || Outcome::TimedOut(error(format!("no answer within {timeout}")));
        let lost = || Outcome::Lost(error("the connection ended in mid-call".to_owned()));
        let (deadline, longest) = (Instant::now() + timeout.get(), UNDERSTOOD + 2 * body.len());
        let local = self.local();
        let uri = if path == self.endpoint.path { local.uri.clone() } else { self.uri(path) };
        let mut request = Request::post(uri.ok_or(Outcome::NotListening)?)
            .header(header::CONTENT_TYPE, HeaderValue::from_static(content_type))
            .header(header::HOST, &local.host);
        if let Some(all) = request.headers_mut() {
            all.extend(headers);
        }
        if let Some(trace) = trace {
            request = trace.state.into_iter().fold(request.header("traceparent", trace.parent), |request, state| {
                request.header("tracestate", state)
            });
        }
        let Ok(request) = request.body(Full::from(body)) else { return Err(Outcome::NotListening) };
        let (head, body) = match timeout_at(deadline, local.client.request(request)).await {
            Ok(Ok(response)) => response.into_parts(),
            Ok(Err(cause)) if cause.is_connect() => {
                let wait = |shortage: &str| Outcome::Busy(error(shortage.to_owned()), None);
                return Err(sockets::shortage(&cause).map_or(Outcome::NotListening, wait));
            }
            Ok(Err(cause)) if cause.source().and_then(|e| e.downcast_ref()).is_some_and(hyper::Error::is_parse) => {
                return Err(Outcome::Failed(error("the answer is not HTTP/1".to_owned())));
            }
            Ok(Err(_)) => return Err(lost()),
            Err(_) => return Err(late()),
        };
        let content_types = head.headers.get_all(header::CONTENT_TYPE).iter().filter_map(|value| value.to_str().ok());
        let is_penstocks = head.status.is_success() && content_types.into_iter().any(protocol::is_own_answer_type);
        let (limit, most) = match head.status.is_success() {
            true if is_penstocks || protocol::of(&self.endpoint).reads_answers() => (longest, longest),
            true => (QUOTED, HEARD_OUT),
            false => (QUOTED, QUOTED),
        };
        let mut text = Vec::new();
        match timeout_at(deadline, read(body, &mut text, limit, most)).await {
            // A handler may send its status before it has done the work.
            Err(_) if head.status.is_success() => Err(late()),
            Ok(Err(_)) if head.status.is_success() => Err(lost()),
            Ok(Ok(false)) if head.status.is_success() => {
                Err(Outcome::Failed(error(format!("the answer is longer than {} MiB", most >> 20))))
            }
            _ => {
                let asked = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
                let retry_after = asked.and_then(|value| retry_after(value, Timestamp::now()));
                Ok(Answer { status: head.status.as_u16(), body: text, is_penstocks, retry_after })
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

    #[cfg(target_os = "linux")]
    #[test]
    fn a_lost_connection_closes_all_only_if_the_socket_is_new() {
        use crate::{
            api::Partition,
            worker::call::{Presence, Subject},
        };

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let endpoint = serde_json::json!({"serviceType": "t", "codePackage": "c", "port": address.port(), "path": "/"});
        let presence = Presence::new(std::sync::Arc::new(HttpHandler::new(&serde_json::from_value(endpoint).unwrap())));
        let subject = Subject { grant: None, partition: Partition::named("0") };
        presence.opened(subject.clone(), presence.open().1);
        presence.doubt();
        assert!(presence.is_open(&subject));

        drop(listener);
        let _again = std::net::TcpListener::bind(address).unwrap();
        presence.doubt();
        assert!(!presence.is_open(&subject));
    }
}
