//! The worker's Prometheus metrics. `docs/event-time.md` lists them.

use std::{net::SocketAddr, sync::Arc};

use axum::{Router, http::header, routing::get};
use jiff::Timestamp;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tracing::{info, warn};

use super::board::Board;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// The board is where the figures live, so each scrape makes its metrics anew.
fn render(board: &Board) -> String {
    let (ruled, held, delay) = <(Family<Labels, Counter>, Family<Labels, Gauge>, Family<Labels, Gauge>)>::default();
    let state = board.state.lock();
    for name in state.counts.keys() {
        let (Some(figures), service) = (state.event_time(name, Timestamp::now(), true), ("service", name.clone()))
        else {
            continue;
        };
        let counts = figures.counts;
        for (rule, count) in [
            ("early", counts.early),
            ("late", counts.late),
            ("out_of_order", counts.out_of_order),
            ("missing", counts.missing),
        ] {
            ruled.get_or_create(&vec![service.clone(), ("rule", rule.to_owned())]).inc_by(count);
        }
        held.get_or_create(&vec![service.clone()]).set(figures.held as i64);
        delay.get_or_create(&vec![service]).set(figures.watermark_delay_seconds as i64);
    }
    let (mut registry, mut text) = (Registry::with_prefix("penstock"), String::new());
    registry.register("event_time_rules", "Events that each rule of event time has applied to", ruled);
    registry.register("held_events", "Events that wait for the watermark", held);
    registry.register("watermark_delay_seconds", "How far the lowest watermark is behind the clock", delay);
    encode(&mut text, &registry).expect("text can be written to memory");
    text
}

/// Events flow even if the port is taken.
pub async fn serve(address: SocketAddr, board: Arc<Board>) {
    let routes =
        Router::new().route("/metrics", get(async move || ([(header::CONTENT_TYPE, CONTENT_TYPE)], render(&board))));
    let serving = async {
        let listener = tokio::net::TcpListener::bind(address).await?;
        info!("metrics are at http://{}/metrics", listener.local_addr()?);
        axum::serve(listener, routes).await
    };
    if let Err(error) = serving.await {
        warn!("cannot serve metrics on {address}: {error}");
    }
}
