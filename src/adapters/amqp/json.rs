//! AMQP values as JSON. Those that JSON lacks become `{"type": ..., "value": ...}`.

use base64::prelude::*;
use jiff::Timestamp;
use serde::Serialize;

use super::value::{Items, Value};

/// How deeply a value may be nested.
const DEPTH: u32 = 64;
/// A key that is itself a map or a list becomes text, and each such key within a key doubles the escapes.
const KEY_COST: u32 = 24;

/// Why a message cannot be put as JSON.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("it is not valid AMQP")]
    Invalid,
    #[error("an AMQP value in it is nested too deeply")]
    TooDeep,
    #[error("an AMQP value in it is too large as JSON")]
    TooLarge,
}

pub struct Json<'a> {
    pub text: &'a mut Vec<u8>,
    /// A few bytes of AMQP can stand for any number of values, so `text` may grow only this long.
    pub most: usize,
}

impl Json<'_> {
    pub fn value(&mut self, value: Value<'_>) -> Result<(), Fault> {
        self.nested(Some(value), DEPTH)
    }

    /// As the name of a member.
    pub fn key(&mut self, key: Value<'_>) -> Result<(), Fault> {
        self.nested_key(key, DEPTH)
    }

    fn nested(&mut self, value: Option<Value<'_>>, depth: u32) -> Result<(), Fault> {
        let depth = depth.checked_sub(1).ok_or(Fault::TooDeep)?;
        if self.text.len() > self.most {
            return Err(Fault::TooLarge);
        }
        match value.ok_or(Fault::Invalid)? {
            Value::Null => self.plain(()),
            Value::Bool(flag) => self.plain(flag),
            Value::Unsigned(number) => self.plain(number),
            Value::Signed(number) => self.plain(number),
            Value::Float(number) if number.is_finite() => self.plain(number),
            Value::Float(number) => self.tagged("double", number.to_string()),
            Value::Char(letter) => self.plain(letter),
            Value::Time(millis) => match Timestamp::from_millisecond(millis) {
                Ok(time) => self.tagged("timestamp", time),
                Err(_) => self.tagged("timestamp", millis),
            },
            Value::Uuid(bytes) => {
                self.tagged("uuid", uuid::Uuid::from_bytes(bytes).hyphenated().encode_lower(&mut [0; 36]))
            }
            Value::Decimal(bytes) => self.tagged(&format!("decimal{}", 8 * bytes.len()), BASE64_STANDARD.encode(bytes)),
            Value::Text(bytes) if let Ok(text) = str::from_utf8(bytes) => self.plain(text),
            Value::Text(bytes) | Value::Binary(bytes) => self.tagged("binary", BASE64_STANDARD.encode(bytes)),
            Value::List(items) => self.list(items, depth)?,
            Value::Map(items) => self.map(items, depth)?,
            Value::Described(described) => {
                self.text.extend(br#"{"descriptor":"#);
                self.nested(described.descriptor(), depth)?;
                self.text.extend(br#","type":"described","value":"#);
                self.nested(described.value(), depth)?;
                self.text.push(b'}');
            }
        }
        Ok(())
    }

    fn list(&mut self, items: Items<'_>, depth: u32) -> Result<(), Fault> {
        self.text.push(b'[');
        for (index, item) in items.enumerate() {
            self.text.extend((index > 0).then_some(b','));
            self.nested(item, depth)?;
        }
        self.text.push(b']');
        Ok(())
    }

    fn map(&mut self, items: Items<'_>, depth: u32) -> Result<(), Fault> {
        self.text.push(b'{');
        for (index, entry) in items.entries().enumerate() {
            let (key, value) = entry.ok_or(Fault::Invalid)?;
            self.text.extend((index > 0).then_some(b','));
            self.nested_key(key, depth)?;
            self.text.push(b':');
            self.nested(Some(value), depth)?;
        }
        self.text.push(b'}');
        Ok(())
    }

    fn nested_key(&mut self, key: Value<'_>, depth: u32) -> Result<(), Fault> {
        let start = self.text.len();
        self.nested(Some(key), depth.saturating_sub(KEY_COST).max(depth.min(1)))?;
        if self.text[start] != b'"' {
            let json = self.text.split_off(start);
            self.plain(String::from_utf8_lossy(&json));
        }
        Ok(())
    }

    fn tagged(&mut self, kind: &str, value: impl Serialize) {
        self.text.extend(br#"{"type":""#.iter().chain(kind.as_bytes()).chain(br#"","value":"#));
        self.plain(value);
        self.text.push(b'}');
    }

    fn plain(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut *self.text, &value).expect("JSON can be written to memory");
    }
}
