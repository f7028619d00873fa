//! An event's properties. Most only pass through on their way to the handler, so they are kept as JSON text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

/// A JSON object, or nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Properties(String);

impl Properties {
    pub fn text(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| !text.is_empty())
    }

    /// The value as JSON text.
    pub fn get(&self, name: &str) -> Option<&str> {
        super::pointer::member(self.text()?.as_bytes(), name)
    }

    /// Each value as JSON text.
    pub fn members(&self) -> BTreeMap<String, &RawValue> {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    pub fn to_map(&self) -> Map<String, Value> {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl<N: AsRef<str>, V: Serialize> FromIterator<(N, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(entries: I) -> Self {
        let mut writer = Writer::default();
        entries.into_iter().for_each(|(name, value)| writer.add(name.as_ref(), value));
        writer.finish()
    }
}

#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    /// The text, to which a name, a colon and a value must then be added.
    pub fn next_member(&mut self) -> &mut Vec<u8> {
        self.0.reserve(80);
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        &mut self.0
    }

    pub fn add(&mut self, name: &str, value: impl Serialize) {
        let text = self.next_member();
        let written = serde_json::to_writer(&mut *text, name).and_then(|()| {
            text.push(b':');
            serde_json::to_writer(text, &value)
        });
        written.expect("JSON can be written to memory");
    }

    pub fn finish(mut self) -> Properties {
        self.0.extend((!self.0.is_empty()).then_some(b'}'));
        Properties(String::from_utf8(self.0).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_name_finds_its_value() {
        let map = json!({"a/~0\"": 0.30000000000000004, "": {"b": [1]}, "b": "x"}).as_object().cloned().unwrap();
        let properties = Properties::from_iter(&map);
        assert_eq!(properties.to_map(), map);
        assert!(map.iter().all(|(name, value)| properties.get(name) == Some(&value.to_string())));
        assert_eq!((properties.get("a"), Properties::default().text()), (None, None));
    }
}
