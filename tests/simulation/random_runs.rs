//! Runs in which the seed chooses everything: the service, its events, its downstream and the faults.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use fastrand::Rng;
use serde_json::{from_value, json};

use super::{
    downstream::{Downstream, Nature, Symptom},
    run::{Run, simulate},
    scenario::{Condition, DAY, MINUTE, Planned, SECOND, Scenario, Upset},
};
use crate::{
    api::{CircuitAction, Ordering},
    testing::seed,
};

/// The events and the faults come within this time.
const BUSY: u64 = 5 * MINUTE;

fn events(count: u64, random: &mut Rng) -> Vec<Planned> {
    let (keys, burst, poisons) = (random.u8(1..60), random.u64(1..=count / 10), random.u64(..6));
    let event = |n: u64| {
        let poison = [Nature::Rejected, Nature::Failing, Nature::Hanging, Nature::Killing][random.usize(..4)];
        let nature = if random.u64(..count) < poisons { poison } else { Nature::Good };
        Planned { arrives: (n - n % burst) * BUSY / count, key: random.u8(..keys), nature }
    };
    // Only later successes can tell poison from an outage.
    let last =
        (1..=30).map(|n| Planned { arrives: BUSY + u64::from(n) * 30 * SECOND, key: 100 + n, nature: Nature::Good });
    (0..count).map(event).chain(last).collect()
}

/// The kinds below `GENTLE` allow no repeat, unless they hold up a stop.
const GENTLE: u8 = 11;
const KINDS: u8 = 18;

fn upset(kind: u8, random: &mut Rng) -> Upset {
    let (pick, lasts) = (random.usize(..100), random.u64(SECOND..MINUTE));
    let condition = |what| Upset::Condition { what, lasts };
    match kind {
        0 => Upset::Handover(pick),
        1 => Upset::Scale(random.usize(1..5)),
        2 => Upset::Detach(pick),
        3 => Upset::Silence(pick),
        4 => Upset::Skew { worker: pick, by: random.i64(-120_000..120_000) },
        5 => Upset::ByHand(CircuitAction::Open),
        6 => condition(Condition::Slow),
        7 => condition(Condition::LostReplies),
        8 => condition(Condition::HubAway),
        9 => condition(Condition::OperatorAway),
        10 => condition(Condition::DiskFull),
        11 => condition(Condition::StoreAway),
        12 => Upset::Crash(pick),
        13 => Upset::Seize(pick),
        14 => Upset::Freeze { worker: pick, lasts },
        15 => condition(Condition::OutputAway),
        16 => condition(Condition::OutputLosesReplies),
        _ => Upset::Expire(pick),
    }
}

/// `size` is the number of events in each hub partition.
fn scenario(seed: u64, size: u64) -> Scenario {
    let random = &mut Rng::with_seed(seed);
    let (kinds, mut upsets) = (if random.u8(..3) == 0 { GENTLE } else { KINDS }, Vec::new());
    for _ in 0..20 {
        let (time, upset) = (random.u64(..BUSY), upset(random.u8(..kinds), random));
        upsets.push((time, upset));
        if matches!(upset, Upset::ByHand(_)) {
            upsets.push((time + random.u64(SECOND..10 * SECOND), Upset::ByHand(CircuitAction::Close)));
        }
    }
    let period = |random: &mut Rng| {
        let start = random.u64(..BUSY);
        start..start + random.u64(..2 * MINUTE)
    };
    let downstream = Downstream {
        symptom: [Symptom::Instant, Symptom::Slow, Symptom::Hanging, Symptom::Unavailable][random.usize(..4)],
        outages: (0..random.u8(..3)).map(|_| period(random)).collect(),
        flaky: (random.u8(..4) == 0).then(|| (period(random), 0.05)),
        seed,
        has_health_path: random.bool(),
        answers_each: random.bool(),
        work: [0, 100, 900][random.usize(..3)],
        ..Downstream::default()
    };
    let mut spec = json!({"activationMode": random.choice(["SharedProcess", "ExclusiveProcess"])});
    if random.u8(..4) == 0 {
        spec["eventTime"] = json!({"lateArrivalTolerance": "10s", "outOfOrderTolerance": "3s", "maxHeldBytes": 4096});
    }
    let delivery = json!({
        "ordering": random.choice(["Partition", "Key"]), "maxBatchSize": random.choice([1, 10, 100]), "timeout": "5s",
        "maxBatchWait": random.choice([None, None, Some("2s")]), "rateLimit": (random.u8(..5) == 0).then(|| json!({"eventsPerSecond": size})),
    });
    let circuit = json!({"failureThreshold": random.u8(3..100), "stalledFor": "20s", "recovery": {"after": "5s", "maxAfter": "1m"}});
    let mut scenario = Scenario {
        seed,
        filters: random.u8(..4) == 0,
        delivery: from_value(delivery).unwrap(),
        circuit: from_value(circuit).unwrap(),
        spec,
        workers: random.usize(1..5),
        events: (0..random.u8(1..7)).map(|_| events(size, random)).collect(),
        downstream,
        upsets,
    };
    if random.bool() {
        scenario.add_output();
    }
    if random.bool() {
        scenario.add_state(random.choice([None, Some(10), Some(60)]).flatten());
        // Large state has snapshots.
        scenario.downstream.padding = if random.u8(..8) == 0 { 3000 } else { 0 };
        if scenario.spec["eventTime"].is_object() && scenario.delivery.ordering == Ordering::Key && random.bool() {
            scenario.spec["eventTime"]["scope"] = json!("Key");
        }
    }
    scenario
}

const SHORT: u64 = 300;
const LONG: u64 = 5000;

#[track_caller]
fn keeps_the_promises(seed: u64, size: u64) -> Run {
    let scenario = scenario(seed, size);
    let run = simulate(&scenario, DAY);
    let breach = run.breach(&scenario).map(|(partition, breach)| (partition, format!("{breach:?}")));
    let miscount = || run.miscount(&scenario).map(|(partition, miscount)| (partition, format!("{miscount:?}")));
    if let Some((partition, breach)) = breach.or_else(miscount) {
        let file = std::env::temp_dir().join(format!("penstock-history-{seed}.txt"));
        let facts: Vec<_> = run.partitions[partition].history.iter().map(|fact| format!("{fact:?}")).collect();
        let plan = Scenario { events: Vec::new(), ..scenario };
        std::fs::write(&file, format!("{plan:?}\n{:?}\n{}\n", run.status, facts.join("\n"))).unwrap();
        panic!("PENSTOCK_SEED={seed}: {breach} in hub partition {partition}; its history is in {}", file.display());
    }
    run
}

#[test]
fn the_promises_hold_under_faults() {
    let runs = if super::thorough_seeds().is_some() { 25 } else { 12 };
    (seed()..seed() + runs).for_each(|seed| _ = keeps_the_promises(seed, SHORT));
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    let histories = |seed| -> Vec<_> {
        simulate(&scenario(seed, SHORT), DAY).partitions.into_iter().map(|it| it.history).collect()
    };
    for seed in seed()..seed() + 2 {
        assert!(histories(seed) == histories(seed), "PENSTOCK_SEED={seed}");
    }
    assert!(histories(seed()) != histories(seed() + 1));
}

#[test]
#[ignore = "make simulate runs it"]
fn the_promises_hold_at_length() {
    let wanted: u64 = std::env::var("PENSTOCK_EVENTS").map_or(10_000_000, |events| events.parse().unwrap());
    let (start, [runs, events, faults]) = (Instant::now(), [0; 3].map(AtomicU64::new));
    let work = || {
        while events.load(Relaxed) < wanted {
            let run = keeps_the_promises(seed() + runs.fetch_add(1, Relaxed), LONG);
            events.fetch_add(run.partitions.iter().map(|partition| partition.passed as u64).sum(), Relaxed);
            faults.fetch_add(run.faults as u64, Relaxed);
        }
    };
    std::thread::scope(|threads| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = threads.spawn(work))
    });
    println!("{runs:?} runs from seed {}: {events:?} events and {faults:?} faults in {:.0?}", seed(), start.elapsed());
}
