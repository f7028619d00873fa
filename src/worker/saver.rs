//! When one hub partition's checkpoint is to be written.

use std::time::{Duration, Instant};

use super::{backoff::Retrying, storage::checkpoint::Holder};
use crate::{
    api::Problem,
    rules::{delivery::Notes, event::Position},
};

/// A reader that has had nothing to do for this long checkpoints without waiting for the interval.
const IDLE: Duration = Duration::from_secs(1);

pub type Snapshot = (Position, Notes);

pub struct Saver {
    /// Away while a checkpoint is being written.
    holder: Option<Holder>,
    interval: Duration,
    pub saved: Snapshot,
    pub saving: Retrying,
    /// When the next checkpoint is due at the latest, if anything may have changed.
    pub save_by: Option<Instant>,
    last_change: Instant,
}

impl Saver {
    pub fn new(holder: Holder, saved: Snapshot, interval: Duration) -> Self {
        Self {
            holder: Some(holder),
            interval,
            saved,
            saving: Retrying::default(),
            save_by: None,
            last_change: Instant::now(),
        }
    }

    pub fn changed(&mut self, now: Instant) {
        self.last_change = now;
        self.save_by.get_or_insert(now + self.interval);
    }

    pub fn due(&self) -> Option<Instant> {
        self.save_by.map(|time| time.min(self.last_change + IDLE))
    }

    /// What to write now, if anything. Both come back through [`Self::ended`].
    pub fn begin(
        &mut self,
        now: Instant,
        at_once: bool,
        snapshot: impl FnOnce() -> Snapshot,
    ) -> Option<(Holder, Snapshot)> {
        if self.holder.is_none() || !self.saving.may_try(now) || !self.due().is_some_and(|time| at_once || now >= time)
        {
            return None;
        }
        self.save_by = None;
        let snapshot = Some(snapshot()).filter(|snapshot| *snapshot != self.saved || self.saving.problem.is_some())?;
        Some((self.holder.take()?, snapshot))
    }

    pub fn ended(&mut self, (holder, snapshot): (Holder, Snapshot), result: Result<(), Problem>, now: Instant) {
        self.holder = Some(holder);
        match &result {
            Ok(()) => self.saved = snapshot,
            Err(_) => self.save_by = Some(now),
        }
        self.saving.ended(result.err());
    }
}
