//! From Secret references to hubs and stores.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use parking_lot::Mutex;

use crate::{
    api::{Checkpoints, EventHub, Problem, Reason, SecretRef},
    azure::{Container, HubAccess, StorageAccess},
    store::{Folder, Store},
};

const DEADLINE: Duration = Duration::from_secs(3);

enum Origin {
    /// Each use reads the Secret again, so that a rotated key is picked up. The values last read serve while the
    /// API server is away.
    Cluster { api: Box<Api<Secret>>, last_read: Mutex<BTreeMap<SecretRef, String>> },
    /// Where there is no value for a storage account, a folder below `folder` stands in.
    Given { values: BTreeMap<SecretRef, String>, folder: PathBuf },
}

pub struct Credentials {
    origin: Origin,
    /// A client has its own connection pool and root certificates, so one is kept per container.
    containers: Mutex<HashMap<String, (StorageAccess, Container)>>,
}

impl Credentials {
    pub fn from_cluster(api: Api<Secret>) -> Self {
        Self {
            origin: Origin::Cluster { api: Box::new(api), last_read: Mutex::default() },
            containers: Mutex::default(),
        }
    }

    pub fn given(values: BTreeMap<SecretRef, String>, folder: PathBuf) -> Self {
        Self { origin: Origin::Given { values, folder }, containers: Mutex::default() }
    }

    pub async fn hub(&self, hub: &EventHub) -> Result<HubAccess, Problem> {
        let reference = &hub.connection_secret_ref;
        let access = HubAccess::parse(&self.value(reference).await?);
        access.and_then(|access| access.check_hub(&hub.name).map(|()| access)).map_err(|error| within(error, reference))
    }

    pub async fn store(&self, checkpoints: &Checkpoints) -> Result<Store, Problem> {
        let Checkpoints { connection_secret_ref: reference, container, .. } = checkpoints;
        if let Origin::Given { values, folder } = &self.origin
            && !values.contains_key(reference)
        {
            return Ok(Store::Folder(Folder(folder.join(container))));
        }
        Ok(Store::Container(Box::new(self.container(reference, container).await?)))
    }

    pub async fn container(&self, reference: &SecretRef, name: &str) -> Result<Container, Problem> {
        let access = StorageAccess::parse(&self.value(reference).await?).map_err(|error| within(error, reference))?;
        let (key, mut containers) = (format!("{}/{}/{name}", reference.name, reference.key), self.containers.lock());
        if let Some((_, container)) = containers.get(&key).filter(|(known, _)| *known == access) {
            return Ok(container.clone());
        }
        let container = Container::new(&access, name).map_err(|error| within(error, reference))?;
        containers.insert(key, (access, container.clone()));
        Ok(container)
    }

    async fn value(&self, reference: &SecretRef) -> Result<String, Problem> {
        let SecretRef { name, key } = reference;
        let no_key = || Reason::SecretNotFound.because(format!("Secret {name} has no key {key}; add it"));
        let (api, last_read) = match &self.origin {
            Origin::Given { values, .. } => return values.get(reference).cloned().ok_or_else(no_key),
            Origin::Cluster { api, last_read } => (api, last_read),
        };
        let why = match tokio::time::timeout(DEADLINE, api.get_opt(name)).await {
            Ok(Ok(Some(secret))) => {
                let bytes = secret.data.and_then(|mut data| data.remove(key)).ok_or_else(no_key)?.0;
                let value = crate::text::decode(&bytes).into_owned();
                last_read.lock().insert(reference.clone(), value.clone());
                return Ok(value);
            }
            Ok(Ok(None)) => {
                return Err(Reason::SecretNotFound.because(format!("Secret {name} does not exist; create it")));
            }
            Ok(Err(kube::Error::Api(status))) => status.reason,
            Ok(Err(_)) | Err(_) => "the API server does not answer".to_owned(),
        };
        last_read.lock().get(reference).cloned().ok_or_else(|| {
            Reason::SecretUnreadable.because(format!("cannot read Secret {name} ({why}); it is tried again"))
        })
    }
}

fn within(problem: Problem, SecretRef { name, key }: &SecretRef) -> Problem {
    problem.within(format!("Secret {name}, key {key}"))
}
