//! How the operator has been set up.

use std::{collections::BTreeSet, net::SocketAddr};

pub struct Settings {
    pub worker: Worker,
    /// Where the lease and the key that signs links are kept.
    pub namespace: String,
    pub identity: String,
    pub listen: Option<SocketAddr>,
    /// Where people reach that server.
    pub external_url: Option<url::Url>,
    pub metrics_listen: Option<SocketAddr>,
    /// If there are any, only these are served.
    pub namespaces: BTreeSet<String>,
}

impl Settings {
    /// One for each watch of a kind. `None` is all namespaces.
    pub fn scopes(&self) -> Vec<Option<&str>> {
        if self.namespaces.is_empty() {
            vec![None]
        } else {
            self.namespaces.iter().map(|name| Some(name.as_str())).collect()
        }
    }
}

/// What goes into the worker container of each pod.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Worker {
    pub image: String,
    pub pull_policy: Option<String>,
    pub pull_secrets: Vec<String>,
    pub log_level: String,
    pub log_format: String,
    /// In PEM, besides the public roots.
    pub trusted_certificates: Option<String>,
}
