//! The Circuit controller: gathers the workers' reports and applies the rules of [`crate::rules::circuit`].

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use tracing::info;

use super::{
    build, notice,
    shared::{
        key::{Key, Tag},
        queue::Outcome,
    },
    world::World,
};
use crate::{
    api::{Activation, Circuit, CircuitSpec, CircuitState, Conditions, PartitionedService, Reason, names},
    rules::{
        circuit,
        circuit::{Evidence, outbox},
    },
    worker::clock,
};

pub async fn reconcile(world: &World, key: Key) -> Outcome {
    let services = world.services.tagged(&Tag::Circuit(key.clone()));
    let Some(found) = world.circuits.get(&key) else {
        let default_of = |service: &&Arc<PartitionedService>| {
            service.spec.circuit_name.is_none() && service.metadata.deletion_timestamp.is_none()
        };
        if let Some(service) = services.iter().find(default_of).filter(|_| world.circuits.invalid(&key).is_none()) {
            let metadata = build::metadata(&key, &[service]);
            world
                .writer(&world.circuits)
                .create(&Circuit { metadata, spec: CircuitSpec::default(), status: None })
                .await?;
        }
        return Ok(None);
    };

    // A default Circuit goes with its service only while nobody else has a stake in it.
    let is_default = found.labels().get(names::MANAGED_BY).is_some_and(|manager| manager == names::MANAGER);
    let adopted = found.metadata.generation > Some(1) || services.iter().any(|service| service.name_any() != key.name);
    if is_default && adopted {
        let patch = serde_json::json!({"metadata": {"ownerReferences": null, "labels": {names::MANAGED_BY: null}}});
        return world.writer(&world.circuits).patch(&found, patch).await.map(|_| None);
    }

    let hosts = |service: &Arc<PartitionedService>| world.activations.tagged(&Tag::Service(Key::of(&service.metadata)));
    let hosts: Vec<_> = services.iter().map(hosts).collect();
    let evidence: Vec<_> =
        services.iter().zip(&hosts).map(|(service, hosts)| evidence(world, service, hosts)).collect();
    let (before, now) = (found.status.clone().unwrap_or_default(), Timestamp::now());
    let mut status = circuit::step(&found.spec, &before, &evidence, now);
    let failure = notice::settle(world, &key, &mut status);
    outbox::post(&found.spec, &before, &mut status, now);
    let conditions = Conditions { previous: &before.conditions, generation: found.metadata.generation, now };
    let closed = status.state == CircuitState::Closed;
    status.conditions = vec![
        conditions.make("Closed", closed, format!("{:?}", status.reason), &status.message),
        conditions.unless("Notified", failure.as_ref()),
    ];

    if status != before {
        world
            .writer(&world.circuits)
            .replace_status(&Circuit { status: Some(status.clone()), ..(*found).clone() })
            .await?;
        if status.transition != before.transition {
            info!(reason = ?status.reason, "the circuit is {:?}: {}", status.state, status.message);
        }
    }
    Ok(circuit::next_wake(&found.spec, &status, &evidence).map(clock::instant))
}

fn evidence<'a>(world: &World, service: &'a PartitionedService, hosts: &'a [Arc<Activation>]) -> Evidence<'a> {
    let name = service.metadata.name.as_deref().unwrap_or_default();
    let package = world.packages.get(&Key::of(&service.metadata).beside(&service.spec.package_name));
    let hub_partitions = service.known_inputs().iter().map(|input| input.hub_partitions.len()).sum();
    let report =
        |host: &'a Arc<Activation>| Some((host.metadata.name.as_deref()?, host.report_on(name)?.calls.as_ref()?));
    let by_the_circuit = [Reason::CircuitOpen, Reason::CircuitHalfOpen].map(|reason| reason.to_string());
    let obstacle = service.condition("Ready").filter(|it| it.status == "False" && !by_the_circuit.contains(&it.reason));
    Evidence {
        service: name,
        call_timeout: service.spec.delivery.timeout.get(),
        obstacle: obstacle.map(|ready| format!("{}: {}", ready.reason, ready.message)),
        hub_partitions: if service.is_stopped() { 0 } else { hub_partitions },
        revision: package.map(|package| package.spec.revision()).unwrap_or_default(),
        reports: hosts.iter().filter_map(report).collect(),
    }
}
