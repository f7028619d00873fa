//! What is sent to a handler, and what its answer means. `docs/handlers.md` and `docs/migration.md` describe it.

mod answer;
mod cloudevents;
mod dapr;
mod dapr_metadata;
mod format;
mod functions;
mod functions_result;
pub mod output_bodies;
mod own_answer;
#[cfg(test)]
mod tests;
mod trace;
pub mod trigger_facts;

use std::sync::Arc;

pub use answer::Answer;
use format::{Enveloped, Format};
use hyper::HeaderMap;
use itertools::Itertools;
pub use own_answer::is_own_answer_type;
use serde::Serialize;
use trace::Trace;

use crate::{
    api::{Endpoint, Protocol},
    rules::{
        delivery::{Answered, Outcome},
        event::Event,
    },
    worker::ports::Batch,
};

pub fn of(endpoint: &Endpoint) -> &'static dyn Format {
    match endpoint.dialect.protocol {
        Protocol::CloudEvents => &cloudevents::CloudEvents,
        Protocol::Dapr => &dapr::Dapr,
        // A function has a handler of its own, and this gives it traces, has its replies read whole, and shows its events.
        Protocol::AzureFunctions | Protocol::AzureFunctionsApp => &functions::Functions,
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
    pub fn json(body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).expect("JSON can be written to memory");
        Self { content_type: "application/json", body, headers: HeaderMap::new(), trace: None }
    }
}

pub fn request(endpoint: &Endpoint, Batch { events, states, envelopes, .. }: Batch<'_>) -> Request {
    let enveloped: Vec<Enveloped<'_>> = events.iter().map(|event| (&envelopes[event.partition], &**event)).collect();
    events.iter().for_each(|event| warm(event));
    let mut body = Vec::with_capacity(events.iter().map(|event| event.body.len() / 3 * 4 + 512).sum());
    let content_type = of(endpoint)
        .write(&mut body, endpoint, &enveloped, states.unwrap_or_default())
        .expect("JSON can be written to memory");
    Request {
        content_type,
        body,
        headers: of(endpoint).headers(endpoint, &enveloped),
        trace: shared_trace(endpoint, events),
    }
}

pub fn shared_trace(endpoint: &Endpoint, events: &[Arc<Event>]) -> Option<Trace> {
    let mut traces = events.iter().map(|event| of(endpoint).trace(event));
    traces.next().flatten().filter(|first| traces.all(|other| other.as_ref() == Some(first)))
}

/// Events that have waited are no longer in the processor's cache. These loads overlap, where a parser's would not.
fn warm(event: &Event) {
    let texts = [&event.offset, event.system_properties.text().unwrap_or_default()].map(str::as_bytes);
    let lines = texts.into_iter().chain([&event.body[..]]).flat_map(|bytes| bytes.iter().step_by(64).take(64));
    std::hint::black_box(lines.fold(0, |sum, byte| sum ^ byte));
}

pub fn answered(endpoint: &Endpoint, batch: Batch<'_>, answer: &Answer) -> Answered {
    let format = of(endpoint);
    let answered = match answer.status {
        _ if answer.is_penstocks => own_answer::read(answer, batch),
        200..300 => format.answered(endpoint, batch, answer),
        _ => match answer.by_status() {
            Outcome::Rejected(error) if format.reads_answers() => Outcome::Failed(error).into(),
            other => other.into(),
        },
    };
    traced(endpoint, batch, answered)
}

/// What is emitted carries on the trace of the event that it came from. In a call of one event this also sets that as
/// its origin, from which its id is made.
pub fn traced(endpoint: &Endpoint, batch: Batch<'_>, mut answered: Answered) -> Answered {
    if !answered.emitted.is_empty() {
        let traces: Vec<_> = batch.events.iter().map(|event| of(endpoint).trace(event)).collect();
        let shared = traces.iter().all_equal_value().ok().and_then(Option::as_ref);
        for emitted in &mut answered.emitted {
            emitted.from = emitted.from.or((batch.events.len() == 1).then_some(0));
            let trace = emitted.from.map_or(shared, |from| traces[from].as_ref());
            trace.into_iter().for_each(|trace| trace.carry_on(&mut emitted.properties));
        }
    }
    answered
}
