//! The two receivers say the same to the hub, and give the same events.

use proptest::{
    strategy::{Strategy, ValueTree},
    test_runner::TestRunner,
};

use super::*;
use crate::{
    adapters::amqp::{
        samples::{self, binary, nested, section},
        section::{DATA, VALUE},
        value,
    },
    api::Reason,
};

/// With what may differ taken out: the names that a client makes up, and fields that are left at null.
fn outline(value: &Value) -> String {
    match value {
        Value::List(items) => {
            let items: Vec<_> = items.iter().map(outline).collect();
            format!("[{}]", items.join(" ").trim_end_matches([' ', '_']))
        }
        Value::Map(entries) => {
            entries.iter().map(|(key, value)| format!("{}={};", outline(key), outline(value))).collect()
        }
        Value::Described(inner) => format!("{:?}{}", inner.descriptor, outline(&inner.value)),
        Value::String(text) if text.parse::<uuid::Uuid>().is_ok() => "an id".into(),
        Value::String(text) if text.starts_with("SharedAccessSignature") => {
            regex::Regex::new("(sig|se)=[^&]+").unwrap().replace_all(text, "$1").into_owned()
        }
        Value::String(text) => format!("{:?}", text.replace("rust_amqp", "penstock")),
        Value::Timestamp(_) => "a time".into(),
        Value::Null => "_".into(),
        other => format!("{other:?}"),
    }
}

fn line(frame: &Frame) -> String {
    let mut fields: Vec<_> = (0..14).map(|index| frame.field(index).clone()).collect();
    if let (frame::OPEN, Value::Map(properties)) = (frame.code, &fields[9]) {
        // Each names itself, and only the direct link asks for heartbeats.
        (fields[9], fields[4]) = (Value::List(properties.keys().cloned().collect()), Value::Null);
    }
    if frame.code == frame::SASL_INIT {
        // The client names the host that it connects to, which is the relay.
        fields[2] = Value::Null;
    }
    let mut payload = &frame.payload[..];
    let sections =
        std::iter::from_fn(|| value::skip(&mut payload)).map(|section| outline(&frame::decode(section).unwrap()));
    format!("{:#x} {} {}", frame.code, outline(&Value::List(fields)), sections.collect::<String>())
}

#[tokio::test]
async fn they_say_the_same_on_the_wire() {
    let hub = Tapped::start(|_, _| {}).await;
    (0..2).for_each(|_| hub.namespace.append("orders", section(DATA, &binary(b"a"))));
    let time = "2020-01-02T03:04:05.678Z".parse().unwrap();
    for start in [
        HubPosition::Earliest,
        HubPosition::AfterOffset("0".into()),
        HubPosition::AfterSequence(0),
        HubPosition::From(time),
    ] {
        let mut said = Vec::new();
        for receiver in ["Sdk", "Direct"] {
            let client = hub.connect(receiver).await;
            let link = attach(&client, "0", start.clone(), 300).await.unwrap();
            take(&*link, 1).await.unwrap();
            said.push(hub.last_said().iter().map(line).collect::<Vec<_>>().join("\n"));
        }
        assert!(said[0].contains("com.microsoft:epoch") && said[0].contains(r#"[an id "localhost""#), "{}", said[0]);
        assert!(said[0] == said[1], "Microsoft's client:\n{}\n\nThe direct link:\n{}", said[0], said[1]);
    }
}

/// JSON is compared as values, whatever the order of its members.
fn as_the_handler_sees(event: Event) -> impl PartialEq + std::fmt::Debug {
    let is_made = event.body_type != crate::rules::event::BodyType::Data;
    let body =
        serde_json::from_slice::<serde_json::Value>(&event.body).ok().filter(|_| is_made).ok_or(event.body.clone());
    let properties = [&event.properties, &event.system_properties].map(|properties| properties.to_map());
    (event.position(), event.partition_key, event.body_type, event.fault, body, properties)
}

#[tokio::test]
async fn they_give_the_same_events_or_the_client_leaves_one_to_the_direct_link() {
    let (hub, config) = (Tapped::start(|_, _| {}).await, crate::testing::seeded(600));
    let (count, mut runner) = (config.cases as usize, TestRunner::new(config));
    let any = proptest::prop_oneof![3 => samples::message(), 1 => samples::damaged(samples::message())];
    let messages: Vec<_> = (0..count).map(|_| any.new_tree(&mut runner).unwrap().current()).collect();
    messages.iter().for_each(|message| hub.namespace.append("orders", message.clone()));
    let direct = hub.connect("Direct").await;
    let events = take(&*attach(&direct, "0", HubPosition::Earliest, 100).await.unwrap(), count).await.unwrap();

    let (mut next, mut compared) = (0, 0);
    while next < count {
        let client = hub.connect("Sdk").await;
        let start = HubPosition::after(&crate::rules::event::Position::before(next as i64));
        let link = attach(&client, "0", start, 1).await.unwrap();
        let mut theirs = link.events().take(count - next);
        while let Some(received) = theirs.next().await {
            let (ours, message) = (events[next].clone(), &messages[next]);
            next += 1;
            match received {
                Ok((event, _)) => assert_eq!(as_the_handler_sees(*event), as_the_handler_sees(ours), "{message:02x?}"),
                Err(problem) => {
                    assert_eq!(problem.reason, Reason::EventUnreadable, "{problem} for {message:02x?}");
                    break;
                }
            }
            compared += 1;
        }
    }
    assert!(compared > count / 2, "only {compared} of {count} came by both");
}

#[tokio::test]
async fn a_look_at_one_event_finds_it_whatever_it_is() {
    let hub = Tapped::start(|_, _| {}).await;
    let large = section(DATA, &binary(&vec![7; 3_000_000]));
    let messages = [section(VALUE, &nested(100_000)), section(DATA, &binary(b"a")), large, section(DATA, &[0x40])];
    messages.iter().for_each(|message| hub.namespace.append("orders", message.clone()));
    let client = hub.connect("Sdk").await;
    for sequence in [0, 1, 2, 1, 3, 1] {
        let start = HubPosition::after(&crate::rules::event::Position::before(sequence));
        assert_eq!(client.peek("0", start, Some(1)).await.unwrap().sequence, sequence);
    }
    assert_eq!(client.partition("0").await.unwrap().last.sequence, 3);
}
