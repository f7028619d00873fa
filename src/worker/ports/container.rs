//! A client of a blob container that is an input.

use async_trait::async_trait;

use crate::{api::Problem, rules::input::blob_position::Listed};

pub struct Listing {
    pub blobs: Vec<Listed>,
    pub next: Option<String>,
    /// By the store's clock, in Unix seconds, the listing began no earlier than this.
    pub time: i64,
}

#[async_trait]
pub trait ContainerClient: Send + Sync {
    /// A page of the blobs below a prefix.
    async fn scan(&self, prefix: &str, from: Option<String>) -> Result<Listing, Problem>;

    /// The next few megabytes from `start`. `None` if the blob has changed or gone since it was listed.
    async fn chunk(&self, blob: &Listed, start: u64) -> Result<Option<Vec<u8>>, Problem>;
}
