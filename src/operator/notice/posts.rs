//! What has been sent, and when what has failed is tried again. Pure.

use std::{collections::BTreeMap, time::Instant};

use parking_lot::Mutex;

use crate::{
    api::{Channel, CircuitStatus, Problem, Reason},
    operator::shared::key::{Key, Route},
    rules::retry::Backoff,
};

const AFTER_FAILURE: Backoff = Backoff::millis(1000, 60_000);

pub type Posts = Mutex<BTreeMap<Route, Post>>;

/// How sending on one route has gone.
#[derive(Clone, Default)]
pub struct Post {
    /// The last transition that was sent.
    pub sent: i64,
    failure: Option<Failure>,
}

#[derive(Clone)]
struct Failure {
    why: String,
    count: u32,
    retry: Instant,
    /// An edit of the Circuit ends the wait.
    generation: Option<i64>,
}

impl Post {
    pub fn succeeded(transition: i64) -> Self {
        Self { sent: transition, failure: None }
    }

    pub fn failed(self, why: String, generation: Option<i64>, now: Instant) -> Self {
        let count = self.failure.map_or(0, |failure| failure.count.saturating_add(1));
        Self {
            sent: self.sent,
            failure: Some(Failure { why, count, retry: now + AFTER_FAILURE.wait(count), generation }),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// For that generation of the Circuit.
    pub fn not_before(&self, generation: Option<i64>) -> Option<Instant> {
        self.failure.as_ref().filter(|failure| failure.generation == generation).map(|failure| failure.retry)
    }
}

/// Takes what has been sent out of the outbox, and says what cannot be.
pub fn settle(posts: &Posts, circuit: &Key, status: &mut CircuitStatus) -> Option<Problem> {
    let (posts, mut problem) = (posts.lock(), None);
    for channel in Channel::ALL {
        let Some(post) = posts.get(&Route { circuit: circuit.clone(), channel }) else { continue };
        let sent = status.outbox.iter_mut().filter(|notice| notice.transition <= post.sent);
        sent.for_each(|notice| notice.pending.retain(|pending| *pending != channel));
        let failed = |failure: &Failure| Reason::NoticeFailed.because(format!("{channel:?}: {}", failure.why));
        problem = problem.or(post.failure.as_ref().map(failed));
    }
    problem
}
