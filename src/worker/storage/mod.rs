//! What Penstock stores, and the two places where it can: a blob container or a local folder.

pub mod checkpoint;
pub mod dead_letter;
pub mod origin;

use std::collections::BTreeMap;

pub use crate::adapters::folder::Folder;
use crate::{adapters::azure::Container, api::Problem};

/// Keys are lower-case, and values ASCII.
pub type Metadata = BTreeMap<String, String>;

pub struct Head {
    pub name: String,
    pub version: String,
    pub metadata: Metadata,
}

pub struct Blob {
    pub head: Head,
    /// `None` if it is larger than the caller allowed.
    pub body: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Precondition {
    Absent,
    Version(String),
}

#[derive(Default)]
pub struct Page {
    pub blobs: Vec<Head>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

#[derive(Clone)]
pub enum Store {
    Container(Box<Container>),
    Folder(Folder),
}

impl Store {
    pub async fn get(&self, name: &str, max_size: u64) -> Result<Option<Blob>, Problem> {
        match self {
            Self::Container(container) => container.get(name, max_size).await,
            Self::Folder(folder) => folder.get(name, max_size),
        }
    }

    /// Returns the new version, or `None` if the precondition does not hold. The body is empty or JSON.
    pub async fn put(
        &self,
        name: &str,
        metadata: &Metadata,
        body: &str,
        precondition: &Precondition,
    ) -> Result<Option<String>, Problem> {
        match self {
            Self::Container(container) => container.put(name, metadata, body.as_bytes(), precondition).await,
            Self::Folder(folder) => folder.put(name, metadata, body, precondition),
        }
    }

    /// Returns whether the blob was there.
    pub async fn delete(&self, name: &str) -> Result<bool, Problem> {
        match self {
            Self::Container(container) => container.delete(name).await,
            Self::Folder(folder) => folder.delete(name),
        }
    }

    /// Blobs in the order of their names.
    pub async fn list(&self, prefix: &str, limit: u32, from: Option<&str>) -> Result<Page, Problem> {
        match self {
            Self::Container(container) => container.list(prefix, limit, from).await,
            Self::Folder(folder) => folder.list(prefix, limit, from),
        }
    }
}

/// A hub namespace, hub and consumer group: what one service owns, and the start of its blobs' names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub namespace: String,
    pub hub: String,
    pub consumer_group: String,
}

impl Source {
    pub fn new(access: &crate::adapters::azure::HubAccess, hub: &crate::api::EventHub) -> Self {
        Self { namespace: access.namespace.clone(), hub: hub.name.clone(), consumer_group: hub.consumer_group.clone() }
    }

    /// In lower case, as .NET, Azure Functions, Python and JavaScript write it.
    pub fn path(&self) -> String {
        self.path_as_written().to_lowercase()
    }

    fn path_as_written(&self) -> String {
        format!("{}/{}/{}", self.namespace, self.hub, self.consumer_group)
    }
}
