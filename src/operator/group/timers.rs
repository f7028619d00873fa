//! When a pass has to be made again.

use std::time::Duration;

use jiff::Timestamp;

/// The present, and the earliest future time that an answer has depended on.
pub struct Timers {
    pub now: Timestamp,
    pub next: Option<Timestamp>,
}

impl Timers {
    pub fn new(now: Timestamp) -> Self {
        Self { now, next: None }
    }

    pub fn passed(&mut self, since: Timestamp, wait: Duration) -> bool {
        let time = since.checked_add(wait).unwrap_or(Timestamp::MAX);
        if time > self.now {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }

    pub fn again_in(&mut self, wait: Duration) {
        self.passed(self.now, wait);
    }
}
