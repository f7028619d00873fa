//! What is to happen in one run. Times are in milliseconds.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::downstream::{Downstream, Nature};
use crate::api::{CircuitAction, CircuitSpec, Delivery, Span};

pub const SECOND: u64 = 1000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
const START_OF_2026: i64 = 1_767_225_600_000;

pub fn timestamp(millis: u64) -> Timestamp {
    Timestamp::from_millisecond(START_OF_2026 + millis as i64).unwrap()
}

#[derive(Clone, Copy, Debug)]
pub struct Planned {
    pub arrives: u64,
    pub key: u8,
    pub nature: Nature,
}

/// A first number picks a worker among those that read, or a hub partition. `lasts` is how long it goes on.
#[derive(Clone, Copy, Debug)]
pub enum Upset {
    /// The worker's process dies at one of its next awaits, and is started again in its pod.
    Crash(usize),
    /// Its pod is deleted.
    Handover(usize),
    /// Its node is cut off from the API server for a minute, while it works on.
    Seize(usize),
    /// It stands still. If that is for long, its node counts as lost.
    Freeze {
        worker: usize,
        lasts: u64,
    },
    /// Its clock is set this far ahead.
    Skew {
        worker: usize,
        by: i64,
    },
    /// The hub ends the hub partition's link.
    Detach(usize),
    /// The link stays, but nothing more comes on it.
    Silence(usize),
    /// All but the newest of its events expire.
    Expire(usize),
    Condition {
        what: Condition,
        lasts: u64,
    },
    /// The service gets this many instances.
    Scale(usize),
    ByHand(CircuitAction),
    /// The package gets a revision with this flaw. The same flaw again is the same revision, as `None` is the first.
    Release(Option<Flaw>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// It is a new revision, and no worse.
    Harmless,
    /// It treats every event as one of this nature.
    Always(Nature),
    OneInTen,
    NoImage,
}

impl Flaw {
    pub fn makes_of(self, sequence: i64, nature: Nature) -> Nature {
        match self {
            Self::Always(poison) => poison,
            Self::OneInTen if sequence % 10 == 3 => Nature::Failing,
            _ => nature,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    /// Each way to the hub and the store takes up to two seconds.
    Slow,
    /// Half of the writes are applied, and answered with an error.
    LostReplies,
    StoreAway,
    HubAway,
    OutputAway,
    /// It takes half of the batches, and answers with an error.
    OutputLosesReplies,
    OperatorAway,
    /// It dies part of the way through most passes, and another takes over.
    OperatorDying,
    DiskFull,
}

impl Condition {
    /// Each set, when all of it holds at once, can make a stopping worker give up its last checkpoint.
    pub const HOLDING_UP_A_STOP: [&[Self]; 4] =
        [&[Self::StoreAway], &[Self::OutputAway], &[Self::OutputLosesReplies], &[Self::Slow, Self::LostReplies]];
}

#[derive(Clone, Debug)]
pub struct Scenario {
    /// For all that the scenario leaves to chance.
    pub seed: u64,
    pub delivery: Delivery,
    pub circuit: CircuitSpec,
    /// More fields for the service's spec.
    pub spec: Value,
    pub filters: bool,
    pub workers: usize,
    /// By hub partition, in order of arrival.
    pub events: Vec<Vec<Planned>>,
    pub downstream: Downstream,
    pub upsets: Vec<(u64, Upset)>,
}

impl Scenario {
    /// The handler emits to an output, and dead letters go there too.
    pub fn add_output(&mut self) {
        let hub = json!({"name": "second", "connectionSecretRef": {"name": "azure", "key": "k"}});
        self.spec["outputs"] = json!([{"name": "out", "eventHub": hub}]);
        self.delivery.dead_letter_output = Some("out".to_owned());
    }

    /// The handler counts into state, and with a `window` in seconds emits each window's result.
    pub fn add_state(&mut self, window: Option<u64>) {
        self.spec["state"] = json!({});
        if let Some(size) = window {
            self.spec["window"] = json!({"size": format!("{size}s")});
            self.add_output();
        }
    }

    pub fn has_state(&self) -> bool {
        self.spec["state"].is_object()
    }

    pub fn window(&self) -> Option<i64> {
        Some(self.spec["window"]["size"].as_str()?.parse::<Span>().unwrap().get().as_millis() as i64)
    }

    pub fn has_output(&self) -> bool {
        self.delivery.dead_letter_output.is_some()
    }

    /// The input's.
    pub fn filter(&self) -> Option<&str> {
        self.filters.then_some("sequencenumber % 5 != 4")
    }

    pub fn drops(&self, sequence: usize) -> bool {
        self.filters && sequence % 5 == 4
    }
}
