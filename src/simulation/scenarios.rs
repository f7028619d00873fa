//! The runs, and what is asked of each.

use proptest::prelude::*;
use serde_json::{from_value, json};

use super::{
    history::{Fact, check},
    world::{Nature, Planned, Scenario, Upset, World},
};
use crate::{
    api::{CircuitAction, CircuitSpec, Delivery},
    delivery::Cause,
    testing::seeded,
};

const SECOND: u64 = 1000;
const HOUR: u64 = 3600 * SECOND;

fn plain(events: Vec<Vec<Planned>>) -> Scenario {
    Scenario {
        delivery: Delivery::default(),
        circuit: CircuitSpec::default(),
        workers: events.len().min(3),
        events,
        outages: Vec::new(),
        upsets: Vec::new(),
    }
}

fn stream(count: u64, every: u64, nature: impl Fn(u64) -> Nature) -> Vec<Planned> {
    (0..count).map(|n| Planned { arrives: n * every, key: (n % 7) as u8, nature: nature(n) }).collect()
}

/// Holds the run to the promises, and to getting through.
fn run(scenario: &Scenario, limit: u64) -> World {
    let mut world = World::new(scenario.clone());
    let finished = world.run(limit);
    for partition in &world.partitions {
        assert_eq!(check(&partition.history), Ok(()));
    }
    assert!(finished, "it is stuck with the circuit {:?}: {}", world.status.state, world.status.message);
    world
}

fn handled(history: &[Fact]) -> Vec<i64> {
    history
        .iter()
        .filter_map(|fact| if let Fact::Handled { sequence, .. } = fact { Some(*sequence) } else { None })
        .collect()
}

#[test]
fn an_outage_leaves_no_dead_letter_but_those_of_the_round_in_which_it_ends() {
    for (partitions, every) in [(1, 200), (4, 200), (32, 1000), (1, 60 * SECOND), (4, 60 * SECOND), (32, 60 * SECOND)] {
        for (length, opens) in [(10 * SECOND, false), (300 * SECOND, true)] {
            let (count, outage) = ((length + 180 * SECOND) / every, 59 * SECOND..59 * SECOND + length);
            let events = vec![stream(count, every, |_| Nature::Good); partitions];
            let world = run(&Scenario { outages: vec![(outage.clone(), 500)], ..plain(events) }, HOUR);
            let case = format!("{partitions} partitions, an event every {every} ms, {length} ms");
            assert!(world.openings > 0 || !opens, "{case}");
            for partition in &world.partitions {
                assert!(partition.dead.values().all(|(cause, time)| *cause == Cause::Convicted && (outage.end..outage.end + 20).contains(time)), "{case}");
                let expected: Vec<_> = (0..count as i64).filter(|n| !partition.dead.contains_key(n)).collect();
                assert_eq!(handled(&partition.history), expected, "{case}");
            }
        }
    }
}

#[test]
fn a_run_of_300_poison_events_opens_the_circuit_and_is_got_through() {
    for poison in [Nature::Rejected, Nature::Failing, Nature::Hanging, Nature::Killing] {
        let events = stream(400, 0, |n| if (50..350).contains(&n) { poison } else { Nature::Good });
        let world = run(&plain(vec![events]), 24 * HOUR);
        assert!(world.openings > 0, "{poison:?}");
        assert_eq!(handled(&world.partitions[0].history), (0..50).chain(350..400).collect::<Vec<_>>(), "{poison:?}");
    }
}

fn scenarios() -> impl Strategy<Value = Scenario> {
    let nature = prop_oneof![60 => Just(Nature::Good), 2 => Just(Nature::Rejected), 2 => Just(Nature::Failing), 1 => Just(Nature::Hanging), 1 => Just(Nature::Killing)];
    let event = (0..20 * SECOND, 0..5u8, nature).prop_map(|(arrives, key, nature)| Planned { arrives, key, nature });
    let events = prop::collection::vec(event, 0..60).prop_map(|mut events| {
        events.sort_by_key(|event| event.arrives);
        events
    });
    let outage = (0..30 * SECOND, 0..40 * SECOND, prop::sample::select(vec![500, 503]));
    let upset = (0..40 * SECOND, 0..4usize, 0..12usize).prop_map(|(time, kind, which)| match kind {
        0 => vec![(time, Upset::Crash(which))],
        1 => vec![(time, Upset::Handover(which))],
        2 => vec![(time, Upset::Seize(which))],
        _ => vec![(time, Upset::ByHand(CircuitAction::Open)), (time + SECOND, Upset::ByHand(CircuitAction::Close))],
    });
    let rules = (1..20, 1..4, any::<bool>(), 0..12);
    let parts = (
        prop::collection::vec(events, 1..4),
        prop::collection::vec(outage, 0..3),
        prop::collection::vec(upset, 0..5),
        rules,
        1..4usize,
    );
    parts.prop_map(|(events, outages, upsets, (batch, attempts, by_key, threshold), workers)| Scenario {
        delivery: from_value(json!({
            "maxBatchSize": batch, "timeout": "2s", "retry": {"maxAttempts": attempts},
            "ordering": if by_key { "Key" } else { "Partition" }, "maxConcurrency": by_key.then_some(3),
        }))
        .unwrap(),
        circuit: from_value(
            json!({"failureThreshold": threshold, "stalledFor": "20s", "recovery": {"after": "5s", "maxAfter": "1m"}}),
        )
        .unwrap(),
        outages: outages.into_iter().map(|(start, length, status)| (start..start + length, status)).collect(),
        upsets: upsets.concat(),
        events,
        workers,
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    /// Each stream ends in good events, because only a success can tell poison from an outage.
    #[test]
    fn the_promises_hold_and_the_stream_drains(mut scenario in scenarios()) {
        for events in &mut scenario.events {
            events.extend((0..6).map(|n| Planned { arrives: u64::from(n + 1) * 100 * SECOND, key: 10 + n, nature: Nature::Good }));
        }
        let world = run(&scenario, 2 * HOUR);
        for (partition, events) in world.partitions.iter().zip(&scenario.events) {
            for sequence in partition.dead.keys().filter(|sequence| events[**sequence as usize].nature == Nature::Good) {
                let in_an_outage = scenario.outages.iter().any(|(_, status)| *status == 500);
                prop_assert!(in_an_outage, "good event {sequence} was dead-lettered: {:?}", partition.dead);
            }
        }
    }

    #[test]
    fn block_gets_through_outages_with_no_dead_letter(mut scenario in scenarios()) {
        scenario.delivery.on_failure = crate::api::OnFailure::Block;
        scenario.events.iter_mut().flatten().for_each(|event| event.nature = Nature::Good);
        prop_assert!(run(&scenario, HOUR).partitions.iter().all(|partition| partition.dead.is_empty()));
    }
}
