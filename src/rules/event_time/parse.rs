//! Times as producers write them.

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::TimeZone};
use regex::Regex;

use crate::{
    api::{EventTime, TimeFormat, TimePattern, one_line},
    rules::{
        event::{Event, Field},
        pointer,
        tagged::{Plain, Tagged},
    },
};

/// The years 2001 to 2099, in which each unit gives numbers of a length of its own.
const PLAUSIBLE_SECONDS: Range<i128> = 978_307_200..4_102_444_800;
const NANOS: i128 = 1_000_000_000;

/// The event's own time, or why it has none.
pub fn application_time(rules: &EventTime, event: &Event) -> Result<Timestamp, String> {
    let (place, json, tagged) = match (&rules.field, &rules.property) {
        (Some(pointer), _) => {
            (pointer, event.field(Field::Time, pointer).ok_or_else(|| absence(event, pointer))?, None)
        }
        (None, Some(name)) => {
            let json = event.properties.get(name).ok_or_else(|| format!("the event has no {name}"))?;
            (name, json, Tagged::parse(json))
        }
        (None, None) => return Ok(event.enqueued),
    };
    let reader = Reader {
        format: rules.format,
        pattern: rules.pattern.as_ref(),
        zone: rules.time_zone.as_ref().map(|zone| &zone.rules),
        arrival: event.enqueued,
    };
    let read = |json: &str| reader.read(json).map_err(|hint| format!("{place} is {}, {hint}", one_line(json)));
    let Some(tagged) = tagged else { return read(json) };
    match tagged.into_plain() {
        Some(Plain::Text(text)) => read(&serde_json::Value::from(text).to_string()),
        Some(Plain::Integer(number)) => read(&number.to_string()),
        None => Err(format!("{place} is binary, and neither text nor an integer of 4 or 8 bytes")),
    }
}

fn absence(event: &Event, pointer: &str) -> String {
    event.hides(Field::Time, pointer).unwrap_or_else(|| match pointer::opened(event.text()) {
        Some(_) => format!("the event has no {pointer}"),
        None => format!("the event has no {pointer}, as its body is no JSON object"),
    })
}

/// Reads a JSON string or number. With no zone it is UTC.
pub fn read_time(json: &str, format: TimeFormat) -> Result<Timestamp, &'static str> {
    Reader { format, pattern: None, zone: None, arrival: Timestamp::UNIX_EPOCH }.read(json)
}

struct Reader<'a> {
    format: TimeFormat,
    pattern: Option<&'a TimePattern>,
    zone: Option<&'a TimeZone>,
    arrival: Timestamp,
}

impl Reader<'_> {
    fn read(&self, json: &str) -> Result<Timestamp, &'static str> {
        let plain = json.strip_prefix('"').and_then(|json| json.strip_suffix('"')).filter(|text| !text.contains('\\'));
        let string = plain.map(Cow::Borrowed).or_else(|| serde_json::from_str(json).ok().map(Cow::Owned));
        let text = string.as_deref().unwrap_or(json).trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if let Some(time) = self.by_pattern(text) {
            return Ok(time);
        }
        // A date has its first hyphen here, and is much the commonest.
        let is_date = text.as_bytes().get(4) == Some(&b'-') && text.as_bytes().get(7) == Some(&b'-');
        if let Some((digits, exponent)) = (!is_date).then(|| decimal(text)).flatten() {
            return epoch(digits, exponent, self.format);
        }
        text.parse().ok().or_else(|| self.loosely(text)).or_else(|| dot_net(text)).ok_or(match self.pattern {
            Some(_) => "which does not fit eventTime.pattern",
            None => "which is not an RFC 3339 time or a number; set eventTime.pattern",
        })
    }

    fn by_pattern(&self, text: &str) -> Option<Timestamp> {
        // .NET, Java and browsers put a narrow space before AM and PM.
        let fields = strtime::parse(self.pattern?.as_str(), text.replace(['\u{202f}', '\u{a0}'], " ")).ok()?;
        if fields.offset().is_some() { fields.to_timestamp().ok() } else { self.in_zone(fields.to_datetime().ok()?) }
    }

    /// With no zone, more than nine fractional digits, or a space before the zone.
    fn loosely(&self, text: &str) -> Option<Timestamp> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"^([0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9]{2}:[0-9]{2}(?::[0-9]{2})?)(?:([.,][0-9]{1,9})[0-9]*)? ?([Zz]|UTC|[-+][0-9:]{2,5})?$";
            Regex::new(pattern).expect("the pattern is valid")
        });
        let parts = FORM.captures(text)?;
        let part = |index| parts.get(index).map_or("", |found| found.as_str());
        match part(3) {
            "" => self.in_zone([part(1), part(2)].concat().parse().ok()?),
            zone => [part(1), part(2), if zone == "UTC" { "Z" } else { zone }].concat().parse().ok(),
        }
    }

    /// Where the clocks go back an hour comes twice, and the one nearer to the arrival is meant.
    fn in_zone(&self, local: DateTime) -> Option<Timestamp> {
        let either = self.zone.unwrap_or(&TimeZone::UTC).to_ambiguous_timestamp(local);
        [either.earlier(), either.later()]
            .into_iter()
            .flatten()
            .min_by_key(|time| time.duration_since(self.arrival).abs())
    }
}

/// `/Date(1700000000000+0100)/`. The milliseconds are UTC whatever follows them.
fn dot_net(text: &str) -> Option<Timestamp> {
    let inner = text.trim_matches(['/', '\\']).strip_prefix("Date(")?.strip_suffix(')')?;
    let end = inner.rfind(['+', '-']).filter(|at| *at > 0 && inner.len() - at == 5).unwrap_or(inner.len());
    Timestamp::from_millisecond(inner[..end].parse().ok()?).ok()
}

/// The number as digits times a power of ten.
fn decimal(text: &str) -> Option<(i128, i32)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (whole, exponent): (i128, i16) = (whole.parse().ok()?, exponent.parse().ok()?);
    // No time has more digits than these.
    let fraction = fraction.bytes().all(|digit| digit.is_ascii_digit()).then(|| &fraction[..fraction.len().min(18)])?;
    let (places, part) = (fraction.len() as u32, fraction.parse::<i128>().unwrap_or(0));
    let digits =
        whole.checked_mul(10i128.pow(places))?.checked_add(if text.starts_with('-') { -part } else { part })?;
    Some((digits, i32::from(exponent) - places as i32))
}

fn epoch(digits: i128, exponent: i32, format: TimeFormat) -> Result<Timestamp, &'static str> {
    let nanos = |unit: i32| match exponent + unit {
        power @ 0.. => digits.checked_mul(10i128.checked_pow(power.unsigned_abs())?),
        power => Some(digits / 10i128.checked_pow(power.unsigned_abs())?),
    };
    let nanos = match format {
        TimeFormat::EpochSeconds => nanos(9),
        TimeFormat::EpochMilliseconds => nanos(6),
        TimeFormat::EpochMicroseconds => nanos(3),
        TimeFormat::EpochNanoseconds => nanos(0),
        TimeFormat::Auto => {
            let plausible =
                [9, 6, 3, 0].into_iter().filter_map(nanos).find(|nanos| PLAUSIBLE_SECONDS.contains(&(nanos / NANOS)));
            Some(plausible.ok_or("whose unit is not clear; set eventTime.format")?)
        }
    };
    let range = Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond();
    nanos
        .filter(|nanos| range.contains(nanos))
        .and_then(|nanos| Timestamp::from_nanosecond(nanos).ok())
        .ok_or("which is beyond the year 9999")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn read(json: &str) -> Result<String, &'static str> {
        read_time(json, TimeFormat::Auto).map(|time| time.to_string())
    }

    #[test]
    fn one_moment_in_every_spelling() {
        for json in [
            r#""2023-11-14T22:13:20.5Z""#,
            r#""2023-11-15T03:58:20.500+05:45""#,
            r#""2023-11-14t22:13:20.50000000000000000001z""#,
            r#"" 2023-11-14 22:13:20,5 ""#,
            r#""2023-11-14 21:13:20.5000000 -0100""#,
            r#""2023-11-14 22:13:20.5 UTC""#,
            r#""\/Date(1700000000500)\/""#,
            r#""/Date(1700000000500-0800)/""#,
            "1700000000.5",
            "1.7000000005e9",
            r#""1700000000500""#,
            "1700000000500000",
            "1700000000500000000",
        ] {
            assert_eq!(read(json).as_deref(), Ok("2023-11-14T22:13:20.5Z"), "{json}");
        }
        assert_eq!(read("1700000000123456789").unwrap(), "2023-11-14T22:13:20.123456789Z");
    }

    #[test]
    fn nothing_is_guessed() {
        for json in [
            r#""03/04/2026 10:00""#,
            r#""2026-13-01T00:00:00Z""#,
            r#""2026-01-02""#,
            "20260102",
            "0",
            "null",
            "{}",
            r#""""#,
        ] {
            assert!(read(json).is_err(), "{json}");
        }
        assert_eq!(read_time("-1.5", TimeFormat::EpochSeconds).unwrap().to_string(), "1969-12-31T23:59:58.5Z");
        assert_eq!(read_time("1500", TimeFormat::EpochMilliseconds).unwrap().to_string(), "1970-01-01T00:00:01.5Z");
        assert!(read_time("1e30", TimeFormat::EpochSeconds).is_err());
    }

    #[test]
    fn it_is_found_in_odd_bodies_and_in_properties() {
        let time = |mut rules: Value, event: &Event| {
            rules["lateArrivalTolerance"] = json!("1s");
            application_time(&serde_json::from_value(rules).unwrap(), event).map(|time| time.as_second())
        };
        let event = Event {
            body: "\u{feff}\u{a0}\r\n{\t\"a/b\" :\n[0, {\"at\" : 1700000000 }], \"bad\": \"03/04/26\"}\n\0".into(),
            properties: [("sent".to_owned(), json!({"type": "timestamp", "value": "1970-01-01T00:01:00Z"}))]
                .into_iter()
                .collect(),
            ..Event::default()
        };
        assert_eq!(time(json!({"field": "/a~1b/1/at"}), &event), Ok(1_700_000_000));
        assert_eq!(time(json!({"property": "sent"}), &event), Ok(60));
        assert_eq!(time(json!({"field": "/at"}), &event).unwrap_err(), "the event has no /at");
        assert_eq!(
            time(json!({"field": "/bad"}), &event).unwrap_err(),
            r#"/bad is "03/04/26", which is not an RFC 3339 time or a number; set eventTime.pattern"#
        );
    }

    fn own_time(mut rules: Value, event: &Event) -> String {
        rules["lateArrivalTolerance"] = json!("1s");
        application_time(&serde_json::from_value(rules).unwrap(), event).map_or_else(|why| why, |time| time.to_string())
    }

    #[test]
    fn a_pattern_reads_local_times() {
        let (clock, american) = ("%m/%d/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p");
        for (pattern, at, arrival, expected) in [
            (clock, "02/20/2026 14:54:26", "2026-02-20T20:00Z", "2026-02-20T19:54:26Z"),
            (american, "11/14/2025 1:48:53 AM", "2026-02-20T20:00Z", "2025-11-14T06:48:53Z"),
            (american, "7/4/2025 12:00:00\u{202f}AM", "2026-02-20T20:00Z", "2025-07-04T04:00:00Z"),
            (clock, "11/02/2025 01:30:00", "2025-11-02T05:31Z", "2025-11-02T05:30:00Z"),
            (clock, "11/02/2025 01:30:00", "2025-11-02T06:31Z", "2025-11-02T06:30:00Z"),
            ("%d.%m.%Y %H:%M %z", "20.02.2026 14:54 +0100", "2026-02-20T20:00Z", "2026-02-20T13:54:00Z"),
            ("%Y%m%d%H%M%S", "20260220145426", "2026-02-20T20:00Z", "2026-02-20T19:54:26Z"),
            (clock, "2026-02-20 14:54:26", "2026-02-20T20:00Z", "2026-02-20T19:54:26Z"),
            (clock, "2026-02-20 14:54:26 UTC", "2026-02-20T20:00Z", "2026-02-20T14:54:26Z"),
            (clock, "20/02/2026", "2026-02-20T20:00Z", r#"/at is "20/02/2026", which does not fit eventTime.pattern"#),
        ] {
            let body = json!({"at": at}).to_string().into();
            let event = Event { body, enqueued: arrival.parse().unwrap(), ..Event::default() };
            let rules = json!({"field": "/at", "pattern": pattern, "timeZone": "America/New_York"});
            assert_eq!(own_time(rules, &event), expected);
        }
    }

    #[test]
    fn a_kafka_header_is_text_or_an_integer() {
        use base64::prelude::*;
        let time = |bytes: &[u8]| {
            let properties = [("at", json!({"type": "binary", "value": BASE64_STANDARD.encode(bytes)}))];
            own_time(
                json!({"property": "at"}),
                &Event { properties: properties.into_iter().collect(), ..Event::default() },
            )
        };
        let (long, int) = (1_700_000_000_000_i64.to_be_bytes(), 1_700_000_000_i32.to_be_bytes());
        for bytes in [&b"2023-11-14T22:13:20Z"[..], b"1700000000", &long, &int] {
            assert_eq!(time(bytes), "2023-11-14T22:13:20Z", "{bytes:?}");
        }
        assert!(time(b"soon").starts_with(r#"at is "soon", which"#));
        assert!(time(b"\xff").starts_with("at is binary"));
    }

    #[test]
    fn a_body_that_cannot_be_searched_is_not_said_to_lack_the_time() {
        let time = |body: &str| own_time(json!({"field": "/at"}), &Event { body: body.into(), ..Event::default() });
        assert_eq!(time(r#"{"v": NaN, "at": 1700000000}"#), "2023-11-14T22:13:20Z");
        assert!(time("{'at': 1700000000}").starts_with("/at cannot be read, as the body is not valid JSON"));
        assert_eq!(time("at=1700000000"), "the event has no /at, as its body is no JSON object");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn a_damaged_time_is_refused_or_reads_back(
            good in prop::sample::select(vec![r#""2026-01-02T03:04:05.678+01:00""#, r#""\/Date(1767323045678-0800)\/""#, "1767323045.678e3"]),
            damage in prop::collection::vec((any::<prop::sample::Index>(), 0..3_usize, "[-+0-9.,eETZ:é\\\\\" ]{0,3}|\\PC"), 1..4),
        ) {
            let mut text: Vec<char> = good.chars().collect();
            for (place, cut, new) in damage {
                let start = place.index(text.len() + 1);
                text.splice(start..text.len().min(start + cut), new.chars());
            }
            if let Ok(time) = read_time(&String::from_iter(text), TimeFormat::Auto) {
                prop_assert_eq!(read_time(&json!(time).to_string(), TimeFormat::Auto), Ok(time));
            }
        }

        #[test]
        fn whatever_is_read_as_a_time_reads_back(text in r"[-+]?[0-9]{0,42}(\.[0-9é]{0,30})?([eE][-+]?[0-9]{0,6})?|/Date\([-+0-9é]{0,22}\)/|[-0-9Tt:. Z+é]{0,40}") {
            for format in [TimeFormat::Auto, TimeFormat::EpochSeconds, TimeFormat::EpochNanoseconds] {
                if let Ok(time) = read_time(&json!(text).to_string(), format) {
                    prop_assert_eq!(read_time(&json!(time).to_string(), format), Ok(time));
                }
            }
        }
    }
}
