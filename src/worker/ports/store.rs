//! Where checkpoints and dead letters are kept.

use async_trait::async_trait;

use crate::{
    api::Problem,
    rules::stored::{Blob, Head, Metadata},
};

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

/// A call that fails may still have taken effect.
#[async_trait]
pub trait Store: Send + Sync {
    async fn get(&self, name: &str, max_size: u64) -> Result<Option<Blob>, Problem>;

    /// Returns the new version, or `None` if the precondition does not hold. The body is empty or JSON.
    async fn put(
        &self,
        name: &str,
        metadata: &Metadata,
        body: &str,
        precondition: &Precondition,
    ) -> Result<Option<String>, Problem>;

    /// As `put`, for a blob whose body is not needed. Unlike `put`, it leaves no snapshot under Azure's soft delete.
    async fn set_metadata(&self, name: &str, metadata: &Metadata, version: &str) -> Result<Option<String>, Problem> {
        self.put(name, metadata, "", &Precondition::Version(version.to_owned())).await
    }

    /// Returns whether the blob was there.
    async fn delete(&self, name: &str) -> Result<bool, Problem>;

    /// Blobs in the order of their names.
    async fn list(&self, prefix: &str, limit: u32, from: Option<&str>) -> Result<Page, Problem>;
}
