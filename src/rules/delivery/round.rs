//! A round: one pass from the oldest suspect, in search of an event that succeeds.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::entry::Entry;
use crate::api::Delivery;

/// The longest run of failing events that a round can see past.
pub const MAX_SUSPECTS: usize = 1024;
/// How many new events a round tries when a failing key's backlog has to go.
const BULK: usize = 256;
/// After this long a round skips the suspects that it has not come to, and goes to new events.
const TIME_FOR_SUSPECTS: Duration = Duration::from_secs(20);
const TIME_IN_ALL: Duration = Duration::from_secs(300);

/// How far a round goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Other keys' events judge it, so its own later ones need not go ahead.
    OldestOnly,
    /// Through the suspects, and about as many new events again; only one straight after a success.
    Further,
    Bulk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It went as far as it was meant to.
    Complete,
    /// It would have gone further if there had been more events.
    OutOfEvents,
    TooManySuspects,
}

pub struct Round {
    pub extent: Extent,
    pub after_success: bool,
    began: Instant,
    /// The index in the queue from which it looks for the next event to call.
    cursor: usize,
    new_suspects: usize,
    cut_short: bool,
}

impl Round {
    pub fn new(extent: Extent, after_success: bool, now: Instant) -> Self {
        Self { extent, after_success, began: now, cursor: 0, new_suspects: 0, cut_short: false }
    }

    /// The index of the event to call. A new event uses all its attempts before a later one may go ahead of it.
    pub fn next(&self, queue: &VecDeque<Entry>, rules: &Delivery, now: Instant) -> Result<usize, End> {
        let age = now - self.began;
        let is_due = |entry: &Entry| !entry.ahead && !entry.failed_in_this_round;
        if queue.front().is_some_and(is_due) {
            return Ok(0);
        }
        if self.cut_short || self.extent == Extent::OldestOnly || age >= TIME_IN_ALL && self.new_suspects > 0 {
            return Err(End::Complete);
        }
        let mut rest = queue.iter().enumerate().skip(self.cursor).filter(|(_, entry)| is_due(entry));
        let found = rest.clone().find(|(_, entry)| age < TIME_FOR_SUSPECTS || !entry.is_suspect(rules));
        let end = match found {
            Some((index, entry)) if entry.is_suspect(rules) => return Ok(index),
            Some((index, _)) => {
                let suspects = queue.range(..index).filter(|entry| entry.is_suspect(rules)).count();
                if suspects > MAX_SUSPECTS {
                    End::TooManySuspects
                } else if self.new_suspects < self.most_new_suspects(suspects) {
                    return Ok(index);
                } else {
                    return Err(End::Complete);
                }
            }
            None => End::OutOfEvents,
        };
        // With no new event to try, a slow round spares one call for the suspect that has had fewest.
        let skipped = rest.by_ref().take_while(|(_, entry)| entry.is_suspect(rules));
        let spare = skipped.min_by_key(|(_, entry)| entry.calls).filter(|_| self.cursor <= 1);
        spare.map(|(index, _)| index).ok_or(end)
    }

    fn most_new_suspects(&self, suspects: usize) -> usize {
        match self.extent {
            Extent::Bulk => BULK,
            _ if self.after_success => 1,
            _ => suspects.saturating_sub(self.new_suspects + 1).max(1),
        }
    }

    /// The event at that index has failed, and is a suspect.
    pub fn pass(&mut self, index: usize, is_new: bool) {
        self.cursor = index + 1;
        self.new_suspects += usize::from(is_new);
    }

    pub fn cut_short(&mut self) {
        self.cut_short = true;
    }
}
