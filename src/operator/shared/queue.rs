//! A work queue. A key is worked on by one task at a time, and wakes that come meanwhile become one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;
use tracing::{Instrument, info_span, warn};

use crate::{adapters::kubernetes, rules::retry::Backoff, worker::ports::clock};

/// When to come back if nothing changes before.
pub type Outcome = Result<Option<Instant>, kubernetes::Error>;

const AFTER_CONFLICT: Backoff = Backoff::millis(50, 30_000);
const AFTER_ERROR: Backoff = Backoff::millis(500, 30_000);

struct Schedule<K> {
    due: BTreeMap<K, Instant>,
    /// Those of `due` that are not busy.
    order: BTreeSet<(Instant, K)>,
    busy: BTreeSet<K>,
}

pub struct Queue<K> {
    schedule: Mutex<Schedule<K>>,
    changed: Notify,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Tally {
    pub successes: Counter,
    /// The cache was behind, which is routine.
    pub conflicts: Counter,
    pub errors: Counter,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self {
            schedule: Mutex::new(Schedule { due: BTreeMap::new(), order: BTreeSet::new(), busy: BTreeSet::new() }),
            changed: Notify::new(),
            tally: Tally::default(),
        }
    }
}

impl<K: Ord + Clone + Display> Queue<K> {
    pub fn wake(&self, key: K) {
        self.wake_at(key, Instant::now());
    }

    pub fn wake_at(&self, key: K, time: Instant) {
        let Schedule { due, order, busy } = &mut *self.schedule.lock();
        let earliest = due.entry(key.clone()).or_insert(time);
        order.remove(&(*earliest, key.clone()));
        *earliest = time.min(*earliest);
        if !busy.contains(&key) {
            order.insert((*earliest, key));
            self.changed.notify_one();
        }
    }

    /// How long the next key has waited for its turn.
    pub fn delay(&self) -> Duration {
        self.schedule.lock().order.first().map_or(Duration::ZERO, |(due, _)| due.elapsed())
    }

    /// A key that is due, or else when there will be one. It is busy until it is given back.
    fn take(&self) -> Result<K, Option<Instant>> {
        let Schedule { due, order, busy } = &mut *self.schedule.lock();
        let next = order.first().cloned().ok_or(None)?;
        if next.0 > Instant::now() {
            return Err(Some(next.0));
        }
        order.remove(&next);
        due.remove(&next.1);
        busy.insert(next.1.clone());
        Ok(next.1)
    }

    fn give_back(&self, key: &K) {
        let Schedule { due, order, busy } = &mut *self.schedule.lock();
        busy.remove(key);
        order.extend(due.get(key).map(|time| (*time, key.clone())));
    }

    pub async fn run<F: Future<Output = Outcome>>(&self, concurrency: usize, work: impl Fn(K) -> F) {
        let (mut running, mut failures) = (FuturesUnordered::new(), BTreeMap::new());
        loop {
            let wake = match (running.len() < concurrency).then(|| self.take()) {
                Some(Ok(key)) => {
                    let task = work(key.clone()).instrument(info_span!("reconcile", object = %key));
                    running.push(task.map(|outcome| (key, outcome)));
                    continue;
                }
                Some(Err(time)) => time,
                None => None,
            };
            let (key, outcome) = tokio::select! {
                Some(ended) = running.next() => ended,
                () = self.changed.notified() => continue,
                () = clock::sleep_until(wake) => continue,
            };
            self.give_back(&key);
            let earlier: u32 = failures.remove(&key).unwrap_or(0);
            let again = outcome.inspect(|_| _ = self.tally.successes.inc()).unwrap_or_else(|error| {
                failures.insert(key.clone(), earlier.saturating_add(1));
                let stale = error.is_conflict() || error.is_not_found();
                Counter::inc(if stale { &self.tally.conflicts } else { &self.tally.errors });
                if !stale || earlier > 5 {
                    warn!(object = %key, "{error}");
                }
                let backoff = if stale { AFTER_CONFLICT } else { AFTER_ERROR };
                Some(Instant::now() + backoff.wait(earlier))
            });
            if let Some(time) = again {
                self.wake_at(key, time);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wakes_merge_and_a_busy_key_waits() {
        let (queue, later) = (Queue::default(), Instant::now() + Duration::from_secs(3600));
        queue.wake_at("a", later);
        queue.wake("a");
        queue.wake_at("a", later);
        queue.wake_at("b", later);
        assert_eq!(queue.take(), Ok("a"));
        queue.wake("a");
        assert_eq!(queue.take(), Err(Some(later)));
        queue.give_back(&"a");
        assert_eq!(queue.take(), Ok("a"));
        queue.give_back(&"a");
        assert_eq!(queue.take(), Err(Some(later)));
    }

    #[test]
    fn only_a_key_that_is_due_and_not_taken_is_delayed() {
        let (queue, minute) = (Queue::default(), Duration::from_secs(60));
        queue.wake_at("later", Instant::now() + 60 * minute);
        queue.wake_at("late", Instant::now() - minute);
        assert!(queue.delay() >= minute);
        assert_eq!(queue.take(), Ok("late"));
        assert_eq!(queue.delay(), Duration::ZERO);
    }
}
