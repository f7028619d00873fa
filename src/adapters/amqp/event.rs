//! A message's bytes as an event. Whatever they are, if the hub has given them a position.

use std::{borrow::Cow, ops::Range};

use jiff::Timestamp;

use super::{
    json::{Fault, Json},
    section,
    value::{Items, Value},
};
use crate::rules::{
    event::{BodyType, Event},
    properties::Writer,
};

/// The fields of the properties section.
const STANDARD: [&str; 13] = [
    "message-id",
    "user-id",
    "to",
    "subject",
    "reply-to",
    "correlation-id",
    "content-type",
    "content-encoding",
    "absolute-expiry-time",
    "creation-time",
    "group-id",
    "group-sequence",
    "reply-to-group-id",
];
/// The JSON made from a message may be twice its size, or this if that is more.
const JSON_BYTES: usize = 8 << 20;

/// One that cannot be put as JSON has a `fault`, and all its bytes for a body. `None` if it has no position.
pub fn decode(message: Cow<'_, [u8]>) -> Option<Event> {
    let mut decoder = Decoder::new(&message);
    let result = decoder.sections();
    let Decoder { sequence, offset, enqueued, partition_key, properties, system_properties, body, .. } = decoder;
    let event = Event { sequence: sequence?, offset: offset?, enqueued: enqueued?, partition_key, ..Event::default() };
    if let Err(fault) = result {
        let fault = Some(format!("{fault}; the dead letter's body is the whole AMQP message"));
        return Some(Event { body: message.into_owned(), fault, ..event });
    }
    let (body_type, body) = body.unwrap_or((BodyType::Data, Body::Made(Vec::new())));
    let body = match (body, message) {
        (Body::Made(mut bytes), _) => {
            bytes.extend((body_type == BodyType::Sequence).then_some(b']'));
            bytes
        }
        (Body::Within(range), Cow::Borrowed(message)) => message[range].to_vec(),
        (Body::Within(range), Cow::Owned(mut message)) => {
            message.truncate(range.end);
            message.drain(..range.start);
            message
        }
    };
    Some(Event {
        body,
        body_type,
        properties: properties.finish(),
        system_properties: system_properties.finish(),
        ..event
    })
}

enum Body {
    /// That part of the message.
    Within(Range<usize>),
    Made(Vec<u8>),
}

#[derive(Default)]
struct Decoder<'a> {
    message: &'a [u8],
    most_json: usize,
    sequence: Option<i64>,
    offset: Option<String>,
    enqueued: Option<Timestamp>,
    partition_key: Option<String>,
    properties: Writer,
    system_properties: Writer,
    body: Option<(BodyType, Body)>,
}

impl<'a> Decoder<'a> {
    fn new(message: &'a [u8]) -> Self {
        Self { message, most_json: JSON_BYTES.max(2 * message.len()), ..Self::default() }
    }

    /// Reads on after a fault for as long as it can, because the position may come later.
    fn sections(&mut self) -> Result<(), Fault> {
        let (mut rest, mut result) = (self.message, Ok(()));
        while !rest.is_empty() {
            let (code, value) = section::read(&mut rest).ok_or(Fault::Invalid)?;
            result = result.and(self.section(code, value, self.message.len() - rest.len()));
        }
        result
    }

    fn section(&mut self, code: u64, value: Value<'_>, end: usize) -> Result<(), Fault> {
        match (code, value) {
            // Node's client sends a null for an event that has no body.
            (section::DATA, Value::Null) => self.data(end..end),
            (section::DATA, Value::Binary(bytes) | Value::Text(bytes)) => self.data(end - bytes.len()..end),
            (section::VALUE, _) if self.body.is_none() => self.value(value, end),
            (section::SEQUENCE, _) => self.sequence(value),
            (section::HEADER | section::DELIVERY_ANNOTATIONS | section::FOOTER, _)
            | (section::ANNOTATIONS | section::PROPERTIES | section::APPLICATION_PROPERTIES, Value::Null) => Ok(()),
            (section::ANNOTATIONS, Value::Map(entries)) => self.annotations(entries),
            (section::PROPERTIES, Value::List(fields)) => {
                STANDARD.iter().zip(fields).try_for_each(|(name, field)| match field.ok_or(Fault::Invalid)? {
                    Value::Null => Ok(()),
                    field => add(&mut self.system_properties, Value::Text(name.as_bytes()), field, self.most_json),
                })
            }
            (section::APPLICATION_PROPERTIES, Value::Map(entries)) => entries.entries().try_for_each(|entry| {
                let (name, value) = entry.ok_or(Fault::Invalid)?;
                add(&mut self.properties, name, value, self.most_json)
            }),
            _ => Err(Fault::Invalid),
        }
    }

    fn annotations(&mut self, entries: Items<'_>) -> Result<(), Fault> {
        let (mut result, text) = (Ok(()), |bytes| str::from_utf8(bytes).ok().map(str::to_owned));
        for entry in entries.entries() {
            match entry.ok_or(Fault::Invalid)? {
                (Value::Text(b"x-opt-sequence-number"), Value::Signed(number)) => {
                    _ = self.sequence.get_or_insert(number)
                }
                (Value::Text(b"x-opt-offset"), Value::Text(offset)) => {
                    self.offset = self.offset.take().or_else(|| text(offset))
                }
                (Value::Text(b"x-opt-enqueued-time"), Value::Time(millis)) => {
                    self.enqueued = self.enqueued.or(Timestamp::from_millisecond(millis).ok());
                }
                (Value::Text(b"x-opt-partition-key"), Value::Text(key)) if let Some(key) = text(key) => {
                    self.partition_key = Some(key);
                }
                (name, value) => {
                    result = result.and_then(|()| add(&mut self.system_properties, name, value, self.most_json))
                }
            }
        }
        result
    }

    fn data(&mut self, range: Range<usize>) -> Result<(), Fault> {
        let mut earlier = match self.body.take() {
            None => {
                self.body = Some((BodyType::Data, Body::Within(range)));
                return Ok(());
            }
            Some((BodyType::Data, Body::Within(first))) => self.message[first].to_vec(),
            Some((BodyType::Data, Body::Made(bytes))) => bytes,
            Some(_) => return Err(Fault::Invalid),
        };
        earlier.extend_from_slice(&self.message[range]);
        self.body = Some((BodyType::Data, Body::Made(earlier)));
        Ok(())
    }

    fn value(&mut self, value: Value<'_>, end: usize) -> Result<(), Fault> {
        let body = if let Value::Binary(bytes) | Value::Text(bytes) = value {
            Body::Within(end - bytes.len()..end)
        } else {
            let mut text = Vec::new();
            Json { text: &mut text, most: self.most_json }.value(value)?;
            Body::Made(text)
        };
        self.body = Some((BodyType::Value, body));
        Ok(())
    }

    /// The sections become the items of an array, which [`decode`] closes.
    fn sequence(&mut self, value: Value<'_>) -> Result<(), Fault> {
        let (BodyType::Sequence, Body::Made(text)) =
            self.body.get_or_insert((BodyType::Sequence, Body::Made(Vec::new())))
        else {
            return Err(Fault::Invalid);
        };
        text.push(if text.is_empty() { b'[' } else { b',' });
        Json { text, most: self.most_json }.value(value)
    }
}

fn add(writer: &mut Writer, name: Value<'_>, value: Value<'_>, most: usize) -> Result<(), Fault> {
    let mut json = Json { text: writer.next_member(), most };
    json.key(name)?;
    json.text.push(b':');
    json.value(value)
}
