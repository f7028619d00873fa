//! A notice on its way.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use super::error::Error;
use crate::{
    adapters::kubernetes,
    api::{Circuit, Notice},
    operator::{settings::Settings, shared::key::Key},
};

/// What a webhook or a mail is made from.
pub struct Outgoing<'a> {
    pub client: &'a Client,
    pub settings: &'a Settings,
    pub key: &'a Key,
    pub circuit: &'a Circuit,
    pub notice: &'a Notice,
    pub link: Option<url::Url>,
}

impl Outgoing<'_> {
    pub async fn secret(&self, name: &str) -> Result<BTreeMap<String, String>, Error> {
        let api: Api<Secret> = Api::namespaced(self.client.clone(), &self.key.namespace);
        let data = kubernetes::call(format!("read Secret {name}"), api.get(name)).await?.data.unwrap_or_default();
        Ok(data.into_iter().map(|(key, value)| (key, crate::api::text::decode(&value.0).trim().to_owned())).collect())
    }

    pub async fn secret_key(&self, name: &str, key: &str) -> Result<String, Error> {
        self.secret(name).await?.remove(key).ok_or_else(|| Error::NoKey(name.to_owned(), key.to_owned()))
    }
}
