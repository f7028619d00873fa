//! Reading properties whose AMQP type JSON lacks, and which are therefore kept as `{"type": ..., "value": ...}`.

use base64::prelude::*;
use jiff::Timestamp;
use serde::Deserialize;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type", content = "value", rename_all = "lowercase", deny_unknown_fields)]
pub enum Tagged {
    /// In base64. Kafka's keys and headers all arrive as this.
    Binary(String),
    Timestamp(Timestamp),
    Uuid(String),
    /// One that is not finite.
    Double(String),
}

impl Tagged {
    pub fn parse(json: &str) -> Option<Self> {
        json.starts_with('{').then(|| serde_json::from_str(json).ok())?
    }

    pub fn bytes(&self) -> Option<Vec<u8>> {
        let Self::Binary(base64) = self else { return None };
        BASE64_STANDARD.decode(base64).ok()
    }

    /// `None` for bytes that are not UTF-8.
    pub fn into_text(self) -> Option<String> {
        match self {
            Self::Binary(_) => String::from_utf8(self.bytes()?).ok(),
            Self::Timestamp(time) => Some(time.to_string()),
            Self::Uuid(text) | Self::Double(text) => Some(text),
        }
    }

    /// Kafka's serializers write text as UTF-8, and a long or an int as its bytes. Four or eight bytes can be either,
    /// and are a number unless they are printable.
    pub fn into_plain(self) -> Option<Plain> {
        let integer = self.bytes().and_then(|bytes| {
            let int = || bytes[..].try_into().ok().map(i32::from_be_bytes).map(i64::from);
            bytes[..].try_into().ok().map(i64::from_be_bytes).or_else(int)
        });
        let text = self.into_text().filter(|text| integer.is_none() || !text.contains(char::is_control));
        text.map(Plain::Text).or(integer.map(Plain::Integer))
    }
}

pub enum Plain {
    Text(String),
    Integer(i64),
}

/// The text of a property, in whichever type it was sent.
pub fn text(json: &str) -> Option<String> {
    Tagged::parse(json).map_or_else(|| serde_json::from_str(json).ok(), Tagged::into_text)
}
