//! What a Dapr sidecar sends to a pub/sub subscriber over HTTP.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::{Answer, Letter, cloudevents};
use crate::{api::Dialect, delivery::Outcome};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    entry_id: String,
    event: Box<RawValue>,
    metadata: BTreeMap<String, String>,
    content_type: &'static str,
}

#[derive(Serialize)]
struct Bulk<'a> {
    id: String,
    r#type: &'static str,
    topic: &'a str,
    pubsubname: &'a str,
    metadata: BTreeMap<&'static str, &'a str>,
    entries: Vec<Entry>,
}

/// The topic and the pub/sub component.
fn names<'a>((envelope, _): Letter<'a>, dialect: &'a Dialect) -> (&'a str, &'a str) {
    (&envelope.source.hub, dialect.pubsub_name.as_ref().unwrap_or(&envelope.place.input))
}

/// What was published through Dapr is a CloudEvent already, and keeps its attributes.
fn event(letter @ (envelope, event): Letter<'_>, dialect: &Dialect) -> serde_json::Result<Box<RawValue>> {
    let (topic, pubsubname) = names(letter, dialect);
    let own = serde_json::from_slice::<BTreeMap<String, Box<RawValue>>>(event.text()).ok();
    let is_cloud_event =
        |fields: &BTreeMap<String, _>| ["specversion", "id", "source"].iter().all(|name| fields.contains_key(*name));
    if let Some(mut fields) = own.filter(|fields| !dialect.raw_payload && is_cloud_event(fields)) {
        for (name, value) in
            [("topic", Some(topic)), ("pubsubname", Some(pubsubname)), ("replayid", envelope.replay_id(event))]
        {
            if let Some(value) = value {
                fields.entry(name.to_owned()).or_insert(to_raw_value(value)?);
            }
        }
        return to_raw_value(&fields);
    }
    let mut event = cloudevents::wrap(letter, dialect);
    (event.r#type, event.topic, event.pubsubname) = ("com.dapr.event.sent", Some(topic), Some(pubsubname));
    event.datacontenttype.get_or_insert("application/octet-stream");
    to_raw_value(&event)
}

/// Returns the content type.
pub fn write(body: &mut Vec<u8>, dialect: &Dialect, letters: &[Letter<'_>]) -> serde_json::Result<&'static str> {
    let Some(first) = letters.first().copied() else { return Ok(cloudevents::SINGLE) };
    if !dialect.is_batched() {
        return serde_json::to_writer(body, &event(first, dialect)?).map(|()| cloudevents::SINGLE);
    }
    let entry = |(index, letter): (usize, &Letter<'_>)| {
        let text =
            |(name, value): (String, Value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        Ok(Entry {
            entry_id: index.to_string(),
            event: event(*letter, dialect)?,
            metadata: letter.1.properties.to_map().into_iter().map(text).collect(),
            content_type: cloudevents::SINGLE,
        })
    };
    let (topic, pubsubname) = names(first, dialect);
    let bulk = Bulk {
        id: format!("{}-{}-{}", first.0.place.id, first.1.sequence, letters.len()),
        r#type: "com.dapr.event.sent.bulk",
        topic,
        pubsubname,
        metadata: BTreeMap::from([("pubsubName", pubsubname)]),
        entries: letters.iter().enumerate().map(entry).collect::<serde_json::Result<_>>()?,
    };
    serde_json::to_writer(body, &bulk).map(|()| "application/json")
}

/// For a 2xx. A batch succeeds only as a whole; otherwise it is split like any other.
pub fn outcome(dialect: &Dialect, events: usize, answer: &Answer) -> Outcome {
    let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let status = |of: &'_ Value| of["status"].as_str().filter(|status| !status.is_empty()).map(str::to_owned);
    let statuses: Vec<String> = if dialect.is_batched() {
        let entries = body["statuses"].as_array().into_iter().flatten();
        let given: BTreeMap<_, _> =
            entries.filter_map(|entry| Some((entry["entryId"].as_str()?, status(entry)?))).collect();
        (0..events)
            .map(|index| given.get(&*index.to_string()).map_or("no status for an entry", |it| it).to_owned())
            .collect()
    } else {
        status(&body).into_iter().collect()
    };
    match statuses.iter().filter(|status| *status != "SUCCESS").min_by_key(|status| *status == "DROP") {
        None => Outcome::Done,
        Some(status) if status == "DROP" => Outcome::Rejected(answer.error(status)),
        Some(status) => Outcome::Failed(answer.error(status)),
    }
}
