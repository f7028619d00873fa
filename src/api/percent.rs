//! A share as people write it: `20%`, `0.5%`, or plain `0`.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// In hundredths of a percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Percent(u16);

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a percentage from 0% to 100% with two decimals at most: write one such as 20%")]
pub struct InvalidPercent(Value);

const PATTERN: &str = r"^(0|100%|[0-9]{1,2}([.][0-9]{1,2})?%)$";

impl Percent {
    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub fn is_reached_by(self, part: u64, whole: u64) -> bool {
        u128::from(part) * 10_000 >= u128::from(whole) * u128::from(self.0)
    }

    pub(super) fn rule() -> kube::core::Rule {
        kube::core::Rule::new(format!("string(self).matches('{PATTERN}')"))
            .message("write a percentage from 0% to 100%, such as 20% or 0.25%")
    }
}

impl TryFrom<Value> for Percent {
    type Error = InvalidPercent;

    fn try_from(value: Value) -> Result<Self, InvalidPercent> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let is_valid = regex::Regex::new(PATTERN).is_ok_and(|pattern| pattern.is_match(&text));
        let number = text.trim_end_matches('%').parse::<f64>().ok().filter(|_| is_valid);
        number.map(|number| Self((number * 100.0).round() as u16)).ok_or(InvalidPercent(value))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 100.0)
    }
}

impl From<Percent> for String {
    fn from(percent: Percent) -> Self {
        percent.to_string()
    }
}

impl JsonSchema for Percent {
    fn schema_name() -> Cow<'static, str> {
        "Percent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 16})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_without_its_sign_is_refused_unless_it_is_zero() {
        let read = |value| Percent::try_from(value).ok().map(String::from);
        for (given, written) in
            [(json!("20%"), "20%"), (json!("0.25%"), "0.25%"), (json!("100%"), "100%"), (json!(0), "0%")]
        {
            assert_eq!(read(given).as_deref(), Some(written));
        }
        for given in [json!(20), json!(0.2), json!("20"), json!("101%"), json!("-1%"), json!("0.001%"), json!(true)] {
            assert_eq!(read(given), None);
        }
    }
}
