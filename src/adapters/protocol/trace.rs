//! The W3C trace context that a producer has given an event.

use crate::rules::{event::Event, tagged::text};

const MAX_STATE: usize = 512;

/// Both are fit for an HTTP header.
#[derive(Debug, PartialEq)]
pub struct Trace {
    pub parent: String,
    pub state: Option<String>,
}

impl Trace {
    pub fn of(event: &Event) -> Option<Self> {
        // Microsoft's clients use the second name.
        let parent = ["traceparent", "Diagnostic-Id"]
            .into_iter()
            .filter_map(|name| text(event.properties.get(name)?))
            .find(|parent| is_parent(parent))?;
        let printable =
            |state: &String| state.len() <= MAX_STATE && state.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        Some(Self { parent, state: event.properties.get("tracestate").and_then(text).filter(printable) })
    }
}

fn is_parent(text: &str) -> bool {
    text.split('-').map(str::len).eq([2, 32, 16, 2])
        && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
