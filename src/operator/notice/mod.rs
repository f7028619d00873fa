//! Sends the notices in each Circuit's outbox. Every channel has its own turn in the queue, so none delays another,
//! or the circuit.

mod destination;
mod mail;
mod webhook;

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Resource};
use tracing::warn;

use super::{
    shared::{events, events::News, key::Key, queue::Outcome},
    web,
    world::World,
};
use crate::{
    adapters::kubernetes,
    api::{Channel, Circuit, CircuitState, CircuitStatus, Notice, Notices, Problem, Reason},
};

const DEADLINE: Duration = Duration::from_secs(20);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub circuit: Key,
    pub channel: Channel,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.circuit, self.channel)
    }
}

/// How sending on one route has gone.
#[derive(Clone, Default)]
pub struct Post {
    /// The last transition that was sent.
    sent: i64,
    failure: Option<Failure>,
}

#[derive(Clone)]
struct Failure {
    why: String,
    count: u32,
    retry: Instant,
    /// An edit of the Circuit ends the wait.
    generation: Option<i64>,
}

/// None of these holds a secret, a URL or text from the other side.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] kubernetes::Error),
    #[error("Secret {0} has no key {1}; add it")]
    NoKey(String, String),
    #[error("{0} is malformed; correct it")]
    Malformed(String),
    #[error("its host cannot be resolved; check the name")]
    Unresolved,
    #[error("its host has a link-local or metadata address, which Penstock never calls; name another")]
    Forbidden,
    #[error("the server answers {0}; check the settings and the credentials")]
    Answer(String),
    #[error("the server cannot be reached ({0}); check the address and the network")]
    Unreachable(String),
}

/// What a webhook or a mail is made from.
struct Letter<'a> {
    world: &'a World,
    key: &'a Key,
    circuit: &'a Circuit,
    notice: &'a Notice,
    link: Option<url::Url>,
}

impl Letter<'_> {
    async fn secret(&self, name: &str) -> Result<BTreeMap<String, String>, Error> {
        let api: Api<Secret> = Api::namespaced(self.world.client.clone(), &self.key.namespace);
        let data = kubernetes::call(format!("read Secret {name}"), api.get(name)).await?.data.unwrap_or_default();
        Ok(data.into_iter().map(|(key, value)| (key, crate::api::text::decode(&value.0).trim().to_owned())).collect())
    }

    async fn secret_key(&self, name: &str, key: &str) -> Result<String, Error> {
        self.secret(name).await?.remove(key).ok_or_else(|| Error::NoKey(name.to_owned(), key.to_owned()))
    }
}

/// Takes what has been sent out of the outbox, and says what cannot be.
pub fn settle(world: &World, circuit: &Key, status: &mut CircuitStatus) -> Option<Problem> {
    let (posts, mut problem) = (world.posts.lock(), None);
    for channel in Channel::ALL {
        let Some(post) = posts.get(&Route { circuit: circuit.clone(), channel }) else { continue };
        let sent = status.outbox.iter_mut().filter(|notice| notice.transition <= post.sent);
        sent.for_each(|notice| notice.pending.retain(|pending| *pending != channel));
        let failed = |failure: &Failure| Reason::NoticeFailed.because(format!("{channel:?}: {}", failure.why));
        problem = problem.or(post.failure.as_ref().map(failed));
    }
    problem
}

pub async fn reconcile(world: &World, route: Route) -> Outcome {
    let circuit = world.circuits.get(&route.circuit);
    let outbox = circuit.iter().flat_map(|circuit| &circuit.status).flat_map(|status| &status.outbox);
    let mut waiting = outbox.filter(|notice| notice.pending.contains(&route.channel)).peekable();
    if waiting.peek().is_none() {
        if world.posts.lock().remove(&route).is_some_and(|post| post.failure.is_some()) {
            world.circuit_queue.wake(route.circuit);
        }
        return Ok(None);
    }
    let mut post = world.posts.lock().get(&route).cloned().unwrap_or_default();
    let (Some(circuit), Some(notice)) = (&circuit, waiting.find(|notice| notice.transition > post.sent)) else {
        return Ok(None);
    };
    let generation = circuit.metadata.generation;
    if let Some(failure) = post.failure.as_ref().filter(|f| f.generation == generation && f.retry > Instant::now()) {
        return Ok(Some(failure.retry));
    }

    let sent = tokio::time::timeout(DEADLINE, send(world, &route, circuit, notice)).await;
    match sent.unwrap_or_else(|_| Err(Error::Unreachable("no answer in time".to_owned()))) {
        Ok(()) => post = Post { sent: notice.transition, failure: None },
        Err(error) => {
            warn!("cannot send a notice: {error}");
            let count = post.failure.map_or(0, |failure| failure.count + 1).min(6);
            let retry = Instant::now() + Duration::from_secs(1 << count).min(LONGEST_RETRY);
            post.failure = Some(Failure { why: error.to_string(), count, retry, generation });
        }
    }
    world.circuit_queue.wake(route.circuit.clone());
    world.posts.lock().insert(route, post);
    Ok(Some(Instant::now()))
}

async fn send(
    world: &World,
    Route { circuit: key, channel }: &Route,
    circuit: &Circuit,
    notice: &Notice,
) -> Result<(), Error> {
    let letter = async |settings: &Notices| {
        let link = match notice.opening {
            Some(opening) => Some(web::link(world, key, opening, notice.time + settings.link_lifetime.get()).await?),
            None => None,
        };
        Ok::<_, Error>(Letter { world, key, circuit, notice, link })
    };
    match (channel, &circuit.spec.notices) {
        (Channel::Event, _) => {
            let (warning, reason) = (notice.state == CircuitState::Open, format!("Circuit{:?}", notice.state));
            let news = News { warning, reason, note: notice.message.clone() };
            Ok(events::publish(world, circuit.object_ref(&()), &news, notice.time).await?)
        }
        (Channel::Webhook, Some(all @ Notices { webhook: Some(to), .. })) => {
            webhook::send(&letter(all).await?, to).await
        }
        (Channel::Mail, Some(all @ Notices { mail: Some(to), .. })) => mail::send(&letter(all).await?, to).await,
        (Channel::Webhook | Channel::Mail, _) => Ok(()),
    }
}

fn unreachable(error: &dyn std::error::Error) -> Error {
    Error::Unreachable(crate::api::root_cause(error))
}
