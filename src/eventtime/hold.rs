//! Held events in the order of their release: in memory up to a bound, and beyond it spilled.

use std::{collections::BTreeMap, io};

use jiff::Timestamp;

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
    let texts =
        [Some(&*event.offset), event.partition_key.as_deref(), event.properties.text(), event.system_properties.text()];
    (size_of::<Event>() + event.body.len() + texts.iter().flatten().map(|text| text.len()).sum::<usize>()) as u64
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
