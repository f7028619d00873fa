//! One hub partition: its retained events and its readers.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock, Weak},
};

use bytes::Bytes;
use serde_amqp::{Value, primitives::Timestamp};
use tokio::sync::Notify;

use super::{
    message::{Message, PARTITION_KEY},
    refusal::Refusal,
};

const MAX_READERS_WITHOUT_EPOCH: usize = 5;

/// The newest event is kept whatever its size.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub events: usize,
    pub bytes: usize,
    /// Readers get only the newest event of each key.
    pub compacts: bool,
}

#[derive(Clone)]
pub struct Stored {
    pub sequence: i64,
    pub offset: i64,
    pub enqueued: i64,
    pub bytes: Bytes,
    is_superseded: bool,
}

/// A reader's attachment. It ends when the link drops it.
pub struct Attachment {
    pub group: String,
    pub epoch: Option<i64>,
    pub wake: Arc<Notify>,
    pub evicted: OnceLock<Refusal>,
}

/// Which events a reader gets next.
#[derive(Debug, PartialEq, Eq)]
pub struct Cursor {
    sequence: i64,
    enqueued: i64,
}

#[derive(Default)]
pub struct Log {
    events: VecDeque<Stored>,
    bytes: usize,
    /// Under compaction: the newest event of each key.
    newest: HashMap<String, i64>,
    readers: Vec<Weak<Attachment>>,
}

/// A geo-replicated hub's offsets are not numbers.
pub fn offset_text(sequence: i64, offset: i64, is_geo: bool) -> String {
    if is_geo { format!("0:{sequence}:{offset}") } else { offset.to_string() }
}

impl Log {
    pub fn first_sequence(&self) -> i64 {
        self.events.front().map_or(0, |event| event.sequence)
    }

    pub fn last(&self) -> Option<&Stored> {
        self.events.back()
    }

    pub fn append(&mut self, message: &Message, key: Option<&str>, enqueued: i64, retention: Retention, is_geo: bool) {
        let (sequence, offset) =
            self.last().map_or((0, 0), |last| (last.sequence + 1, last.offset + last.bytes.len() as i64));
        let added = [
            ("x-opt-sequence-number", Value::Long(sequence)),
            ("x-opt-offset", Value::String(offset_text(sequence, offset, is_geo))),
            ("x-opt-enqueued-time", Value::Timestamp(Timestamp::from_milliseconds(enqueued))),
        ];
        let bytes = message.annotated(added.into_iter().chain(key.map(|key| (PARTITION_KEY, key.into()))));
        self.bytes += bytes.len();
        self.events.push_back(Stored { sequence, offset, enqueued, bytes, is_superseded: false });
        let older = key.filter(|_| retention.compacts).and_then(|key| self.newest.insert(key.to_owned(), sequence));
        if let Some(Ok(index)) = older.map(|older| usize::try_from(older - self.first_sequence())) {
            self.events[index].is_superseded = true;
        }
        while self.events.len() > 1 && (self.events.len() > retention.events || self.bytes > retention.bytes) {
            self.bytes -= self.events.pop_front().map_or(0, |event| event.bytes.len());
        }
        self.readers().for_each(|reader| reader.wake.notify_one());
    }

    /// Reads a selector such as `amqp.annotation.x-opt-offset > '-1'`.
    pub fn seek(&self, selector: Option<&str>, is_geo: bool) -> Result<Cursor, Refusal> {
        let from = |sequence| Ok(Cursor { sequence, enqueued: i64::MIN });
        let Some(selector) = selector else { return from(0) };
        let invalid = || Refusal::new(Refusal::ARGUMENT, format!("The position in {selector:?} is invalid."));
        let (name, value) = selector.split_once('>').ok_or_else(invalid)?;
        let (inclusive, value) = (value.starts_with('='), value.trim_start_matches('=').trim().trim_matches('\''));
        if value == "@latest" {
            return from(self.last().map_or(0, |last| last.sequence + 1));
        }
        let name = name.trim().trim_start_matches("amqp.annotation.");
        if name == "x-opt-offset" && value != "-1" && value.contains(':') != is_geo && !value.contains(' ') {
            return Err(Refusal::new(Refusal::STALE_OFFSET, "The offset is not valid for this replica."));
        }
        let no_filter = format!("The filter '{selector}' is not a valid amqp filter for EventHub entities.");
        let number = value.rsplit(':').next().unwrap_or_default();
        let value: i64 = number.parse().map_err(|_| Refusal::new(Refusal::NOT_ALLOWED, no_filter))?;
        let least = value.saturating_add(i64::from(!inclusive));
        let key: fn(&Stored) -> i64 = match name {
            "x-opt-enqueued-time" => return Ok(Cursor { sequence: 0, enqueued: least }),
            "x-opt-offset" => |event| event.offset,
            "x-opt-sequence-number" => |event| event.sequence,
            _ => return Err(invalid()),
        };
        if value > self.last().map_or(-1, key) {
            return Err(invalid());
        }
        from(self.first_sequence() + self.events.partition_point(|event| key(event) < least) as i64)
    }

    /// A reader that retention has passed goes on from the oldest event.
    pub fn next(&self, cursor: &mut Cursor) -> Option<Bytes> {
        let by_sequence = usize::try_from(cursor.sequence - self.first_sequence()).unwrap_or(0);
        let mut rest = self.events.range(by_sequence.min(self.events.len())..);
        let event = rest.find(|event| {
            cursor.sequence = event.sequence + 1;
            !event.is_superseded && event.enqueued >= cursor.enqueued
        })?;
        // A time only finds the first event. Those after it may have earlier ones.
        cursor.enqueued = i64::MIN;
        Some(event.bytes.clone())
    }

    fn readers(&self) -> impl Iterator<Item = Arc<Attachment>> {
        self.readers.iter().filter_map(Weak::upgrade).filter(|reader| reader.evicted.get().is_none())
    }

    /// An equal or higher epoch evicts the group's readers; a lower one, or none, is refused.
    pub fn attach(&mut self, reader: &Arc<Attachment>) -> Result<(), Refusal> {
        self.readers.retain(|reader| reader.strong_count() > 0);
        let others: Vec<_> = self.readers().filter(|other| other.group == reader.group).collect();
        if let Some(highest) = others.iter().filter_map(|other| other.epoch).max().filter(|e| Some(*e) > reader.epoch) {
            return Err(Refusal::new(Refusal::STOLEN, format!("A receiver with the higher epoch {highest} exists.")));
        }
        match reader.epoch {
            Some(epoch) => {
                let stolen = Refusal::new(Refusal::STOLEN, format!("A new receiver with epoch {epoch} has attached."));
                others.iter().for_each(|other| evict(other, &stolen));
            }
            None if others.len() >= MAX_READERS_WITHOUT_EPOCH => {
                return Err(Refusal::new(Refusal::LIMIT, "A partition allows five receivers per consumer group."));
            }
            None => {}
        }
        self.readers.push(Arc::downgrade(reader));
        Ok(())
    }

    pub fn evict_all(&self, refusal: &Refusal) {
        self.readers().for_each(|reader| evict(&reader, refusal));
    }
}

fn evict(reader: &Attachment, refusal: &Refusal) {
    reader.evicted.get_or_init(|| refusal.clone());
    reader.wake.notify_one();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Events 5 to 9 of ten, enqueued at 100 times their number.
    fn log() -> Log {
        let mut log = Log::default();
        for number in 0..10 {
            let message = Message::parse(Bytes::new()).unwrap();
            log.append(
                &message,
                None,
                number * 100,
                Retention { events: 5, bytes: usize::MAX, compacts: false },
                false,
            );
        }
        log
    }

    #[test]
    fn selectors_find_their_event() {
        let log = log();
        let offset = log.events[2].offset;
        for (selector, expected) in [
            ("x-opt-offset > '-1'".to_owned(), Some(5)),
            ("x-opt-offset > '@latest'".to_owned(), None),
            (format!("x-opt-offset >'{offset}'"), Some(8)),
            (format!("x-opt-offset >= '{offset}'"), Some(7)),
            ("x-opt-sequence-number >'1'".to_owned(), Some(5)),
            ("x-opt-sequence-number >'9'".to_owned(), None),
            ("x-opt-enqueued-time >='600'".to_owned(), Some(6)),
            ("x-opt-enqueued-time > '600'".to_owned(), Some(7)),
        ] {
            let mut cursor = log.seek(Some(&format!("amqp.annotation.{selector}")), false).unwrap();
            assert_eq!(log.next(&mut cursor).map(|_| cursor.sequence - 1), expected, "{selector}");
        }
        for (selector, is_geo, condition) in [
            ("x-opt-sequence-number > '10'", false, Refusal::ARGUMENT),
            ("colour > '1'", false, Refusal::ARGUMENT),
            ("nonsense", false, Refusal::ARGUMENT),
            ("x-opt-offset > 'no offset'", false, Refusal::NOT_ALLOWED),
            ("x-opt-offset > '0:1:2'", false, Refusal::STALE_OFFSET),
            ("x-opt-offset > '2'", true, Refusal::STALE_OFFSET),
        ] {
            assert_eq!(log.seek(Some(selector), is_geo).unwrap_err().condition, condition, "{selector}");
        }
    }

    #[test]
    fn epochs_decide_who_reads() {
        let mut log = log();
        let mut attach = |group: &str, epoch| {
            let reader = Attachment { group: group.into(), epoch, wake: Arc::default(), evicted: OnceLock::new() };
            let reader = Arc::new(reader);
            log.attach(&reader).map(|()| reader).map_err(|refusal| refusal.condition)
        };
        let plain: Vec<_> = (0..5).map(|_| attach("a", None).unwrap()).collect();
        assert_eq!(attach("a", None).err(), Some(Refusal::LIMIT));
        let (first, neighbour) = (attach("a", Some(2)).unwrap(), attach("b", Some(1)).unwrap());
        assert!(plain.iter().all(|reader| reader.evicted.get().is_some()));
        assert_eq!(attach("a", Some(1)).err(), Some(Refusal::STOLEN));
        assert_eq!(attach("a", None).err(), Some(Refusal::STOLEN));
        drop(attach("a", Some(2)).unwrap());
        assert!(first.evicted.get().is_some() && neighbour.evicted.get().is_none());
        assert!(attach("a", Some(1)).is_ok());
    }
}
