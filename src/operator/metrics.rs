//! The operator's metrics. Only the leader has the caches, so the others give none but `operator_leader`.

use std::sync::Arc;

use kube::ResourceExt;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::{
    lag::Lags,
    leader::Trust,
    shared::{caches::Caches, key::Key, queues::Queues},
};
use crate::{
    api::{CircuitState, Reason},
    worker::metrics::{Counters, gauges, labels},
};

pub struct Context {
    pub trust: Trust,
    pub started: CancellationToken,
    pub caches: Arc<Caches>,
    pub queues: Arc<Queues>,
    pub lags: Arc<Lags>,
}

pub fn collect(context: &Context, registry: &mut Registry) {
    // The caches of a leader that stands still are stale, and would hide its successor's figures from the alerts.
    let leads = context.started.is_cancelled() && context.trust.holds();
    gauges(registry, "operator_leader", "1 on the replica that leads").get_or_create(&Vec::new()).set(leads.into());
    if leads {
        reconciles(context, registry);
        services(context, registry);
        circuits(context, registry);
        lags(context, registry);
    }
}

fn reconciles(context: &Context, registry: &mut Registry) {
    let passes = Counters::default();
    for (controller, tally) in [
        ("group", &context.queues.group.tally),
        ("edit", &context.queues.edit.tally),
        ("circuit", &context.queues.circuit.tally),
        ("package", &context.queues.package.tally),
        ("stray", &context.queues.stray.tally),
        ("invalid", &context.queues.invalid.tally),
        ("survey", &context.queues.survey.tally),
        ("lag", &context.queues.lag.tally),
        ("command", &context.queues.command.tally),
        ("notice", &context.queues.notice.tally),
    ] {
        for (outcome, count) in
            [("success", &tally.successes), ("conflict", &tally.conflicts), ("error", &tally.errors)]
        {
            passes.get_or_create(&labels([("controller", controller), ("outcome", outcome)])).inc_by(count.get());
        }
    }
    registry.register("reconciles", "Passes of the operator's controllers", passes);
}

fn services(context: &Context, registry: &mut Registry) {
    let ready = gauges(registry, "service_ready", "1 if the service is Ready, with the reason either way");
    let replicas = gauges(registry, "replicas", "Replicas that are ready, and that are wanted");
    let held = gauges(registry, "edit_held", "1, with the reason, while the pods keep their last good settings");
    let halted = gauges(registry, "rollout_halted", "1 while the service's roll-out is halted");
    let stored = gauges(registry, "dead_letters_stored", "Dead letters in the store, counted up to 100");
    for service in context.caches.services.all() {
        let (Some(status), Some(condition)) = (&service.status, service.condition("Ready")) else { continue };
        let Key { namespace, name } = &Key::of(&service.metadata);
        let with = |label, value| labels([("namespace", namespace), ("service", name), (label, value)]);
        ready.get_or_create(&with("reason", &condition.reason)).set((condition.status == "True").into());
        let (plain, reason) =
            (labels([("namespace", namespace), ("service", name)]), |type_| Some(&service.condition(type_)?.reason));
        stored.get_or_create(&plain).set(status.dead_letters.into());
        halted.get_or_create(&plain).set((reason("Updated") == Some(&Reason::RolloutHalted.to_string())).into());
        // A service that cannot run at all has the same reason for not being hosted.
        let unresolved =
            service.condition("Resolved").filter(|it| it.status == "False" && Some(&it.reason) != reason("Hosted"));
        if let Some(unresolved) = unresolved {
            held.get_or_create(&with("reason", &unresolved.reason)).set(1);
        }
        for (state, count) in ["ready", "wanted"].into_iter().zip(status.ready.split('/')) {
            replicas.get_or_create(&with("state", state)).set(count.parse().unwrap_or(0));
        }
    }
}

fn circuits(context: &Context, registry: &mut Registry) {
    let states = gauges(registry, "circuit_state", "1 for the state that the circuit is in, and 0 for the others");
    for circuit in context.caches.circuits.all() {
        let (namespace, name) = (circuit.namespace().unwrap_or_default(), circuit.name_any());
        for state in [CircuitState::Closed, CircuitState::Open, CircuitState::HalfOpen] {
            let series = labels([("namespace", &namespace), ("circuit", &name), ("state", &format!("{state:?}"))]);
            states
                .get_or_create(&series)
                .set(circuit.status.as_ref().is_some_and(|status| status.state == state).into());
        }
    }
}

fn lags(context: &Context, registry: &mut Registry) {
    let events = gauges(registry, "lag_events", "Events beyond the checkpoint");
    let seconds = gauges(registry, "lag_seconds", "About how long the oldest of them had waited when measured");
    let headroom = gauges(registry, "retention_headroom_events", "Events that can expire before an unread one does");
    let measured = gauges(registry, "lag_measured_timestamp_seconds", "When the service's lag was last measured");
    let interval = gauges(registry, "lag_poll_interval_seconds", "The usual time between two measurements");
    let expiry = gauges(registry, "retention_expiry_timestamp_seconds", "About when an unread event expires");
    for (Key { namespace, name }, watch) in &*context.lags.lock() {
        let series = labels([("namespace", namespace), ("service", name)]);
        let last = watch.tracker.gauge.measured().unwrap_or(watch.began);
        measured.get_or_create(&series).set(last.as_second());
        interval.get_or_create(&series).set(watch.interval.as_secs().try_into().unwrap_or(i64::MAX));
        if let Some(time) = watch.tracker.gauge.status.expires {
            expiry.get_or_create(&series).set(time.as_second());
        }
        let Some(time) = watch.tracker.gauge.measured() else { continue };
        let at = |input, id| labels([("namespace", namespace), ("service", name), ("input", input), ("partition", id)]);
        for lag in &watch.tracker.gauge.status.hub_partitions {
            events.get_or_create(&at(&lag.place.input, &lag.place.id)).set(lag.events);
            seconds.get_or_create(&at(&lag.place.input, &lag.place.id)).set(lag.seconds(time));
        }
        for standing in &watch.tracker.gauge.standings {
            if let Some(left) = standing.backlog.headroom {
                headroom.get_or_create(&at(&standing.place.input, &standing.place.id)).set(left);
            }
        }
    }
}
