//! Writing Kubernetes' types as JSON.

use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn literal<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("the literal has the shape of the type")
}
