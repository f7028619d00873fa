//! Following a hub whose answers are slow, in simulated time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream, stream::BoxStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::*;
use crate::{
    adapters::system::System,
    api::Reason,
    rules::{input::hub::PartitionInfo, memory::Budget},
    worker::{
        memory::{Account, Charge, Memory},
        ports::{Attach, Learned, Link},
    },
};

const ANSWER_TAKES: Duration = Duration::from_secs(8);

#[derive(Clone)]
struct SlowHub {
    /// When each arrives, and its number.
    events: Vec<(Instant, i64)>,
    first: i64,
    account: Arc<Account>,
    questions: Arc<AtomicUsize>,
}

#[async_trait]
impl HubClient for SlowHub {
    fn time_left(&self) -> Duration {
        Duration::from_secs(3600)
    }

    fn round_trip(&self) -> Duration {
        Duration::ZERO
    }

    async fn info(&self) -> Result<HubInfo, Problem> {
        Ok(HubInfo { partitions: Vec::new(), created: None })
    }

    async fn partition(&self, _: &str) -> Result<PartitionInfo, Problem> {
        let is_first = self.questions.fetch_add(1, Ordering::Relaxed) == 0;
        sleep(if is_first { Duration::ZERO } else { ANSWER_TAKES }).await;
        let newest = self.events.iter().rfind(|(arrives, _)| *arrives <= Instant::now());
        let last = newest.map_or(Position::start(), |(_, sequence)| Position::before(sequence + 1));
        Ok(PartitionInfo { first: self.first, last, is_empty: false })
    }

    async fn attach(&self, _: Attach<'_>) -> Result<Box<dyn Link>, Problem> {
        Ok(Box::new(self.clone()))
    }

    async fn peek(&self, _: &str, _: HubPosition, _: Option<i64>) -> Result<Event, Problem> {
        unreachable!("nothing seeks")
    }

    async fn close(self: Box<Self>) {}
}

impl Link for SlowHub {
    fn events(&self) -> BoxStream<'_, Result<(Box<Event>, Charge), Problem>> {
        let arrive = async |(arrives, sequence)| {
            sleep_until(arrives).await;
            Ok((Box::new(Event { sequence, ..Event::default() }), self.account.charge(1).await))
        };
        stream::iter(self.events.clone()).then(arrive).chain(stream::pending()).boxed()
    }

    fn set_prefetch(&self, _: u32) -> bool {
        true
    }

    fn progress(&self) -> u64 {
        0
    }
}

#[async_trait]
impl Outlet for Vec<(Instant, i64)> {
    async fn send_event(&mut self, event: Box<Event>, _: Charge) {
        self.push((Instant::now(), event.sequence));
    }

    async fn send_progress(&mut self, _: crate::rules::delivery::Progress) {}

    async fn send_tail(&mut self, _: i64, _: Timestamp) {}

    fn report_flowing(&self) {}

    fn report_stalled(&self, problem: Problem) {
        panic!("{problem}");
    }

    async fn confirm_claim(&mut self) -> Result<(), Problem> {
        Ok(())
    }
}

/// Follows for ten minutes. Returns what came and when, and the number of questions.
async fn follow(events: &[(Instant, i64)], first: i64) -> Result<(Vec<(Instant, i64)>, usize), Problem> {
    let account = Memory::new(Budget::LEAST).open_account();
    let hub = SlowHub { events: events.to_vec(), first, account: account.clone(), questions: Arc::default() };
    let mut reading = Reading {
        id: "0".into(),
        epoch: 1,
        start_at: StartAt::Earliest,
        position: Position::start(),
        notes: Default::default(),
        max_buffered_bytes: 8 << 20,
        account,
        learned: Learned::default(),
        due: tokio::sync::watch::channel(None).1,
        partitions_in_service: 1,
        clock: Arc::new(System),
    };
    let mut came = Vec::new();
    let connect_again_and_again = async {
        loop {
            follow::follow(&hub, &mut reading, &mut came).await?;
        }
    };
    timeout(Duration::from_secs(600), connect_again_and_again).await.unwrap_or(Ok::<(), Problem>(()))?;
    Ok((came, hub.questions.load(Ordering::Relaxed)))
}

fn every(millis: u64, sequences: impl Iterator<Item = i64>) -> Vec<(Instant, i64)> {
    (1..).map(|index| Instant::now() + Duration::from_millis(index * millis)).zip(sequences).collect()
}

#[tokio::test(start_paused = true)]
async fn an_event_does_not_wait_for_a_check_of_its_link() {
    let events = every(7000, 0..80);
    let (came, questions) = follow(&events, 0).await.unwrap();
    assert_eq!(came, events);
    assert!(questions > 20);
}

#[tokio::test(start_paused = true)]
async fn only_the_first_gap_of_a_compacted_hub_waits_for_an_answer() {
    let events = every(50, (0..20_000).step_by(2));
    let (came, questions) = follow(&events, 0).await.unwrap();
    assert_eq!((came.len(), &came[200..]), (events.len(), &events[200..]));
    assert!(questions < 100, "{questions}");
}

#[tokio::test(start_paused = true)]
async fn a_gap_that_retention_has_made_is_a_lost_position() {
    let refusal = follow(&every(50, [0, 1, 9].into_iter()), 9).await.unwrap_err();
    assert_eq!(refusal.reason, Reason::PositionLost);
}
