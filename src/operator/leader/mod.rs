//! Leader election. Each write to the lease names the version that was read, and no clock is compared with another's.
//! `kube-lease-manager` does neither, and its leader works on when it cannot renew.
//!
//! A request that a leader has already sent can still land after its term. So the controllers' replacements name the
//! version or the generation that they replace, and their deletions the uid. Merge patches name none.

#[cfg(test)]
mod tests;

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::ObjectMeta};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::error::Error;
use crate::adapters::kubernetes;

const LEASE: &str = "penstock";
/// Another may take a lease that it has seen unchanged for this long.
const DURATION: Duration = Duration::from_secs(15);
/// A leader works for this long after it began its last renewal, and then stands still until the next.
const TRUSTED: Duration = Duration::from_secs(10);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(5);
/// A renewal that hangs is given up in time for another.
const FIRST_TRY: Duration = Duration::from_secs(4);
/// It does not grow after errors, as the lease would run out during a longer wait.
const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// If the release fails, the lease runs out instead.
const TIME_TO_RELEASE: Duration = Duration::from_secs(3);

/// Whether this operator may act as the leader now.
#[derive(Clone, Default)]
pub struct Trust {
    until: Arc<Mutex<Option<Instant>>>,
}

impl Trust {
    pub fn holds(&self) -> bool {
        self.until.lock().is_some_and(|until| Instant::now() < until)
    }

    fn renew(&self, term: &Term) {
        *self.until.lock() = Some(term.renewed + TRUSTED);
    }

    /// Whatever renews the trust has to run in the same task, before this, as nothing else wakes it.
    async fn allow(&self, work: impl Future<Output = ()>) {
        let mut work = pin!(work);
        poll_fn(|task| if self.holds() { work.as_mut().poll(task) } else { Poll::Pending }).await;
    }
}

/// The lease as this operator last wrote it.
struct Term {
    lease: Lease,
    /// When that write began.
    renewed: Instant,
}

pub struct Candidate<'a> {
    api: Api<Lease>,
    namespace: &'a str,
    identity: &'a str,
    pub trust: Trust,
}

impl<'a> Candidate<'a> {
    pub fn new(client: Client, namespace: &'a str, identity: &'a str) -> Self {
        Self { api: Api::namespaced(client, namespace), namespace, identity, trust: Trust::default() }
    }

    /// Runs `work` once this operator leads, and gives the lease up on shutdown so that a successor need not wait.
    pub async fn while_leading(
        &self,
        shutdown: &CancellationToken,
        work: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let lead = async {
            info!(namespace = self.namespace, lease = LEASE, "waiting to lead");
            let term = self.win().await?;
            info!(identity = self.identity, "leading");
            tokio::select! {
                biased;
                () = self.keep(term) => Err(Error::Deposed),
                () = self.trust.allow(work) => Ok(()),
            }
        };
        let ended = shutdown.run_until_cancelled(lead).await;
        let _ = timeout(TIME_TO_RELEASE, self.release()).await;
        ended.unwrap_or(Ok(()))
    }

    /// Fails if the operator has never had a right to the lease.
    async fn win(&self) -> Result<Term, Error> {
        let (mut version, mut since, mut has_had_access) = (None, Instant::now(), false);
        let mut is_held = false;
        loop {
            let attempt = async {
                let lease = self.read().await?;
                if version != lease.metadata.resource_version {
                    (version, since) = (lease.metadata.resource_version.clone(), Instant::now());
                }
                // The holder of a lease that has been deleted works on, and makes it again.
                if is_stored(&lease) {
                    is_held = holder(&lease).is_some_and(|holder| holder != self.identity);
                }
                if !is_held || since.elapsed() >= DURATION { self.hold(lease).await.map(Some) } else { Ok(None) }
            };
            match attempt.await {
                Ok(Some(term)) => return Ok(term),
                Ok(None) => has_had_access = true,
                Err(error) if error.is_conflict() || error.is_already_there() => has_had_access = true,
                // Later it may be an API server that has restarted, and has yet to read the roles.
                Err(error) if !has_had_access && (error.is_forbidden() || error.is_not_found()) => {
                    return Err(Error::Lease(error));
                }
                Err(error) => {
                    warn!("{error}");
                    // The leader may have been unable to renew for the same reason.
                    since = Instant::now();
                }
            }
            sleep(BETWEEN_TRIES).await;
        }
    }

    /// Renews the lease until it finds that another has had it.
    async fn keep(&self, mut term: Term) {
        loop {
            self.trust.renew(&term);
            sleep_until(term.renewed + BETWEEN_RENEWALS).await;
            term = match timeout(FIRST_TRY, self.hold(term.lease)).await {
                Ok(Ok(term)) => term,
                _ => match self.regain().await {
                    Some(term) => term,
                    None => return,
                },
            };
        }
    }

    /// After a write that failed, or may have, the lease's version is unknown. Gives nothing if another has had it.
    async fn regain(&self) -> Option<Term> {
        loop {
            let result = match self.read().await {
                Ok(lease) if is_stored(&lease) && holder(&lease) != Some(self.identity) => return None,
                Ok(lease) => self.hold(lease).await,
                Err(error) => Err(error),
            };
            match result {
                Ok(term) => return Some(term),
                Err(error) => warn!("{error}"),
            }
            sleep(BETWEEN_TRIES).await;
        }
    }

    async fn release(&self) -> Result<(), kubernetes::Error> {
        let lease = self.read().await?;
        if holder(&lease) != Some(self.identity) {
            return Ok(());
        }
        let lease_transitions = lease.spec.and_then(|spec| spec.lease_transitions);
        self.write(lease.metadata, LeaseSpec { lease_transitions, ..LeaseSpec::default() }).await.map(drop)
    }

    /// Takes or renews it.
    async fn hold(&self, lease: Lease) -> Result<Term, kubernetes::Error> {
        let (renewed, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let is_renewal = holder(&lease) == Some(self.identity);
        let old = lease.spec.unwrap_or_default();
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.to_owned()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            lease_transitions: Some(old.lease_transitions.unwrap_or(0).saturating_add((!is_renewal).into())),
            acquire_time: old.acquire_time.filter(|_| is_renewal).or(Some(now.clone())),
            renew_time: Some(now),
            ..LeaseSpec::default()
        };
        self.write(lease.metadata, spec).await.map(|lease| Term { lease, renewed })
    }

    /// One that does not exist is empty.
    async fn read(&self) -> Result<Lease, kubernetes::Error> {
        let empty =
            Lease { metadata: ObjectMeta { name: Some(LEASE.to_owned()), ..ObjectMeta::default() }, spec: None };
        Ok(kubernetes::call(format!("read Lease {LEASE}"), self.api.get_opt(LEASE)).await?.unwrap_or(empty))
    }

    async fn write(&self, metadata: ObjectMeta, spec: LeaseSpec) -> Result<Lease, kubernetes::Error> {
        let (lease, what) = (Lease { metadata, spec: Some(spec) }, format!("write Lease {LEASE}"));
        match is_stored(&lease) {
            true => kubernetes::call(what, self.api.replace(LEASE, &Default::default(), &lease)).await,
            false => kubernetes::call(what, self.api.create(&Default::default(), &lease)).await,
        }
    }
}

fn is_stored(lease: &Lease) -> bool {
    lease.metadata.resource_version.is_some()
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
