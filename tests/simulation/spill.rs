//! A disk for held events, which may be full.

use std::{collections::BTreeMap, io, sync::Arc};

use super::{scenario::Condition, world::World};
use crate::rules::{event::Event, event_time::Spill};

pub struct Disk {
    world: Arc<World>,
    events: BTreeMap<u64, Event>,
    tickets: u64,
}

impl Disk {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, events: BTreeMap::new(), tickets: 0 }
    }
}

impl Spill for Disk {
    fn put(&mut self, event: &Event) -> io::Result<u64> {
        if self.world.has(Condition::DiskFull) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.tickets += 1;
        self.events.insert(self.tickets, event.clone());
        Ok(self.tickets)
    }

    fn take(&mut self, ticket: u64) -> io::Result<Event> {
        Ok(self.events.remove(&ticket).unwrap())
    }

    fn bytes(&self) -> u64 {
        (self.events.len() * size_of::<Event>()) as u64
    }
}
