//! What is sent to a handler, and what its answer means. `docs/handlers.md` and `docs/migration.md` describe it.

mod cloudevents;
mod dapr;
mod functions;
mod trace;

use std::{borrow::Borrow, time::Duration};

use serde_json::Value;
pub use trace::Trace;

use crate::{
    api::{Endpoint, HubPartition, Protocol, one_line},
    rules::{
        delivery::{Again, CallError, Outcome},
        event::Event,
    },
    worker::storage::Source,
};

/// What all events of one hub partition share.
pub struct Envelope {
    source: Source,
    place: HubPartition,
    /// The CloudEvents `source` of a hub's events, and of a container's.
    urls: [String; 2],
    again: Option<Again>,
}

impl Envelope {
    pub fn new(source: &Source, place: &HubPartition, again: Option<Again>) -> Self {
        let urls =
            ["sb", "https"].map(|scheme| format!("{scheme}://{}/{}", source.namespace, source.hub).to_lowercase());
        Self { source: source.clone(), place: place.clone(), urls, again }
    }

    fn replay_id(&self, event: &Event) -> Option<&str> {
        self.again.as_ref().filter(|again| again.covers(event)).map(|again| again.id.as_str())
    }
}

pub struct Request {
    pub content_type: &'static str,
    pub body: Vec<u8>,
    /// If all the events belong to one.
    pub trace: Option<Trace>,
    pub events: usize,
}

impl Request {
    pub fn json(body: &Value) -> Self {
        Self { content_type: "application/json", body: body.to_string().into(), trace: None, events: 0 }
    }
}

/// An event with its envelope.
type Letter<'a> = (&'a Envelope, &'a Event);

/// There is an envelope for each part. Unless the endpoint takes batches there is one event.
pub fn request(endpoint: &Endpoint, envelopes: &[Envelope], events: &[impl Borrow<Event>]) -> Request {
    let letters: Vec<Letter<'_>> =
        events.iter().map(Borrow::borrow).map(|event| (&envelopes[event.part], event)).collect();
    letters.iter().for_each(|(_, event)| warm(event));
    let mut body = Vec::with_capacity(letters.iter().map(|(_, event)| event.body.len() + 512).sum());
    let written = match endpoint.dialect.protocol {
        Protocol::CloudEvents => cloudevents::write(&mut body, &endpoint.dialect, &letters),
        Protocol::Dapr => dapr::write(&mut body, &endpoint.dialect, &letters),
        Protocol::AzureFunctions => functions::write(&mut body, endpoint, &letters),
    };
    let mut traces = letters.iter().map(|(_, event)| Trace::of(event));
    let trace = traces.next().flatten().filter(|first| traces.all(|other| other.as_ref() == Some(first)));
    Request { content_type: written.expect("JSON can be written to memory"), body, trace, events: events.len() }
}

/// Events that have waited are no longer in the processor's cache. These loads overlap, where a parser's would not.
fn warm(event: &Event) {
    let texts = [&event.offset, event.system_properties.text().unwrap_or_default()].map(str::as_bytes);
    let lines = texts.into_iter().chain([&event.body[..]]).flat_map(|bytes| bytes.iter().step_by(64).take(64));
    std::hint::black_box(lines.fold(0, |sum, byte| sum ^ byte));
}

pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
    /// Only the start of the body has been read.
    pub cut_short: bool,
    pub retry_after: Option<Duration>,
}

impl Answer {
    fn error(&self, message: &str) -> CallError {
        CallError { status: Some(self.status), message: one_line(message) }
    }

    /// The body without a byte-order mark or surrounding space.
    fn text(&self) -> &[u8] {
        self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body).trim_ascii()
    }

    fn not_understood(&self) -> Outcome {
        Outcome::Failed(self.error(&format!("the answer is not understood: {}", String::from_utf8_lossy(self.text()))))
    }
}

/// The fields of that name in any case, which is how Go and .NET read JSON. A null is as good as none.
fn fields<'a>(object: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
    let all = object.as_object().into_iter().flatten();
    all.filter(move |(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null()).map(|(_, value)| value)
}

pub fn outcome(endpoint: &Endpoint, events: usize, answer: &Answer) -> Outcome {
    let plain = Outcome::of_answer(answer.status, one_line(&String::from_utf8_lossy(&answer.body)), answer.retry_after);
    match (endpoint.dialect.protocol, plain) {
        // A lifecycle call has no events, and is Penstock's own.
        (protocol, plain) if protocol == Protocol::CloudEvents || events == 0 => plain,
        (_, Outcome::Done) if answer.cut_short => Outcome::Failed(answer.error("the answer is too long to be read")),
        (Protocol::Dapr, Outcome::Done) => dapr::outcome(&endpoint.dialect, events, answer),
        (_, Outcome::Done) => functions::outcome(answer),
        // Neither host takes a status code to mean that an event is bad.
        (_, Outcome::Rejected(error)) => Outcome::Failed(error),
        (_, other) => other,
    }
}

#[cfg(test)]
mod tests;
