//! Stands before Azurite and shows many copies of its dead letters, because Azurite slows down with each blob.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{RUNTIME, http, store::Store};

const HEADERS: [(&str, &str); 3] = [
    ("date", "Thu, 01 Jan 2026 00:00:00 GMT"),
    ("x-ms-request-id", "00000000-0000-0000-0000-000000000000"),
    ("x-ms-delete-type-permanent", "true"),
];

pub struct Copies {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

struct Shared {
    azurite: SocketAddr,
    client: Client<HttpConnector, axum::body::Body>,
    /// The container's.
    path: String,
    /// By name: what Azurite lists of each real letter.
    entries: BTreeMap<String, String>,
    /// By name: the real letter of each copy.
    originals: Mutex<BTreeMap<String, String>>,
}

impl Copies {
    pub fn before(store: &Store, originals: BTreeMap<String, String>) -> Self {
        // A signature covers the path, which is changed here.
        store.publish();
        let (azurite, path) = (store.address(), format!("/devstoreaccount1/{}", store.container));
        let list = format!("http://{azurite}{path}?restype=container&comp=list&include=metadata");
        let listing = http("GET", &list, "").unwrap().1;
        let entry = |text: &str| {
            let (name, rest) = text.split_once("</Name>").unwrap();
            (name.to_owned(), rest.split_once("</Blob>").unwrap().0.to_owned())
        };
        let entries = listing.split("<Blob><Name>").skip(1).map(entry).collect();
        let client = Client::builder(TokioExecutor::new()).build_http();
        let shared = Arc::new(Shared { azurite, client, path, entries, originals: originals.into() });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind((azurite.ip(), 0))).unwrap();
        let address = listener.local_addr().unwrap();
        let serve = axum::serve(listener, axum::Router::new().fallback(answer).with_state(shared.clone()));
        Self { address, shared, _task: AbortOnDropHandle::new(RUNTIME.spawn(serve.into_future())) }
    }

    pub fn count(&self) -> usize {
        self.shared.originals.lock().len()
    }
}

async fn answer(State(shared): State<Arc<Shared>>, mut request: Request) -> Response {
    let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let query: BTreeMap<_, _> = query.into_owned().collect();
    if query.get("prefix").is_some_and(|prefix| prefix.contains("/deadletter/")) {
        return (HEADERS, shared.page(&query)).into_response();
    }
    let path = percent_encoding::percent_decode_str(request.uri().path()).decode_utf8_lossy().into_owned();
    let name = path.strip_prefix(&shared.path).unwrap().trim_start_matches('/');
    if request.method() == Method::DELETE && shared.originals.lock().remove(name).is_some() {
        return (StatusCode::ACCEPTED, HEADERS).into_response();
    }
    let mut target = request.uri().to_string();
    if let Some(original) = shared.originals.lock().get(name) {
        target = format!("{}/{original}", shared.path);
        request.headers_mut().remove("authorization");
    }
    *request.uri_mut() = format!("http://{}{target}", shared.azurite).parse().unwrap();
    shared.client.request(request).await.unwrap().into_response()
}

impl Shared {
    fn page(&self, query: &BTreeMap<String, String>) -> String {
        let (prefix, originals) = (&query["prefix"], self.originals.lock());
        let rest = originals.range(query.get("marker").unwrap_or(prefix).clone()..);
        let mut rest = rest.take_while(|(name, _)| name.starts_with(prefix));
        let mut page = String::from("<EnumerationResults><Blobs>");
        for (name, original) in rest.by_ref().take(query["maxresults"].parse().unwrap()) {
            page += &format!("<Blob><Name>{name}</Name>{}</Blob>", self.entries[original]);
        }
        let next = rest.next().map_or("", |(name, _)| name);
        format!("{page}</Blobs><NextMarker>{next}</NextMarker></EnumerationResults>")
    }
}
