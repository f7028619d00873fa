//! Carries out a plan.

use std::collections::BTreeSet;

use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde_json::{Map, Value, json};

use super::{
    context::Context,
    draft::{Draft, Plan},
    observe::Seen,
    plan,
    refusal::Refusals,
    resolve::{self, Member},
    snapshot::Group,
};
use crate::{
    adapters::kubernetes::Error,
    api::{Activation, PackageRollout, PackageRolloutSpec, names},
    operator::{
        build,
        build::{access, budget, network, pod},
        shared::{
            events::News,
            key::{Key, Tag},
            writer::Writer,
        },
    },
};

/// The refusals of a trial's pods go to `of_trial`.
pub async fn apply(
    context: &Context<'_>,
    group: &Group,
    plan: &Plan<'_>,
    of_trial: &mut Refusals,
) -> Result<Refusals, Error> {
    let (mut refusals, activations) =
        (Refusals::default(), Writer::new(context.client, &context.sources.caches.activations));
    for (service, epoch) in &plan.epochs {
        if let Some(survey) = context.sources.surveys.lock().get_mut(&Key::new(&group.key.namespace, service)) {
            survey.highest_epoch = survey.highest_epoch.max(*epoch);
        }
    }
    // All else follows from it, so an operator that takes over goes on from the same step.
    if !refusals.note(store_rollout(context, group).await)? {
        return Ok(refusals);
    }
    let mut created = Vec::new();
    for activation in &plan.create {
        if !refusals.note(activations.create(activation).await.map(|made| created.push(made)))? {
            break;
        }
    }
    let drafts = plan.in_writing_order();
    let updated: Vec<Activation> = drafts.iter().map(|draft| updated(group, draft)).collect();
    let all: Vec<&Activation> = updated.iter().chain(created.iter().map(AsRef::as_ref)).collect();
    // Workers get the right to read a Secret before they are told to.
    companions(context, group, &all, plan.budgeted, &mut refusals).await?;

    // If one of these fails the pass ends.
    for (_, activation) in drafts.iter().zip(&updated).filter(|(draft, new)| *draft.seen.activation != **new) {
        if !refusals.note(activations.replace_spec(activation).await)? {
            return Ok(refusals);
        }
    }
    for (command, epoch) in &plan.held {
        Writer::new(context.client, &context.sources.caches.commands)
            .patch_status(command, json!({"epoch": epoch}))
            .await?;
    }

    for (draft, activation) in drafts.iter().zip(&updated) {
        tend(context, group, draft, activation, if activation.spec.beside { &mut *of_trial } else { &mut refusals })
            .await?;
    }
    for activation in &created {
        start_pod(context, group, activation, if activation.spec.beside { &mut *of_trial } else { &mut refusals })
            .await?;
    }
    Ok(refusals)
}

async fn store_rollout(context: &Context<'_>, group: &Group) -> Result<(), Error> {
    let (rollouts, key) = (Writer::new(context.client, &context.sources.caches.rollouts), group.key.shared_name());
    let Some(spec) = group.rollout.clone() else {
        // A restore brings it back before its services, and it may be all that holds back a bad release.
        let is_restored = group.stored.as_ref().is_some_and(|stored| stored.owner_references().is_empty());
        return if is_restored { Ok(()) } else { rollouts.ensure_absent(&key).await };
    };
    let mut metadata = build::metadata(&key, &group.members.iter().map(|member| &member.service).collect::<Vec<_>>());
    match group.stored.as_deref() {
        Some(stored) if stored.spec == spec && stored.metadata.owner_references == metadata.owner_references => Ok(()),
        Some(stored) => {
            metadata = ObjectMeta { owner_references: metadata.owner_references, ..stored.metadata.clone() };
            rollouts.replace(&PackageRollout { metadata, spec }).await.map(drop)
        }
        // One that cannot be read is made anew.
        None => match context.sources.caches.rollouts.invalid(&key) {
            Some((unreadable, _)) => {
                metadata.resource_version = unreadable.resource_version;
                rollouts.replace(&PackageRollout { metadata, spec }).await.map(drop)
            }
            None => rollouts.create(&PackageRollout { metadata, spec }).await.map(drop),
        },
    }
}

fn updated(group: &Group, draft: &Draft<'_>) -> Activation {
    let mut activation = Activation { spec: draft.spec.clone(), ..(*draft.seen.activation).clone() };
    plan::adopt(group, &mut activation);
    activation
}

async fn start_pod(
    context: &Context<'_>,
    group: &Group,
    activation: &Activation,
    refusals: &mut Refusals,
) -> Result<(), Error> {
    let package = group.rollout.as_ref().and_then(|rollout| rollout.with_revision(&activation.spec.revision));
    let Some(package) = package else { return Ok(()) };
    let pod = pod::pod(activation, package, context.sources.worker);
    refusals.note(Writer::new(context.client, &context.sources.caches.pods).create(&pod).await).map(drop)
}

/// Brings one activation's pod and status into line with its spec.
async fn tend(
    context: &Context<'_>,
    group: &Group,
    draft: &Draft<'_>,
    activation: &Activation,
    refusals: &mut Refusals,
) -> Result<(), Error> {
    let (seen, pods) = (draft.seen, Writer::new(context.client, &context.sources.caches.pods));
    if draft.is_spent() {
        return Writer::new(context.client, &context.sources.caches.activations).delete(activation, None).await;
    }
    match &seen.pod {
        None if draft.spec.retiring => {}
        None => start_pod(context, group, activation, refusals).await?,
        Some(live) if draft.spec.retiring => {
            if live.metadata.deletion_timestamp.is_none() {
                let own = live.spec.as_ref().and_then(|pod| pod.termination_grace_period_seconds).unwrap_or_default();
                let grace = (seen.activation.spec.grace().as_secs() as u32).max(own as u32);
                if refusals.note(pods.delete(live, Some(grace)).await)? {
                    announce_fault(context, group, seen).await;
                }
            }
        }
        Some(live) => {
            let wanted = pod::hosting_labels(&draft.spec);
            let stale = live.labels().keys().filter(|key| names::is_hosting_label(key) && !wanted.contains_key(*key));
            let missing = wanted.iter().filter(|(key, value)| live.labels().get(*key) != Some(value));
            let labels: Map<_, _> = stale
                .map(|key| (key.clone(), Value::Null))
                .chain(missing.map(|(key, value)| (key.clone(), json!(value))))
                .collect();
            if !labels.is_empty() {
                refusals.note(pods.patch(live, json!({"metadata": {"labels": labels}})).await)?;
            }
        }
    }
    let replicas: usize = draft.spec.services.iter().map(|service| service.replicas.len()).sum();
    let (health, status) = (seen.health_word(), activation.status.as_ref());
    if status.is_none_or(|status| status.health != health || status.replicas != Some(replicas as u32)) {
        Writer::new(context.client, &context.sources.caches.activations)
            .patch_status(activation, json!({"health": health, "replicas": replicas}))
            .await?;
    }
    Ok(())
}

async fn announce_fault(context: &Context<'_>, group: &Group, seen: &Seen) {
    let Some(fault) = seen.fault else { return };
    let news =
        News { warning: true, reason: "PodReplaced".to_owned(), note: format!("replacing pod {}: {fault}", seen.name) };
    for member in group.members.iter().filter(|member| seen.activation.spec.service(&member.name).is_some()) {
        context.events.tell(member.service.object_ref(&()), &news).await;
    }
}

async fn companions(
    context: &Context<'_>,
    group: &Group,
    activations: &[&Activation],
    budgeted: usize,
    refusals: &mut Refusals,
) -> Result<(), Error> {
    let key = group.key.shared_name();
    if group.members.is_empty() && activations.is_empty() {
        Writer::new(context.client, &context.sources.caches.bindings).ensure_absent(&key).await?;
        Writer::new(context.client, &context.sources.caches.roles).ensure_absent(&key).await?;
        Writer::new(context.client, &context.sources.caches.accounts).ensure_absent(&key).await?;
        return Writer::new(context.client, &context.sources.caches.budgets).ensure_absent(&key).await;
    }
    let Some(rollout) = &group.rollout else { return Ok(()) };
    let metadata = build::metadata(&key, &group.members.iter().map(|member| &member.service).collect::<Vec<_>>());

    let packages = rollout.trial.iter().map(|trial| &trial.fallback).chain([&rollout.package]);
    let in_use = group.seen.iter().filter_map(|seen| seen.pod.as_ref()?.spec.as_ref()?.service_account_name.clone());
    let accounts: BTreeSet<_> = in_use.chain(packages.map(|package| group.key.account_name(Some(package)))).collect();
    if accounts.contains(&key.name) {
        refusals.note(
            Writer::new(context.client, &context.sources.caches.accounts)
                .ensure(&access::account(metadata.clone()))
                .await,
        )?;
    }
    // A Role of that name which someone else made must not be bound to the workers.
    if refusals.note(
        Writer::new(context.client, &context.sources.caches.roles)
            .ensure(&access::role(metadata.clone(), activations))
            .await,
    )? {
        refusals.note(
            Writer::new(context.client, &context.sources.caches.bindings)
                .ensure(&access::binding(metadata.clone(), accounts))
                .await,
        )?;
    }

    let budgets = Writer::new(context.client, &context.sources.caches.budgets);
    match budget::budget(metadata, &group.key, budgeted) {
        Some(budget) => refusals.note(budgets.ensure(&budget).await)?,
        None => refusals.note(budgets.ensure_absent(&key).await)?,
    };
    Ok(())
}

pub async fn addresses(context: &Context<'_>, group: &Group, member: &Member) -> Result<Refusals, Error> {
    let mut refusals = Refusals::default();
    let package = group.rollout.as_ref().map(PackageRolloutSpec::main);
    if let Some((package, Ok(endpoint))) = package.map(|package| (package, resolve::endpoint(&member.service, package)))
    {
        let wanted = network::addresses(&member.service, package, endpoint.as_ref());
        let names: BTreeSet<_> = wanted.iter().map(ResourceExt::name_any).collect();
        for live in context.sources.caches.addresses.tagged(&Tag::Service(Key::of(&member.service.metadata))) {
            if !names.contains(&live.name_any()) {
                refusals
                    .note(Writer::new(context.client, &context.sources.caches.addresses).delete(&live, None).await)?;
            }
        }
        for address in &wanted {
            refusals.note(Writer::new(context.client, &context.sources.caches.addresses).ensure(address).await)?;
        }
    }
    Ok(refusals)
}
