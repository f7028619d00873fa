//! The events that wait to be stored as dead letters.

use std::collections::VecDeque;

use super::Condemned;

/// Enough to keep the writes busy.
const MOST: usize = 256;

#[derive(Default)]
pub struct Letters {
    waiting: VecDeque<Condemned>,
    /// Of their bodies.
    pub bytes: usize,
    /// How many of them could yet be delivered after a crash.
    deliverable: usize,
}

impl Letters {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Condemned> {
        self.waiting.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// After a crash an event whose letter was not stored comes again, and may then succeed. So while one waits that
    /// could be delivered, no later event may be.
    pub fn hold_up_calls(&self) -> bool {
        self.deliverable > 0
    }

    /// Whether more may join them, within `most_bytes`.
    pub fn have_room(&self, most_bytes: usize) -> bool {
        !self.hold_up_calls() && self.waiting.len() < MOST && self.bytes < most_bytes
    }

    pub fn push(&mut self, condemned: Condemned) {
        self.bytes += condemned.event.body.len();
        self.deliverable += usize::from(condemned.may_yet_succeed());
        self.waiting.push_back(condemned);
    }

    pub fn remove(&mut self, partition: usize, number: i64) -> Option<Condemned> {
        let index = self.iter().position(|it| it.event.partition == partition && it.event.number() == number)?;
        let condemned = self.waiting.remove(index)?;
        self.bytes -= condemned.event.body.len();
        self.deliverable -= usize::from(condemned.may_yet_succeed());
        Some(condemned)
    }
}
