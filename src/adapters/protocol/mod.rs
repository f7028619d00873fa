//! What is sent to a handler, and what its answer means. `docs/handlers.md` and `docs/migration.md` describe it.

mod answer;
mod cloudevents;
mod dapr;
mod dapr_metadata;
mod format;
mod functions;
#[cfg(test)]
mod tests;
mod trace;

pub use answer::Answer;
use format::{Enveloped, Format};
use hyper::HeaderMap;
use serde_json::Value;
use trace::Trace;

use crate::{
    api::{Endpoint, Protocol},
    rules::{delivery::Outcome, event::Event},
    worker::ports::Batch,
};

pub fn of(endpoint: &Endpoint) -> &'static dyn Format {
    match endpoint.dialect.protocol {
        Protocol::CloudEvents => &cloudevents::CloudEvents,
        Protocol::Dapr => &dapr::Dapr,
        Protocol::AzureFunctions => &functions::Functions,
    }
}

pub struct Request {
    pub content_type: &'static str,
    pub body: Vec<u8>,
    pub headers: HeaderMap,
    /// If all the events belong to one.
    pub trace: Option<Trace>,
}

impl Request {
    pub fn json(body: &Value) -> Self {
        Self { content_type: "application/json", body: body.to_string().into(), headers: HeaderMap::new(), trace: None }
    }
}

pub fn request(endpoint: &Endpoint, Batch { events, envelopes }: Batch<'_>) -> Request {
    let enveloped: Vec<Enveloped<'_>> = events.iter().map(|event| (&envelopes[event.partition], &**event)).collect();
    events.iter().for_each(|event| warm(event));
    let mut body = Vec::with_capacity(events.iter().map(|event| event.body.len() / 3 * 4 + 512).sum());
    let content_type = of(endpoint).write(&mut body, endpoint, &enveloped).expect("JSON can be written to memory");
    let mut traces = events.iter().map(|event| of(endpoint).trace(event));
    let trace = traces.next().flatten().filter(|first| traces.all(|other| other.as_ref() == Some(first)));
    Request { content_type, body, headers: of(endpoint).headers(endpoint, &enveloped), trace }
}

/// Events that have waited are no longer in the processor's cache. These loads overlap, where a parser's would not.
fn warm(event: &Event) {
    let texts = [&event.offset, event.system_properties.text().unwrap_or_default()].map(str::as_bytes);
    let lines = texts.into_iter().chain([&event.body[..]]).flat_map(|bytes| bytes.iter().step_by(64).take(64));
    std::hint::black_box(lines.fold(0, |sum, byte| sum ^ byte));
}

/// One for each event.
pub fn outcomes(endpoint: &Endpoint, events: usize, answer: &Answer) -> Vec<Outcome> {
    let format = of(endpoint);
    let of_all = match answer.by_status() {
        Outcome::Done if answer.cut_short && format.reads_answers() => {
            Outcome::Failed(answer.error("the answer is too long to be read"))
        }
        Outcome::Done => return format.outcomes(endpoint, events, answer),
        Outcome::Rejected(error) if format.reads_answers() => Outcome::Failed(error),
        other => other,
    };
    vec![of_all; events]
}
