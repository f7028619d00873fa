//! Writes that the API server refuses, and how often they are tried again. Pure.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::Timers;
use crate::{
    api::{Problem, Reason},
    kubernetes::Error,
};

const SHORTEST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// The first write that was refused. One refusal must not hold up the others.
#[derive(Default)]
pub struct Refusals(Option<Error>);

impl Refusals {
    /// Returns whether the write worked, and an error if the pass should start again.
    pub fn note<T>(&mut self, result: Result<T, Error>) -> Result<bool, Error> {
        match result {
            Ok(_) => Ok(true),
            Err(error @ Error::Refused { .. }) if !error.is_conflict() && !error.is_not_found() => {
                self.0.get_or_insert(error);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Adds this pass to a streak or ends it, and asks for the next try.
    pub fn after(self, earlier: Option<Streak>, timers: &mut Timers) -> Option<Streak> {
        let problem = Reason::WriteRefused.because(format!("{}; remove the cause, and it is tried again", self.0?));
        let now = timers.now;
        let since = earlier.as_ref().map_or(now, |streak| streak.since);
        let age = |time| Duration::try_from(now.duration_since(time)).unwrap_or_default();
        timers.again_in((age(since) / 4).clamp(SHORTEST_WAIT, LONGEST_WAIT));
        // A message may differ on each try, as when it has a new object's name. Writing it starts another pass.
        earlier.filter(|streak| age(streak.noted) < SHORTEST_WAIT).or(Some(Streak { problem, since, noted: now }))
    }
}

/// A group's: by service those of its addresses, and under `None` that of all else.
pub type Streaks = BTreeMap<Option<String>, Streak>;

/// Passes in a row that have met a refusal.
#[derive(Clone)]
pub struct Streak {
    pub problem: Problem,
    since: Timestamp,
    /// When the problem was taken from an error.
    noted: Timestamp,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the seconds until the next try.
    fn pass(streak: &mut Option<Streak>, second: i64, refusal: Option<&str>) -> Option<i64> {
        let mut timers = Timers::new(Timestamp::from_second(second).unwrap());
        let error =
            |why: &str| Error::Refused { what: "write".into(), code: 403, reason: String::new(), message: why.into() };
        *streak = Refusals(refusal.map(error)).after(streak.take(), &mut timers);
        timers.next.map(|next| next.as_second() - second)
    }

    #[test]
    fn tries_grow_rarer_until_one_works() {
        let mut streak = None;
        assert_eq!([0, 40, 400, 86_400].map(|at| pass(&mut streak, at, Some("no")).unwrap()), [10, 10, 100, 300]);
        assert_eq!([None, Some("no")].map(|refusal| pass(&mut streak, 90_000, refusal)), [None, Some(10)]);
    }

    #[test]
    fn the_pass_that_a_new_message_starts_keeps_that_message() {
        let mut streak = None;
        for (second, said, shown) in [(0, "first", "first"), (1, "second", "first"), (10, "third", "third")] {
            pass(&mut streak, second, Some(said));
            assert!(streak.as_ref().unwrap().problem.message.contains(shown), "at {second}");
        }
    }
}
