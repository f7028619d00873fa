//! How a producer spells its times, and in which zone.

use std::borrow::Cow;

use jiff::{
    Timestamp,
    fmt::strtime,
    tz::{TimeZone, TimeZoneDatabase},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum InvalidCalendar {
    #[error("{0:?} is no pattern for a date and a time of day: write one such as %m/%d/%Y %I:%M:%S %p")]
    Pattern(String),
    #[error("{0:?} is no time zone: write a name such as Europe/Berlin or UTC")]
    Zone(String),
}

/// In the notation of `strftime`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TimePattern(String);

impl TimePattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for TimePattern {
    type Error = InvalidCalendar;

    /// It has to bring back an afternoon's minute, which `%I` without `%p` or `%M` for the month would not.
    fn try_from(pattern: String) -> Result<Self, InvalidCalendar> {
        let round_trip = || {
            let sample = Timestamp::from_second(1_771_599_240)?.to_zoned(TimeZone::UTC);
            let read = strtime::parse(&pattern, strtime::format(&pattern, &sample)?)?;
            Ok::<_, jiff::Error>(read.to_datetime()? == sample.datetime())
        };
        if round_trip().unwrap_or(false) { Ok(Self(pattern)) } else { Err(InvalidCalendar::Pattern(pattern)) }
    }
}

/// Its rules are built into the program, so that every worker and command reads a time alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone {
    name: String,
    pub rules: TimeZone,
}

impl TryFrom<String> for Zone {
    type Error = InvalidCalendar;

    fn try_from(name: String) -> Result<Self, InvalidCalendar> {
        match TimeZoneDatabase::bundled().get(&name) {
            Ok(rules) if !rules.is_unknown() => Ok(Self { name, rules }),
            _ => Err(InvalidCalendar::Zone(name)),
        }
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name
    }
}

impl JsonSchema for TimePattern {
    fn schema_name() -> Cow<'static, str> {
        "TimePattern".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 128, "pattern": "%"})
    }
}

impl JsonSchema for Zone {
    fn schema_name() -> Cow<'static, str> {
        "Zone".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 64})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_would_misread_every_event_is_refused() {
        for pattern in ["MM/dd/yyyy HH:mm", "%m/%d/%Y", "%M/%d/%Y %H:%M", "%m/%d/%Y %I:%M", "%F %T %"] {
            assert!(TimePattern::try_from(pattern.to_owned()).is_err(), "{pattern}");
        }
        assert!(Zone::try_from("Pacific Standard Time".to_owned()).is_err());
    }
}
