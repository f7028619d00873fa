//! From measurements of hubs and checkpoints to lag.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use super::Load;
use crate::{
    api::{HubPartition, LagStatus, PartitionLag, Problem, StartAt, whole_second},
    rules::{event::Position, input::hub::Backlog},
};

/// Keeps a service's status well within what etcd takes.
const LISTED: usize = 1024;

/// One hub partition at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub place: HubPartition,
    pub checkpoint: Option<Position>,
    /// That of a checkpoint whose event is not known. All that the hub partition has then counts as backlog.
    pub lone_offset: Option<String>,
    /// What applies without one.
    pub start_at: StartAt,
    /// The last event that a worker has read beyond the checkpoint.
    pub read: Option<i64>,
    /// Of the first window that is open.
    pub window_end: Option<Timestamp>,
    pub backlog: Backlog,
    pub problem: Option<Problem>,
}

/// One service's lag over time.
#[derive(Default)]
pub struct Gauge {
    pub status: LagStatus,
    pub standings: Vec<Standing>,
    /// When each hub partition had which newest event, oldest first.
    history: VecDeque<(Timestamp, BTreeMap<HubPartition, i64>)>,
}

impl Gauge {
    /// Goes on from what an earlier operator wrote.
    pub fn new(status: LagStatus) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn measured(&self) -> Option<Timestamp> {
        self.history.back().map(|(time, _)| *time)
    }

    /// `slack` is how far a checkpoint may trail a worker that keeps up.
    pub fn record(&mut self, standings: Vec<Standing>, slack: Duration, now: Timestamp) {
        let earlier: BTreeMap<_, _> = self.status.hub_partitions.iter().map(|lag| (&lag.place, lag)).collect();
        let mut all: Vec<_> =
            standings.iter().map(|it| lag(it, earlier.get(&it.place).copied(), self.measured())).collect();
        let events = all.iter().fold(0, |sum: i64, lag| sum.saturating_add(lag.events));
        if all.len() > LISTED {
            all.sort_by_key(|lag| Reverse(lag.events));
            all.truncate(LISTED);
        }
        let same = self.status.changed.filter(|_| all == self.status.hub_partitions && events == self.status.events);
        let changed = same.or(Some(whole_second(now)));
        self.status = LagStatus { events, changed, problem: None, hub_partitions: all, ..self.status.clone() };

        self.history.push_back((now, standings.iter().map(|it| (it.place.clone(), it.backlog.last)).collect()));
        while self.history.get(1).is_some_and(|(time, _)| is_past(*time, slack, now)) {
            self.history.pop_front();
        }
        self.standings = standings;
    }

    /// Whether a window ended so long ago, and only needs a worker to close it.
    pub fn has_window_due(&self, after: Duration, now: Timestamp) -> bool {
        self.standings.iter().filter_map(|it| it.window_end).any(|end| is_past(end, after, now))
    }

    /// With workers `running`, an event is overdue only if it was there `slack` ago and is still unread. Otherwise the
    /// time between checkpoints, or events held for their turn, would pass for a need of more workers.
    pub fn loads(&self, running: bool, slack: Duration) -> BTreeMap<HubPartition, Load> {
        let (Some((then, before)), Some(now)) = (self.history.front(), self.measured()) else { return BTreeMap::new() };
        let load = |Standing { place, checkpoint, read, backlog, problem, .. }: &Standing| {
            let arrived = backlog.last.saturating_sub(before.get(place).copied().unwrap_or(backlog.last));
            let unread = backlog.events.min(read.map_or(i64::MAX, |read| backlog.last.saturating_sub(read)));
            let overdue = match (running, is_past(*then, slack, now)) {
                _ if problem.is_some() => 0,
                (false, _) => unread,
                (true, true) => unread.saturating_sub(arrived.max(0)),
                (true, false) => 0,
            };
            // Only a worker stores a first position, and names a stall.
            let active = backlog.events > 0 || arrived != 0 || checkpoint.is_none() || problem.is_some();
            (place.clone(), Load { overdue: overdue.max(0), active })
        };
        self.standings.iter().map(load).collect()
    }
}

pub(super) fn is_past(time: Timestamp, wait: Duration, now: Timestamp) -> bool {
    time.checked_add(wait).is_ok_and(|end| end <= now)
}

/// The hub says when its newest event arrived, but not when the oldest unhandled one did. That was after the
/// checkpoint's event, and after any measurement that found nothing beyond today's checkpoint.
fn lag(standing: &Standing, earlier: Option<&PartitionLag>, measured: Option<Timestamp>) -> PartitionLag {
    let Backlog { events, newest, oldest, .. } = standing.backlog;
    let checkpoint = standing.checkpoint.as_ref().map(|position| position.sequence).filter(|sequence| *sequence >= 0);
    let passed_all =
        |lag: &PartitionLag| checkpoint.unwrap_or(-1) >= lag.checkpoint.unwrap_or(-1).saturating_add(lag.events);
    let not_before = standing.checkpoint.as_ref().and_then(|position| position.enqueued);
    let estimate = match earlier {
        Some(lag) if lag.events > 0 && lag.checkpoint == checkpoint => lag.since,
        Some(lag) if passed_all(lag) => measured.max(not_before).filter(|_| measured.is_some()),
        Some(lag) if lag.checkpoint < checkpoint => not_before.or(lag.since),
        _ => not_before,
    };
    let since = oldest.or(estimate.into_iter().chain(newest).min()).filter(|_| events > 0).map(whole_second);
    PartitionLag { place: standing.place.clone(), checkpoint, events, since, problem: standing.problem.clone() }
}
