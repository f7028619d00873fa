//! Events on their way in: from the ledger, through the orderer and the windows, to the lanes.

use std::time::Instant;

use jiff::Timestamp;

use super::Dispatcher;
use crate::{
    api::Ordering,
    rules::{
        delivery::{CallError, Cause, Condemned, CondemnedNote, Progress, entry::Entry, lanes, split::Split},
        event::{Event, Field, Keyed, millis_of, time_at},
        event_time::{Fate, Orderer, Rule},
    },
};

/// To read one event after each small call would take a tenth more CPU.
const READ_TOGETHER: usize = 32;

impl Dispatcher {
    /// Every event that arrived before `as_of` has a sequence number up to `tail`.
    pub fn set_tail(&mut self, partition: usize, tail: i64, as_of: Timestamp, now: Instant) {
        (self.ledgers[partition].tail, self.ledgers[partition].tail_as_of) = (Some(tail), Some(as_of));
        self.reach_tail(partition);
        self.release(now);
    }

    pub fn note(&mut self, partition: usize, progress: Progress, now: Instant) {
        self.ledgers[partition].note(progress);
        self.reach_tail(partition);
        self.release(now);
    }

    fn reach_tail(&mut self, partition: usize) {
        let ledger = &mut self.ledgers[partition];
        let Some(as_of) = ledger.tail_as_of.filter(|_| ledger.caught_up()) else { return };
        (ledger.tail_as_of, self.arrived) = (None, self.arrived.max(millis_of(as_of)));
        if let Some(orderer) = &mut self.orderer {
            orderer.advance(partition, as_of);
            orderer.tidy();
        }
    }

    /// For when the hub has lost what came next in that partition. Returns whether any of its events are still held.
    pub fn cut_off(&mut self, partition: usize, now: Instant) -> bool {
        self.is_cut_off = true;
        self.orderer.iter_mut().for_each(|orderer| orderer.cut_off(partition));
        self.release(now);
        self.orderer.as_ref().is_some_and(|orderer| orderer.holds(partition)) || self.windows_hold_events()
    }

    /// Whether it would take another event of that partition now.
    pub fn wants(&self, partition: usize) -> bool {
        self.has_room(0) && self.orderer.as_ref().is_none_or(|orderer| orderer.wants(partition))
    }

    /// The same, straight after an event.
    pub fn wants_more(&self, partition: usize) -> bool {
        if self.orderer.is_some() { self.wants(partition) } else { self.has_room(READ_TOGETHER) }
    }

    /// When it would like to hear that the partition has no more events, as that would release one or close a window.
    pub fn due(&self, partition: usize) -> Option<Timestamp> {
        let end = self.keeper.as_ref().and_then(|keeper| keeper.windows()?.next_end()).map(time_at);
        match &self.orderer {
            Some(orderer) => orderer.due(partition).into_iter().chain(end.map(|end| orderer.passes(end))).min(),
            None => end,
        }
    }

    fn has_room(&self, extra: usize) -> bool {
        !self.is_lent
            && self.condemned.have_room(lanes::read_ahead(&self.rules))
            && self.lanes.have_room(&self.lanes.census(&self.rules), &self.rules, extra)
    }

    pub fn push(&mut self, event: impl Into<Box<Event>>, now: Instant) {
        let mut event = event.into();
        let Some(wanted) = self.read(&event) else { return };
        let (ledger, partition) = (&self.ledgers[event.partition], event.partition);
        let by_key = self.rules.ordering == Ordering::Key || self.orderer.as_ref().is_some_and(Orderer::by_key);
        let has_keys = by_key || self.keeper.is_some();
        let key_field = ledger.key.as_ref().filter(|_| has_keys).and_then(|key| key.field.as_deref());
        event.parse(key_field, self.orderer.as_ref().and_then(Orderer::field));
        // Delivered without its key, it could overtake the earlier events of that key.
        let fault = event.fault.take().or_else(|| event.hides(Field::Key, key_field?));
        match (fault, &mut self.orderer) {
            (Some(fault), orderer) => {
                orderer.iter_mut().for_each(|orderer| orderer.pass_over(&event));
                wanted.then(|| self.refuse(event, Cause::Malformed, fault));
            }
            (None, None) => _ = wanted.then(|| self.take_in_order(event, now)),
            (None, Some(orderer)) => {
                let key = if orderer.by_key() { event.key(ledger.key.as_ref()) } else { String::new() };
                let judged = orderer.push(event, &key, !wanted);
                match (judged.refused.filter(|_| wanted), judged.fate) {
                    (Some(event), Fate::DeadLettered(rule, why)) => self.refuse(event, cause(rule), why),
                    (Some(event), _) => self.close(&event),
                    (None, _) => {}
                }
            }
        }
        self.reach_tail(partition);
        self.release(now);
    }

    /// In place of [`Self::push`], for an event that the filter drops.
    pub fn pass(&mut self, event: &Event, now: Instant) {
        let Some(wanted) = self.read(event) else { return };
        self.counts.filtered += u64::from(wanted);
        self.ledgers[event.partition].finish(event.number());
        self.orderer.iter_mut().for_each(|orderer| orderer.pass_over(event));
        self.reach_tail(event.partition);
        self.release(now);
    }

    /// Whether the event is still to be delivered. `None` if it has been read already.
    fn read(&mut self, event: &Event) -> Option<bool> {
        let ledger = &mut self.ledgers[event.partition];
        if event.number() <= ledger.last_number {
            return None;
        }
        if let Some(keeper) = &mut self.keeper {
            self.arrived = millis_of(event.enqueued);
            if keeper.read(event) {
                ledger.forget_notes_from(event.number());
            }
        }
        Some(ledger.read(event))
    }

    /// The event never reaches the handler.
    fn refuse(&mut self, event: Box<Event>, cause: Cause, message: String) {
        let error = Some(CallError { status: None, message });
        self.condemned.push(Condemned { event: event.into(), cause, attempts: 0, error });
    }

    /// Moves the events whose turn has come into the lanes, as far as there is room.
    pub(super) fn release(&mut self, now: Instant) {
        while (self.orderer.is_some() || self.keeper.as_ref().is_some_and(|it| it.windows().is_some()))
            && self.has_room(0)
        {
            if let Some(event) = self.next_of_the_windows() {
                self.enqueue(event, now);
            } else if let Some(event) = self.orderer.as_mut().and_then(Orderer::pop) {
                self.take_in_order(event, now);
            } else {
                break;
            }
        }
    }

    /// The event's turn has come.
    fn take_in_order(&mut self, mut event: Box<Event>, now: Instant) {
        if let Some(note) = self.ledgers[event.partition].restored.condemned.get(&event.number()) {
            let CondemnedNote { cause, attempts, error } = note.clone();
            return self.condemned.push(Condemned { event: event.into(), cause, attempts, error });
        }
        if let Some(keeper) = &mut self.keeper {
            // Without event time the clock of windows and ttl is arrival, so a captured event's own time cannot count.
            if self.orderer.is_none() {
                event.original_time = event.time.take();
            }
            event.keyed = Some(Keyed { key: event.key(self.ledgers[0].key.as_ref()).into(), window: None }.into());
            if let Some(windows) = keeper.windows_mut() {
                return windows.push(event);
            }
        }
        self.enqueue(event, now);
    }

    fn enqueue(&mut self, event: Box<Event>, now: Instant) {
        let ledger = &mut self.ledgers[event.partition];
        let own_key = || event.state_key().map_or_else(|| event.key(ledger.key.as_ref()), |key| key.to_string());
        let key = (self.rules.ordering == Ordering::Key).then(own_key);
        self.place += 1;
        if event.is_closing() {
            let entry = Entry { event: event.into(), key, place: self.place, ..Entry::default() };
            self.lanes.push(entry, &self.rules, now);
            return;
        }
        // Someone has asked for the events of a rewind, however old they are.
        let age =
            self.rules.max_event_age.filter(|_| !ledger.restored.rewound.as_ref().is_some_and(|it| it.covers(&event)));
        let expires = age.and_then(|age| event.enqueued.checked_add(age.get()).ok());
        let (entry, split) =
            (Entry { expires, ..ledger.entry(event, key, self.place) }, ledger.restored.split_size.take());
        let (is_ahead, has_failed) = (entry.ahead, entry.attempts > 0);
        let is_passed = ledger.restored.done.last() > Some(entry.event.number());
        let index = self.lanes.push(entry, &self.rules, now);
        let lane = &mut self.lanes.all[index];
        if lane.isolated {
            lane.skipping |= has_failed && lane.queue.len() == 1 && ledger.restored.skipping;
            lane.passed_through = if is_passed { self.place } else { lane.passed_through };
        }
        if let Some(size) = split.filter(|size| *size > 0 && lane.queue.len() == 1) {
            lane.split = Split::starting_with(size);
        }
        if is_ahead {
            self.settle(now);
        }
    }
}

fn cause(rule: Rule) -> Cause {
    match rule {
        Rule::Missing => Cause::NoTime,
        Rule::Early => Cause::Early,
        Rule::Late => Cause::Late,
        Rule::OutOfOrder => Cause::OutOfOrder,
    }
}
