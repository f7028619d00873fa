//! Lets an edit of a running service take effect, or holds it. Until then every other controller sees the accepted spec.

mod plan;
mod read;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use plan::Destination;

use super::{
    build::{self, access},
    group::resolve,
    shared::{
        caches::Caches,
        credentials::ServiceCredentials,
        key::{GroupKey, Key},
        queue::Outcome,
        queues::Queues,
        writer::Writer,
    },
};
use crate::{
    adapters::kubernetes,
    api::{Accepted, Edit, Held, PartitionedService, Problem, Reason, ServiceStatus, names},
};

/// What Azure has said of a held edit is asked again this often.
const RECHECK: Duration = Duration::from_secs(15);

pub struct Context<'a> {
    pub client: &'a Client,
    pub caches: &'a Caches,
    pub queues: &'a Queues,
    pub credentials: &'a ServiceCredentials,
    /// By service.
    pub inquiries: &'a Mutex<BTreeMap<Key, Inquiry>>,
}

/// What the hubs and the stores have said of one edit.
#[derive(Clone)]
pub struct Inquiry {
    /// The service's uid and the edit's generation.
    subject: (Option<String>, Option<i64>),
    due: Instant,
    /// The inputs that would lose their place.
    found: Result<Vec<Destination>, Problem>,
}

pub async fn reconcile(context: &Context<'_>, key: Key) -> Outcome {
    let service = context.caches.services.get(&key);
    let Some((service, Edit { generation, spec })) = service.as_ref().and_then(|it| Some((it, it.edit()?.clone())))
    else {
        context.inquiries.lock().remove(&key);
        return Ok(None);
    };
    let verdict = match (spec, service.edited()) {
        (Ok(spec), Some(edited)) => objection(context, service, &edited).await?.map_or(Ok(spec), Err),
        (spec, _) => spec.map_err(|why| {
            Reason::InvalidSpec.because(format!("the operator cannot read the edit ({why}); correct it"))
        }),
    };
    let before = service.status.clone().unwrap_or_default();
    let after = match verdict {
        Ok(spec) => ServiceStatus { accepted: Some(Accepted { generation, spec }), held: None, ..before.clone() },
        Err(problem) => ServiceStatus { held: Some(Held { generation, problem }), ..before.clone() },
    };
    if after != before {
        Writer::new(context.client, &context.caches.services).report(service, after).await?;
        // The cache now shows the new spec, so the watch will not see what the service has left.
        context.queues.wake_neighbours(service, context.caches);
    }
    Ok(context.inquiries.lock().get(&key).map(|inquiry| inquiry.due).filter(|due| *due > Instant::now()))
}

async fn objection(
    context: &Context<'_>,
    service: &std::sync::Arc<PartitionedService>,
    edited: &PartitionedService,
) -> Result<Option<Problem>, kubernetes::Error> {
    let (caches, key) = (context.caches, Key::of(&service.metadata));
    if let Some(problem) = resolve::objection(caches, service, edited) {
        return Ok(Some(problem));
    }
    let [account, new_account] = [&**service, edited].map(|it| build::account_name(it, caches.package_of(it).as_ref()));
    let signs_in_anew = plan::signs_in(&edited.spec) && account != new_account;
    if !signs_in_anew && !plan::moves(&service.spec, &edited.spec) {
        return Ok(None);
    }
    let subject = (edited.uid(), edited.metadata.generation);
    let recent =
        context.inquiries.lock().get(&key).filter(|it| it.subject == subject && it.due > Instant::now()).cloned();
    let inquiry = match recent {
        Some(inquiry) => inquiry,
        None => {
            // The group that would make this ServiceAccount has no service yet.
            let own = GroupKey::of_service(edited).shared_name();
            if signs_in_anew && new_account == own.name && caches.accounts.get(&own).is_none() {
                let account = access::account(build::metadata(&own, &[service]));
                Writer::new(context.client, &caches.accounts).create(&account).await?;
            }
            let found = read::places_lost(context.credentials, service, edited).await;
            Inquiry { subject, due: Instant::now() + RECHECK, found }
        }
    };
    context.inquiries.lock().insert(key, inquiry.clone());
    Ok(inquiry.found.map_or_else(Some, |lost| plan::unconfirmed(&lost, service.annotations().get(names::NEW_PLACE))))
}
