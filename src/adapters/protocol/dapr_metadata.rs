//! What Dapr's Event Hubs component says of an event: headers in a single call, an entry's `metadata` in a bulk one.

use std::collections::BTreeMap;

use hyper::{
    HeaderMap,
    header::{HeaderName, HeaderValue},
};

use crate::{
    api::whole_second,
    rules::{event::Event, tagged::Tagged},
};

/// The system properties that Dapr passes on.
const SYSTEM: [&str; 6] = [
    "message-id",
    "iothub-connection-device-id",
    "iothub-connection-auth-generation-id",
    "iothub-connection-auth-method",
    "iothub-connection-module-id",
    "iothub-enqueuedtime",
];
/// These, and all that begin with `content-`, say how a request is to be read. A producer has no say in that.
const RESERVED: [&str; 14] = [
    "connection",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "traceparent",
    "tracestate",
];
/// Common servers refuse a request with 8 KiB of headers, or with over 100.
const HEADER_BYTES: usize = 7 << 10;
const HEADERS: usize = 90;

/// The hub's own facts come first.
fn entries(event: &Event, with_properties: bool) -> impl Iterator<Item = (String, String)> {
    let position = [
        ("x-opt-sequence-number", Some(event.sequence.to_string())),
        ("x-opt-enqueued-time", Some(whole_second(event.enqueued).to_string())),
        ("x-opt-offset", Some(event.offset.clone())),
        ("x-opt-partition-key", event.partition_key.clone()),
    ];
    let system = SYSTEM.map(|name| (name, event.system_properties.get(name).map(text)));
    let facts = position.into_iter().chain(system).filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let properties = with_properties.then(|| event.properties.members()).into_iter().flatten();
    facts.chain(properties.map(|(name, value)| (name, text(value.get()))))
}

fn text(json: &str) -> String {
    let plain = match Tagged::parse(json) {
        Some(Tagged::Timestamp(time)) => Some(whole_second(time).to_string()),
        Some(tagged) => tagged.into_text(),
        None if json == "null" => Some(String::new()),
        None => serde_json::from_str(json).ok(),
    };
    plain.unwrap_or_else(|| json.to_owned())
}

/// A property does not replace one of the hub's facts.
pub fn for_entry(event: &Event) -> BTreeMap<String, String> {
    let mut metadata = BTreeMap::new();
    for (name, value) in entries(event, true) {
        metadata.entry(name).or_insert(value);
    }
    metadata
}

/// What cannot be a header is left out. It is still in the CloudEvent that wraps an event.
pub fn add_headers(headers: &mut HeaderMap, event: &Event, with_properties: bool) {
    let mut room = HEADER_BYTES;
    for (name, value) in entries(event, with_properties) {
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            continue;
        };
        let size = name.as_str().len() + value.len() + ": \r\n".len();
        let is_reserved = RESERVED.contains(&name.as_str()) || name.as_str().starts_with("content-");
        if !is_reserved && !headers.contains_key(&name) && size <= room && headers.len() < HEADERS {
            room -= size;
            headers.insert(name, value);
        }
    }
}
