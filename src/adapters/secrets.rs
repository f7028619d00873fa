//! The Secrets of one namespace. They are read again for each use, so that a rotated key is picked up.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::{Problem, Reason, SecretRef};

const DEADLINE: Duration = Duration::from_secs(3);
/// Uses that come during a request or this soon after it, as many services' polls do, share its answer. So a slow API
/// server gets fewer requests, not more.
const FRESH: Duration = Duration::from_secs(1);

pub struct Secrets {
    api: Api<Secret>,
    /// Each is locked while it is read again.
    answers: Mutex<BTreeMap<SecretRef, Arc<tokio::sync::Mutex<Option<Answer>>>>>,
}

struct Answer {
    came: Instant,
    value: Result<String, Problem>,
}

impl Secrets {
    pub fn of(client: &Client, namespace: &str) -> Arc<Self> {
        Arc::new(Self { api: Api::namespaced(client.clone(), namespace), answers: Mutex::default() })
    }

    /// While the API server is away the last value serves, however old.
    pub async fn value(&self, reference: &SecretRef) -> Result<String, Problem> {
        let answer = self.answers.lock().entry(reference.clone()).or_default().clone();
        let mut last = answer.lock().await;
        if let Some(last) = last.as_ref().filter(|last| last.came.elapsed() < FRESH) {
            return last.value.clone();
        }
        let value = match (self.read(reference).await, last.take()) {
            (Err(problem), Some(last)) if problem.reason == Reason::SecretUnreadable => last.value.or(Err(problem)),
            (value, _) => value,
        };
        *last = Some(Answer { came: Instant::now(), value: value.clone() });
        value
    }

    async fn read(&self, reference: &SecretRef) -> Result<String, Problem> {
        let SecretRef { name, key } = reference;
        let no_key = || Reason::SecretNotFound.because(format!("Secret {name} has no key {key}; add it"));
        let why = match tokio::time::timeout(DEADLINE, self.api.get_opt(name)).await {
            Ok(Ok(secret)) => {
                let data = secret.ok_or_else(|| absent(reference))?.data;
                let bytes = data.and_then(|mut data| data.remove(key)).ok_or_else(no_key)?.0;
                return Ok(crate::api::text::decode(&bytes).into_owned());
            }
            Ok(Err(kube::Error::Api(status))) => status.reason,
            Ok(Err(_)) | Err(_) => "the API server does not answer".to_owned(),
        };
        Err(Reason::SecretUnreadable.because(format!("cannot read Secret {name} ({why}); it is tried again")))
    }
}

pub(super) fn absent(SecretRef { name, .. }: &SecretRef) -> Problem {
    Reason::SecretNotFound.because(format!("Secret {name} does not exist; create it"))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use axum::{Json, Router};
    use base64::prelude::*;
    use futures::future::join_all;
    use serde_json::json;
    use tokio::time::sleep;

    use super::*;

    /// The API server takes so many seconds over each request, and gives the request's number as the value.
    fn behind(seconds: &'static [u64]) -> Arc<Secrets> {
        let requests = Arc::new(AtomicUsize::new(0));
        let answer = move || async move {
            let number = requests.fetch_add(1, Ordering::Relaxed);
            sleep(Duration::from_secs(seconds[number])).await;
            Json(json!({"data": {"key": BASE64_STANDARD.encode(number.to_string())}}))
        };
        Secrets::of(&Client::new(Router::new().fallback(answer), "shop"), "shop")
    }

    async fn value(secrets: &Secrets) -> Result<String, Reason> {
        let reference = SecretRef { name: "azure".to_owned(), key: "key".to_owned() };
        secrets.value(&reference).await.map_err(|problem| problem.reason)
    }

    #[tokio::test(start_paused = true)]
    async fn uses_share_one_slow_request_and_a_later_use_sees_a_new_key() {
        let secrets = behind(&[2; 50]);
        assert_eq!(join_all((0..40).map(|_| value(&secrets))).await, vec![Ok("0".to_owned()); 40]);
        assert_eq!(value(&secrets).await.unwrap(), "0");
        sleep(FRESH).await;
        assert_eq!(value(&secrets).await.unwrap(), "1");
    }

    #[tokio::test(start_paused = true)]
    async fn without_an_answer_all_wait_one_deadline_and_get_the_last_value() {
        let secrets = behind(&[60, 0, 60, 60]);
        assert_eq!(value(&secrets).await, Err(Reason::SecretUnreadable));
        for wait in [Duration::ZERO, DEADLINE, DEADLINE] {
            sleep(FRESH).await;
            let start = Instant::now();
            assert_eq!(join_all((0..40).map(|_| value(&secrets))).await, vec![Ok("1".to_owned()); 40]);
            assert_eq!(start.elapsed(), wait);
        }
    }
}
