//! Events as a CloudEvents 1.0 JSON batch. `docs/handlers.md` lists the attributes.

use std::borrow::Borrow;

use base64::prelude::*;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, value::RawValue};

use crate::{
    api::HubPartition,
    event::{BodyType, Event},
    store::Source,
    upstream,
};

pub const CONTENT_TYPE: &str = "application/cloudevents-batch+json";

/// The attributes that all events of one hub partition share.
pub struct Envelope {
    hub: String,
    container: String,
    place: HubPartition,
}

#[derive(Serialize)]
struct CloudEvent<'a> {
    specversion: &'static str,
    id: String,
    source: &'a str,
    r#type: &'static str,
    time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    originaltime: Option<Timestamp>,
    input: &'a str,
    partitionid: &'a str,
    sequencenumber: String,
    offset: &'a str,
    enqueuedtime: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    partitionkey: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replayid: Option<&'a str>,
    // CloudEvents attributes cannot be maps, so these two are JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    systemproperties: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bodytype: Option<BodyType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    datacontenttype: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
}

/// There is an envelope for each part.
pub fn batch(envelopes: &[Envelope], events: &[impl Borrow<Event>], replay: Option<&str>) -> Vec<u8> {
    let mut body = Vec::with_capacity(events.iter().map(|event| event.borrow().body.len() + 400).sum());
    let events: Vec<_> =
        events.iter().map(Borrow::borrow).map(|event| envelopes[event.part].wrap(event, replay)).collect();
    serde_json::to_writer(&mut body, &events).expect("strings and JSON can be written to memory");
    body
}

impl Envelope {
    pub fn new(source: &Source, place: &HubPartition) -> Self {
        let url = |scheme| format!("{scheme}://{}/{}", source.namespace, source.hub).to_lowercase();
        Self { hub: url("sb"), container: url("https"), place: place.clone() }
    }

    fn wrap<'a>(&'a self, event: &'a Event, replayid: Option<&'a str>) -> CloudEvent<'a> {
        let text = |map: &Map<String, Value>| (!map.is_empty()).then(|| serde_json::to_string(map).unwrap_or_default());
        let data = serde_json::from_slice::<&RawValue>(event.text()).ok();
        let (id, source) = match upstream::record_id(&event.offset) {
            Some(id) => (id.to_owned(), &self.container),
            // A hub that is made again starts its sequence numbers afresh; the time tells its events apart.
            None => (format!("{}-{}-{}", self.place.id, event.sequence, event.enqueued.as_millisecond()), &self.hub),
        };
        CloudEvent {
            specversion: "1.0",
            id,
            source,
            r#type: "dev.penstock.event",
            time: event.time.unwrap_or(event.enqueued),
            originaltime: event.original_time,
            input: &self.place.input,
            partitionid: &self.place.id,
            sequencenumber: event.sequence.to_string(),
            offset: &event.offset,
            enqueuedtime: event.enqueued,
            partitionkey: event.partition_key.as_deref().filter(|key| !key.is_empty()),
            replayid,
            properties: text(&event.properties),
            systemproperties: text(&event.system_properties),
            bodytype: Some(event.body_type).filter(|kind| *kind != BodyType::Data),
            datacontenttype: data.map(|_| "application/json"),
            data,
            data_base64: data.is_none().then(|| BASE64_STANDARD.encode(&event.body)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn batch(event: Event) -> String {
        let source = Source { namespace: "Shop.example".into(), hub: "orders".into(), consumer_group: "g".into() };
        let envelope = Envelope::new(&source, &HubPartition { input: "in".into(), id: "3".into() });
        String::from_utf8(super::batch(&[envelope], &[event], None)).unwrap()
    }

    #[test]
    fn an_event_has_the_documented_attributes() {
        let event = Event {
            sequence: 42,
            offset: "900".into(),
            enqueued: "2026-01-02T03:04:05.678Z".parse().unwrap(),
            partition_key: Some("alice".into()),
            body: br#"{"n":1}"#.into(),
            properties: Map::from_iter([("Retry-Count".into(), json!(2))]),
            ..Event::default()
        };
        let expected = json!([{
            "specversion": "1.0", "id": "3-42-1767323045678", "source": "sb://shop.example/orders",
            "type": "dev.penstock.event", "time": "2026-01-02T03:04:05.678Z", "input": "in", "partitionid": "3",
            "sequencenumber": "42", "offset": "900", "enqueuedtime": "2026-01-02T03:04:05.678Z",
            "partitionkey": "alice", "properties": "{\"Retry-Count\":2}", "datacontenttype": "application/json",
            "data": {"n": 1},
        }]);
        assert_eq!(serde_json::from_str::<Value>(&batch(event)).unwrap(), expected);
    }

    #[test]
    fn json_goes_as_it_came_and_the_rest_as_base64() {
        for (body, ending) in [
            (
                &b"{ \"b\": 1.50, \"a\": 99999999999999999999 }"[..],
                r#""data":{ "b": 1.50, "a": 99999999999999999999 }"#,
            ),
            (b"\xef\xbb\xbf[1]\r\n", r#""data":[1]"#),
            (b"", r#""data_base64":"""#),
            (b"1},{", r#""data_base64":"MX0sew==""#),
            (b"\"\xff\"", r#""data_base64":"Iv8i""#),
        ] {
            let text = batch(Event { body: body.into(), ..Event::default() });
            assert!(text.ends_with(&format!("{ending}}}]")), "{text}");
        }
    }
}
