//! Blob inputs: many small blobs at a distance, a long backlog, and one large blob.

mod common;

use std::{
    collections::BTreeMap,
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use common::{
    Counter, medians, order, peak_mib, run_parts,
    support::{RUNTIME, Value, distance::Distant, json, local::LOOPBACK, manifests, merged, process::Daemon},
};
use flate2::{Compression, write::GzEncoder};
use tokio_util::task::AbortOnDropHandle;

const WRITTEN: &str = "Thu, 01 Jan 2026 00:00:00 GMT";
const HEADERS: [(&str, &str); 8] = [
    ("date", "Fri, 02 Jan 2026 00:00:00 GMT"),
    ("last-modified", WRITTEN),
    ("x-ms-creation-time", WRITTEN),
    ("etag", "\"1\""),
    ("x-ms-request-id", "00000000-0000-0000-0000-000000000000"),
    ("x-ms-blob-type", "BlockBlob"),
    ("x-ms-server-encrypted", "true"),
    ("content-type", "application/octet-stream"),
];

fn main() {
    run_parts(&[("small", small), ("large", large)]);
}

/// Stands in for a container, because Azurite slows down with each blob and keeps them in memory.
struct Container {
    count: usize,
    /// Otherwise each blob is one small record.
    content: Option<Vec<u8>>,
    listed: AtomicUsize,
}

impl Container {
    fn with<T>(&self, n: usize, read: impl FnOnce(&[u8]) -> T) -> T {
        read(self.content.as_deref().unwrap_or(json!({"n": n}).to_string().as_bytes()))
    }

    fn page(&self, query: &BTreeMap<String, String>) -> String {
        let start = query.get("marker").map_or(0, |marker| marker.parse().unwrap());
        let end = self.count.min(start + query["maxresults"].parse::<usize>().unwrap());
        self.listed.fetch_add(end - start, Ordering::Relaxed);
        let entry = |n| {
            format!(
                "<Blob><Name>in/resourceId=/SUBSCRIPTIONS/0/RESOURCEGROUPS/SHOP/y=2026/m=01/d=01/{n:07}</Name><Properties>\
                 <Creation-Time>{WRITTEN}</Creation-Time><Last-Modified>{WRITTEN}</Last-Modified><Etag>0x{:x}</Etag>\
                 <Content-Length>{}</Content-Length><Content-Type>text/plain</Content-Type><BlobType>BlockBlob</BlobType>\
                 <ServerEncrypted>true</ServerEncrypted></Properties></Blob>",
                fastrand::u64(..),
                self.with(n, <[u8]>::len)
            )
        };
        let (blobs, next) = ((start..end).map(entry).collect::<String>(), (end < self.count).then(|| end.to_string()));
        format!(
            "<EnumerationResults><Blobs>{blobs}</Blobs><NextMarker>{}</NextMarker></EnumerationResults>",
            next.unwrap_or_default()
        )
    }
}

async fn answer(State(container): State<Arc<Container>>, request: Request) -> Response {
    let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let query: BTreeMap<_, _> = query.into_owned().collect();
    if query.contains_key("comp") {
        return (HEADERS, container.page(&query)).into_response();
    }
    let n = request.uri().path().rsplit('/').next().unwrap().parse().unwrap();
    let range = request.headers()["x-ms-range"].to_str().unwrap().trim_start_matches("bytes=").split_once('-').unwrap();
    let [first, last] = [range.0, range.1].map(|byte| byte.parse::<usize>().unwrap());
    container.with(n, |bytes| {
        let last = last.min(bytes.len() - 1);
        let range = [("content-range", format!("bytes {first}-{last}/{}", bytes.len()))];
        let length = [("content-length", (last + 1 - first).to_string())];
        (StatusCode::PARTIAL_CONTENT, HEADERS, range, length, bytes[first..=last].to_vec()).into_response()
    })
}

/// Events a second from the start, the worker's own memory, and how often each blob was listed before the last was read.
fn measure(container: &Arc<Container>, events: usize, round_trip: Duration, decode: &Value) -> [f64; 3] {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind((LOOPBACK, 0))).unwrap();
    let distant = Distant::new(listener.local_addr().unwrap(), round_trip, false);
    let routes = axum::Router::new().fallback(answer).with_state(container.clone());
    let _server = AbortOnDropHandle::new(RUNTIME.spawn(axum::serve(listener, routes).into_future()));
    let counter = Counter::start(Duration::ZERO);
    let mut rig = counter.rig_at("");
    rig.secret["stringData"]["blobs"] = json!(rig.store.through(distant.address));
    let blobs = json!({"connectionSecretRef": {"key": "blobs"}, "pollInterval": "1h"});
    let input = manifests::blob_input("files", merged(json!({"blobs": blobs}), &json!({"decode": decode})));
    container.listed.store(0, Ordering::Relaxed);

    let start = Instant::now();
    let run = Daemon::start(rig.command("run", json!({"inputs": [input]})).arg("--memory-budget=64"));
    // One wait for all would give up too soon.
    (1..=20).for_each(|step| _ = counter.reaches(events / 20 * step));
    assert_eq!((counter.reaches(events), counter.tally().repeats), (events, 0));
    let listings = container.listed.load(Ordering::Relaxed) as f64 / container.count as f64;
    [events as f64 / start.elapsed().as_secs_f64(), peak_mib(run.id())[0], listings]
}

fn small() {
    let cases = [(50_000, 20), (30_000, 0), (300_000, 0)];
    let results = medians(&cases, |(count, millis)| {
        let container = Arc::new(Container { count: *count, content: None, listed: 0.into() });
        measure(&container, *count, Duration::from_millis(*millis), &json!({}))
    });
    for ((count, millis), [rate, memory, listings]) in cases.iter().zip(results) {
        println!("{count} blobs at {millis} ms: {rate:.0} a second, {memory:.0} MiB, each listed {listings:.2} times");
    }
}

fn large() {
    const EVENTS: usize = 1_050_000;
    let lines = |between: &str| (0..EVENTS).map(|n| order(n).to_string()).collect::<Vec<_>>().join(between);
    let gzip = |text: String| {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(text.as_bytes()).unwrap();
        packer.finish().unwrap()
    };
    let cases = [
        ("lines", json!({}), (&|| lines("\n").into()) as &dyn Fn() -> Vec<u8>),
        ("gzipped lines", json!({"compression": "Gzip"}), &|| gzip(lines("\n"))),
        ("one document", json!({"split": "/records"}), &|| format!("{{\"records\": [{}]}}", lines(",")).into()),
    ];
    for (name, decode, content) in cases {
        let container = Arc::new(Container { count: 1, content: Some(content()), listed: 0.into() });
        let [rate, memory, _] = medians(&[()], |()| measure(&container, EVENTS, Duration::from_millis(20), &decode))[0];
        let megabytes = container.with(0, <[u8]>::len) / 1_000_000;
        println!("{name}, {megabytes} MB: {rate:.0} records a second, {memory:.0} MiB on a budget of 64");
    }
}
