//! Asking a handler whether its downstream is well.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::Request;
use hyper_util::client::legacy::{Client, connect::HttpConnector};

use crate::api::HealthCheck;

const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// The status of its answer, if it gives one in time.
pub async fn ask(client: &Client<HttpConnector, Full<Bytes>>, check: &HealthCheck, timeout: Duration) -> Option<u16> {
    let request = Request::get(format!("http://127.0.0.1:{}{}", check.port, check.path));
    let request = check.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
    let answer = tokio::time::timeout(timeout.min(LONGEST_WAIT), client.request(request.body(Full::default()).ok()?));
    Some(answer.await.ok()?.ok()?.status().as_u16())
}

/// What to say of that answer, unless it is a pass.
pub fn complaint(check: &HealthCheck, status: Option<u16>) -> Option<String> {
    let name = if check.is_readiness_probe { "readiness probe" } else { "health check" };
    let path = check.path.split('?').next().unwrap_or_default();
    match status {
        Some(status) if check.passes(status) => None,
        Some(status) => Some(format!("the handler's {name} {path} answers {status}")),
        None => Some(format!("the handler's {name} {path} does not answer on 127.0.0.1:{}", check.port)),
    }
}
