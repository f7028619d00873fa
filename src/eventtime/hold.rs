//! Held events in the order of their release: in memory up to a bound, and beyond it spilled.

use std::{collections::BTreeMap, io};

use jiff::Timestamp;
use serde_json::Value;

use super::watermarks::KeyId;
use crate::event::Event;

/// Somewhere to put events that memory has no room for.
pub trait Spill: Send + Sync {
    /// Returns a ticket.
    fn put(&mut self, event: &Event) -> io::Result<u64>;
    fn take(&mut self, ticket: u64) -> io::Result<Event>;
    /// The room that it takes up.
    fn bytes(&self) -> u64;
}

/// By timestamp, and then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub time: Timestamp,
    pub arrival: Timestamp,
    pub part: usize,
    pub sequence: i64,
}

impl Rank {
    const FIRST: Self = Self { time: Timestamp::MIN, arrival: Timestamp::MIN, part: 0, sequence: i64::MIN };
}

enum Slot {
    /// With its size.
    Here(Box<Event>, u64),
    Spilled(u64),
}

pub struct Hold {
    slots: BTreeMap<(KeyId, Rank), Slot>,
    spill: Box<dyn Spill>,
    memory_limit: u64,
    in_memory: u64,
    /// What last went wrong with the spill. No event is lost to it.
    pub fault: Option<String>,
}

/// Roughly what it takes in memory.
fn size(event: &Event) -> u64 {
    fn value(of: &Value) -> usize {
        match of {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(|item| size_of::<Value>() + value(item)).sum(),
            Value::Object(fields) => fields.iter().map(|(name, field)| 128 + name.len() + value(field)).sum(),
            _ => 0,
        }
    }
    let properties =
        event.properties.iter().chain(&event.system_properties).map(|(name, it)| 128 + name.len() + value(it));
    let texts = event.offset.len() + event.partition_key.as_ref().map_or(0, String::len);
    (size_of::<Event>() + event.body.len() + texts + properties.sum::<usize>()) as u64
}

impl Hold {
    pub fn new(spill: Box<dyn Spill>, memory_limit: u64) -> Self {
        Self { slots: BTreeMap::new(), spill, memory_limit, in_memory: 0, fault: None }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn spilled(&self) -> u64 {
        self.spill.bytes()
    }

    pub fn put(&mut self, key: KeyId, rank: Rank, event: Event) {
        let size = size(&event);
        let ticket = (self.in_memory + size > self.memory_limit).then(|| self.spill.put(&event));
        let slot = match ticket.and_then(|ticket| ticket.map_err(|error| self.fault = Some(error.to_string())).ok()) {
            Some(ticket) => Slot::Spilled(ticket),
            None => {
                self.in_memory += size;
                Slot::Here(Box::new(event), size)
            }
        };
        self.slots.insert((key, rank), slot);
    }

    pub fn first_of(&self, key: KeyId) -> Option<Rank> {
        self.slots
            .range((key, Rank::FIRST)..)
            .next()
            .filter(|((found, _), _)| *found == key)
            .map(|((_, rank), _)| *rank)
    }

    /// `None` if the spill fails, and then the event is still held.
    pub fn take(&mut self, key: KeyId, rank: Rank) -> Option<Event> {
        match self.slots.remove(&(key, rank))? {
            Slot::Here(event, size) => {
                self.in_memory -= size;
                Some(*event)
            }
            Slot::Spilled(ticket) => match self.spill.take(ticket) {
                Ok(event) => {
                    self.fault = None;
                    Some(event)
                }
                Err(error) => {
                    self.fault = Some(error.to_string());
                    self.slots.insert((key, rank), Slot::Spilled(ticket));
                    None
                }
            },
        }
    }
}
