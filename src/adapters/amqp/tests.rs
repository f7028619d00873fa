use proptest::prelude::*;
use serde_json::{Value, json};

use super::{event, samples::*, section, section::*};
use crate::rules::event::{BodyType, Event};

const NULL: &[u8] = &[0x40];

/// With the hub's annotations after the producer's own.
fn positioned(own: &[[Vec<u8>; 2]], rest: &[u8]) -> Vec<u8> {
    let position = [
        [symbol("x-opt-sequence-number"), vec![0x55, 7]],
        [symbol("x-opt-offset"), text("70")],
        [symbol("x-opt-enqueued-time"), vec![0x83, 0, 0, 0, 0, 0, 0, 3, 0xe8]],
    ];
    [&section(ANNOTATIONS, &map(&[own, &position].concat())), rest].concat()
}

fn decode(rest: &[u8]) -> Event {
    event::decode(positioned(&[], rest).into()).unwrap()
}

#[test]
fn any_kind_of_body_is_read() {
    let named = [vec![0], symbol("amqp:data:binary"), binary(b"a")].concat();
    for (message, kind, body) in [
        (section(DATA, NULL), BodyType::Data, &b""[..]),
        (Vec::new(), BodyType::Data, b""),
        (named, BodyType::Data, b"a"),
        (
            [section(DATA, &binary(b"a")), section(DATA, NULL), section(DATA, &binary(b"b"))].concat(),
            BodyType::Data,
            b"ab",
        ),
        ([section(DATA, &binary(b"a")), section(FOOTER, &nested(1000))].concat(), BodyType::Data, b"a"),
        (section(VALUE, NULL), BodyType::Value, b"null"),
        (section(VALUE, &text(b"caf\xe9")), BodyType::Value, b"caf\xe9"),
        (section(VALUE, &map(&[[list(&[text("k")]), vec![0x41]]])), BodyType::Value, br#"{"[\"k\"]":true}"#),
        (section(SEQUENCE, &list(&[vec![0x54, 0xff]])).repeat(2), BodyType::Sequence, b"[[-1],[-1]]"),
    ] {
        let event = decode(&message);
        assert_eq!((event.fault, event.body_type, &event.body[..]), (None, kind, body), "{message:02x?}");
    }
}

#[test]
fn properties_of_any_type_are_read() {
    let described_array = compound(0xf0, 2, &[0, 0x53, 9, 0x50, 1, 2]);
    let properties = map(&[
        [text("list"), list(&[vec![0x43]])],
        [text("header"), binary(b"kafka")],
        [text("latin"), text(b"\xe9")],
        [vec![0x52, 5], described_array],
    ]);
    let standard = list(&[vec![0x54, 3], NULL.into(), NULL.into(), NULL.into(), NULL.into(), NULL.into(), text("a/b")]);
    let rest = [section(PROPERTIES, &standard), section(APPLICATION_PROPERTIES, &properties)].concat();
    let event = event::decode(positioned(&[[symbol("x-opt-kafka-key"), binary(b"\xff")]], &rest).into()).unwrap();

    let (binary, described) = (
        |text| json!({"type": "binary", "value": text}),
        |n| json!({"type": "described", "descriptor": 9, "value": n}),
    );
    assert_eq!(
        Value::from(event.properties.to_map()),
        json!({"list": [0], "header": binary("a2Fma2E="), "latin": binary("6Q=="), "5": [described(1), described(2)]})
    );
    assert_eq!(
        Value::from(event.system_properties.to_map()),
        json!({"x-opt-kafka-key": binary("/w=="), "message-id": 3, "content-type": "a/b"})
    );
}

#[test]
fn what_cannot_be_put_as_json_is_kept_whole_with_its_position() {
    let described_chain = [[0, 0x44].repeat(50_000), NULL.into()].concat();
    let descriptor_chain = [vec![0; 50_000], NULL.repeat(50_001)].concat();
    for (own, rest, why) in [
        (vec![], section(VALUE, &nested(200_000)), "nested too deeply"),
        (vec![], section(VALUE, &described_chain), "nested too deeply"),
        (vec![], section(VALUE, &descriptor_chain), "nested too deeply"),
        (vec![[symbol("deep"), nested(100_000)]], vec![], "nested too deeply"),
        (vec![], section(VALUE, &compound(0xf0, u32::MAX as usize, NULL)), "too large as JSON"),
        (vec![], section(DATA, &[0xb0, 0xff, 0xff, 0xff, 0xff, 1]), "not valid AMQP"),
        (vec![], [section(DATA, &binary(b"a")), section(VALUE, NULL)].concat(), "not valid AMQP"),
        (vec![], b"{\"plain\": \"JSON\"}".to_vec(), "not valid AMQP"),
    ] {
        let message = positioned(&own, &rest);
        let event = event::decode(message.as_slice().into()).unwrap();
        assert!(event.fault.as_ref().is_some_and(|fault| fault.contains(why)), "{:?} is not {why}", event.fault);
        assert!(event.sequence == 7 && event.body == message && !section::is_ordinary(&message), "{why}");
    }
}

#[test]
fn the_first_frame_tells_a_message_s_size() {
    let message = positioned(&[], &section(DATA, &binary(&[7; 200_000])));
    assert_eq!(section::least_size(&message[..60_000]), message.len());
    assert_eq!(section::least_size(b"junk"), 4);
}

proptest! {
    #![proptest_config(crate::testing::seeded(3000))]
    #[test]
    fn whatever_follows_a_position_is_an_event(rest in prop_oneof![4 => damaged(message()), 1 => any::<Vec<u8>>()]) {
        let message = positioned(&[], &rest);
        let event = event::decode(message.as_slice().into()).unwrap();
        prop_assert_eq!(&event, &event::decode(message.clone().into()).unwrap());
        prop_assert_eq!((event.sequence, &*event.offset, event.enqueued.as_second()), (7, "70", 1));
        prop_assert!(event.fault.is_none() || event.body == message);
        let made = [event.properties.text(), event.system_properties.text()].into_iter().flatten().map(str::as_bytes);
        for json in made.chain(Some(&event.body[..]).filter(|_| event.body_type == BodyType::Sequence)) {
            prop_assert!(serde_json::from_slice::<Value>(json).is_ok(), "{}", String::from_utf8_lossy(json));
        }
    }

    #[test]
    fn a_damaged_position_is_read_or_refused(message in damaged(message().prop_map(|rest| positioned(&[], &rest))), cut in 0..200_usize) {
        let start = &message[..cut.min(message.len())];
        prop_assert!(section::least_size(start) >= start.len());
        prop_assert!(event::decode(start.into()).is_none_or(|event| event.fault.is_none() || event.body == start));
    }
}
