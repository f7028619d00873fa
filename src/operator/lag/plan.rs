//! What is known of each service's lag, and when to measure it next. Pure.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::read::Situation;
use crate::{
    api::PartitionedService,
    operator::shared::key::Key,
    rules::scaling::{Standing, Tracker, giving_way, poll_interval},
};

/// After a change that someone may be watching.
const SOON: Duration = Duration::from_secs(2);

/// For dead letters that someone has put in the store by hand.
const RECOUNT: Duration = Duration::from_secs(60);

/// By service.
pub type Lags = Mutex<BTreeMap<Key, Watch>>;

pub struct Watch {
    uid: Option<String>,
    pub began: Timestamp,
    /// As of the last poll.
    pub interval: Duration,
    pub tracker: Tracker,
    pub dead_letters: u32,
    pub rest: Option<Rest>,
    /// When the last poll ended, and how the service stood when it began.
    pub polled: Option<(Instant, Situation)>,
}

impl Watch {
    pub fn new(service: &PartitionedService, now: Timestamp) -> Self {
        let dead_letters = service.status.as_ref().map_or(0, |status| status.dead_letters);
        Self {
            uid: service.uid(),
            began: now,
            interval: poll_interval(service),
            tracker: Tracker::new(service),
            dead_letters,
            rest: None,
            polled: None,
        }
    }

    /// After a rewind, a service may come back to where it stood with new dead letters.
    pub fn end_rest_on_a_command(&mut self, (_, _, commands): &Situation) {
        if self.polled.as_ref().is_some_and(|(_, (_, _, then))| then != commands) {
            self.rest = None;
        }
    }

    /// `behind` is how long groups wait for their pass.
    pub fn next_poll(&self, service: &PartitionedService, situation: &Situation, behind: Duration) -> Option<Instant> {
        let (time, then) = self.polled.as_ref()?;
        let interval = poll_interval(service);
        let wait = if then == situation { interval } else { SOON.min(interval) };
        Some(*time + wait.max(giving_way(service, behind)))
    }

    pub fn is_of(&self, service: &PartitionedService) -> bool {
        self.uid == service.uid()
    }
}

/// A service was found with no lag and no dead letter. A dead letter is written before a checkpoint passes its event, so
/// while the service stands the same it has none, and the store need not be asked.
pub struct Rest {
    standings: Vec<Standing>,
    found: Instant,
}

impl Rest {
    /// The dead letters must have been counted after the standings were measured.
    pub fn found(standings: &[Standing], dead_letters: u32, now: Instant) -> Option<Self> {
        let is_at_rest = dead_letters == 0 && standings.iter().all(|standing| standing.backlog.events == 0);
        is_at_rest.then(|| Self { standings: standings.to_vec(), found: now })
    }

    pub fn lasts(&self, standings: &[Standing], now: Instant) -> bool {
        self.standings == standings && now < self.found + RECOUNT
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::{HubPartition, StartAt},
        rules::input::hub::Backlog,
    };

    #[test]
    fn only_lag_that_steers_nothing_gives_way_to_a_busy_operator_and_for_a_minute_at_most() {
        let (then, changed) = ((Some(1), None, 0), (Some(2), None, 0));
        for (mut spec, situation, behind, seconds) in [
            (json!({}), &then, 0, 15),
            (json!({}), &changed, 0, 2),
            (json!({}), &then, 10, 15),
            (json!({}), &changed, 10, 10),
            (json!({}), &then, 40, 40),
            (json!({}), &then, 600, 60),
            (json!({"autoscaling": {"maxInstances": 2}}), &then, 600, 5),
            (json!({"delivery": {"rateLimit": {"eventsPerSecond": 50}}}), &then, 600, 5),
        ] {
            spec["packageName"] = json!("shop");
            let (service, now) =
                (serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap(), Instant::now());
            let watch = Watch { polled: Some((now, then.clone())), ..Watch::new(&service, Timestamp::UNIX_EPOCH) };
            let next = watch.next_poll(&service, situation, Duration::from_secs(behind));
            assert_eq!(next, Some(now + Duration::from_secs(seconds)), "{spec}, {behind} s behind");
        }
    }

    fn standings(last: i64, behind: i64) -> [Standing; 1] {
        [Standing {
            place: HubPartition { input: "orders".to_owned(), id: "0".to_owned() },
            checkpoint: None,
            lone_offset: None,
            start_at: StartAt::Earliest,
            read: None,
            window_end: None,
            backlog: Backlog { events: behind, last, ..Backlog::default() },
            problem: None,
        }]
    }

    #[test]
    fn a_rest_needs_no_lag_and_no_dead_letter_and_ends_with_an_event_or_a_minute() {
        let now = Instant::now();
        assert!(Rest::found(&standings(7, 1), 0, now).is_none());
        assert!(Rest::found(&standings(7, 0), 1, now).is_none());
        let rest = Rest::found(&standings(7, 0), 0, now).unwrap();
        assert!(rest.lasts(&standings(7, 0), now + Duration::from_secs(59)));
        assert!(!rest.lasts(&standings(7, 0), now + Duration::from_secs(60)));
        assert!(!rest.lasts(&standings(8, 0), now));
    }

    #[test]
    fn a_command_ends_a_rest() {
        let service = serde_json::from_value(json!({"metadata": {}, "spec": {"packageName": "shop"}})).unwrap();
        let (now, mut watch) = (Instant::now(), Watch::new(&service, Timestamp::UNIX_EPOCH));
        (watch.rest, watch.polled) = (Rest::found(&standings(7, 0), 0, now), Some((now, (None, None, 0))));
        watch.end_rest_on_a_command(&(None, Some("Starting".to_owned()), 0));
        assert!(watch.rest.is_some());
        watch.end_rest_on_a_command(&(None, None, 1));
        assert!(watch.rest.is_none());
    }
}
