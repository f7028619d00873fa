//! The request-and-reply nodes: `$cbs` takes tokens, and `$management` describes hubs.

use bytes::Bytes;
use serde_amqp::{Value, primitives::Timestamp};

use super::{
    Namespace,
    log::offset_text,
    message::Message,
    refusal::{Refusal, Trouble},
    sas,
    sas::Permit,
};
use crate::adapters::amqp::{
    frame,
    frame::{described, entry, field, text},
    section::{APPLICATION_PROPERTIES, PROPERTIES, VALUE},
};

const DISPENSABLE: [&str; 5] =
    ["type", "created_at", "partition_count", "last_enqueued_sequence_number_epoch", "is_partition_empty"];

/// What a connection has been allowed so far.
#[derive(Default)]
pub struct Permits(Vec<Permit>);

impl Permits {
    pub fn add(&mut self, permit: Permit) {
        self.0.retain(|old| old.hub != permit.hub);
        self.0.push(permit);
    }

    pub fn check(&self, hub: &str, now: i64) -> Result<(), Refusal> {
        match self.0.iter().any(|permit| permit.covers(hub, now)) {
            true => Ok(()),
            false => Err(Refusal::new(Refusal::UNAUTHORIZED, format!("There is no valid token for '{hub}'."))),
        }
    }
}

pub fn answer(node: &str, request: &Message, namespace: &Namespace, permits: &mut Permits, now: i64) -> Bytes {
    let properties = request.section(APPLICATION_PROPERTIES);
    let property = |name| entry(&properties, name).and_then(text);
    let body = request.section(VALUE);
    let token = if node == "$cbs" { Some(text(&body).unwrap_or_default()) } else { property("security_token") };
    let mut result = || {
        if *namespace.settings.trouble.read() == Some(Trouble::Firewall) {
            return Err(Trouble::Firewall.refusal());
        }
        if let Some(token) = token {
            let tries = namespace
                .settings
                .keys
                .read()
                .iter()
                .map(|key| sas::verify(token, key, now))
                .reduce(|first, next| next.or(first));
            tries.transpose()?.into_iter().for_each(|permit| permits.add(permit));
        }
        if node == "$cbs" {
            return Ok(Value::Null);
        }
        let name = property("name").unwrap_or_default();
        permits.check(name, now)?;
        describe(namespace, name, property("partition"))
    };
    let (status, refusal, body) = match result() {
        Ok(body) => (if node == "$cbs" { 202 } else { 200 }, None, body),
        Err(refusal) => (if refusal.condition == Refusal::NOT_FOUND { 404 } else { 401 }, Some(refusal), Value::Null),
    };
    let description = refusal.as_ref().map_or("OK", |refusal| &refusal.description);
    let outcome = [("status-code", Value::Int(status)), ("status-description", description.into())];
    let condition = refusal.as_ref().map(|refusal| ("error-condition", frame::symbol(refusal.condition)));
    let mut header = vec![Value::Null; 13];
    header[5] = field(&request.section(PROPERTIES), 0).clone();
    let sections = [
        described(PROPERTIES, Value::List(header)),
        described(APPLICATION_PROPERTIES, map(outcome.into_iter().chain(condition))),
        described(VALUE, body),
    ];
    sections.iter().flat_map(frame::encode).collect()
}

fn describe(namespace: &Namespace, name: &str, partition: Option<&str>) -> Result<Value, Refusal> {
    let hub = namespace.hub(name)?;
    let time = |millis| Value::Timestamp(Timestamp::from_milliseconds(millis));
    let reply = |mut fields: Vec<(&'static str, Value)>| {
        fields.retain(|(name, _)| !namespace.settings.is_terse || !DISPENSABLE.contains(name));
        map(fields)
    };
    let Some(id) = partition else {
        let ids: Vec<Value> = (0..hub.partitions.read().len()).map(|id| id.to_string().into()).collect();
        return Ok(reply(vec![
            ("name", hub.config.name.as_str().into()),
            ("type", "com.microsoft:eventhub".into()),
            ("created_at", time(namespace.created.as_millisecond())),
            ("partition_count", Value::Int(ids.len() as i32)),
            ("partition_ids", Value::Array(ids.into())),
        ]));
    };
    let partition = hub.partition(id)?;
    let log = partition.lock();
    let (sequence, offset, enqueued) = log.last().map_or((-1, "-1".to_owned(), 0), |last| {
        (last.sequence, offset_text(last.sequence, last.offset, namespace.settings.is_geo_replicated), last.enqueued)
    });
    Ok(reply(vec![
        ("name", hub.config.name.as_str().into()),
        ("type", "com.microsoft:partition".into()),
        ("partition", id.into()),
        ("begin_sequence_number", Value::Long(log.first_sequence().min(sequence))),
        ("last_enqueued_sequence_number", Value::Long(sequence)),
        ("last_enqueued_sequence_number_epoch", Value::Int(-1)),
        ("last_enqueued_offset", offset.into()),
        ("last_enqueued_time_utc", time(enqueued)),
        ("is_partition_empty", log.last().is_none().into()),
    ]))
}

fn map(entries: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    Value::Map(entries.into_iter().map(|(name, value)| (Value::from(name), value)).collect())
}
