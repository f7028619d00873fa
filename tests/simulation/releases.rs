//! Runs in which the handler gets a new revision.

use serde_json::json;

use super::{
    downstream::Nature,
    run::Run,
    scenario::{Condition, Flaw, HOUR, MINUTE, Planned, SECOND, Scenario, Upset},
    scenarios::{plain, run, stream},
};
use crate::testing::seed;

const RELEASED: u64 = MINUTE;

/// In both modes, with one instance and with three, and with an operator that lives and one that keeps dying. Without
/// `PENSTOCK_SIMULATIONS`, the seed chooses two of the eight.
fn shapes(events: &[Planned], flaw: Flaw) -> Vec<(String, Scenario)> {
    let mut all = Vec::new();
    for (mode, workers) in
        [("SharedProcess", 1), ("SharedProcess", 3), ("ExclusiveProcess", 1), ("ExclusiveProcess", 3)]
    {
        for is_dying in [false, true] {
            let mut scenario = Scenario {
                workers,
                spec: json!({"activationMode": mode}),
                ..plain(vec![events.to_vec(); 4], json!({}))
            };
            scenario.upsets.push((RELEASED, Upset::Release(Some(flaw))));
            scenario.upsets.extend(
                is_dying.then_some((RELEASED, Upset::Condition { what: Condition::OperatorDying, lasts: HOUR })),
            );
            all.push((format!("{flaw:?}, {mode}, {workers}, dying: {is_dying}"), scenario));
        }
    }
    if super::thorough_seeds().is_none() {
        fastrand::Rng::with_seed(seed()).shuffle(&mut all);
        all.truncate(2);
    }
    all
}

fn steady(nature: impl Fn(u64) -> Nature) -> Vec<Planned> {
    stream(450, 2 * SECOND, nature)
}

/// The reason and the message.
fn updated(run: &Run) -> String {
    run.service.condition("Updated").map(|it| format!("{}: {}", it.reason, it.message)).unwrap()
}

#[track_caller]
fn runs_one_revision(run: &Run, is_newest: bool, case: &str) {
    let status = run.service.status.as_ref().unwrap();
    let newest: Vec<_> = status.revisions.keys().map(|revision| Some(revision) == status.revision.as_ref()).collect();
    assert_eq!(newest, [is_newest], "{case}: {}", updated(run));
}

#[test]
fn a_bad_release_halts_and_costs_no_event() {
    let always = [Nature::Failing, Nature::Rejected, Nature::Hanging, Nature::Killing].map(Flaw::Always);
    for flaw in always.into_iter().chain([Flaw::OneInTen, Flaw::NoImage]) {
        for (case, scenario) in shapes(&steady(|_| Nature::Good), flaw) {
            let run = run(&scenario, HOUR, &case);
            assert!(
                updated(&run).starts_with("RolloutHalted") && updated(&run).contains(&format!("{flaw:?}")),
                "{case}: {}",
                updated(&run)
            );
            assert_eq!(run.openings, 0, "{case}");
            runs_one_revision(&run, false, &case);
        }
    }
}

#[test]
fn a_halt_ends_with_an_undoing_or_a_fix() {
    for next in [None, Some(Flaw::Harmless)] {
        for (case, mut scenario) in shapes(&steady(|_| Nature::Good), Flaw::Always(Nature::Failing)) {
            scenario.upsets.extend([(3 * MINUTE, Upset::Handover(0)), (4 * MINUTE, Upset::Release(next))]);
            let run = run(&scenario, HOUR, &case);
            assert!(updated(&run).starts_with("Updated"), "{case}: {}", updated(&run));
            runs_one_revision(&run, true, &case);
        }
    }
}

#[test]
fn a_good_release_rolls_out_through_poison_and_flakiness() {
    for (poison, flaky) in [(Nature::Rejected, 0.0), (Nature::Failing, 0.0), (Nature::Good, 0.2)] {
        for (case, mut scenario) in shapes(&steady(|n| if n % 20 == 7 { poison } else { Nature::Good }), Flaw::Harmless)
        {
            scenario.downstream.flaky = Some((0..HOUR, flaky));
            scenario.downstream.seed = scenario.seed;
            let case = format!("{case}, {poison:?}, {flaky}");
            let run = run(&scenario, 3 * HOUR, &case);
            assert!(updated(&run).starts_with("Updated"), "{case}: {}", updated(&run));
            runs_one_revision(&run, true, &case);
        }
    }
}

#[test]
fn a_bad_release_that_has_replaced_idle_pods_halts_when_events_come() {
    let mut events = steady(|_| Nature::Good);
    events[10..].iter_mut().for_each(|event| event.arrives += 20 * MINUTE);
    for (case, scenario) in shapes(&events, Flaw::Always(Nature::Rejected)) {
        let idle = super::run::simulate(&scenario, 15 * MINUTE);
        assert!(updated(&idle).starts_with("OnTrial"), "{case}: {}", updated(&idle));
        runs_one_revision(&idle, true, &case);

        let run = run(&scenario, HOUR, &case);
        assert!(updated(&run).starts_with("RolloutHalted") && run.openings == 0, "{case}: {}", updated(&run));
        runs_one_revision(&run, false, &case);
    }
}

#[test]
fn a_release_in_an_outage_takes_over_only_if_it_starts() {
    for (flaw, reason) in [(Flaw::NoImage, "RolloutHalted"), (Flaw::Harmless, "Updated")] {
        // The circuit opens before the release, or during its trial.
        for outage in [RELEASED / 6..5 * MINUTE, RELEASED..5 * MINUTE] {
            for (case, mut scenario) in shapes(&steady(|_| Nature::Good), flaw) {
                scenario.circuit.failure_threshold = 3;
                scenario.downstream.outages = vec![outage.clone()];
                let run = run(&scenario, 2 * HOUR, &case);
                assert!(updated(&run).starts_with(reason) && run.openings > 0, "{case}: {}", updated(&run));
                runs_one_revision(&run, flaw == Flaw::Harmless, &case);
            }
        }
    }
}
