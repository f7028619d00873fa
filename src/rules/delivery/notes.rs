//! What a checkpoint remembers about the events beyond its position. They are named by their `number`.

use std::{collections::BTreeMap, ops::RangeInclusive};

use jiff::Timestamp;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::{CallError, Cause, flakiness::Flakiness};
use crate::{
    api::{Input, is_default},
    rules::{
        event::{self, Event},
        event_time::Saved,
        input::appends::Appends,
        state,
    },
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Notes {
    /// Handled or dead-lettered: not to be sent again.
    #[serde(skip_serializing_if = "Sequences::is_empty")]
    pub done: Sequences,
    /// Counted as failures already.
    #[serde(skip_serializing_if = "Sequences::is_empty")]
    pub failed: Sequences,
    /// Handled ahead of a suspect. They are not `done`, because they come again if the suspect succeeds.
    #[serde(skip_serializing_if = "Sequences::is_empty")]
    pub ahead: Sequences,
    /// In a call when the handler died: to be sent with no other call under way.
    #[serde(skip_serializing_if = "Sequences::is_empty")]
    pub interrupted: Sequences,
    /// In such a call when it died again: to be sent singly too.
    #[serde(skip_serializing_if = "Sequences::is_empty")]
    pub fragile: Sequences,
    /// The attempts that events have used.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attempts: BTreeMap<i64, u32>,
    /// The evidence against suspects.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub suspects: BTreeMap<i64, SuspectNote>,
    #[serde(skip_serializing_if = "is_default")]
    pub flakiness: Flakiness,
    /// Someone has asked for events to be dead-lettered until one succeeds.
    #[serde(skip_serializing_if = "is_default")]
    pub skipping: bool,
    /// The last error of the oldest unfinished event, once it counts as a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CallError>,
    /// The failed calls of that event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u32>,
    /// How many events to send with it, while a failing batch is being split.
    #[serde(rename = "part", skip_serializing_if = "Option::is_none")]
    pub split_size: Option<usize>,
    /// The sequence number and offset of the last event read.
    #[serde(rename = "reach", skip_serializing_if = "Option::is_none")]
    pub last_read: Option<(i64, String)>,
    /// The watermarks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Saved>,
    /// Events that had been delivered before a rewind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewound: Option<Again>,
    /// Why the position is lost. Another log may grow past it, and the hub would then take it without complaint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<String>,
    /// The fingerprint of the `decode` that has numbered the records, where a hub's events are split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decode: Option<String>,
    /// The same for a blob input, whose numbers stay sequence numbers.
    #[serde(skip_serializing_if = "is_default")]
    pub blob_decode: String,
    /// How far append blobs have been read.
    #[serde(skip_serializing_if = "is_default")]
    pub appends: Appends,
    /// With state: these become dead letters, whatever happens. A letter is written only once a checkpoint says so, or
    /// a crash could bring its event to the handler, and a replay would then count it a second time.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub condemned: BTreeMap<i64, CondemnedNote>,
    /// It is stored in a form of its own.
    #[serde(skip)]
    pub state: Option<state::Saved>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CondemnedNote {
    pub cause: Cause,
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CallError>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SuspectNote {
    /// Its failed single calls in all, where they are more than its attempts.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub strikes: u32,
    /// The next success is a strike.
    #[serde(skip_serializing_if = "is_default")]
    pub pending: bool,
    /// A later event has succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: bool,
    /// Towards the hour after which it is given up.
    #[serde(skip_serializing_if = "is_default")]
    pub waited_seconds: u64,
    /// It has killed the handler in the round under way, which a new pod takes up after it.
    #[serde(skip_serializing_if = "is_default")]
    pub crashed: bool,
    /// Its last error, if it is the oldest of its key or has `crashed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CallError>,
}

/// Which events come again because someone asked, and the `replayid` that says so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Again {
    pub id: String,
    /// The last one's sequence number.
    pub through: i64,
    /// Blobs' records are numbered afresh, so there it is the last one's arrival.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Again {
    pub fn covers(&self, event: &Event) -> bool {
        event.sequence <= self.through && self.until.is_none_or(|until| event.enqueued <= until)
    }
}

impl Notes {
    /// The highest number that belongs to the event with that sequence number.
    pub fn last_number_of(&self, sequence: i64) -> i64 {
        if self.decode.is_some() { event::last_number(sequence) } else { sequence }
    }

    /// The sequence number and record that a number stands for.
    pub fn event_of(&self, number: i64) -> (i64, Option<u32>) {
        let (sequence, record) = event::split_number(number);
        if self.decode.is_some() { (sequence, Some(record)) } else { (number, None) }
    }

    /// With the input's way of numbering, and nothing else.
    pub fn blank(input: &Input) -> Self {
        let (is_hub, fingerprint) = (input.event_hub.is_some(), input.decode.fingerprint());
        Self {
            decode: (is_hub && input.decode.makes_records()).then(|| fingerprint.clone()),
            blob_decode: if is_hub { String::new() } else { fingerprint },
            ..Self::default()
        }
    }

    pub fn is_numbered_as(&self, other: &Self) -> bool {
        (&self.decode, &self.blob_decode) == (&other.decode, &other.blob_decode)
    }

    /// How they are numbered and how far reading has got matter to a reader only beside other notes.
    pub fn is_empty(&self) -> bool {
        let (last_read, decode, blob_decode) = (self.last_read.clone(), self.decode.clone(), self.blob_decode.clone());
        *self == Self { last_read, decode, blob_decode, ..Self::default() }
    }

    /// Whether state relies on the numbers to count no event twice.
    pub fn has_counted_beyond(&self) -> bool {
        self.state.is_some() && !(self.done.is_empty() && self.condemned.is_empty())
    }

    /// What still holds when the numbers no longer mean the same events.
    pub fn without_numbers(self, blank: Self) -> Self {
        let Self { flakiness, rewound, appends, state, .. } = self;
        Self { flakiness, rewound, appends, state, ..blank }
    }

    /// What still holds when the position is given up. The hub may be the same one, so state has to remember what it
    /// has counted, until an event arrives that shows otherwise.
    pub fn without_position(self, blank: Self) -> Self {
        match self.state.is_some() && self.is_numbered_as(&blank) {
            true => Self { done: self.done, condemned: self.condemned, state: self.state, ..blank },
            false => Self { state: self.state, ..blank },
        }
    }

    /// The notes on events after `sequence`.
    pub fn after(&self, sequence: i64) -> Self {
        let (mut notes, number) = (self.clone(), self.last_number_of(sequence));
        for set in [&mut notes.done, &mut notes.failed, &mut notes.ahead, &mut notes.interrupted, &mut notes.fragile] {
            set.remove(-1..=number);
        }
        notes.attempts.retain(|other, _| *other > number);
        notes.suspects.retain(|other, _| *other > number);
        notes.condemned.retain(|other, _| *other > number);
        notes.last_read.take_if(|(last, _)| *last <= sequence);
        notes.rewound.take_if(|again| again.through <= sequence);
        if notes.failed.is_empty() {
            (notes.error, notes.calls) = (None, None);
        }
        notes
    }

    /// For a revision on trial, whose failures say nothing against an event.
    pub fn without_failures(self) -> Self {
        let Self { failed, ahead, interrupted, fragile, attempts, suspects, error, calls, split_size, .. } =
            Self::default();
        Self { failed, ahead, interrupted, fragile, attempts, suspects, error, calls, split_size, ..self }
    }

    /// The oldest event that has failed and is not done.
    pub fn failing_head(&self) -> Option<i64> {
        self.failed.0.iter().find_map(|failed| self.done.0.gaps(failed).next()).map(|gap| gap.start)
    }

    /// Marks the failing head as done.
    pub fn skip(&mut self, head: i64) {
        self.done.insert(head..=head);
        self.failed.remove(head..=head);
        self.attempts.remove(&head);
        self.suspects.remove(&head);
        (self.error, self.calls) = (None, None);
    }
}

/// A set of events' numbers, stored as inclusive ranges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(i64, i64)>", into = "Vec<(i64, i64)>")]
pub struct Sequences(RangeSet<i64>);

impl Sequences {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn last(&self) -> Option<i64> {
        self.0.last().map(|range| range.end - 1)
    }

    pub fn contains(&self, sequence: i64) -> bool {
        self.0.contains(&sequence)
    }

    /// Removes one, and returns whether it was there.
    pub fn take(&mut self, sequence: i64) -> bool {
        let was_there = self.contains(sequence);
        if was_there {
            self.remove(sequence..=sequence);
        }
        was_there
    }

    pub fn insert(&mut self, range: RangeInclusive<i64>) {
        let range = *range.start()..range.end().saturating_add(1);
        if !range.is_empty() {
            self.0.insert(range);
        }
    }

    pub fn remove(&mut self, range: RangeInclusive<i64>) {
        let range = *range.start()..range.end().saturating_add(1);
        if !range.is_empty() {
            self.0.remove(range);
        }
    }
}

impl From<Vec<(i64, i64)>> for Sequences {
    fn from(ranges: Vec<(i64, i64)>) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|(first, last)| set.insert(first..=last));
        set
    }
}

impl From<Sequences> for Vec<(i64, i64)> {
    fn from(set: Sequences) -> Self {
        set.0.iter().map(|range| (range.start, range.end - 1)).collect()
    }
}
