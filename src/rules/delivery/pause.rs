//! When a lane may call next: its back-off after failures, and its wait for a handler that is busy or away.

use std::time::{Duration, Instant};

use super::CallError;
use crate::{api::Retry, rules::retry::Backoff};

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_CONNECT_WAIT: Duration = Duration::from_millis(500);
/// A shorter wait for the handler is ordinary back-pressure, not a stall.
const BUSY_IS_A_STALL_AFTER: Duration = Duration::from_secs(2);

pub struct Wait {
    since: Instant,
    count: u32,
    /// `None` if the handler is not listening.
    pub answer: Option<CallError>,
}

#[derive(Default)]
pub struct Pause {
    until: Option<Instant>,
    /// Since the last success.
    pub backoffs: u32,
    wait: Option<Wait>,
}

impl Pause {
    pub fn is_over(&self, now: Instant) -> bool {
        self.until.is_none_or(|time| now >= time)
    }

    pub fn back_off(&mut self, rules: &Retry, now: Instant) {
        self.back_off_between(Duration::ZERO, rules.longest().get(), rules, now);
    }

    pub fn back_off_between(&mut self, shortest: Duration, longest: Duration, rules: &Retry, now: Instant) {
        let wait = Backoff { first: rules.backoff.get(), longest }.wait(self.backoffs);
        self.until = Some(now + wait.max(shortest));
        self.backoffs = self.backoffs.saturating_add(1);
    }

    /// Shortens a back-off, but never a wait that the handler has asked for.
    pub fn end_by(&mut self, time: Instant) {
        if self.wait.is_none() {
            self.until = self.until.min(Some(time));
        }
    }

    pub fn wait_for_handler(
        &mut self,
        answer: Option<CallError>,
        retry_after: Option<Duration>,
        rules: &Retry,
        now: Instant,
    ) {
        let (since, count) = self.wait.take().map_or((now, 0), |wait| (wait.since, wait.count.saturating_add(1)));
        let backoff = Backoff { first: rules.backoff.get(), longest: rules.longest().get() }.wait(count);
        let delay = match (&answer, retry_after) {
            (None, _) => backoff.min(MAX_CONNECT_WAIT),
            (_, Some(asked)) if !asked.is_zero() => asked.min(MAX_RETRY_AFTER),
            _ => backoff,
        };
        (self.until, self.wait) = (Some(now + delay), Some(Wait { since, count, answer }));
    }

    pub fn is_asked_for(&self) -> bool {
        self.wait.is_some()
    }

    pub fn handler_is_back(&mut self) {
        self.wait = None;
    }

    /// The wait for the handler, once it is long enough to be named.
    pub fn long_wait(&self, now: Instant) -> Option<&Wait> {
        self.wait.as_ref().filter(|wait| now - wait.since >= BUSY_IS_A_STALL_AFTER)
    }

    /// The next time after `now` at which there is something new to do or say.
    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let named = self.wait.as_ref().map(|wait| wait.since + BUSY_IS_A_STALL_AFTER);
        self.until.into_iter().chain(named).filter(|time| *time > now).min()
    }
}
