//! Serving Prometheus metrics.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use axum::{Router, http::header, routing::get};
use prometheus_client::{encoding::prometheus_text, registry::Registry};
use tokio::net::TcpListener;
use tracing::{info, warn};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// 0.0.0.0 takes in IPv6 too where there is any, because some pods have no other address.
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let both =
        (address.ip() == Ipv4Addr::UNSPECIFIED).then(|| SocketAddr::from((Ipv6Addr::UNSPECIFIED, address.port())));
    TcpListener::bind(&both.into_iter().chain([address]).collect::<Vec<_>>()[..]).await
}

/// `collect` fills a new registry for each scrape, so that no series outlives its subject. The work goes on even if the
/// port is taken. `/healthz` answers once `check` has ended.
pub async fn serve<F: Future + Send>(
    address: SocketAddr,
    collect: impl Fn(&mut Registry) + Send + Sync + 'static,
    check: impl Fn() -> F + Clone + Send + Sync + 'static,
) {
    let alive = || async move {
        check().await;
        "ok"
    };
    let collect = Arc::new(collect);
    let scrape = async move || {
        let (mut registry, mut text) = (Registry::with_prefix("penstock"), String::new());
        collect(&mut registry);
        prometheus_text::encode(&mut text, &registry).expect("text can be written to memory");
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], text)
    };
    let serving = async {
        let listener = listen(address).await?;
        info!("metrics are at http://{}/metrics", listener.local_addr()?);
        axum::serve(listener, Router::new().route("/metrics", get(scrape)).route("/healthz", get(alive))).await
    };
    if let Err(error) = serving.await {
        warn!("cannot serve metrics on {address}: {error}");
    }
}
