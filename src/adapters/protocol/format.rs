//! What each protocol has to say for itself.

use super::answer::Answer;
use crate::{
    api::Endpoint,
    rules::{delivery::Outcome, event::Event},
    worker::ports::Envelope,
};

pub type Enveloped<'a> = (&'a Envelope, &'a Event);

pub trait Format {
    /// Writes the body of a call, and returns its content type.
    fn write(
        &self,
        body: &mut Vec<u8>,
        endpoint: &Endpoint,
        events: &[Enveloped<'_>],
    ) -> serde_json::Result<&'static str>;

    /// Whether the body of a 2xx says what became of the events. Then no status code means that an event is bad.
    fn reads_answers(&self) -> bool;

    /// What a 2xx says of each event.
    fn outcomes(&self, endpoint: &Endpoint, events: usize, answer: &Answer) -> Vec<Outcome>;
}
