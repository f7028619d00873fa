//! Writes that the API server refuses, and how often they are tried again. Pure.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::timers::Timers;
use crate::{
    adapters::kubernetes::Error,
    api::{Problem, Reason},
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
}

/// A group's refusals from pass to pass.
#[derive(Default)]
pub struct Streaks {
    edition: Edition,
    by_subject: BTreeMap<Subject, Streak>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Those of a service.
    Addresses(String),
    /// The pods beside the others, without which the services run as before.
    Trial,
    /// All else.
    Hosting,
}

/// The uid and generation of each object that a group is made from.
pub type Edition = Vec<(Option<String>, Option<i64>)>;

/// Passes in a row that have met a refusal.
struct Streak {
    problem: Problem,
    since: Timestamp,
    /// When the problem was taken from an error.
    noted: Timestamp,
}

impl Streaks {
    /// An edit may have changed the cause, so it ends them all.
    pub fn of(self, edition: Edition) -> Self {
        if edition == self.edition { self } else { Self { edition, by_subject: BTreeMap::new() } }
    }

    pub fn is_empty(&self) -> bool {
        self.by_subject.is_empty()
    }

    pub fn problem(&self, subject: &Subject) -> Option<&Problem> {
        self.by_subject.get(subject).map(|streak| &streak.problem)
    }

    /// Adds this pass to a subject's streak or ends it, and asks for the next try. Returns the problem to show.
    pub fn note(&mut self, subject: Subject, refusals: Refusals, timers: &mut Timers) -> Option<Problem> {
        let (earlier, now) = (self.by_subject.remove(&subject), timers.now);
        // The trial's status has a remedy of its own.
        let remedy = if subject == Subject::Trial { "" } else { "; remove the cause, and it is tried again" };
        let problem = Reason::WriteRefused.because(format!("{}{remedy}", refusals.0?));
        let since = earlier.as_ref().map_or(now, |streak| streak.since);
        let age = |time| Duration::try_from(now.duration_since(time)).unwrap_or_default();
        timers.again_in((age(since) / 4).clamp(SHORTEST_WAIT, LONGEST_WAIT));
        // A message may differ on each try, as when it has a new object's name. Writing it starts another pass.
        let recent = earlier.filter(|streak| age(streak.noted) < SHORTEST_WAIT);
        let streak = self.by_subject.entry(subject).or_insert(recent.unwrap_or(Streak { problem, since, noted: now }));
        Some(streak.problem.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the seconds until the next try, and the message.
    fn pass(streaks: &mut Streaks, second: i64, refusal: Option<&str>) -> Option<(i64, String)> {
        let mut timers = Timers::new(Timestamp::from_second(second).unwrap());
        let error =
            |why: &str| Error::Refused { what: "write".into(), code: 403, reason: String::new(), message: why.into() };
        let problem = streaks.note(Subject::Hosting, Refusals(refusal.map(error)), &mut timers);
        assert_eq!(problem.is_some(), timers.next.is_some());
        Some((timers.next?.as_second() - second, problem?.message))
    }

    #[test]
    fn tries_grow_rarer_until_one_works() {
        let mut streaks = Streaks::default();
        let mut wait = |second, refusal| pass(&mut streaks, second, refusal).map(|(wait, _)| wait);
        assert_eq!([0, 40, 400, 86_400].map(|at| wait(at, Some("no")).unwrap()), [10, 10, 100, 300]);
        assert_eq!([None, Some("no")].map(|refusal| wait(90_000, refusal)), [None, Some(10)]);
    }

    #[test]
    fn the_pass_that_a_new_message_starts_keeps_that_message() {
        let mut streaks = Streaks::default();
        for (second, said, shown) in [(0, "first", "first"), (1, "second", "first"), (10, "third", "third")] {
            assert!(pass(&mut streaks, second, Some(said)).unwrap().1.contains(shown), "at {second}");
        }
    }

    #[test]
    fn an_edit_shows_its_own_refusal_at_once_and_is_soon_tried_again() {
        let mut streaks = Streaks::default();
        for (second, generation, said, wait) in [(0, 1, "quota", 10), (1200, 1, "quota", 300), (1201, 2, "policy", 10)]
        {
            streaks = streaks.of(vec![(None, Some(generation))]);
            let (next, message) = pass(&mut streaks, second, Some(said)).unwrap();
            assert!(next == wait && message.contains(said), "at {second}: {next} s, {message}");
        }
    }
}
