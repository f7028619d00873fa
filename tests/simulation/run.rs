//! Runs a scenario, and holds it to the promises.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::time::{sleep, timeout_at};

use super::{
    cluster::Cluster,
    counting::Miscount,
    history::{Breach, Fact, check},
    hub::{Hub, LinkState},
    process::Azure,
    scenario::{Condition, MINUTE, SECOND, Scenario, Upset},
    store::DistantStore,
    world::{Record, World},
};
use crate::{
    api::{CircuitRequest, CircuitStatus, PartitionedService, Reason},
    testing::MemoryStore,
    worker::storage::checkpoint::read_state,
};

/// How long the API server takes over a round of writes.
const API_TIME: Duration = Duration::from_millis(20);
/// A freeze this long makes its node count as lost.
const LOST_AFTER: u64 = 20 * SECOND;

pub struct Run {
    pub partitions: Vec<Record>,
    pub status: CircuitStatus,
    pub openings: usize,
    pub service: PartitionedService,
    /// The upsets that found something to hit.
    pub faults: usize,
}

/// Until every event has been checkpointed, or the time `limit`.
pub fn simulate(scenario: &Scenario, limit: u64) -> Run {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(play(scenario.clone(), limit))
}

impl Run {
    /// The first breach, with its hub partition.
    pub fn breach(&self, scenario: &Scenario) -> Option<(usize, Breach)> {
        let verdicts =
            self.partitions.iter().map(|record| check(&record.history, scenario.delivery.retry.max_attempts as u32));
        verdicts.enumerate().find_map(|(partition, verdict)| Some((partition, verdict.err()?)))
    }

    /// The first, with its hub partition.
    pub fn miscount(&self, scenario: &Scenario) -> Option<(usize, Miscount)> {
        let check = |(partition, Record { history, dead, counting, .. }): (usize, &Record)| {
            let is_dead = |sequence| dead.contains_key(&sequence);
            Some((partition, counting.check(scenario, partition, history, is_dead).err()?))
        };
        self.partitions.iter().enumerate().filter(|_| scenario.has_state()).find_map(check)
    }
}

async fn play(mut scenario: Scenario, limit: u64) -> Run {
    let mut upsets = std::mem::take(&mut scenario.upsets);
    upsets.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    let world = Arc::new(World::new(scenario));
    let hub = Arc::new(Hub::new(world.clone()));
    let blobs = Arc::<MemoryStore>::default();
    let azure = Azure { hub: hub.clone(), store: DistantStore { world: world.clone(), blobs: blobs.clone() } };
    let (mut cluster, mut faults) = (Cluster::new(world.clone(), azure), 0);
    let is_done = || {
        let is_through = |(record, events): (&Record, &Vec<_>)| record.passed == events.len() && !record.has_window;
        world.records.lock().iter().zip(&world.scenario.events).all(is_through)
    };

    while !is_done() && world.now() < limit {
        while let Some((_, upset)) = upsets.pop_if(|(time, _)| *time <= world.now()) {
            faults += usize::from(inflict(upset, &world, &hub, &mut cluster).is_some());
        }
        let wakes = [cluster.step().await, upsets.last().map(|(time, _)| *time)];
        let wake = wakes.into_iter().flatten().fold(world.now() + 5 * MINUTE, u64::min);
        let _ = timeout_at(world.instant(wake), cluster.changed.notified()).await;
        sleep(API_TIME).await;
    }
    (0..world.scenario.events.len()).for_each(|partition| world.record(partition, [Fact::Ended]));
    let (mut partitions, service) = (std::mem::take(&mut *world.records.lock()), cluster.service());
    for (id, record) in partitions.iter_mut().enumerate().filter(|_| world.scenario.has_state()) {
        let path = &service.known_inputs()[0].source;
        record.counting.state = read_state(&*blobs, path, &id.to_string()).await.unwrap().table;
    }
    Run { partitions, status: cluster.circuit_status(), openings: cluster.openings, service, faults }
}

/// `None` if there is nothing to hit.
fn inflict(upset: Upset, world: &World, hub: &Hub, cluster: &mut Cluster) -> Option<()> {
    let partition = |pick: usize| pick % world.scenario.events.len();
    let process = |cluster: &Cluster, pick| cluster.reading_pod(pick)?.1.process.lock().clone();
    match upset {
        Upset::Crash(worker) => {
            let process = process(cluster, worker)?;
            process.health.lock().steps_left = Some(world.random().u32(..40));
            // An idle worker takes few steps.
            tokio::spawn(async move {
                sleep(Duration::from_secs(10)).await;
                process.kill();
            });
        }
        Upset::Handover(worker) => cluster.delete_pod(&cluster.reading_pod(worker)?.0),
        Upset::Seize(worker) => {
            let (_, pod) = cluster.reading_pod(worker)?;
            cluster.cut_off(&pod.node, MINUTE);
        }
        Upset::Freeze { worker, lasts } => {
            let (_, pod) = cluster.reading_pod(worker)?;
            process(cluster, worker)?.health.lock().frozen_until = Some(world.instant(world.now() + lasts));
            pod.handler.shake(lasts);
            if lasts >= LOST_AFTER {
                cluster.cut_off(&pod.node, lasts);
            }
        }
        Upset::Skew { worker, by } => {
            process(cluster, worker)?.health.lock().clock_ahead = SignedDuration::from_millis(by)
        }
        Upset::Detach(pick) => {
            let detached = LinkState::Ended(Reason::HubUnreachable.because("the hub has detached the link"));
            hub.set_link(partition(pick), detached).then_some(())?;
        }
        Upset::Silence(pick) => hub.set_link(partition(pick), LinkState::Silent).then_some(())?,
        Upset::Expire(pick) => hub.expire(partition(pick)).then_some(())?,
        Upset::Condition { what, lasts } => {
            world.begin(what, lasts);
            // A worker that stops gives up on the store and the outputs after a while.
            let begins = |all: &[Condition]| all.contains(&what) && all.iter().all(|each| world.has(*each));
            if Condition::HOLDING_UP_A_STOP.into_iter().any(begins) {
                cluster.shake_pods(None, 0);
            }
        }
        Upset::Release(flaw) => cluster.release(flaw),
        Upset::Scale(instances) => cluster.scale(instances),
        Upset::ByHand(action) => cluster.edit_circuit(|circuit| {
            circuit.status.get_or_insert_default().request = Some(CircuitRequest { action, note: String::new() });
        }),
    }
    Some(())
}
