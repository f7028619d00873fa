//! Held events in the order of their release: in memory up to a bound, and beyond it spilled.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, hash_map},
    io,
};

use fnv::FnvHashMap;
use jiff::Timestamp;

use super::watermarks::KeyId;
use crate::rules::event::Event;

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
    pub partition: usize,
    pub sequence: i64,
}

enum Slot {
    /// With its size.
    Here(Box<Event>, u64),
    Spilled(u64),
}

/// The one with the lowest rank is the greatest.
struct Held(Reverse<Rank>, Slot);

impl Ord for Held {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for Held {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Held {}

pub struct Hold {
    /// No queue is empty.
    queues: FnvHashMap<KeyId, BinaryHeap<Held>>,
    len: usize,
    spill: Box<dyn Spill>,
    pub memory_limit: u64,
    in_memory: u64,
    /// What last went wrong with the spill. No event is lost to it.
    pub fault: Option<String>,
    /// The size of the event that it last refused.
    refused: u64,
}

/// Roughly what it takes in memory.
fn size(event: &Event) -> u64 {
    let texts = [
        Some(&*event.offset),
        event.id.as_deref(),
        event.partition_key.as_deref(),
        event.properties.text(),
        event.system_properties.text(),
    ];
    (size_of::<Event>() + event.body.len() + texts.iter().flatten().map(|text| text.len()).sum::<usize>()) as u64
}

impl Hold {
    pub fn new(spill: Box<dyn Spill>, memory_limit: u64) -> Self {
        Self { queues: FnvHashMap::default(), len: 0, spill, memory_limit, in_memory: 0, fault: None, refused: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn spilled(&self) -> u64 {
        self.spill.bytes()
    }

    pub fn put(&mut self, key: KeyId, rank: Rank, event: Box<Event>) {
        let size = size(&event);
        let ticket = (self.in_memory + size > self.memory_limit).then(|| self.spill.put(&event));
        if matches!(ticket, Some(Err(_))) {
            self.refused = size;
        }
        let slot = match ticket.and_then(|ticket| ticket.map_err(|error| self.fault = Some(error.to_string())).ok()) {
            Some(ticket) => Slot::Spilled(ticket),
            None => {
                self.in_memory += size;
                Slot::Here(event, size)
            }
        };
        self.queues.entry(key).or_insert_with(|| BinaryHeap::with_capacity(1)).push(Held(Reverse(rank), slot));
        self.len += 1;
    }

    /// Clears the fault if there is room again for an event like the one refused: in memory, or else in the spill.
    pub fn try_spill_again(&mut self) {
        let trial = Event { body: vec![0; self.refused as usize], ..Event::default() };
        let result = match self.in_memory + self.refused > self.memory_limit {
            true => self.spill.put(&trial).and_then(|ticket| self.spill.take(ticket)).map(drop),
            false => Ok(()),
        };
        self.fault = result.err().map(|error| error.to_string());
    }

    pub fn first_of(&self, key: KeyId) -> Option<Rank> {
        Some(self.queues.get(&key)?.peek()?.0.0)
    }

    /// The key's first event. `None` if the spill fails, and then the event is still held.
    pub fn take(&mut self, key: KeyId) -> Option<Box<Event>> {
        let hash_map::Entry::Occupied(mut queue) = self.queues.entry(key) else { return None };
        let event = match queue.get_mut().pop()? {
            Held(_, Slot::Here(event, size)) => {
                self.in_memory -= size;
                event
            }
            Held(rank, Slot::Spilled(ticket)) => match self.spill.take(ticket) {
                Ok(event) => {
                    self.fault = None;
                    Box::new(event)
                }
                Err(error) => {
                    self.fault = Some(error.to_string());
                    queue.get_mut().push(Held(rank, Slot::Spilled(ticket)));
                    return None;
                }
            },
        };
        match queue.get().len() {
            0 => drop(queue.remove()),
            left if left < queue.get().capacity() / 8 => queue.get_mut().shrink_to(2 * left),
            _ => {}
        }
        self.len -= 1;
        if self.queues.len() < self.queues.capacity() / 16 {
            self.queues.shrink_to((2 * self.queues.len()).max(1024));
        }
        Some(event)
    }
}
