//! What the downstream and the store have seen, as one history for each hub partition.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    PARTITIONS, Stage,
    history::{Fact, check},
};
use crate::support::{Value, gateway::Write, items, text};

/// One event in one call.
struct Delivery {
    time: Instant,
    from: IpAddr,
    enqueued: Timestamp,
    sequence: i64,
    n: usize,
    status: u16,
    alone: bool,
    is_poison: bool,
}

pub struct Record {
    start: (Instant, Timestamp),
    partitions: [Vec<Delivery>; PARTITIONS],
    unplanned_since: Option<Instant>,
    /// Repeats included.
    pub handled: usize,
}

/// The hub partition, the epoch and the sequence number, if it is a checkpoint.
fn checkpoint(write: &Write) -> Option<(usize, i64, i64)> {
    let number = |name: &str| write.headers[&format!("x-ms-meta-{name}")].to_str().unwrap().parse().unwrap();
    Some((write.path.split_once("/checkpoint/")?.1.parse().unwrap(), number("penstockepoch"), number("sequencenumber")))
}

/// The hub partition and the sequence number, if it is a dead letter.
fn dead_letter(write: &Write) -> Option<(usize, i64)> {
    let mut parts = write.path.split_once("/deadletter/")?.1.split(['/', '-']);
    Some((parts.next()?.parse().unwrap(), parts.next()?.parse().unwrap()))
}

/// The checkpoint writes since then that have a higher epoch than any before.
pub fn claims_since(writes: &[Write], time: Instant) -> usize {
    let (before, after) = writes.split_at(writes.partition_point(|write| write.time < time));
    let highest = before.iter().filter_map(checkpoint).map(|(_, epoch, _)| epoch).max();
    after.iter().filter_map(checkpoint).filter(|(_, epoch, _)| Some(*epoch) > highest).count()
}

impl Record {
    pub fn new() -> Self {
        let start = (Instant::now(), Timestamp::now());
        Self { start, partitions: Default::default(), unplanned_since: None, handled: 0 }
    }

    pub fn allow_repeats(&mut self) {
        self.unplanned_since = Some(Instant::now());
    }

    pub fn allows_repeats(&self) -> bool {
        self.unplanned_since.is_some()
    }

    fn collect(&mut self, stage: &Stage) {
        let calls = std::mem::take(&mut stage.site.downstream.ledger().calls);
        for (call, event) in calls.iter().flat_map(|call| items(&call.body).iter().map(move |event| (call, event))) {
            let number = |value: &Value| text(value).parse::<i64>().unwrap();
            self.handled += usize::from(call.status == 200);
            self.partitions[number(&event["partitionid"]) as usize].push(Delivery {
                time: call.time,
                from: call.from,
                enqueued: text(&event["enqueuedtime"]).parse().unwrap(),
                sequence: number(&event["sequencenumber"]),
                n: event["data"]["n"].as_u64().unwrap() as usize,
                status: call.status,
                alone: items(&call.body).len() == 1,
                is_poison: event["data"].get("answer").is_some(),
            });
        }
    }

    fn instant(&self, time: Timestamp) -> Instant {
        self.start.0 + Duration::try_from(time.duration_since(self.start.1)).unwrap_or_default()
    }

    /// The hub partitions that have yet to handle an event which was sent after that time.
    pub fn still_since(&mut self, stage: &Stage, time: Instant) -> Vec<usize> {
        self.collect(stage);
        let flows = |partition: &usize| {
            let mut recent = self.partitions[*partition].iter().rev().take_while(|delivery| delivery.time > time);
            recent.any(|delivery| delivery.status == 200 && self.instant(delivery.enqueued) > time)
        };
        (0..PARTITIONS).filter(|partition| !flows(partition)).collect()
    }

    /// How long after that time every hub partition had handled some event, however old.
    pub fn resumed_after(&self, time: Instant) -> Duration {
        let first = |deliveries: &Vec<Delivery>| {
            let recent = deliveries.iter().rev().take_while(|delivery| delivery.time > time);
            recent.filter(|delivery| delivery.status == 200).last().map(|delivery| delivery.time - time)
        };
        self.partitions.iter().filter_map(first).max().unwrap_or_default()
    }

    fn history(&self, partition: usize, writes: &[Write]) -> Vec<Fact> {
        let (mut facts, mut epochs) = (Vec::new(), BTreeMap::new());
        for write in writes {
            if let Some((_, epoch, sequence)) = checkpoint(write).filter(|(of, ..)| *of == partition) {
                facts.push((write.time, Fact::Checkpointed { sequence, epoch }));
                epochs.insert((write.from, write.time), epoch);
            } else if let Some((_, sequence)) = dead_letter(write).filter(|(of, _)| *of == partition) {
                facts.push((write.time, Fact::DeadLettered(sequence)));
            }
        }
        for &Delivery { time, from, enqueued, sequence, status, alone, is_poison, .. } in &self.partitions[partition] {
            let claim = epochs.range((from, self.start.0 - Duration::from_secs(600))..(from, time)).next_back();
            let epoch = *claim.expect("a pod delivers what it has not claimed").1;
            facts.push((self.instant(enqueued), Fact::Sent(sequence)));
            facts.extend(is_poison.then_some((self.start.0, Fact::Poison(sequence))));
            facts.extend(match status {
                200 => Some((time, Fact::Handled { sequence, key: 0, epoch })),
                _ => alone.then_some((time, Fact::Failed { sequence, key: 0 })),
            });
        }
        facts.extend(self.unplanned_since.map(|time| (time, Fact::Crashed)));
        facts.sort_by_key(|(time, _)| *time);
        facts.into_iter().map(|(_, fact)| fact).chain([Fact::Ended]).collect()
    }

    /// Holds the run to the promises, and returns its figures, and the orders that are handled and no dead letters.
    pub fn verdict(&mut self, stage: &Stage, sent: usize) -> (String, BTreeSet<usize>) {
        self.collect(stage);
        for partition in 0..PARTITIONS {
            let history = stage.store.writes(|writes| self.history(partition, writes));
            let Err(breach) = check(&history, 3) else { continue };
            let end = (0..history.len()).collect::<Vec<_>>().partition_point(|end| check(&history[..*end], 3).is_ok());
            let lead_up = history[..end].iter().rev().filter(|fact| !matches!(fact, Fact::Sent(_))).take(40);
            panic!("{breach:?} in hub partition {partition}; latest first: {:?}", lead_up.collect::<Vec<_>>());
        }
        let handled: BTreeSet<_> =
            self.partitions.iter().flatten().filter(|it| it.status == 200).map(|it| it.n).collect();
        let number = |letter: &Value| {
            let body = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text(&letter["bodyBase64"])).unwrap();
            serde_json::from_slice::<Value>(&body).unwrap()["n"].as_u64().unwrap() as usize
        };
        let dead: BTreeSet<_> = stage.site.store.dead_letters().iter().map(number).collect();
        assert_eq!((0..sent).find(|n| !handled.contains(n) && !dead.contains(n)), None, "an event is lost");
        let is_poison: BTreeSet<_> =
            self.partitions.iter().flatten().filter(|it| it.is_poison).map(|it| it.n).collect();
        let poison = dead.intersection(&is_poison).count();
        let figures = format!(
            "{sent} events in {} s: {} handled, {} repeats, {poison} poison and {} good dead letters",
            self.start.0.elapsed().as_secs(),
            handled.len(),
            self.handled - handled.len(),
            dead.len() - poison,
        );
        (figures, &handled - &dead)
    }
}
