//! One hub partition's account: which of its events are unfinished, and so what its checkpoint may say.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Notes, lane::Entry};
use crate::{
    api::KeySource,
    event::{Event, Position},
};

/// Where a hub partition resumes.
pub struct Resume {
    pub key: Option<KeySource>,
    pub position: Position,
    pub notes: Notes,
}

pub struct Ledger {
    pub key: Option<KeySource>,
    /// With the position that a checkpoint takes while each is the oldest.
    unfinished: BTreeMap<i64, Position>,
    pub last_read: Position,
    /// The hub's last sequence number, when last asked.
    pub tail: Option<i64>,
    /// When that was, until reading has got there.
    pub tail_as_of: Option<Timestamp>,
    pub restored: Notes,
}

impl Ledger {
    pub fn new(Resume { key, position, notes }: Resume) -> Self {
        Self { key, unfinished: BTreeMap::new(), last_read: position, tail: None, tail_as_of: None, restored: notes }
    }

    pub fn caught_up(&self) -> bool {
        self.tail.is_some_and(|tail| self.last_read.sequence >= tail)
    }

    /// Returns whether the event is still to be delivered.
    pub fn read(&mut self, event: &Event) -> bool {
        let mut before = std::mem::replace(&mut self.last_read, event.position());
        if before.is_start() {
            before.enqueued = Some(event.enqueued);
        }
        let wanted = !self.restored.done.contains(event.sequence);
        self.unfinished.extend(wanted.then_some((event.sequence, before)));
        wanted
    }

    /// The event, with what the checkpoint knew of it.
    pub fn entry(&mut self, event: Box<Event>) -> Entry {
        let (sequence, restored) = (event.sequence, &mut self.restored);
        let (attempts, failed) = (restored.attempts.remove(&sequence).unwrap_or(0), restored.failed.contains(sequence));
        let is_head = failed && restored.failing_head() == Some(sequence);
        let entry = Entry {
            event: event.into(),
            attempts,
            calls: restored.calls.take_if(|_| is_head).unwrap_or(attempts),
            failed,
            fragile: restored.fragile.contains(sequence),
            error: restored.error.take_if(|_| is_head),
        };
        restored.failed.remove(sequence..=sequence);
        restored.fragile.remove(sequence..=sequence);
        entry
    }

    pub fn finish(&mut self, sequence: i64) {
        self.unfinished.remove(&sequence);
    }

    /// The position just behind the oldest unfinished event, and what is known beyond it. `entries` are those of this
    /// hub partition, each with whether it is the head of its lane.
    pub fn checkpoint<'a>(&self, entries: impl Iterator<Item = (&'a Entry, bool)>) -> (Position, Notes) {
        let position = self.unfinished.values().next().unwrap_or(&self.last_read).clone();
        let mut notes = self.restored.after(position.sequence);
        let ends = self.unfinished.keys().skip(1).map(|next| next - 1).chain([self.last_read.sequence]);
        for (sequence, end) in self.unfinished.keys().zip(ends) {
            notes.done.insert(sequence.saturating_add(1)..=end);
        }
        let mut oldest_failed = notes.failing_head().unwrap_or(i64::MAX);
        for (entry, is_head) in entries {
            let sequence = entry.event.sequence;
            if entry.failed {
                notes.failed.insert(sequence..=sequence);
                if sequence < oldest_failed {
                    (oldest_failed, notes.error, notes.calls) = (sequence, entry.error.clone(), Some(entry.calls));
                }
            }
            if entry.fragile {
                notes.fragile.insert(sequence..=sequence);
            }
            if entry.attempts > 0 && (entry.fragile || is_head) {
                notes.attempts.insert(sequence, entry.attempts);
            }
        }
        let read = (self.last_read.sequence > position.sequence)
            .then(|| (self.last_read.sequence, self.last_read.offset.clone()));
        notes.reach = notes.reach.max(read);
        (position, notes)
    }
}
