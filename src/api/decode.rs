//! How an input's bodies or blobs become events.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{is_default, names::digest};

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.delimiter) || has(self.format) && self.format == 'Csv'")
    .message("delimiter needs format: Csv"))]
#[x_kube(validation = Rule::new("!has(self.split) || !has(self.format) || self.format != 'Csv'")
    .message("a row of CSV has no array to split"))]
pub struct Decode {
    /// `Gzip`: bodies and blobs that are gzip are unpacked. Others pass as they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// `Json` documents, `JsonLines`, `Csv` with a header, or an `Avro` container. Each record is an event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<BodyFormat>,
    /// A JSON pointer, such as `/records`, to an array whose elements are the events. `""` is a top-level array.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    #[x_kube(validation = Rule::new("self == '' || self.startsWith('/')")
        .message("write a JSON pointer, such as /records"))]
    pub split: Option<String>,
    /// For `Csv`: what stands between fields. By default it is the comma, semicolon, tab or bar that the header has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8))]
    #[x_kube(validation = Rule::new("self.matches('^[\\\\t !#-~]$')")
        .message("write one ASCII character that is no double quote"))]
    pub delimiter: Option<String>,
}

impl Decode {
    /// Whether a hub's event may become several.
    pub fn makes_records(&self) -> bool {
        self.format.is_some() || self.split.is_some()
    }

    /// Stored beside what has been counted with these settings. Empty if there are none.
    pub fn fingerprint(&self) -> String {
        if is_default(self) { String::new() } else { digest(&serde_json::json!(self).to_string()) }
    }
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    Gzip,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BodyFormat {
    Json,
    JsonLines,
    Csv,
    Avro,
}
