//! An HTTP proxy before the blob store, which records the writes that were applied and can fail as a store does.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Method, Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::RUNTIME;

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Well,
    Away,
    /// A request waits this long, and is then applied even if its client has gone.
    Slow(Duration),
    LosesReplies,
}

pub struct Write {
    pub time: Instant,
    pub from: IpAddr,
    pub path: String,
    pub headers: HeaderMap,
}

struct Shared {
    store: SocketAddr,
    client: Client<HttpConnector, Full<Bytes>>,
    health: Mutex<Health>,
    /// Held during a write, so that they are recorded in the store's own order.
    writes: tokio::sync::Mutex<Vec<Write>>,
}

pub struct Gateway {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

async fn pass_on(shared: Arc<Shared>, from: IpAddr, request: Request<Incoming>) -> Result<Response<Incoming>, Error> {
    let ((mut head, body), health) = (request.into_parts(), *shared.health.lock());
    let body = body.collect().await?.to_bytes();
    head.uri = format!("http://{}{}", shared.store, head.uri).parse()?;
    let apply = async move {
        match health {
            Health::Away => return Err("away".into()),
            Health::Slow(wait) => tokio::time::sleep(wait).await,
            Health::Well | Health::LosesReplies => {}
        }
        if head.method != Method::PUT {
            return Ok(shared.client.request(Request::from_parts(head, body.into())).await?);
        }
        let mut writes = shared.writes.lock().await;
        let write = Write { time: Instant::now(), from, path: head.uri.path().into(), headers: head.headers.clone() };
        let answer = shared.client.request(Request::from_parts(head, body.into())).await?;
        writes.extend(answer.status().is_success().then_some(write));
        if health == Health::LosesReplies { Err("lost".into()) } else { Ok(answer) }
    };
    tokio::spawn(apply).await?
}

impl Gateway {
    pub fn to(store: SocketAddr) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind((store.ip(), 0))).unwrap();
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http();
        let shared = Arc::new(Shared { store, client, health: Mutex::new(Health::Well), writes: Default::default() });
        let (address, state) = (listener.local_addr().unwrap(), shared.clone());
        let accept = async move {
            while let Ok((socket, from)) = listener.accept().await {
                let state = state.clone();
                let service = service_fn(move |request| pass_on(state.clone(), from.ip(), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        };
        Self { address, shared, _task: AbortOnDropHandle::new(RUNTIME.spawn(accept)) }
    }

    pub fn set(&self, health: Health) {
        *self.shared.health.lock() = health;
    }

    pub fn writes<T>(&self, look: impl FnOnce(&[Write]) -> T) -> T {
        look(&self.shared.writes.blocking_lock())
    }
}
