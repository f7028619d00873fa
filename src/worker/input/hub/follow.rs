//! Following a hub partition on one link, and noticing when that has gone silent or has skipped events.

use std::{
    pin::Pin,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tracing::warn;

use super::{
    checks::{Answer, Checks},
    quiet::{self, FIRST_CHECK, LONG_QUIET, QUIET, SKEW},
};
use crate::{
    api::{Problem, Reason},
    rules::{
        event::Event,
        input::{
            hub,
            hub::{HubPosition, PartitionInfo},
            prefetch,
        },
    },
    worker::{
        memory::Charge,
        ports::{Attach, HubClient, Link, Outlet, Reading, clock},
    },
};

/// A connection that follows a sound one this soon reads on without a question.
const RENEWAL: Duration = Duration::from_secs(30);
/// How many events that are already there are taken between looks at the clock and the checks.
const RUN: usize = 64;
/// How often gaps are looked into while events flow. The answer may come too late, which costs a new connection.
const GAP_CHECK: Duration = Duration::from_secs(300);
/// No question is asked while the link is being attached, because its answer would come behind the first events.
const ROUND_TRIPS_TO_ATTACH: u32 = 12;

/// Why a link is given up.
enum End {
    /// Nothing is wrong, but a new connection is due.
    Renewal,
    /// A check has failed, perhaps with nothing wrong. A new connection begins with a question, and shows which.
    Doubt,
    Problem(Problem),
}

impl From<Problem> for End {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

/// Returns `Ok` to ask for a new connection.
pub async fn follow(client: &dyn HubClient, reading: &mut Reading, outlet: &mut dyn Outlet) -> Result<(), Problem> {
    let direct = std::mem::take(&mut reading.learned.needs_direct);
    let is_renewal = reading.learned.renewed.take().is_some_and(|time| clock::instant() - time <= RENEWAL);
    let mut by_sequence = reading.learned.refuses_offsets;
    if !is_renewal || reading.learned.gaps.are_unchecked() {
        // Either the figures lag or this is another log, which might take the offset but lacks the sequence number.
        by_sequence |= check_position(client, reading, outlet).await?.last.sequence < reading.position.sequence;
    }
    let start = match HubPosition::resuming(reading.start_at, &reading.position) {
        HubPosition::AfterOffset(_) if by_sequence => HubPosition::AfterSequence(reading.position.sequence),
        start => start,
    };
    let is_by_offset = matches!(start, HubPosition::AfterOffset(_));
    match follow_from(start, direct, is_renewal, client, reading, outlet).await {
        Err(problem) if problem.reason == Reason::OffsetRefused && is_by_offset => {
            warn!(after = reading.position.sequence, "going by the sequence number: {}", problem.message);
            reading.learned.refuses_offsets = true;
            Ok(())
        }
        Err(problem) if problem.reason == Reason::OffsetRefused => Err(Reason::PositionLost.because(problem.message)),
        ended => ended,
    }
}

async fn follow_from(
    start: HubPosition,
    direct: bool,
    is_renewal: bool,
    client: &dyn HubClient,
    reading: &mut Reading,
    outlet: &mut dyn Outlet,
) -> Result<(), Problem> {
    let (id, clock, prefetch) = (reading.id.clone(), reading.clock.clone(), prefetch_of(client, reading));
    let attach = Attach { id: &id, start, epoch: Some(reading.epoch), prefetch, account: &reading.account, direct };
    let link = client.attach(attach).await?;

    let (checks, asking) = Checks::new(client, &id, &*clock);
    let mut following = Following {
        client,
        link: &*link,
        reading,
        outlet,
        checks,
        prefetch,
        attached: clock.now(),
        patience: if is_renewal { QUIET } else { FIRST_CHECK },
        progress: 0,
        asked: (clock::instant(), None),
        has_had_events: false,
        is_flowing: false,
        is_owed: false,
    };
    let end = tokio::select! {
        biased;
        () = asking => End::Renewal,
        Err(end) = following.run() => end,
    };
    match end {
        End::Problem(problem) if problem.reason == Reason::EventUnreadable && !direct => {
            warn!(after = reading.position.sequence, "changing to the direct link: {}", problem.message);
            reading.learned.needs_direct = true;
        }
        End::Problem(problem) => return Err(problem),
        End::Doubt => return Ok(()),
        End::Renewal => {}
    }
    reading.learned.renewed = Some(clock::instant());
    Ok(())
}

async fn check_position(
    client: &dyn HubClient,
    reading: &mut Reading,
    outlet: &mut dyn Outlet,
) -> Result<PartitionInfo, Problem> {
    let asked = reading.clock.now();
    if reading.position.enqueued.is_some() {
        reading.learned.hub_created = hub::created_since(client.info().await?.created, reading.learned.hub_seen);
    }
    let partition = client.partition(&reading.id).await?;
    hub::check(&reading.position, &partition, reading.learned.hub_created)?;
    check_gaps(reading, &partition)?;
    outlet.send_tail(hub::tail(reading.start_at, &reading.position, &partition), asked - SKEW).await;
    Ok(partition)
}

fn check_gaps(reading: &mut Reading, partition: &PartitionInfo) -> Result<(), Problem> {
    let Some(missing) = reading.learned.gaps.check(partition.first) else { return Ok(()) };
    warn!("events from {missing} on were taken for compacted, but some may have expired");
    hub::check(&reading.position, partition, reading.learned.hub_created)
}

fn prefetch_of(client: &dyn HubClient, reading: &Reading) -> u32 {
    let cap = reading.account.memory().share().cap(reading.max_buffered_bytes);
    reading.learned.prefetch.count(client.round_trip(), cap)
}

struct Following<'a> {
    client: &'a dyn HubClient,
    link: &'a dyn Link,
    reading: &'a mut Reading,
    outlet: &'a mut dyn Outlet,
    checks: Checks,
    /// What the link was attached with.
    prefetch: u32,
    attached: Timestamp,
    /// How long the link may be quiet before it is checked.
    patience: Duration,
    /// The link's, when last looked at.
    progress: u64,
    /// When the last question was left, and the link's progress by then if it was for being quiet.
    asked: (Instant, Option<u64>),
    has_had_events: bool,
    is_flowing: bool,
    /// The hub's figures show events that have not come.
    is_owed: bool,
}

impl Following<'_> {
    async fn run(&mut self) -> Result<std::convert::Infallible, End> {
        let mut events = self.link.events().peekable();
        let attaching = (self.client.round_trip() * ROUND_TRIPS_TO_ATTACH).min(QUIET);
        let _ = tokio::time::timeout(attaching, Pin::new(&mut events).peek()).await;
        loop {
            let patience = self.patience.min(self.client.time_left());
            let is_eager = !self.is_owed && !self.checks.is_asking;
            tokio::select! {
                biased;
                Some(answer) = self.checks.answer() => self.hear(answer).await?,
                first = events.next() => {
                    // Whatever has come is read again on the new connection.
                    self.renew_if_due()?;
                    self.take(first).await?;
                    for _ in 0..RUN {
                        let Some(next) = events.next().now_or_never() else { break };
                        self.take(next).await?;
                    }
                    self.after_events();
                }
                () = quiet::wait(patience, is_eager, self.reading) => self.after_quiet()?,
            }
        }
    }

    fn renew_if_due(&self) -> Result<(), End> {
        if self.client.time_left().is_zero() { Err(End::Renewal) } else { Ok(()) }
    }

    async fn take(&mut self, next: Option<Result<(Box<Event>, Charge), Problem>>) -> Result<(), End> {
        let (event, charge) = next.ok_or_else(|| Reason::HubUnreachable.because("the link ended"))??;
        let Reading { position, learned, .. } = &mut *self.reading;
        if event.sequence <= position.sequence {
            return Ok(());
        }
        hub::check_first(position, &event)?;
        let expected = position.sequence + 1;
        if event.sequence > expected && !position.is_start() && !learned.gaps.pass(expected) {
            // On this connection the hub's answer would wait behind the events that follow.
            return Err(End::Renewal);
        }
        self.reading.learned.prefetch.note(charge.bytes());
        self.reading.pass(&event);
        // This link's hub is now that of the position, whatever the event's time says.
        (self.reading.learned.hub_seen, self.reading.learned.hub_created) = (Some(self.attached), None);
        self.outlet.send_event(event, charge).await;
        if self.reading.learned.prefetch.is_due_for_review() {
            let wanted = prefetch_of(self.client, self.reading);
            if !self.link.set_prefetch(wanted) && prefetch::has_outgrown(self.prefetch, wanted) {
                return Err(End::Renewal);
            }
        }
        Ok(())
    }

    fn after_events(&mut self) {
        (self.patience, self.is_owed, self.progress) = (QUIET, false, self.link.progress());
        (self.asked.1, self.has_had_events) = (None, true);
        if self.reading.learned.gaps.are_unchecked() && clock::instant() - self.asked.0 >= GAP_CHECK {
            self.asked.0 = clock::instant();
            self.checks.ask();
        }
        self.report_flowing();
    }

    fn after_quiet(&mut self) -> Result<(), End> {
        self.renew_if_due()?;
        if let Some(stall) = self.reading.account.stall(clock::instant()) {
            self.outlet.report_stalled(stall);
            self.is_flowing = false;
        }
        let before = std::mem::replace(&mut self.progress, self.link.progress());
        if before == self.progress && !self.reading.account.is_waiting() && !self.checks.is_asking {
            self.asked = (clock::instant(), Some(self.progress));
            self.checks.ask();
        }
        Ok(())
    }

    async fn hear(&mut self, Answer { asked, partition }: Answer) -> Result<(), End> {
        let is_quiet = self.asked.1 == Some(self.link.progress());
        let partition = match partition {
            Ok(partition) => partition,
            // The hub closes a connection that has had no question for a time, as that of a direct link may have.
            Err(_) if self.has_had_events && clock::instant() - self.asked.0 < QUIET => return Err(End::Doubt),
            Err(problem) if is_quiet => return Err(problem.into()),
            // The answer may only be waiting behind events, but then it would pass for the next one.
            Err(_) => return Err(End::Doubt),
        };
        check_gaps(self.reading, &partition)?;
        if is_quiet && self.is_owed {
            return Err(Reason::HubUnreachable.because("the hub has events but sends none; reconnecting").into());
        }
        let tail = hub::tail(self.reading.start_at, &self.reading.position, &partition);
        self.outlet.send_tail(tail, asked - SKEW).await;
        if is_quiet {
            self.is_owed = tail > self.reading.position.sequence;
            self.patience = if self.is_owed { LONG_QUIET / 2 } else { (self.patience * 2).clamp(QUIET, LONG_QUIET) };
            self.report_flowing();
        }
        Ok(())
    }

    fn report_flowing(&mut self) {
        if !std::mem::replace(&mut self.is_flowing, true) {
            self.outlet.report_flowing();
        }
    }
}
