//! The controllers' queues, through which they wake each other.

use std::time::{Duration, Instant};

use super::{
    caches::Caches,
    key::{GroupKey, Key, Route, Tag},
    queue::Queue,
};
use crate::api::PartitionedService;

/// A package's pass reads all its services, so one pass serves all their changes in this time.
const GATHERING: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Queues {
    pub group: Queue<GroupKey>,
    pub circuit: Queue<Key>,
    pub survey: Queue<Key>,
    pub lag: Queue<Key>,
    pub edit: Queue<Key>,
    pub package: Queue<Key>,
    pub stray: Queue<Key>,
    pub invalid: Queue<Key>,
    pub command: Queue<Key>,
    pub notice: Queue<Route>,
}

impl Queues {
    pub fn wake_group_of(&self, service: &Key, caches: &Caches) {
        if let Some(service) = caches.services.get(service) {
            self.group.wake(GroupKey::of_service(&service));
        }
    }

    /// Wakes those that read how the service stands: its group, its commands and its circuit.
    pub fn wake_readers(&self, service: &PartitionedService, caches: &Caches) {
        let key = Key::of(&service.metadata);
        self.group.wake(GroupKey::of_service(service));
        for command in caches.commands.tagged(&Tag::Service(key.clone())) {
            self.command.wake(Key::of(&command.metadata));
        }
        if let Some(circuit) = service.circuit_name() {
            self.circuit.wake(key.beside(&circuit));
        }
    }

    /// Wakes all that a change of the service itself concerns. Call it with the old version and with the new.
    pub fn wake_neighbours(&self, service: &PartitionedService, caches: &Caches) {
        self.wake_readers(service, caches);
        self.package.wake_at(Key::of(&service.metadata).beside(&service.spec.package_name), Instant::now() + GATHERING);
        for other in caches.services.tagged(&Tag::Group(GroupKey::of_service(service))) {
            if other.held().is_some() {
                self.edit.wake(Key::of(&other.metadata));
            }
        }
        // Others may want the same consumer group.
        for input in service.known_inputs() {
            for rival in caches.services.tagged(&Tag::Source(input.source.clone())) {
                self.group.wake(GroupKey::of_service(&rival));
            }
        }
    }
}
