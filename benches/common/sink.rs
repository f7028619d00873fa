//! A store that takes dead letters at no cost, because Azurite needs a core for some 360 a second.

use std::net::SocketAddr;

use axum::{
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio_util::task::AbortOnDropHandle;

use super::support::{RUNTIME, local::LOOPBACK};

const DATE: &str = "Thu, 01 Jan 2026 00:00:00 GMT";

pub struct Sink {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Sink {
    /// Every other request goes on to Azurite.
    pub fn before(azurite: SocketAddr) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind((LOOPBACK, 0))).unwrap();
        let (address, client) = (listener.local_addr().unwrap(), Client::builder(TokioExecutor::new()).build_http());
        let answer = async move |mut request: Request| {
            if request.uri().path().contains("deadletter") {
                axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
                return created();
            }
            *request.uri_mut() = format!("http://{azurite}{}", request.uri()).parse().unwrap();
            client.request(request).await.unwrap().into_response()
        };
        let serve = axum::serve(listener, axum::Router::new().fallback(answer));
        Self { address, _task: AbortOnDropHandle::new(RUNTIME.spawn(serve.into_future())) }
    }
}

fn created() -> Response {
    let headers = [
        ("etag", "\"1\""),
        ("date", DATE),
        ("last-modified", DATE),
        ("x-ms-request-id", "00000000-0000-0000-0000-000000000000"),
        ("x-ms-request-server-encrypted", "true"),
    ];
    (StatusCode::CREATED, headers).into_response()
}
