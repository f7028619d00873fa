//! A handler. It answers 2xx only when the downstream has the events, and passes on its errors.
//!
//! An event whose data has `"crash": true` kills it, and any event does if `$CRASH` is set.

use std::{collections::BTreeMap, env, sync::Arc};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::State,
    http::{Request, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::Value;

struct Downstream {
    url: String,
    client: Client<HttpConnector, Body>,
}

pub fn routes(url: String) -> Router {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let downstream = Downstream { url, client: Client::builder(TokioExecutor::new()).build(connector) };
    Router::new()
        .route("/", get(identity))
        .route("/health", get(health))
        .route("/{*path}", post(pass_on))
        .with_state(Arc::new(downstream))
}

/// What this process has been told about itself.
async fn identity() -> Json<BTreeMap<String, String>> {
    Json(env::vars().filter(|(name, _)| name.starts_with("Fabric_") || name == "HOSTNAME").collect())
}

/// Penstock asks this after a failure, to tell an outage from a bad event.
async fn health(State(downstream): State<Arc<Downstream>>) -> StatusCode {
    let Ok(url) = format!("{}/health", downstream.url).parse() else { return StatusCode::INTERNAL_SERVER_ERROR };
    downstream.client.get(url).await.map_or(StatusCode::BAD_GATEWAY, |answer| answer.status())
}

async fn pass_on(State(downstream): State<Arc<Downstream>>, uri: Uri, body: Bytes) -> Response {
    let events: Vec<Value> = serde_json::from_slice(&body).unwrap_or_default();
    if events.iter().any(|event| event["data"]["crash"] == true || env::var_os("CRASH").is_some()) {
        eprintln!("crashing, as told");
        std::process::exit(1);
    }
    let request = Request::post(format!("{}{}", downstream.url, uri.path()))
        .header("content-type", "application/json")
        .header("x-pod", env::var("HOSTNAME").unwrap_or_default())
        .header("x-code-package", env::var("Fabric_CodePackageName").unwrap_or_default());
    let Ok(request) = request.body(Body::from(body)) else {
        return (StatusCode::INTERNAL_SERVER_ERROR, "DOWNSTREAM is not a URL").into_response();
    };
    match downstream.client.request(request).await {
        Ok(answer) => answer.into_response(),
        Err(_) => (StatusCode::BAD_GATEWAY, "the database cannot be reached").into_response(),
    }
}
