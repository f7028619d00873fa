//! How a service is partitioned.

use std::{borrow::Cow, fmt};

use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("(self.scheme == 'Named') == has(self.names)")
    .message("names and scheme: Named go together; write both or neither"))]
#[x_kube(validation = Rule::new("(self.scheme == 'UniformInt64Range') == has(self.count)")
    .message("count and scheme: UniformInt64Range go together; write both or neither"))]
#[x_kube(validation = Rule::new("self.scheme == 'UniformInt64Range' || !(has(self.lowKey) || has(self.highKey))")
    .message("lowKey and highKey need scheme: UniformInt64Range"))]
#[x_kube(validation = Rule::new("!has(self.lowKey) || !has(self.highKey) || !has(self.count) || \
    (int(self.lowKey) <= int(self.highKey) && (int(self.lowKey) < 0 ? \
    int(self.lowKey) + self.count - 1 <= int(self.highKey) : self.count - 1 <= int(self.highKey) - int(self.lowKey)))")
    .message("write a lowKey and a highKey with at least count keys from one to the other"))]
pub struct Partitions {
    /// `Singleton`, `Named` or `UniformInt64Range`.
    #[serde(default)]
    pub scheme: Scheme,
    /// For `Named`: one name per partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), inner(length(min = 1, max = 63)))]
    #[x_kube(validation = Rule::new("self.all(a, self.exists_one(b, a == b))").message("write each name once"))]
    pub names: Option<Vec<String>>,
    /// For `UniformInt64Range`: the number of partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("self >= 1 && self <= 1024").message("write a count from 1 to 1024"))]
    pub count: Option<i32>,
    /// The lowest key; by default the lowest 64-bit integer. Quote it in Helm charts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub low_key: Option<Key>,
    /// The highest key, inclusive; by default the highest 64-bit integer. Quote it in Helm charts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high_key: Option<Key>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheme {
    #[default]
    Singleton,
    Named,
    UniformInt64Range,
}

/// A 64-bit key. It is read from a number or a string and written as a string, which no tool rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub struct Key(pub i64);

impl TryFrom<serde_json::Value> for Key {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let key = value.as_i64().or_else(|| value.as_str()?.parse().ok());
        key.map(Self).ok_or_else(|| format!("{value} is not a 64-bit integer"))
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.0.to_string()
    }
}

impl JsonSchema for Key {
    fn schema_name() -> Cow<'static, str> {
        "Key".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 20, "pattern": "^-?[0-9]+$"})
    }
}

/// One partition of a service.
#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    /// Its name if it is `Named`, otherwise its index.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub low_key: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high_key: Option<Key>,
}

impl Partition {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), low_key: None, high_key: None }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::one_line(&self.name))?;
        self.low_key.zip(self.high_key).map_or(Ok(()), |(low, high)| write!(f, " (keys {} to {})", low.0, high.0))
    }
}

impl Partitions {
    pub fn list(&self) -> Vec<Partition> {
        match self.scheme {
            Scheme::Singleton => vec![Partition::named("0")],
            Scheme::Named => self.names.iter().flatten().map(|name| Partition::named(name)).collect(),
            Scheme::UniformInt64Range => {
                let low = i128::from(self.low_key.map_or(i64::MIN, |key| key.0));
                let keys = i128::from(self.high_key.map_or(i64::MAX, |key| key.0)) - low + 1;
                let count = i128::from(self.count.unwrap_or(1)).min(keys);
                // The first partitions take the leftover keys.
                let start = |index: i128| low + index * (keys / count) + index.min(keys % count);
                let partition = |index: i128| Partition {
                    name: index.to_string(),
                    low_key: Some(Key(start(index) as i64)),
                    high_key: Some(Key((start(index + 1) - 1) as i64)),
                };
                (0..count).map(partition).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(low: i64, high: i64, count: i32) -> Vec<(i64, i64)> {
        let spec = serde_json::json!({
            "scheme": "UniformInt64Range", "lowKey": low.to_string(), "highKey": high, "count": count,
        });
        let list = serde_json::from_value::<Partitions>(spec).unwrap().list();
        list.iter().map(|partition| (partition.low_key.unwrap().0, partition.high_key.unwrap().0)).collect()
    }

    #[test]
    fn key_ranges_follow_service_fabric() {
        let vectors: serde_json::Value =
            serde_json::from_str(&std::fs::read_to_string("tests/vectors/key-ranges.json").unwrap()).unwrap();
        let cases = vectors["cases"].as_array().unwrap();
        assert_eq!(cases.len(), 6);
        for case in cases {
            let field = |name| case[name].as_i64().unwrap();
            assert_eq!(serde_json::json!(ranges(field("low"), field("high"), field("count") as i32)), case["ranges"]);
        }
    }
}
