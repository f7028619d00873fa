use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Answer, PARENT, answer_to, is_own_answer_type};
use crate::rules::{
    delivery::{Answered, Outcome},
    event::{Event, Keyed},
};

fn read_for(events: &[Event], body: &[u8]) -> Answered {
    answer_to(
        json!({}),
        events,
        &["out"],
        &Answer { status: 200, body: body.into(), is_penstocks: true, retry_after: None },
    )
}

/// The events have the ids `3-0-0` to `3-7-0`.
fn read(body: impl AsRef<[u8]>) -> Answered {
    read_for(&Vec::from_iter((0..8).map(|sequence| Event { sequence, ..Event::default() })), body.as_ref())
}

#[track_caller]
fn complaint(answered: Answered) -> String {
    let Answered { outcome: Outcome::Failed(error), each, emitted, .. } = answered else { panic!("{answered:?}") };
    assert!(each.is_empty() && emitted.is_empty() && error.message.starts_with("the answer "), "{error}");
    error.message
}

#[test]
fn state_is_taken_for_the_calls_keys_alone() {
    let keyed = |key: &str| Event { keyed: Some(Keyed { key: key.into(), window: None }.into()), ..Event::default() };
    let with_state = |body: &str| read_for(&["a", "ö"].map(keyed), body.as_bytes());
    let state = with_state(r#"{"state": {"a": {"n": 1e999}, "\u00f6": null}}"#).state;
    assert_eq!(state, [("a".into(), Some(r#"{"n": 1e999}"#.into())), ("ö".into(), None)].into());
    assert!(complaint(with_state(r#"{"state": {"b": 1}}"#)).contains(r#"the key "b", which no event of the call has"#));
    assert!(complaint(with_state(r#"{"state": [1]}"#)).contains("cannot be read"));
    assert!(complaint(read(r#"{"state": {"a": 1}}"#)).contains("add `state: {}` to its spec"));
    assert_eq!([read(r#"{"state": {}}"#), read(r#"{"state": null}"#)], [Outcome::Done.into(), Outcome::Done.into()]);
}

#[test]
fn an_answer_is_read_as_libraries_write_it() {
    for body in ["{}", "\u{feff}{ }\r\n", r#"{"failed": null, "emit": null}"#, r#"{"failed": [], "emit": []}"#] {
        assert_eq!(read(body), Outcome::Done.into());
    }
    assert!(is_own_answer_type("Application/VND.penstock.answer+json; charset=utf-8"));
    let answered = read(
        r#"{"failed": [{"id": "3\u002d1-0"}], "emit": [{"output": "out", "key": 7, "data": {"n": 1.50}},
            {"output": "out", "for": "3-2-0", "key": "", "data": null, "data_base64": "AP8=", "properties": {"a": 1}},
            {"output": "out", "for": "3-1-0", "data": "of an event that failed"}]}"#,
    );
    let [first, second] = &answered.emitted[..] else { panic!("{answered:?}") };
    assert_eq!((first.from, first.key.as_deref(), &first.body[..]), (None, Some("7"), &br#"{"n": 1.50}"#[..]));
    assert_eq!(
        (second.from, &second.key, &second.body[..], second.properties.get("a")),
        (Some(2), &None, &[0, 255][..], Some("1"))
    );
    assert_eq!(*answered.of_event(1), Outcome::of_answer(500, String::new(), None));
}

#[test]
fn what_is_wrong_with_an_answer_is_named() {
    for (body, why) in [
        ("", "no JSON object"),
        ("[[], []]", "no JSON object"),
        ("{}{}", "trailing characters"),
        (r#"{"faild": []}"#, "unknown field `faild`"),
        (r#"{"failed": [{"id": "3-0-0"}], "failed": []}"#, "duplicate field"),
        (r#"{"failed": ["3-0-0"]}"#, "invalid type"),
        (r#"{"failed": [{"id": "3-0-0", "status": 200}]}"#, "the status 200"),
        (r#"{"emit": [{"output": "ot", "data": 1}]}"#, "output ot, and the service has [out]"),
        (r#"{"emit": [{"output": "out"}]}"#, "exactly one of data and data_base64"),
        (r#"{"emit": [{"output": "out", "data_base64": "!"}]}"#, "data_base64 that is none"),
        (r#"{"emit": [{"output": "out", "data": 1, "key": {}}]}"#, "neither text nor a number"),
    ] {
        let found = complaint(read(body));
        assert!(found.contains(why), "{body}: {found}");
    }
}

#[test]
fn ids_that_clash_need_their_source() {
    let events = [0, 1].map(|partition| Event { partition, ..Event::default() });
    let failing = |entry: Value| read_for(&events, json!({"failed": [entry]}).to_string().as_bytes());
    assert!(complaint(failing(json!({"id": "3-0-0"}))).contains("two events"));
    assert_eq!(failing(json!({"id": "3-0-0", "source": "sb://ns/a"})).each[1], Outcome::Done);
    assert_eq!(failing(json!({"id": "3-0-0", "input": "b"})).each[0], Outcome::Done);
}

#[test]
fn an_emitted_event_carries_the_trace_on_unless_it_has_its_own() {
    let traced = Event { properties: [("Diagnostic-Id", PARENT)].into_iter().collect(), ..Event::default() };
    let emit = |properties| json!({"output": "out", "data": 1, "properties": properties});
    let body = json!({"emit": [emit(json!({"a": 1})), emit(json!({"traceparent": "own"}))]});
    let emitted = read_for(&[traced], body.to_string().as_bytes()).emitted;
    let properties: Value = emitted.iter().map(|it| Value::from(it.properties.to_map())).collect();
    assert_eq!(properties, json!([{"a": 1, "traceparent": PARENT, "Diagnostic-Id": PARENT}, {"traceparent": "own"}]));
}

/// The events that fail, and those that emit.
fn answers() -> impl Strategy<Value = (Vec<usize>, Vec<usize>, Value)> {
    let events = || prop::collection::vec(0..8_usize, 0..6);
    (events(), events(), 400..600_u16, ".{0,12}").prop_map(|(failing, emitting, status, text)| {
        let failed = failing.iter().map(|n| json!({"id": format!("3-{n}-0"), "status": status, "message": text}));
        let emit =
            emitting.iter().map(|n| json!({"output": "out", "for": format!("3-{n}-0"), "key": text, "data": [text]}));
        let body = json!({"failed": failed.collect::<Value>(), "emit": emit.collect::<Value>()});
        (failing, emitting, body)
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded(500))]
    #[test]
    fn exactly_the_events_that_are_not_named_are_done_and_emit((failing, mut emitting, body) in answers()) {
        let answered = read(body.to_string());
        prop_assert!((0..8).all(|n| (*answered.of_event(n) != Outcome::Done) == failing.contains(&n)));
        emitting.retain(|n| !failing.contains(n));
        prop_assert_eq!(Vec::from_iter(answered.emitted.iter().filter_map(|it| it.from)), emitting);
    }

    #[test]
    fn an_answer_that_is_cut_short_is_a_failed_call((.., body) in answers(), cut in any::<prop::sample::Index>()) {
        let bytes = body.to_string().into_bytes();
        prop_assert!(complaint(read(&bytes[..cut.index(bytes.len())])).contains("cannot be read"));
    }

    #[test]
    fn one_unknown_name_fails_the_call((.., mut body) in answers(), name in "[a-z0-9-]{0,9}x", place in 0..3_usize) {
        let (list, entry, why) = [
            ("failed", json!({"id": name}), "names the id"),
            ("emit", json!({"output": "out", "for": name, "data": 1}), "names the id"),
            ("emit", json!({"output": name, "data": 1}), "names the output"),
        ][place].clone();
        body[list].as_array_mut().unwrap().push(entry);
        let expected = format!("{why} {name}");
        prop_assert!(complaint(read(body.to_string())).contains(&expected));
    }

    #[test]
    fn a_damaged_byte_never_makes_a_failed_event_done(
        (failing, _, body) in answers(), at in any::<prop::sample::Index>(), byte in any::<u8>(),
    ) {
        let mut bytes = body.to_string().into_bytes();
        let place = at.get_mut(&mut bytes);
        // Another digit would be another id.
        *place = if place.is_ascii_digit() { *place } else { byte };
        let answered = read(bytes);
        prop_assert!(failing.iter().all(|n| *answered.of_event(*n) != Outcome::Done));
    }
}
