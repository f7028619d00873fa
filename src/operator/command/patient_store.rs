//! A store for commands. A worker tries for ever, but a command is answered once, and should not fail for one lost request.

use async_trait::async_trait;

use crate::{
    api::{Problem, Reason},
    rules::{
        retry::Backoff,
        stored::{Blob, Metadata},
    },
    worker::ports::{Page, Precondition, Store},
};

/// The command line waits for three that time out.
const TRIES: u32 = 3;

pub struct PatientStore<'a>(pub &'a dyn Store);

async fn patiently<T, F: Future<Output = Result<T, Problem>>>(mut call: impl FnMut() -> F) -> Result<T, Problem> {
    for earlier in 0..TRIES - 1 {
        match call().await {
            Err(problem) if problem.reason == Reason::StoreUnreachable => {
                tokio::time::sleep(Backoff::USUAL.wait(earlier)).await;
            }
            result => return result,
        }
    }
    call().await
}

/// A write that had taken effect is a conflict the second time, which every writer expects.
#[async_trait]
impl Store for PatientStore<'_> {
    async fn get(&self, name: &str, max_size: u64) -> Result<Option<Blob>, Problem> {
        patiently(|| self.0.get(name, max_size)).await
    }

    async fn put(
        &self,
        name: &str,
        metadata: &Metadata,
        body: &str,
        precondition: &Precondition,
    ) -> Result<Option<String>, Problem> {
        patiently(|| self.0.put(name, metadata, body, precondition)).await
    }

    async fn set_metadata(&self, name: &str, metadata: &Metadata, version: &str) -> Result<Option<String>, Problem> {
        patiently(|| self.0.set_metadata(name, metadata, version)).await
    }

    async fn delete(&self, name: &str) -> Result<bool, Problem> {
        let mut tries = 0;
        let was_there = patiently(|| {
            tries += 1;
            self.0.delete(name)
        });
        // An earlier try may have deleted it.
        Ok(was_there.await? || tries > 1)
    }

    async fn list(&self, prefix: &str, limit: u32, from: Option<&str>) -> Result<Page, Problem> {
        patiently(|| self.0.list(prefix, limit, from)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn lost_requests_are_made_again_and_refusals_are_not() {
        for (reason, failures, expected) in [
            (Reason::StoreUnreachable, 2, (true, 3)),
            (Reason::StoreUnreachable, 9, (false, 3)),
            (Reason::StoreUnauthorized, 1, (false, 1)),
        ] {
            let mut calls = 0;
            let result = patiently(|| {
                calls += 1;
                std::future::ready(if calls > failures { Ok(()) } else { Err(reason.because("no")) })
            });
            assert_eq!((result.await.is_ok(), calls), expected);
        }
    }
}
