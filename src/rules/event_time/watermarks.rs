//! The watermarks of one hub partition, and what a checkpoint keeps of them.
//!
//! A checkpoint lies behind the oldest held event, but its watermarks are those after the last event read. On resuming,
//! the events in between are not judged against those: each gets the watermark that it was behind, if it was.

use std::collections::BTreeMap;

use fnv::FnvHashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A hash of an event's key. Outside the `Key` scope it is always 0.
pub type KeyId = u64;

/// Marks a watermark that reading its event again would not bring back.
pub const NO_EVENT: i64 = -1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    /// The last event that has been given its timestamp.
    pub through: i64,
    /// No watermark is below this.
    floor: Timestamp,
    /// Those above the floor, except where an event beyond the checkpoint sets them.
    watermarks: BTreeMap<KeyId, Timestamp>,
    /// Unfinished events that were out of order, with the watermark that they met.
    behind: BTreeMap<i64, Timestamp>,
}

pub struct Watermarks {
    through: i64,
    last_read: i64,
    pub floor: Timestamp,
    /// With the event that set each.
    keys: FnvHashMap<KeyId, (Timestamp, i64)>,
    /// The number of keys at which those below the floor are next forgotten.
    sweep_at: usize,
    pub behind: BTreeMap<i64, Timestamp>,
}

impl Watermarks {
    pub fn resume(position: i64, saved: Option<Saved>) -> Self {
        let fresh =
            || Saved { through: position, floor: Timestamp::MIN, watermarks: BTreeMap::new(), behind: BTreeMap::new() };
        let Saved { through, floor, watermarks, behind } = saved.unwrap_or_else(fresh);
        let keys = watermarks.into_iter().map(|(key, time)| (key, (time, NO_EVENT))).collect();
        Self { through, last_read: position, floor, keys, sweep_at: 0, behind }
    }

    pub fn save(&self, position: i64) -> Saved {
        let kept = self.keys.iter().filter(|(_, (time, event))| *time > self.floor && *event <= position);
        Saved {
            through: self.through,
            floor: self.floor,
            watermarks: kept.map(|(key, (time, _))| (*key, *time)).collect(),
            behind: self.behind.range(position.saturating_add(1)..).map(|(event, time)| (*event, *time)).collect(),
        }
    }

    /// Notes that an event has been read. Returns whether it was judged before a restart.
    pub fn read(&mut self, sequence: i64) -> bool {
        let again = sequence <= self.through;
        (self.last_read, self.through) = (sequence, self.through.max(sequence));
        again
    }

    /// Until this ends, events that should be released first may be yet to come.
    pub fn is_resuming(&self) -> bool {
        self.last_read < self.through
    }

    pub fn cut_off(&mut self, floor: Timestamp) {
        (self.through, self.floor) = (self.last_read, self.floor.max(floor));
    }

    pub fn of(&self, key: KeyId) -> Timestamp {
        self.keys.get(&key).map_or(self.floor, |(time, _)| self.floor.max(*time))
    }

    pub fn keys(&self) -> usize {
        self.keys.len()
    }

    pub fn raise(&mut self, key: KeyId, time: Timestamp, event: i64) {
        if time > self.of(key) {
            self.keys.insert(key, (time, event));
        }
        if self.keys.len() > self.sweep_at {
            self.forget();
        }
    }

    /// Forgets the keys that are below the floor.
    pub fn forget(&mut self) {
        self.keys.retain(|_, (time, _)| *time > self.floor);
        self.keys.shrink_to(2 * self.keys.len());
        self.sweep_at = (2 * self.keys.len()).max(64);
    }
}
