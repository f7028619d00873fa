//! What a checkpoint remembers about the events beyond its position.

use std::{collections::BTreeMap, ops::RangeInclusive};

use jiff::Timestamp;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::CallError;
use crate::{event::Event, eventtime::Saved};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Notes {
    /// Handled or dead-lettered: not to be sent again.
    #[serde(skip_serializing_if = "Sequences::is_empty")]
    pub done: Sequences,
    /// Counted as failures already. Their number tells how far the next round reaches.
    #[serde(skip_serializing_if = "Sequences::is_empty")]
    pub failed: Sequences,
    /// In a call when the handler died: to be sent alone.
    #[serde(skip_serializing_if = "Sequences::is_empty")]
    pub fragile: Sequences,
    /// Attempts used by fragile events, and by those that are next to be sent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attempts: BTreeMap<i64, u32>,
    /// The last error of the oldest unfinished event, once it counts as a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CallError>,
    /// The failed calls of that event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u32>,
    /// How many events to send with it, while a failing batch is being split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<usize>,
    /// The sequence number and offset of the last event read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reach: Option<(i64, String)>,
    /// The watermarks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Saved>,
    /// Events that had been delivered before a rewind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewound: Option<Again>,
    /// Why the position is lost. Another log may grow past it, and the hub would then take it without complaint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<String>,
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
    /// The notes on events after `sequence`.
    pub fn after(&self, sequence: i64) -> Self {
        let mut notes = self.clone();
        for set in [&mut notes.done, &mut notes.failed, &mut notes.fragile] {
            set.remove(-1..=sequence);
        }
        notes.attempts.retain(|other, _| *other > sequence);
        notes.reach.take_if(|(last, _)| *last <= sequence);
        notes.rewound.take_if(|again| again.through <= sequence);
        if notes.failed.is_empty() {
            (notes.error, notes.calls) = (None, None);
        }
        notes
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
        (self.error, self.calls) = (None, None);
    }
}

/// A set of sequence numbers, stored as inclusive ranges.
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
