//! Each service's own credentials: its Secrets, or the ServiceAccount of its pods.

use std::{collections::BTreeMap, sync::Arc};

use kube::Client;
use parking_lot::Mutex;

use super::{caches::Caches, key::Key};
use crate::{adapters::credentials::Credentials, api::PartitionedService, operator::build};

pub struct ServiceCredentials {
    client: Client,
    caches: Arc<Caches>,
    /// By service, with the ServiceAccount that they sign in as. They are kept for their tokens.
    known: Mutex<BTreeMap<Key, (String, Arc<Credentials>)>>,
}

impl ServiceCredentials {
    pub fn new(client: Client, caches: Arc<Caches>) -> Self {
        Self { client, caches, known: Mutex::default() }
    }

    pub fn of(&self, service: &PartitionedService) -> Arc<Credentials> {
        let key = Key::of(&service.metadata);
        let account = build::account_name(service, self.caches.package_of(service).as_ref());
        let mut all = self.known.lock();
        if let Some((_, kept)) = all.get(&key).filter(|(known, _)| *known == account) {
            return kept.clone();
        }
        let new = Credentials::default().or_secrets_in(&self.client, &key.namespace);
        let new = Arc::new(new.or_account(&self.client, &key.namespace, account.clone()));
        all.insert(key, (account, new.clone()));
        new
    }

    pub fn forget(&self, service: &Key) {
        self.known.lock().remove(service);
    }
}
