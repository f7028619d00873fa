//! Workload identity: a ServiceAccount's token, exchanged at Microsoft Entra. No other source of tokens is ever tried.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use azure_core::{
    cloud::CustomConfiguration,
    credentials::{AccessToken, TokenCredential, TokenRequestOptions},
    http::{ClientMethodOptions, ClientOptions, RetryOptions},
};
use azure_identity::{ClientAssertion, ClientAssertionCredential, ClientAssertionCredentialOptions};
use futures::future::BoxFuture;
use tracing::warn;

use crate::api::{Problem, Reason, WorkloadIdentity, one_line, root_cause};

pub(super) const HUBS: &str = "https://eventhubs.azure.net/.default";
pub(super) const STORAGE: &str = "https://storage.azure.com/.default";
/// Well within that of the blob call which may be waiting for it.
const DEADLINE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(30);

/// Gives the ServiceAccount's token as it is now.
pub type Assertion = Arc<dyn Fn() -> BoxFuture<'static, Result<String, Problem>> + Send + Sync>;

/// It keeps its tokens itself. The SDK's cache renews later than the hub's client asks, which then stops asking.
pub struct Identity {
    spec: WorkloadIdentity,
    assertion: Assertion,
    /// By scope, with the time from which a new one is tried for.
    tokens: tokio::sync::Mutex<BTreeMap<&'static str, (AccessToken, SystemTime)>>,
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}

pub(super) fn time_left(token: &AccessToken) -> Duration {
    SystemTime::from(token.expires_on).duration_since(SystemTime::now()).unwrap_or_default()
}

impl Identity {
    pub fn new(spec: &WorkloadIdentity, assertion: Assertion) -> Self {
        Self { spec: spec.clone(), assertion, tokens: tokio::sync::Mutex::default() }
    }

    /// A token is renewed at half its life, and serves out the rest if that fails.
    pub(super) async fn token(&self, scope: &'static str) -> Result<AccessToken, Problem> {
        let mut tokens = self.tokens.lock().await;
        if let Some((token, _)) = tokens.get(scope).filter(|(_, renewal)| SystemTime::now() < *renewal) {
            return Ok(token.clone());
        }
        // The caller may give up meanwhile, and the next one must not wait again.
        if let Some((old, renewal)) = tokens.get_mut(scope) {
            *renewal = SystemTime::now() + RETRY.min(time_left(old) / 2);
        }
        let (token, rest) = match (self.exchange(scope).await, tokens.remove(scope)) {
            (Ok(new), _) => (new, Duration::MAX),
            (Err(problem), Some((old, _))) if time_left(&old) > Duration::from_secs(1) => {
                warn!("{problem}; the last token still serves");
                (old, RETRY)
            }
            (Err(problem), _) => return Err(problem),
        };
        tokens.insert(scope, (token.clone(), SystemTime::now() + rest.min(time_left(&token) / 2)));
        Ok(token)
    }

    async fn exchange(&self, scope: &str) -> Result<AccessToken, Problem> {
        let (WorkloadIdentity { client_id, tenant_id, authority_host }, proof) =
            (&self.spec, Proof((self.assertion)().await?));
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host.clone_from(authority_host);
        let client_options = ClientOptions {
            cloud: Some(Arc::new(cloud.into())),
            retry: RetryOptions::none(),
            ..ClientOptions::default()
        };
        let options = Some(ClientAssertionCredentialOptions { client_options });
        let ask = async {
            ClientAssertionCredential::new(tenant_id.clone(), client_id.clone(), proof, options)?
                .get_token(&[scope], None)
                .await
        };
        let why = match tokio::time::timeout(DEADLINE, ask).await {
            Ok(Ok(token)) => return Ok(token),
            // What follows differs on each try.
            Ok(Err(error)) => one_line(root_cause(&error).split("Trace ID").next().unwrap_or_default()),
            Err(_) => "no answer in time".to_owned(),
        };
        Err(Reason::IdentityFailed.because(format!(
            "{authority_host} gives no token for client {client_id} ({why}); check the ids, the federated credential and the network"
        )))
    }
}

struct Proof(String);

impl fmt::Debug for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Proof")
    }
}

#[async_trait]
impl ClientAssertion for Proof {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.clone())
    }
}

/// One token for one connection to a hub, which is replaced before the token expires.
#[derive(Debug)]
pub(super) struct Fixed(pub AccessToken);

#[async_trait]
impl TokenCredential for Fixed {
    async fn get_token(&self, _: &[&str], _: Option<TokenRequestOptions<'_>>) -> azure_core::Result<AccessToken> {
        Ok(self.0.clone())
    }
}

/// For the blob client.
#[async_trait]
impl azure_core_legacy::auth::TokenCredential for Identity {
    async fn get_token(&self, _: &[&str]) -> azure_core_legacy::Result<azure_core_legacy::auth::AccessToken> {
        use azure_core_legacy::error::{Error, ErrorKind};
        let token = self.token(STORAGE).await.map_err(|problem| Error::new(ErrorKind::Credential, problem))?;
        Ok(azure_core_legacy::auth::AccessToken::new(token.token.secret().to_owned(), token.expires_on))
    }

    async fn clear_cache(&self) -> azure_core_legacy::Result<()> {
        self.tokens.lock().await.clear();
        Ok(())
    }
}
