//! Sends the notices in each Circuit's outbox. Every channel has its own turn in the queue, so none delays another,
//! or the circuit.

use std::time::{Duration, Instant};

use error::Error;
use kube::{Client, Resource};
use outgoing::Outgoing;
use posts::Post;
use tracing::warn;

use super::{
    settings::Settings,
    shared::{
        caches::Caches,
        events::{Events, News},
        key::Route,
        link::Links,
        queue::Outcome,
        queues::Queues,
    },
};
use crate::api::{Channel, Circuit, CircuitState, Notice, Notices};

mod destination;
mod error;
mod mail;
mod outgoing;
mod posts;
mod webhook;

pub use posts::{Posts, settle};

const DEADLINE: Duration = Duration::from_secs(20);

pub struct Context<'a> {
    pub client: &'a Client,
    pub settings: &'a Settings,
    pub caches: &'a Caches,
    pub queues: &'a Queues,
    pub events: &'a Events,
    pub links: &'a Links,
    pub posts: &'a Posts,
}

pub async fn reconcile(context: &Context<'_>, route: Route) -> Outcome {
    let circuit = context.caches.circuits.get(&route.circuit);
    let outbox = circuit.iter().flat_map(|circuit| &circuit.status).flat_map(|status| &status.outbox);
    let mut waiting = outbox.filter(|notice| notice.pending.contains(&route.channel)).peekable();
    if waiting.peek().is_none() {
        if context.posts.lock().remove(&route).is_some_and(|post| post.has_failed()) {
            context.queues.circuit.wake(route.circuit);
        }
        return Ok(None);
    }
    let post = context.posts.lock().get(&route).cloned().unwrap_or_default();
    let (Some(circuit), Some(notice)) = (&circuit, waiting.find(|notice| notice.transition > post.sent)) else {
        return Ok(None);
    };
    let generation = circuit.metadata.generation;
    if let Some(retry) = post.not_before(generation).filter(|retry| *retry > Instant::now()) {
        return Ok(Some(retry));
    }

    let sent = tokio::time::timeout(DEADLINE, send(context, &route, circuit, notice)).await;
    let post = match sent.unwrap_or_else(|_| Err(Error::Unreachable("no answer in time".to_owned()))) {
        Ok(()) => Post::succeeded(notice.transition),
        Err(error) => {
            warn!("cannot send a notice: {error}");
            post.failed(error.to_string(), generation, Instant::now())
        }
    };
    context.queues.circuit.wake(route.circuit.clone());
    context.posts.lock().insert(route, post);
    Ok(Some(Instant::now()))
}

async fn send(
    context: &Context<'_>,
    Route { circuit: key, channel }: &Route,
    circuit: &Circuit,
    notice: &Notice,
) -> Result<(), Error> {
    let outgoing = async |settings: &Notices| {
        let link = match notice.opening {
            Some(opening) => Some(context.links.link(key, opening, notice.time + settings.link_lifetime.get()).await?),
            None => None,
        };
        Ok::<_, Error>(Outgoing { client: context.client, settings: context.settings, key, circuit, notice, link })
    };
    match (channel, &circuit.spec.notices) {
        (Channel::Event, _) => {
            let (warning, reason) = (notice.state == CircuitState::Open, format!("Circuit{:?}", notice.state));
            let news = News { warning, reason, note: notice.message.clone() };
            Ok(context.events.publish(circuit.object_ref(&()), &news, notice.time).await?)
        }
        (Channel::Webhook, Some(all @ Notices { webhook: Some(to), .. })) => {
            webhook::send(&outgoing(all).await?, to).await
        }
        (Channel::Mail, Some(all @ Notices { mail: Some(to), .. })) => mail::send(&outgoing(all).await?, to).await,
        (Channel::Webhook | Channel::Mail, _) => Ok(()),
    }
}
