//! From what a spec says of credentials to hubs and stores.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use futures::FutureExt;
use k8s_openapi::api::{authentication::v1::TokenRequest, core::v1::ServiceAccount};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;

use super::{
    azure::{Assertion, Container, HubAccess, Identity, Pool, StorageAccess},
    kubernetes,
    secrets::{self, Secrets},
};
use crate::api::{FEDERATION_AUDIENCE, HubConnection, Problem, Reason, SecretRef, StorageAccount, WorkloadIdentity};

/// Names a file with a ServiceAccount's token, as in a worker's pod.
pub const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";

#[derive(Default)]
pub struct Credentials {
    given: BTreeMap<SecretRef, String>,
    /// For the rest.
    secrets: Option<Arc<Secrets>>,
    /// Where no value is given for a storage account, a folder below this one stands in.
    folder: Option<PathBuf>,
    assertion: Option<Assertion>,
    identities: Mutex<BTreeMap<WorkloadIdentity, Arc<Identity>>>,
    /// By name. Making one costs more than a request: the SDK sets up an HTTP client of its own before it takes ours.
    containers: Mutex<BTreeMap<String, (StorageAccess, Container)>>,
    pub(super) pool: Option<Arc<Pool>>,
}

impl Credentials {
    pub fn given(values: BTreeMap<SecretRef, String>) -> Self {
        Self { given: values, ..Self::default() }
    }

    pub fn or_folder(self, folder: PathBuf) -> Self {
        Self { folder: Some(folder), ..self }
    }

    pub fn or_secrets(self, secrets: Arc<Secrets>) -> Self {
        Self { secrets: Some(secrets), ..self }
    }

    /// For one who polls hubs, and follows none.
    pub fn pooling(self, pool: Arc<Pool>) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Signs in with the token that [`TOKEN_FILE`] names, if it is set.
    pub fn or_token_file(self) -> Self {
        let from_file =
            |path: PathBuf| -> Assertion { Arc::new(move || std::future::ready(read_token(&path)).boxed()) };
        Self { assertion: self.assertion.or_else(|| Some(from_file(std::env::var_os(TOKEN_FILE)?.into()))), ..self }
    }

    /// Signs in with a token that the API server makes for the ServiceAccount.
    pub fn or_account(self, client: &Client, namespace: &str, account: String) -> Self {
        let api: Api<ServiceAccount> = Api::namespaced(client.clone(), namespace);
        let requested: Assertion = Arc::new(move || request_token(api.clone(), account.clone()).boxed());
        Self { assertion: self.assertion.or(Some(requested)), ..self }
    }

    pub async fn hub(&self, name: &str, hub: &HubConnection) -> Result<HubAccess, Problem> {
        let access = match &hub.connection_secret_ref {
            Some(reference) => HubAccess::parse(&self.value(reference).await?)
                .and_then(|access| access.check_hub(name).map(|()| access))
                .map_err(|error| within(error, reference))?,
            None => {
                let (namespace, identity) = self.identity(&hub.namespace, &hub.workload_identity)?;
                HubAccess::as_identity(namespace, identity)
            }
        };
        Ok(access.routed(hub))
    }

    /// The folder that stands in for the account, if one does.
    pub fn folder_for(&self, account: &StorageAccount) -> Option<&PathBuf> {
        let reference = account.connection_secret_ref.as_ref()?;
        self.folder.as_ref().filter(|_| !self.given.contains_key(reference))
    }

    pub async fn container(&self, account: &StorageAccount, name: &str) -> Result<Container, Problem> {
        let Some(reference) = &account.connection_secret_ref else {
            let (url, identity) = self.identity(&account.account_url, &account.workload_identity)?;
            return self.kept_container(StorageAccess::as_identity(url, identity)?, name);
        };
        let access = StorageAccess::parse(&self.value(reference).await?);
        access.and_then(|access| self.kept_container(access, name)).map_err(|error| within(error, reference))
    }

    fn kept_container(&self, access: StorageAccess, name: &str) -> Result<Container, Problem> {
        let mut all = self.containers.lock();
        if let Some((_, kept)) = all.get(name).filter(|(known, _)| *known == access) {
            return Ok(kept.clone());
        }
        let new = Container::new(&access, name)?;
        all.insert(name.to_owned(), (access, new.clone()));
        Ok(new)
    }

    fn identity<'a>(
        &self,
        address: &'a Option<String>,
        spec: &Option<WorkloadIdentity>,
    ) -> Result<(&'a str, Arc<Identity>), Problem> {
        let (address, spec) = address
            .as_ref()
            .zip(spec.as_ref())
            .ok_or_else(|| Reason::InvalidSpec.because("write connectionSecretRef or workloadIdentity"))?;
        let assertion = self.assertion.clone().ok_or_else(|| {
            Reason::IdentityFailed.because(format!(
                "workloadIdentity needs a ServiceAccount's token; set {TOKEN_FILE} to a file that has one"
            ))
        })?;
        let mut known = self.identities.lock();
        Ok((address, known.entry(spec.clone()).or_insert_with(|| Arc::new(Identity::new(spec, assertion))).clone()))
    }

    async fn value(&self, reference: &SecretRef) -> Result<String, Problem> {
        match self.given.get(reference) {
            Some(value) => Ok(value.clone()),
            None => self.secrets.as_ref().ok_or_else(|| secrets::absent(reference))?.value(reference).await,
        }
    }
}

fn within(problem: Problem, SecretRef { name, key }: &SecretRef) -> Problem {
    problem.within(format!("Secret {name}, key {key}"))
}

fn read_token(path: &std::path::Path) -> Result<String, Problem> {
    let bytes = std::fs::read(path).map_err(|error| {
        Reason::IdentityFailed.because(format!("cannot read {} ({error}); check {TOKEN_FILE}", path.display()))
    })?;
    Ok(crate::api::text::decode(&bytes).trim().to_owned())
}

async fn request_token(api: Api<ServiceAccount>, account: String) -> Result<String, Problem> {
    let spec = serde_json::json!({"spec": {"audiences": [FEDERATION_AUDIENCE], "expirationSeconds": 600}});
    let (request, params): (TokenRequest, _) =
        (serde_json::from_value(spec).unwrap_or_default(), PostParams::default());
    let what = format!("get a token of ServiceAccount {account}");
    match kubernetes::call(what, api.create_token_request(&account, &params, &request)).await {
        Ok(answer) => Ok(serde_json::json!(answer.status)["token"].as_str().unwrap_or_default().to_owned()),
        Err(error) => Err(Reason::IdentityFailed.because(match error {
            _ if error.is_forbidden() => {
                format!("{error}; for the operator, set the chart's workloadIdentity.enabled")
            }
            _ if error.is_not_found() => {
                format!("{error}; it is made once the service and its package exist, unless the package names its own")
            }
            _ => format!("{error}; it is tried again"),
        })),
    }
}
