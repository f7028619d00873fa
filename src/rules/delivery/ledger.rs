//! One hub partition's account: which of its events are unfinished, and so what its checkpoint may say.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Notes, Remedies,
    entry::{Crash, Entry, Evidence},
    notes::SuspectNote,
};
use crate::{
    api::KeySource,
    rules::{
        event::{Event, Position},
        input::appends::Part,
    },
};

/// What reading has come to, apart from events.
pub enum Progress {
    /// All records up to this position have been sent, if there were any.
    Passed(Position),
    /// A part of the append blob with this key has been begun or ended.
    Appended(String, Box<Part>),
}

/// Where a hub partition resumes.
pub struct Resume {
    pub key: Option<KeySource>,
    pub position: Position,
    pub notes: Notes,
    pub remedies: Remedies,
}

pub struct Ledger {
    pub key: Option<KeySource>,
    /// By number, with the position that a checkpoint takes while each is the oldest.
    unfinished: BTreeMap<i64, Position>,
    /// After the last event that has been read whole.
    pub last_read: Position,
    /// Of the last event or record read.
    pub last_number: i64,
    /// The hub's last sequence number, when last asked.
    pub tail: Option<i64>,
    /// When that was, until reading has got there.
    pub tail_as_of: Option<Timestamp>,
    /// What the checkpoint says of events that have yet to be read again.
    pub restored: Notes,
    /// It has no position, so those notes may be of another hub's events.
    may_be_another_hub: bool,
    pub remedies: Remedies,
}

impl Ledger {
    pub fn new(Resume { key, position, notes, remedies }: Resume) -> Self {
        Self {
            key,
            unfinished: BTreeMap::new(),
            last_number: notes.last_number_of(position.sequence),
            may_be_another_hub: position.is_start(),
            last_read: position,
            tail: None,
            tail_as_of: None,
            restored: notes,
            remedies,
        }
    }

    pub fn caught_up(&self) -> bool {
        self.tail.is_some_and(|tail| self.last_read.sequence >= tail)
    }

    /// Returns whether the event is still to be delivered.
    pub fn read(&mut self, event: &Event) -> bool {
        let mut before = match event.record {
            Some(_) => self.last_read.clone(),
            None => std::mem::replace(&mut self.last_read, event.position()),
        };
        if before.is_start() {
            before.enqueued = Some(event.enqueued);
        }
        self.last_number = event.number();
        let wanted = !self.restored.done.contains(self.last_number);
        self.unfinished.extend(wanted.then_some((self.last_number, before)));
        wanted
    }

    pub fn note(&mut self, progress: Progress) {
        match progress {
            Progress::Passed(position) => {
                self.last_number = self.restored.last_number_of(position.sequence);
                self.last_read = position;
            }
            Progress::Appended(blob, part) => {
                let passed = self.position().enqueued.map_or(i64::MIN, Timestamp::as_second);
                self.restored.appends.note(blob, *part, passed);
            }
        }
    }

    fn position(&self) -> &Position {
        self.unfinished.values().next().unwrap_or(&self.last_read)
    }

    /// The event, with what the checkpoint knew of it.
    pub fn entry(&mut self, event: Box<Event>, key: Option<String>, place: u64) -> Entry {
        let (number, restored) = (event.number(), &mut self.restored);
        let is_head = restored.failed.contains(number) && restored.failing_head() == Some(number);
        let attempts = restored.attempts.remove(&number).unwrap_or(0);
        let note = restored.suspects.remove(&number).filter(|_| attempts > 0).unwrap_or_default();
        let crash = match (restored.fragile.take(number), restored.interrupted.take(number)) {
            (true, _) => Crash::Fragile,
            (false, true) => Crash::Interrupted,
            (false, false) => Crash::None,
        };
        Entry {
            event: event.into(),
            key,
            place,
            attempts,
            calls: restored.calls.take_if(|_| is_head).unwrap_or(attempts.max(note.calls)),
            counted: restored.failed.take(number),
            crash,
            ahead: restored.ahead.take(number),
            failed_in_this_round: note.crashed,
            evidence: Evidence::restore(&note),
            error: restored.error.take_if(|_| is_head).or(note.error),
            ..Entry::default()
        }
    }

    /// What went ahead of it comes again, even if it has not been read yet; whose key it has cannot be told till then.
    /// The suspects of the `same_order` start afresh, as those in the lane do.
    pub fn suspect_succeeded(&mut self, same_order: bool) {
        self.restored.ahead = Default::default();
        if same_order {
            self.restored.attempts.clear();
            self.restored.suspects.clear();
        }
    }

    /// With all its records.
    pub fn is_finished(&self, sequence: i64) -> bool {
        let [before, last] = [sequence.saturating_sub(1), sequence].map(|it| self.restored.last_number_of(it));
        let next_unfinished = self.unfinished.range(before.saturating_add(1)..).next();
        sequence <= self.last_read.sequence && next_unfinished.is_none_or(|(number, _)| *number > last)
    }

    pub fn finish(&mut self, number: i64) {
        self.unfinished.remove(&number);
        self.restored.condemned.remove(&number);
    }

    /// No event from this one on has been read before, whatever the notes say.
    pub fn forget_notes_from(&mut self, number: i64) {
        if std::mem::take(&mut self.may_be_another_hub) {
            self.restored.done.remove(number..=i64::MAX);
            self.restored.condemned.split_off(&number);
        }
    }

    /// The position just behind the oldest unfinished event, and what is known beyond it. `entries` are those of this
    /// hub partition, each with whether it is the head of its lane.
    pub fn checkpoint<'a>(&self, entries: impl Iterator<Item = (&'a Entry, bool)>) -> (Position, Notes) {
        let position = self.position().clone();
        let mut notes = self.restored.after(position.sequence);
        let mut ends = self.unfinished.keys().map(|next| next - 1).chain([self.last_number]);
        // A position lies between a hub's events, so some records of the next one may be done.
        if let Some(end) = ends.next().filter(|_| notes.decode.is_some()) {
            notes.done.insert(notes.last_number_of(position.sequence).saturating_add(1)..=end);
        }
        for (number, end) in self.unfinished.keys().zip(ends) {
            notes.done.insert(number.saturating_add(1)..=end);
        }
        let mut oldest_failed = notes.failing_head().unwrap_or(i64::MAX);
        for (entry, is_head) in entries {
            let number = entry.event.number();
            if entry.counted && !entry.ahead {
                notes.failed.insert(number..=number);
                if number < oldest_failed {
                    (oldest_failed, notes.error, notes.calls) = (number, entry.error.clone(), Some(entry.calls));
                }
            }
            match entry.crash {
                // What it has emitted or changed is not stored, so the next reader has to deliver it again.
                _ if !entry.emitted.is_empty() || !entry.changes.is_empty() => {}
                _ if entry.ahead => notes.ahead.insert(number..=number),
                Crash::Interrupted => notes.interrupted.insert(number..=number),
                Crash::Fragile => notes.fragile.insert(number..=number),
                Crash::None => {}
            }
            if entry.attempts > 0 {
                notes.attempts.insert(number, entry.attempts);
                notes.suspects.extend(suspect_note(entry, is_head).map(|note| (number, note)));
            }
        }
        let read = (self.last_read.sequence > position.sequence)
            .then(|| (self.last_read.sequence, self.last_read.offset.clone()));
        notes.last_read = notes.last_read.max(read);
        (position, notes)
    }
}

/// `None` if its attempts say it all.
fn suspect_note(entry: &Entry, is_head: bool) -> Option<SuspectNote> {
    let crashed = entry.failed_in_this_round && entry.crash == Crash::Fragile;
    let note = SuspectNote {
        calls: if entry.calls > entry.attempts { entry.calls } else { 0 },
        crashed,
        error: entry.error.clone().filter(|_| crashed || is_head && entry.key.is_some()),
        ..entry.evidence.note()
    };
    (note != SuspectNote::default()).then_some(note)
}
