//! What Microsoft's client has decoded as events, the same as [`crate::adapters::amqp::event`] makes of the bytes.
//!
//! The relay has seen to it that no value is nested deeply.

use std::time::SystemTime;

use azure_core_amqp::{
    AmqpSimpleValue, AmqpValue,
    message::{AmqpAnnotationKey, AmqpMessageBody, AmqpMessageId, AmqpMessageProperties},
};
use azure_messaging_eventhubs::models::ReceivedEventData;
use base64::prelude::*;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::rules::{
    event::{BodyType, Event, PARTITION_KEY},
    properties::Writer,
};

pub fn timestamp(time: SystemTime) -> Option<Timestamp> {
    Timestamp::try_from(time).ok()
}

pub fn event(received: &ReceivedEventData) -> Option<Event> {
    let message = received.raw_amqp_message();
    let (body, body_type) = match &message.body {
        AmqpMessageBody::Binary(sections) => (sections.concat(), BodyType::Data),
        AmqpMessageBody::Empty => (Vec::new(), BodyType::Data),
        AmqpMessageBody::Value(AmqpValue::String(text)) => (text.clone().into_bytes(), BodyType::Value),
        AmqpMessageBody::Value(AmqpValue::Binary(bytes)) => (bytes.clone(), BodyType::Value),
        AmqpMessageBody::Value(other) => (value(other).to_string().into_bytes(), BodyType::Value),
        AmqpMessageBody::Sequence(lists) => {
            let lists: Value = lists.iter().map(|list| list.iter().map(value).collect::<Value>()).collect();
            (lists.to_string().into_bytes(), BodyType::Sequence)
        }
    };
    let properties = message.application_properties.iter().flat_map(|properties| properties.0.iter());
    let mut system_properties = Writer::default();
    message.properties.iter().for_each(|standard| add_standard(&mut system_properties, standard));
    // The client's own accessors would each search the annotations, and keep a copy.
    let (mut sequence, mut offset, mut enqueued, mut partition_key) = (None, None, None, None);
    for (key, annotation) in message.message_annotations.iter().flat_map(|annotations| annotations.0.iter()) {
        match key {
            AmqpAnnotationKey::Symbol(name) => match (name.0.as_str(), annotation) {
                ("x-opt-sequence-number", AmqpValue::Long(number)) => sequence = Some(*number),
                ("x-opt-offset", AmqpValue::String(text)) => offset = Some(text),
                ("x-opt-enqueued-time", AmqpValue::TimeStamp(time)) => enqueued = time.0,
                (PARTITION_KEY, AmqpValue::String(text)) => partition_key = Some(text),
                (name, _) => system_properties.add(name, value(annotation)),
            },
            AmqpAnnotationKey::Ulong(code) => system_properties.add(&code.to_string(), value(annotation)),
        }
    }
    Some(Event {
        sequence: sequence?,
        offset: offset?.clone(),
        enqueued: timestamp(enqueued?)?,
        partition_key: partition_key.cloned(),
        body,
        body_type,
        properties: properties.map(|(name, property)| (name, simple_value(property))).collect(),
        system_properties: system_properties.finish(),
        ..Event::default()
    })
}

fn add_standard(writer: &mut Writer, properties: &AmqpMessageProperties) {
    for (name, id) in [("message-id", &properties.message_id), ("correlation-id", &properties.correlation_id)] {
        match id {
            Some(AmqpMessageId::String(text)) => writer.add(name, text),
            // Some clients give one to every event.
            Some(AmqpMessageId::Uuid(uuid)) => {
                writer.add(name, Tagged { r#type: "uuid", value: uuid.hyphenated().encode_lower(&mut [0; 36]) })
            }
            Some(AmqpMessageId::Binary(bytes)) => writer.add(name, binary("binary", bytes)),
            Some(AmqpMessageId::Ulong(number)) => writer.add(name, number),
            None => {}
        }
    }
    for (name, text) in [
        ("to", properties.to.as_ref()),
        ("subject", properties.subject.as_ref()),
        ("reply-to", properties.reply_to.as_ref()),
        ("content-type", properties.content_type.as_ref().map(|symbol| &symbol.0)),
        ("content-encoding", properties.content_encoding.as_ref().map(|symbol| &symbol.0)),
        ("group-id", properties.group_id.as_ref()),
        ("reply-to-group-id", properties.reply_to_group_id.as_ref()),
    ] {
        text.iter().for_each(|text| writer.add(name, text));
    }
    for (name, at) in
        [("absolute-expiry-time", &properties.absolute_expiry_time), ("creation-time", &properties.creation_time)]
    {
        at.iter().for_each(|at| writer.add(name, time(at.0)));
    }
    properties.user_id.iter().for_each(|bytes| writer.add("user-id", binary("binary", bytes)));
    properties.group_sequence.iter().for_each(|number| writer.add("group-sequence", number));
}

#[derive(Serialize)]
struct Tagged<'a, T> {
    r#type: &'a str,
    value: T,
}

fn tagged(kind: &str, value: impl Serialize) -> Value {
    json!(Tagged { r#type: kind, value })
}

fn binary(kind: &str, bytes: &[u8]) -> Value {
    tagged(kind, BASE64_STANDARD.encode(bytes))
}

fn time(time: Option<SystemTime>) -> Value {
    let Some(time) = time else { return tagged("timestamp", "0001-01-01T00:00:00Z") };
    // The SDK reads the milliseconds as unsigned, which turns times before 1970 into the far future.
    let millis = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    tagged("timestamp", Timestamp::from_millisecond(millis).map_or(json!(millis), |time| json!(time)))
}

fn float(number: f64) -> Value {
    if number.is_finite() { json!(number) } else { tagged("double", number.to_string()) }
}

/// The SDK has two enums with the same scalar variants, and no conversion between them.
macro_rules! to_json {
    ($value:expr, $kind:ident, { $($pattern:pat => $result:expr,)* }) => {
        match $value {
            $kind::Null => Value::Null,
            $kind::Boolean(v) => json!(v),
            $kind::UByte(v) => json!(v),
            $kind::UShort(v) => json!(v),
            $kind::UInt(v) => json!(v),
            $kind::ULong(v) => json!(v),
            $kind::Byte(v) => json!(v),
            $kind::Short(v) => json!(v),
            $kind::Int(v) => json!(v),
            $kind::Long(v) => json!(v),
            $kind::Float(v) => float(f64::from(*v)),
            $kind::Double(v) => float(*v),
            $kind::Char(v) => json!(v),
            $kind::String(v) => json!(v),
            $kind::Symbol(v) => json!(v.0),
            $kind::TimeStamp(v) => time(v.0),
            $kind::Uuid(v) => tagged("uuid", v.to_string()),
            $kind::Binary(v) => binary("binary", v),
            $kind::Decimal32(v) => binary("decimal32", v),
            $kind::Decimal64(v) => binary("decimal64", v),
            $kind::Decimal128(v) => binary("decimal128", v),
            $kind::Described(v) => {
                json!({"type": "described", "descriptor": descriptor(&v.descriptor), "value": value(&v.value)})
            }
            $($pattern => $result,)*
        }
    };
}

/// The SDK does not export the descriptor's type, so its text is taken from `Debug`.
fn descriptor(descriptor: &impl std::fmt::Debug) -> Value {
    let text = format!("{descriptor:?}");
    let code = text.strip_prefix("Code(").and_then(|rest| rest.strip_suffix(')')?.parse::<u64>().ok());
    code.map_or_else(|| json!(text.split('"').nth(1).unwrap_or(&text)), Value::from)
}

fn simple_value(amqp: &AmqpSimpleValue) -> Value {
    to_json!(amqp, AmqpSimpleValue, {})
}

fn value(amqp: &AmqpValue) -> Value {
    to_json!(amqp, AmqpValue, {
        AmqpValue::List(items) => items.iter().map(value).collect(),
        AmqpValue::Array(items) => items.iter().map(value).collect(),
        AmqpValue::Map(entries) => {
            let key = |key| match value(key) {
                Value::String(text) => text,
                other => other.to_string(),
            };
            entries.iter().map(|(name, entry)| (key(name), value(entry))).collect()
        },
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use azure_core_amqp::{AmqpDescribed, AmqpSymbol, AmqpTimestamp};

    use super::*;

    #[test]
    fn values_that_json_lacks_are_tagged() {
        let before_1970 = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(-1000_i64 as u64));
        let described = |value| AmqpValue::Described(Box::new(value));
        for (amqp, expected) in [
            (AmqpValue::Long(i64::MAX), json!(i64::MAX)),
            (AmqpValue::Double(f64::NAN), json!({"type": "double", "value": "NaN"})),
            (AmqpValue::Binary(vec![0xff]), json!({"type": "binary", "value": "/w=="})),
            (
                AmqpValue::TimeStamp(AmqpTimestamp(before_1970)),
                json!({"type": "timestamp", "value": "1969-12-31T23:59:59Z"}),
            ),
            (described(AmqpDescribed::new(7_u64, 1)), json!({"type": "described", "descriptor": 7, "value": 1})),
            (
                described(AmqpDescribed::new(AmqpSymbol::from("com.microsoft:uri"), "/a")),
                json!({"type": "described", "descriptor": "com.microsoft:uri", "value": "/a"}),
            ),
        ] {
            assert_eq!(value(&amqp), expected);
        }
    }
}
