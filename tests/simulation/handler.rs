//! The handler in one pod. It does a call's work at once, and answers later.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;

use super::{
    downstream::{CALL_TIME, Nature},
    history::Fact,
    hub::epoch_of,
    output,
    scenario::{Condition, Flaw, MINUTE, Planned, SECOND},
    world::World,
};
use crate::{
    api::{Ordering, Span},
    rules::{
        delivery::{Answered, CallError, Outcome},
        event::{CLOSING, Event},
    },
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
    fn work(
        &self,
        batch @ Batch { events, .. }: Batch<'_>,
        (partition, epoch): (usize, i64),
        timeout: Span,
    ) -> (u64, Answered) {
        let (world, now, state) = (&self.world, self.world.now(), &mut *self.state.lock());
        if now < state.down_until {
            return (1, Outcome::NotListening.into());
        }
        let planned = events.iter().map(|event| (event.sequence, plan(world, partition, event, now)));
        let natures: Vec<_> =
            planned.clone().map(|(sequence, event)| self.flaw.makes_of(sequence, event.nature)).collect();
        let downstream = &mut *world.downstream.lock();
        let key = |event: Planned| if world.scenario.delivery.ordering == Ordering::Key { event.key } else { 0 };
        let is_named =
            |nature: &Nature| downstream.answers_each && matches!(nature, Nature::Rejected | Nature::Failing);
        let unnamed: Vec<_> = natures.iter().map(|it| if is_named(it) { Nature::Good } else { *it }).collect();
        let (took, outcome) = downstream.answer(&unnamed, now, timeout.get().as_millis() as u64);
        let mut answered = Answered::from(outcome);
        if answered.outcome == Outcome::Done {
            let emits = planned.clone().enumerate().filter(|(_, (sequence, _))| emits(world, *sequence));
            let emitted =
                emits.map(|(from, (sequence, event))| output::emitted(from, (partition, sequence, event.key)));
            let keys = planned.clone().map(|(_, event)| key(event));
            answered = Answered::of_each(judge_each(&natures, keys), emitted.collect());
        }
        if world.scenario.has_state() {
            let counting = &mut world.records.lock()[partition].counting;
            let (state, results) = counting.count(batch, |index| answered.of_event(index).clone(), downstream.padding);
            answered.state = state;
            answered.emitted.extend(results);
        }
        let outcome = &answered.outcome;

        state.readers.insert((partition, epoch));
        let is_away = |what| world.end_of(what).is_some_and(|end| now < end + MINUTE);
        let may_give_up = Condition::HOLDING_UP_A_STOP.into_iter().any(|all| all.iter().copied().all(is_away));
        world.record(partition, (now < state.shaken_until || may_give_up).then_some(Fact::Shaken { epoch }));
        let facts = planned.enumerate().filter(|(_, (sequence, _))| *sequence != CLOSING).flat_map(
            |(index, (sequence, event))| {
                let (key, outcome) = (key(event), answered.of_event(index));
                let is_its_own = events.len() == 1 || !answered.each.is_empty() && !outcome.is_not_tried();
                match outcome.verdict() {
                    Some(true) => [
                        Some(Fact::Handled { sequence, key, epoch }),
                        emits(world, sequence).then_some(Fact::Emits(sequence)),
                    ],
                    verdict => [(verdict.is_some() && is_its_own).then_some(Fact::Failed { sequence, key }), None],
                }
            },
        );
        let is_spared = *outcome == Outcome::Done && downstream.is_away(now) && !downstream.has_health_path;
        world.record(partition, facts.flatten().chain(is_spared.then_some(Fact::Spared)));
        if matches!(outcome, Outcome::Lost(_)) {
            (state.deaths, state.down_until) = (state.deaths + 1, now + RESTART_TIME);
        }
        (took, answered)
    }
}

fn emits(world: &World, sequence: i64) -> bool {
    world.scenario.has_output() && sequence != CLOSING && sequence % 3 != 0
}

fn plan(world: &World, partition: usize, event: &Event, now: u64) -> Planned {
    let Some((key, _)) = event.closes() else { return world.scenario.events[partition][event.sequence as usize] };
    let key = key.parse().unwrap();
    let fails = world.scenario.downstream.fails_closing.is_some_and(|(of, until)| of == key && now < until);
    Planned { arrives: now, key, nature: if fails { Nature::Rejected } else { Nature::Good } }
}

/// As a handler that keeps order does: it leaves what follows a failure of the same key untried.
fn judge_each(natures: &[Nature], keys: impl Iterator<Item = u8>) -> Vec<Outcome> {
    let mut failed = BTreeSet::new();
    let status = |(nature, key): (&Nature, u8)| match nature {
        _ if failed.contains(&key) => 424,
        Nature::Rejected => 400,
        Nature::Failing if failed.insert(key) => 500,
        _ => 200,
    };
    natures.iter().zip(keys).map(status).map(|status| Outcome::of_answer(status, String::new(), None)).collect()
}

#[async_trait]
impl Handler for PodHandler {
    async fn deliver(&self, batch: Batch<'_>, timeout: Span) -> Answered {
        let partition = batch.envelopes[batch.events[0].partition].place.id.parse().unwrap();
        // A call that only closes windows adds nothing to the history, so its epoch does not matter.
        let epoch = batch.events.iter().find(|event| !event.is_closing()).map_or(0, |event| epoch_of(event));
        let deaths = self.state.lock().deaths;
        let (took, mut answered) = self.work(batch, (partition, epoch), timeout);
        // A death ends the other calls that have just begun.
        sleep(Duration::from_millis(took.min(CALL_TIME))).await;
        if self.state.lock().deaths > deaths && answered.outcome != Outcome::NotListening {
            self.world.record(partition, (answered.outcome == Outcome::Done).then_some(Fact::Shaken { epoch }));
            answered = Outcome::Lost(CallError { status: None, message: String::new() }).into();
        } else if took > CALL_TIME {
            sleep(Duration::from_millis(took - CALL_TIME)).await;
        }
        answered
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
