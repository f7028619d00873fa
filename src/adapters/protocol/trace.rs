//! The W3C trace context that a producer has given an event.

use crate::rules::{event::Event, pointer, tagged::text};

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
        Self::named(["traceparent", "Diagnostic-Id"], |name| event.properties.get(name))
    }

    /// That of a body which is a CloudEvent.
    pub fn in_body(event: &Event) -> Option<Self> {
        let body = Some(event.text()).filter(|body| memchr::memmem::find(body, b"specversion").is_some())?;
        Self::named(["traceparent", "traceid"], |name| pointer::member(body, name))
    }

    fn named<'a>(parents: [&str; 2], json_of: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let parent = parents.into_iter().filter_map(|name| text(json_of(name)?)).find(|parent| is_parent(parent))?;
        let printable =
            |state: &String| state.len() <= MAX_STATE && state.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        Some(Self { parent, state: json_of("tracestate").and_then(text).filter(printable) })
    }
}

fn is_parent(text: &str) -> bool {
    text.split('-').map(str::len).eq([2, 32, 16, 2])
        && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
