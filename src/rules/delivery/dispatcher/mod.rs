//! Delivery of one hub partition, or of several that are merged: the lanes, the pending dead letters, the checkpoints.
//!
//! An event's `partition` says which of them it is from.

mod calls;
mod intake;
mod outflow;
mod state;

use std::time::Instant;

use jiff::Timestamp;
pub use state::Loan;

use super::{
    batch_limit::BatchLimit,
    entry::Tick,
    flakiness::Flakiness,
    lane::{Context, Lane},
    lanes::Lanes,
    ledger::{Ledger, Resume},
    letters::Letters,
    outbox::Outbox,
    stall,
};
use crate::{
    api::{Delivery, EventTime, Ordering, Problem, Reason, StageStatus},
    rules::{
        event::CLOSING,
        event_time::{Orderer, Spill},
        memory::Share,
        state::Keeper,
    },
};

const DEFAULT_CONCURRENCY: usize = 16;

/// How the probe of a half-open circuit ended on one hub partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeEnd {
    Failed,
    NoBacklog,
}

pub struct Dispatcher {
    /// Their `max_buffered_bytes` is lowered to the share of the worker's memory.
    rules: Delivery,
    max_buffered_bytes: u64,
    ledgers: Vec<Ledger>,
    /// With event time, it holds events on their way to the lanes.
    pub orderer: Option<Orderer>,
    /// With state or windows, and then there is one hub partition.
    keeper: Option<Keeper>,
    /// Without event time: that of the last event read, or up to which there are no more, in Unix milliseconds.
    arrived: i64,
    /// An event that closes a window has been done.
    has_closed: bool,
    /// A replay has its state, and nothing comes to the lanes meanwhile.
    is_lent: bool,
    /// The position is lost. What the hub still has may belong to any open window.
    is_cut_off: bool,
    lanes: Lanes,
    condemned: Letters,
    outbox: Outbox,
    batch_limit: BatchLimit,
    /// What a rate limit allows in one call.
    pub paced_batch: usize,
    /// The time of day, as last told.
    time: Timestamp,
    /// No more events will come, so no batch waits for them.
    pub has_ended: bool,
    /// What has been filtered and has expired since that was last asked.
    counts: StageStatus,
    flakiness: Flakiness,
    tick: Tick,
    /// The place of the last event to come to the lanes.
    place: u64,
    last_succeeded: bool,
    /// Someone has asked for events to be dead-lettered until one succeeds.
    skipping: bool,
    probe: Option<Probe>,
}

struct Probe {
    allowance: u32,
    /// How many more dead letters it may make.
    left: u32,
    /// It has failed, and calls again at this time: the circuit may be waiting for a hub partition that never reports.
    resumes: Option<Instant>,
}

pub struct Holdings {
    pub bytes: u64,
    /// What any state takes besides.
    pub state: Option<u64>,
    /// Some of them are kept until later events have been tried.
    pub has_suspects: bool,
}

impl Dispatcher {
    /// Resumes from a checkpoint. A probe sends one event at a time, and stops once a round has failed or `probe`
    /// events have been rejected.
    pub fn new(rules: &Delivery, partitions: Vec<Resume>, probe: Option<u32>) -> Self {
        let mut rules = rules.clone();
        if probe.is_some() {
            (rules.max_batch_size, rules.max_concurrency) = (1, Some(1));
        }
        let lanes = match rules.ordering {
            Ordering::Partition => 1,
            Ordering::Key => rules.max_concurrency.map_or(DEFAULT_CONCURRENCY, |count| count.max(1) as usize),
        };
        Self {
            batch_limit: BatchLimit::new(&rules),
            max_buffered_bytes: rules.max_buffered_bytes.0,
            outbox: Outbox::default(),
            paced_batch: usize::MAX,
            time: Timestamp::MIN,
            has_ended: false,
            counts: StageStatus::default(),
            rules,
            flakiness: partitions
                .iter()
                .map(|partition| partition.notes.flakiness)
                .fold(Flakiness::default(), Flakiness::or),
            skipping: partitions.iter().any(|partition| partition.notes.skipping),
            ledgers: partitions.into_iter().map(Ledger::new).collect(),
            orderer: None,
            keeper: None,
            arrived: i64::MIN,
            has_closed: false,
            is_lent: false,
            is_cut_off: false,
            lanes: Lanes::new(lanes),
            condemned: Letters::default(),
            tick: 0,
            place: 0,
            last_succeeded: false,
            probe: probe.map(|allowance| Probe { allowance, left: allowance, resumes: None }),
        }
    }

    pub fn order_by(&mut self, rules: &EventTime, spill: Box<dyn Spill>) {
        let partitions = self.ledgers.iter_mut().map(|ledger| (ledger.last_number, ledger.restored.time.take()));
        self.orderer = Some(Orderer::new(rules, partitions, spill));
    }

    pub fn keep_within(&mut self, share: Share) {
        self.rules.max_buffered_bytes.0 = share.cap(self.max_buffered_bytes);
        let held = share.held() * self.ledgers.len() as u64;
        self.orderer.iter_mut().for_each(|orderer| orderer.keep_within(held));
    }

    /// What its events take, apart from those that are held for event time.
    pub fn holdings(&self) -> Holdings {
        let census = self.lanes.census(&self.rules);
        Holdings {
            bytes: census.memory() + (self.condemned.bytes + self.outbox.bytes) as u64,
            state: self.keeper.as_ref().map(Keeper::memory),
            has_suspects: census.has_suspects(),
        }
    }

    fn caught_up(&self) -> bool {
        self.ledgers.iter().all(Ledger::caught_up)
    }

    fn context(&self, now: Instant) -> Context {
        let census = self.lanes.census(&self.rules);
        Context {
            rules: self.rules.clone(),
            now,
            tick: self.tick,
            time: self.time,
            has_backlog: self.ledgers.iter().any(|ledger| ledger.tail.is_some() && !ledger.caught_up()),
            has_ended: self.has_ended,
            batch_limit: self.batch_limit.get().min(self.paced_batch),
            strikes_needed: self.flakiness.strikes_needed(self.rules.retry.max_attempts.unsigned_abs()),
            last_succeeded: self.last_succeeded,
            caught_up: self.caught_up(),
            full: !self.lanes.have_room(&census, &self.rules, 0),
            unpassed: census.unpassed,
            lone: census.events() == 1,
            others_flow: census.others_flow,
            failing_lanes: census.failing_lanes,
            crowded: census.is_crowded(&self.rules),
            probing: self.probe.is_some(),
            skipping: self.skipping,
        }
    }

    /// How many failures of one event in a row recent flakiness does not explain.
    pub fn beyond_chance(&self) -> u32 {
        self.flakiness.strikes_needed(0)
    }

    /// Whether the checkpoint may pass that event.
    pub fn is_finished(&self, partition: usize, sequence: i64) -> bool {
        if sequence == CLOSING {
            return self.has_closed || !self.has_open_windows();
        }
        self.ledgers[partition].is_finished(sequence)
    }

    /// Nothing can be delivered now. Held events wait for the watermark, not for the handler.
    pub fn is_idle(&self) -> bool {
        self.condemned.is_empty() && self.lanes.all.iter().all(|lane| lane.queue.is_empty()) && self.caught_up()
    }

    /// It has nothing left but suspects, which only a later event could judge.
    pub fn holds_only_suspects(&self) -> bool {
        let stuck = |lane: &Lane| lane.queue.is_empty() || lane.has_tried_all(&self.rules) && !lane.is_calling();
        self.condemned.is_empty() && self.lanes.all.iter().all(stuck)
    }

    /// How many events may be waiting for an outage to end. Suspects that a success has passed are not.
    pub fn waiting(&self) -> usize {
        if self.is_skipping() { 0 } else { self.lanes.census(&self.rules).unpassed + self.condemned.iter().len() }
    }

    /// What has been dropped since the last time, what waits for its batch, and how much state there is.
    pub fn take_counts(&mut self) -> StageStatus {
        let filling =
            self.lanes.all.iter().filter(|lane| lane.fill.until.is_some()).map(|lane| lane.queue.len() as u64);
        let state = self.keeper.as_ref().map(Keeper::figures).unwrap_or_default();
        state + StageStatus { filling: filling.sum(), ..std::mem::take(&mut self.counts) }
    }

    /// After the first success only keys that were failing go on being skipped, each until a success of its own.
    fn is_skipping(&self) -> bool {
        self.skipping || self.lanes.all.iter().any(|lane| lane.skipping && !lane.queue.is_empty())
    }

    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let rest = self.probe.as_ref().and_then(|probe| probe.resumes);
        let spill = self.orderer.as_ref().and_then(Orderer::next_spill_try);
        let pauses = self.lanes.all.iter().flat_map(|lane| [lane.pause.next_wake(now), lane.fill.until]).flatten();
        pauses.chain(rest).chain(spill).filter(|time| *time > now).min()
    }

    /// The stall of the oldest event that has one, and that event's partition. A crash comes first: it holds up every lane.
    pub fn stall(&self, now: Instant) -> Option<(usize, Problem)> {
        if let Some(full) =
            self.keeper.as_ref().and_then(|it| it.stall(self.ledgers[0].remedies.delete_state.as_deref()))
        {
            return Some((0, full));
        }
        let context = self.context(now);
        let rank = |lane: &Lane| {
            let reason = stall::reason(lane, &context)?;
            Some((reason != Reason::HandlerCrashed, lane.queue.front()?.place))
        };
        let stalled = self.lanes.all.iter().filter_map(|lane| Some((rank(lane)?, lane)));
        let Some((_, lane)) = stalled.min_by_key(|(rank, _)| *rank) else {
            return Some((0, self.orderer.as_ref()?.stall()?));
        };
        let partition = lane.queue.front()?.event.partition;
        Some((partition, stall::describe(lane, &context, &self.ledgers[partition].remedies)?))
    }

    pub fn probe_end(&self) -> Option<ProbeEnd> {
        match self.probe.as_ref()?.resumes {
            _ if self.is_idle() => Some(ProbeEnd::NoBacklog),
            Some(_) if self.waiting() == 0 && self.caught_up() => Some(ProbeEnd::NoBacklog),
            Some(_) if self.condemned.is_empty() => Some(ProbeEnd::Failed),
            _ => None,
        }
    }
}
