//! Leader election. Each write to the lease names the version that was read, and no clock is compared with another's.
//! `kube-lease-manager` does neither, and its leader works on when it cannot renew.
//!
//! A request that a leader has already sent can still land after its term. So the controllers' replacements name the
//! version or the generation that they replace, and their deletions the uid. Merge patches name none.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::ObjectMeta};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{error::Error, settings::Settings};
use crate::adapters::kubernetes;

const LEASE: &str = "penstock";
/// Another may take a lease that it has seen unchanged for this long.
const DURATION: Duration = Duration::from_secs(15);
/// A leader works for this long after it began its last renewal, and then stands still until the next.
const TRUSTED: Duration = Duration::from_secs(10);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(5);
/// It does not grow after errors, as the lease would run out during a longer wait.
const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// If the release fails, the lease runs out instead.
const TIME_TO_RELEASE: Duration = Duration::from_secs(3);

/// Runs `work` once this operator leads, and gives the lease up on shutdown so that a successor need not wait.
pub async fn while_leading(
    client: Client,
    settings: &Settings,
    shutdown: &CancellationToken,
    work: impl Future<Output = ()>,
) -> Result<(), Error> {
    let candidate = Candidate { api: Api::namespaced(client, &settings.namespace), identity: &settings.identity };
    let term = async {
        info!(namespace = settings.namespace, lease = LEASE, "waiting to lead");
        let renewed = Mutex::new(candidate.win().await?);
        info!(identity = settings.identity, "leading");
        tokio::select! {
            biased;
            () = candidate.keep(&renewed) => Err(Error::Deposed),
            () = while_trusted(&renewed, work) => Ok(()),
        }
    };
    let ended = shutdown.run_until_cancelled(term).await;
    let _ = timeout(TIME_TO_RELEASE, candidate.release()).await;
    ended.unwrap_or(Ok(()))
}

/// Whatever sets `renewed` has to run in the same task, before this, as nothing else wakes it.
async fn while_trusted(renewed: &Mutex<Instant>, work: impl Future<Output = ()>) {
    let mut work = pin!(work);
    poll_fn(|task| {
        let is_trusted = renewed.lock().elapsed() < TRUSTED;
        if is_trusted { work.as_mut().poll(task) } else { Poll::Pending }
    })
    .await;
}

struct Candidate<'a> {
    api: Api<Lease>,
    identity: &'a str,
}

impl Candidate<'_> {
    /// Returns when the write began that took the lease. Fails if the operator has never had a right to it.
    async fn win(&self) -> Result<Instant, Error> {
        let (mut version, mut since, mut has_had_access) = (None, Instant::now(), false);
        loop {
            let attempt = async {
                let lease = self.read().await?;
                if version != lease.metadata.resource_version {
                    (version, since) = (lease.metadata.resource_version.clone(), Instant::now());
                }
                let is_free =
                    holder(&lease).is_none_or(|holder| holder == self.identity) || since.elapsed() >= DURATION;
                if is_free { self.hold(lease).await.map(Some) } else { Ok(None) }
            };
            match attempt.await {
                Ok(Some(time)) => return Ok(time),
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
    async fn keep(&self, renewed: &Mutex<Instant>) {
        let mut wait = BETWEEN_RENEWALS;
        loop {
            sleep(wait).await;
            let result = match self.read().await {
                Ok(lease) if is_stored(&lease) && holder(&lease) != Some(self.identity) => return,
                Ok(lease) => self.hold(lease).await,
                Err(error) => Err(error),
            };
            wait = match result {
                Ok(time) => {
                    *renewed.lock() = time;
                    BETWEEN_RENEWALS
                }
                Err(error) => {
                    warn!("{error}");
                    BETWEEN_TRIES
                }
            };
        }
    }

    async fn release(&self) -> Result<(), kubernetes::Error> {
        let lease = self.read().await?;
        if holder(&lease) != Some(self.identity) {
            return Ok(());
        }
        let lease_transitions = lease.spec.and_then(|spec| spec.lease_transitions);
        self.write(lease.metadata, LeaseSpec { lease_transitions, ..LeaseSpec::default() }).await
    }

    /// Takes or renews it, and returns when that began.
    async fn hold(&self, lease: Lease) -> Result<Instant, kubernetes::Error> {
        let (began, now) = (Instant::now(), MicroTime(Timestamp::now()));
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
        self.write(lease.metadata, spec).await.map(|()| began)
    }

    /// One that does not exist is empty.
    async fn read(&self) -> Result<Lease, kubernetes::Error> {
        let empty =
            Lease { metadata: ObjectMeta { name: Some(LEASE.to_owned()), ..ObjectMeta::default() }, spec: None };
        Ok(kubernetes::call(format!("read Lease {LEASE}"), self.api.get_opt(LEASE)).await?.unwrap_or(empty))
    }

    async fn write(&self, metadata: ObjectMeta, spec: LeaseSpec) -> Result<(), kubernetes::Error> {
        let (lease, what) = (Lease { metadata, spec: Some(spec) }, format!("write Lease {LEASE}"));
        match is_stored(&lease) {
            true => kubernetes::call(what, self.api.replace(LEASE, &Default::default(), &lease)).await.map(drop),
            false => kubernetes::call(what, self.api.create(&Default::default(), &lease)).await.map(drop),
        }
    }
}

fn is_stored(lease: &Lease) -> bool {
    lease.metadata.resource_version.is_some()
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_stands_still_from_ten_seconds_after_a_renewal_until_the_next() {
        let (start, mut seconds) = (Instant::now(), Vec::new());
        let renewed = Mutex::new(start);
        let renewing = async {
            sleep(Duration::from_secs(30)).await;
            *renewed.lock() = Instant::now();
        };
        let work = async {
            for _ in 0..4 {
                sleep(Duration::from_secs(4)).await;
                seconds.push(start.elapsed().as_secs());
            }
        };
        tokio::join!(biased; renewing, while_trusted(&renewed, work));
        assert_eq!(seconds, [4, 8, 30, 34]);
    }
}
