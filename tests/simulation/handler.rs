//! The handler in one pod. It does a call's work at once, and answers later.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;

use super::{
    downstream::CALL_TIME,
    history::Fact,
    hub::epoch_of,
    scenario::{Condition, Flaw, MINUTE, SECOND},
    world::World,
};
use crate::{
    api::{Ordering, Span},
    rules::delivery::{CallError, Outcome},
    worker::ports::{Batch, Handler},
};

const RESTART_TIME: u64 = SECOND;

#[derive(Default)]
struct State {
    /// How often an event has killed it.
    deaths: u64,
    down_until: u64,
    /// The hub partitions and epochs that it has had calls from.
    readers: BTreeSet<(usize, i64)>,
    /// Its worker may lose what it has not checkpointed.
    shaken_until: u64,
}

#[derive(Clone)]
pub struct PodHandler {
    world: Arc<World>,
    pub flaw: Flaw,
    state: Arc<Mutex<State>>,
}

impl PodHandler {
    pub fn new(world: Arc<World>, flaw: Flaw) -> Self {
        Self { world, flaw, state: Arc::default() }
    }

    /// Allows repeats of what its worker has delivered, and of what that delivers in the time to come.
    pub fn shake(&self, lasts: u64) {
        let state = &mut *self.state.lock();
        state.shaken_until = state.shaken_until.max(self.world.now() + lasts);
        state.readers.iter().for_each(|&(partition, epoch)| self.world.record(partition, [Fact::Shaken { epoch }]));
    }

    /// Returns how long the answer takes, and what it is.
    fn work(&self, Batch { events, .. }: Batch<'_>, (partition, epoch): (usize, i64), timeout: Span) -> (u64, Outcome) {
        let (world, now, state) = (&self.world, self.world.now(), &mut *self.state.lock());
        if now < state.down_until {
            return (1, Outcome::NotListening);
        }
        let planned =
            events.iter().map(|event| (event.sequence, world.scenario.events[partition][event.sequence as usize]));
        let natures: Vec<_> =
            planned.clone().map(|(sequence, event)| self.flaw.makes_of(sequence, event.nature)).collect();
        let downstream = &mut *world.downstream.lock();
        let (took, outcome) = downstream.answer(&natures, now, timeout.get().as_millis() as u64);

        state.readers.insert((partition, epoch));
        let store_is_away = world.end_of(Condition::StoreAway).is_some_and(|end| now < end + MINUTE);
        world.record(partition, (now < state.shaken_until || store_is_away).then_some(Fact::Shaken { epoch }));
        let facts = planned.filter_map(|(sequence, event)| {
            let key = if world.scenario.delivery.ordering == Ordering::Key { event.key } else { 0 };
            match outcome.verdict()? {
                true => Some(Fact::Handled { sequence, key, epoch }),
                false => (events.len() == 1).then_some(Fact::Failed { sequence, key }),
            }
        });
        let is_spared = outcome == Outcome::Done && downstream.is_away(now) && !downstream.has_health_path;
        world.record(partition, facts.chain(is_spared.then_some(Fact::Spared)));
        if matches!(outcome, Outcome::Lost(_)) {
            (state.deaths, state.down_until) = (state.deaths + 1, now + RESTART_TIME);
        }
        (took, outcome)
    }
}

#[async_trait]
impl Handler for PodHandler {
    async fn deliver(&self, batch: Batch<'_>, timeout: Span) -> Vec<Outcome> {
        let first = &batch.events[0];
        let (partition, epoch) = (batch.envelopes[first.partition].place.id.parse().unwrap(), epoch_of(first));
        let deaths = self.state.lock().deaths;
        let (took, mut outcome) = self.work(batch, (partition, epoch), timeout);
        // A death ends the other calls that have just begun.
        sleep(Duration::from_millis(took.min(CALL_TIME))).await;
        if self.state.lock().deaths > deaths && outcome != Outcome::NotListening {
            self.world.record(partition, (outcome == Outcome::Done).then_some(Fact::Shaken { epoch }));
            outcome = Outcome::Lost(CallError { status: None, message: String::new() });
        } else if took > CALL_TIME {
            sleep(Duration::from_millis(took - CALL_TIME)).await;
        }
        vec![outcome; batch.events.len()]
    }

    async fn announce(&self, _: &Value, _: Span) -> Outcome {
        sleep(Duration::from_millis(CALL_TIME)).await;
        if self.is_listening().await { Outcome::Done } else { Outcome::NotListening }
    }

    async fn health(&self, _: Duration) -> Option<u16> {
        let is_up = self.is_listening().await;
        let downstream = self.world.downstream.lock();
        (downstream.has_health_path && is_up).then(|| if downstream.is_away(self.world.now()) { 500 } else { 200 })
    }

    async fn is_listening(&self) -> bool {
        self.world.now() >= self.state.lock().down_until
    }

    fn listening_sockets(&self) -> BTreeSet<u64> {
        BTreeSet::from([self.state.lock().deaths])
    }
}
