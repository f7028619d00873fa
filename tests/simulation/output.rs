//! An output's hub, at a distance. It records what it takes.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::sleep;

use super::{history::Fact, scenario::Condition, world::World};
use crate::{
    api::{Problem, Reason},
    rules::{emitted::Emitted, stored::dead_letter::DeadLetter},
    worker::ports::{OutputClient, OutputInfo},
};

/// Events in one batch.
const BATCH: usize = 40;
/// What the history has as the key of a dead letter.
const LETTERS: u8 = u8::MAX;

pub struct DistantOutput {
    world: Arc<World>,
    info: OutputInfo,
}

/// What a handler emits for an event.
pub fn emitted(from: usize, (partition, sequence, key): (usize, i64, u8)) -> Emitted {
    let body = serde_json::json!([partition, sequence, key]).to_string().into();
    Emitted { from: Some(from), key: Some(key.to_string()), body, ..Emitted::default() }
}

async fn reach(world: &World) -> Result<(), Problem> {
    world.travel().await;
    if world.has(Condition::OutputAway) {
        sleep(Duration::from_secs(1)).await;
        return Err(Reason::HubUnreachable.because("the output is away"));
    }
    Ok(())
}

fn record(world: &World, event: &Emitted) {
    #[derive(serde::Deserialize)]
    struct WindowResult {
        partition: String,
        step: usize,
    }
    if let Ok(WindowResult { partition, step }) = serde_json::from_slice(&event.body) {
        let counting = &mut world.records.lock()[partition.parse::<usize>().unwrap()].counting;
        return counting.results.entry(event.id.clone().unwrap()).or_default().push(step);
    }
    let (partition, sequence, key) = serde_json::from_slice(&event.body).unwrap_or_else(|_| {
        let letter = DeadLetter::parse(str::from_utf8(&event.body).unwrap()).unwrap();
        (letter.hub_partition.parse().unwrap(), letter.sequence_number, LETTERS)
    });
    world.record(partition, [Fact::Output { sequence, key, id: event.id.clone().unwrap() }]);
}

/// A stop waits 20 s for an output, and a slow one may not take a long queue in that time.
fn allow_repeats_of(world: &World, queue: &[Emitted]) {
    let source = |event: &Emitted| serde_json::from_slice::<(usize, i64, u8)>(&event.body).ok();
    let Some((partition, ..)) = queue.iter().find_map(source) else { return };
    let claim = |fact: &Fact| if let Fact::Checkpointed { epoch, .. } = fact { Some(*epoch) } else { None };
    let epoch = world.records.lock()[partition].history.iter().rev().find_map(claim);
    world.record(partition, epoch.map(|epoch| Fact::Shaken { epoch }));
}

impl DistantOutput {
    pub async fn connect(world: Arc<World>) -> Result<Self, Problem> {
        reach(&world).await?;
        let partitions = (0..3).map(|id| id.to_string()).collect();
        Ok(Self { world, info: OutputInfo { namespace: "namespace".to_owned(), partitions, limit: 1 << 20 } })
    }
}

#[async_trait]
impl OutputClient for DistantOutput {
    fn info(&self) -> &OutputInfo {
        &self.info
    }

    fn time_left(&self) -> Duration {
        Duration::MAX
    }

    /// A batch that has been sent goes on even if its sender dies.
    async fn send(&self, _: Option<&str>, events: &[Emitted]) -> Result<usize, Problem> {
        if self.world.has(Condition::Slow) && events.len() > 4 * BATCH {
            allow_repeats_of(&self.world, events);
        }
        let (world, batch) = (self.world.clone(), events[..events.len().min(BATCH)].to_vec());
        let sent = tokio::spawn(async move {
            reach(&world).await?;
            batch.iter().for_each(|event| record(&world, event));
            world.travel().await;
            let is_lost = world.has(Condition::OutputLosesReplies) && world.random().bool();
            if is_lost { Err(Reason::HubUnreachable.because("the reply was lost")) } else { Ok(batch.len()) }
        });
        sent.await.unwrap()
    }

    async fn close(self: Arc<Self>) {}
}
