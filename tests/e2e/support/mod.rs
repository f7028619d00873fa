//! What the tests are made from.

pub mod app;
pub mod cluster;
pub mod copies;
pub mod distance;
pub mod downstream;
pub mod entra;
pub mod extension;
pub mod gateway;
pub mod hub;
pub mod local;
pub mod manifests;
pub mod metrics;
pub mod person;
pub mod process;
pub mod proxy;
pub mod releases;
pub mod store;

use std::{
    fmt::Debug,
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use serde_json::{Value, json};

static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("PENSTOCK_TEST_PATIENCE").map_or(120, |seconds| seconds.parse().unwrap()))
});

/// For the servers that the tests run beside themselves.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run these tests with make test"))
}

pub fn unique(stem: &str) -> String {
    format!("{stem}-{}", &uuid::Uuid::new_v4().to_string()[..8])
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind(("127.0.0.1", 0)).unwrap().local_addr().unwrap().port()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Looks until what it sees passes `test`, and returns that.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, test: impl Fn(&T) -> bool) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        let seen = look();
        if test(&seen) {
            return seen;
        }
        assert!(start.elapsed() < *PATIENCE, "gave up waiting for {what}; last seen: {:.3000}", format!("{seen:?}"));
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

#[track_caller]
pub fn until_eq<T: Debug + PartialEq<U>, U: Debug>(what: &str, wanted: U, look: impl FnMut() -> T) {
    until(&format!("{what} to be {wanted:?}"), look, |seen| *seen == wanted);
}

/// As a JSON merge patch does.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    let Some(fields) = patch.as_object() else { return patch.clone() };
    if !base.is_object() {
        base = json!({});
    }
    for (name, value) in fields {
        base[name] = merged(base[name].take(), value);
    }
    base.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    base
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The status and the body.
pub fn http(method: &str, url: &str, body: &str) -> Result<(u16, String), String> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let call = async {
        let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(10)).build()?;
        let answer = client.request(method.parse().unwrap(), url).body(body.to_owned()).send().await?;
        Ok::<_, reqwest::Error>((answer.status().as_u16(), answer.text().await?))
    };
    RUNTIME.block_on(call).map_err(|error| error.to_string())
}
