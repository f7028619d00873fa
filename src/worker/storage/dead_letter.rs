//! Dead letters: one JSON blob per event. `docs/storage.md` describes the format.

use base64::prelude::*;
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Head, Metadata, Precondition, Source, Store};
use crate::{
    api::{HubPartition, LetterSummary, Problem, Reason, one_line, whole_second},
    rules::{
        delivery::{CallError, Cause, Condemned},
        event::{BodyType, Event},
    },
    worker::input::record_id,
};

const VERSION: u32 = 1;
/// Twice what the largest event comes to.
const MAX_SIZE: u64 = 64 << 20;
const PAGE: u32 = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetter {
    pub version: u32,
    pub service: String,
    pub input: String,
    pub hub_namespace: String,
    pub hub: String,
    pub consumer_group: String,
    pub hub_partition: String,
    pub sequence_number: i64,
    pub offset: String,
    pub enqueued_time: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_time: Option<Timestamp>,
    pub partition_key: Option<String>,
    pub properties: Map<String, Value>,
    pub system_properties: Map<String, Value>,
    pub body_type: BodyType,
    pub body_base64: String,
    pub cause: Cause,
    pub attempts: u32,
    pub last_error: Option<CallError>,
    pub dead_lettered_time: Timestamp,
}

impl DeadLetter {
    pub fn new(service: &str, source: &Source, place: &HubPartition, condemned: &Condemned, now: Timestamp) -> Self {
        let event = &condemned.event;
        Self {
            version: VERSION,
            service: service.to_owned(),
            input: place.input.clone(),
            hub_namespace: source.namespace.clone(),
            hub: source.hub.clone(),
            consumer_group: source.consumer_group.clone(),
            hub_partition: place.id.clone(),
            sequence_number: event.sequence,
            offset: event.offset.clone(),
            enqueued_time: event.enqueued,
            time: event.time,
            original_time: event.original_time,
            partition_key: event.partition_key.clone(),
            properties: event.properties.to_map(),
            system_properties: event.system_properties.to_map(),
            body_type: condemned.event.body_type,
            body_base64: BASE64_STANDARD.encode(&event.body),
            cause: condemned.cause,
            attempts: condemned.attempts,
            last_error: condemned.error.clone(),
            dead_lettered_time: now,
        }
    }

    pub fn parse(text: &str) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_str(text) {
            Ok(Versioned { version }) if version != VERSION => {
                Err(unreadable(&format!("has format version {version}; use the release that wrote it")))
            }
            _ => serde_json::from_str(text).map_err(|_| unreadable("is damaged; repair or purge it")),
        }
    }

    pub fn source(&self) -> Source {
        Source {
            namespace: self.hub_namespace.clone(),
            hub: self.hub.clone(),
            consumer_group: self.consumer_group.clone(),
        }
    }

    pub fn into_event(self) -> Result<Event, Problem> {
        Ok(Event {
            body: BASE64_STANDARD
                .decode(&self.body_base64)
                .map_err(|_| unreadable("has a damaged body; repair or purge it"))?,
            sequence: self.sequence_number,
            offset: self.offset,
            enqueued: self.enqueued_time,
            partition_key: self.partition_key,
            body_type: self.body_type,
            properties: self.properties.iter().collect(),
            system_properties: self.system_properties.iter().collect(),
            time: self.time,
            original_time: self.original_time,
            ..Event::default()
        })
    }

    /// Enough for a listing, so that listing downloads nothing.
    fn metadata(&self) -> Metadata {
        let error = self.last_error.as_ref().map(|error| error.to_string()).unwrap_or_default();
        let entries = [
            ("penstockversion", VERSION.to_string()),
            ("time", whole_second(self.dead_lettered_time).to_string()),
            ("cause", format!("{:?}", self.cause)),
            ("attempts", self.attempts.to_string()),
            ("error", utf8_percent_encode(&error, NON_ALPHANUMERIC).to_string()),
        ];
        entries.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

fn unreadable(what: &str) -> Problem {
    Reason::DeadLetterFailed.because(format!("the dead letter {what}"))
}

/// The dead letters of one source. Each is named by its hub partition and `<sequence number>-<enqueued time>`; the
/// time keeps apart the events of a hub that was made again.
pub struct Shelf<'a> {
    store: &'a Store,
    prefix: String,
}

impl<'a> Shelf<'a> {
    pub fn new(store: &'a Store, source_path: &str) -> Self {
        Self { store, prefix: format!("{source_path}/deadletter/") }
    }

    /// The padding makes a listing come in the order of the events.
    fn name(&self, partition: &str, letter: &str) -> String {
        let (sequence, time) = letter.split_once('-').unwrap_or((letter, ""));
        format!("{}{partition}/{sequence:0>19}-{time}", self.prefix)
    }

    /// The name depends on the event alone, so writing it twice makes one.
    pub async fn put(&self, letter: &DeadLetter) -> Result<(), Problem> {
        let (partition, body, record) =
            (&letter.hub_partition, serde_json::json!(letter).to_string(), record_id(&letter.offset));
        let mut time = letter.enqueued_time.as_millisecond();
        loop {
            let id = format!("{}-{time}", letter.sequence_number);
            let written =
                self.store.put(&self.name(partition, &id), &letter.metadata(), &body, &Precondition::Absent).await?;
            // When blobs change, another record of the same second can get the same number.
            if written.is_some()
                || record.is_none()
                || record_id(&DeadLetter::parse(&self.text(partition, &id).await?)?.offset) == record
            {
                return Ok(());
            }
            time += 1;
        }
    }

    pub async fn text(&self, partition: &str, letter: &str) -> Result<String, Problem> {
        let blob = self.store.get(&self.name(partition, letter), MAX_SIZE).await?.ok_or_else(absent)?;
        blob.body.and_then(|body| String::from_utf8(body).ok()).ok_or_else(|| unreadable("is damaged; purge it"))
    }

    pub async fn remove(&self, partition: &str, letter: &str) -> Result<(), Problem> {
        self.store.delete(&self.name(partition, letter)).await?.then_some(()).ok_or_else(absent)
    }

    /// One page, and where the next one starts.
    pub async fn list(
        &self,
        partition: Option<&str>,
        from: Option<&str>,
    ) -> Result<(Vec<LetterSummary>, Option<String>), Problem> {
        let prefix = partition.map_or(self.prefix.clone(), |partition| format!("{}{partition}/", self.prefix));
        let page = self.store.list(&prefix, PAGE, from).await?;
        Ok((page.blobs.iter().filter_map(|head| self.summary(head)).collect(), page.next))
    }

    fn summary(&self, Head { name, metadata, .. }: &Head) -> Option<LetterSummary> {
        let (partition, letter) = name.strip_prefix(&self.prefix)?.split_once('/')?;
        let (sequence, time) = letter.split_once('-')?;
        let text =
            |key: &str| one_line(&percent_decode_str(metadata.get(key).map_or("", String::as_str)).decode_utf8_lossy());
        Some(LetterSummary {
            hub_partition: one_line(partition),
            letter: format!("{}-{}", sequence.parse::<u64>().ok()?, time.parse::<u64>().ok()?),
            dead_lettered_time: text("time"),
            cause: text("cause"),
            attempts: text("attempts").parse().unwrap_or(0),
            last_error: text("error"),
        })
    }
}

fn absent() -> Problem {
    unreadable("does not exist; it may have been replayed or purged")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::storage::Folder;

    fn first_version() -> String {
        std::fs::read_to_string("tests/vectors/dead-letter-v1.json").unwrap()
    }

    #[test]
    fn the_first_format_opens_whole() {
        let letter = DeadLetter::parse(&first_version()).unwrap();
        assert_eq!(serde_json::json!(letter), serde_json::from_str::<Value>(&first_version()).unwrap());
        assert_eq!(letter.into_event().unwrap().body, b"\xff\0{");
    }

    #[test]
    fn a_newer_format_is_named() {
        assert!(DeadLetter::parse(r#"{"version": 2}"#).unwrap_err().message.contains("format version 2"));
    }

    #[tokio::test]
    async fn two_records_with_one_number_are_two_letters() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::Folder(Folder(folder.path().into()));
        let (shelf, letter) = (Shelf::new(&store, "ns/hub/group"), DeadLetter::parse(&first_version()).unwrap());
        for offset in ["blob:1:1:a:0", "blob:1:1:b:0", "blob:1:1:b:ff"] {
            shelf.put(&DeadLetter { offset: offset.to_owned(), ..letter.clone() }).await.unwrap();
        }
        assert_eq!(shelf.list(None, None).await.unwrap().0.len(), 2);
    }

    #[tokio::test]
    async fn writing_twice_makes_one_and_listing_is_in_event_order() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::Folder(Folder(folder.path().into()));
        let (shelf, letter) = (Shelf::new(&store, "ns/hub/group"), DeadLetter::parse(&first_version()).unwrap());
        for sequence_number in [10, 9, 10] {
            shelf.put(&DeadLetter { sequence_number, ..letter.clone() }).await.unwrap();
        }
        let (listed, next) = shelf.list(None, None).await.unwrap();
        let names: Vec<_> = listed.iter().map(|summary| summary.letter.as_str()).collect();
        assert_eq!((names, next), (vec!["9-1767323045678", "10-1767323045678"], None));
        assert_eq!(listed[0].last_error, "HTTP 500: größe 100%");
        shelf.remove("3", "9-1767323045678").await.unwrap();
        assert_eq!(shelf.text("3", "9-1767323045678").await, Err(absent()));
    }
}
