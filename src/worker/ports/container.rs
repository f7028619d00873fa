//! A client of a blob container that is an input.

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::{api::Problem, rules::input::blob_position::Listed};

pub struct Listing {
    pub blobs: Vec<Listed>,
    pub next: Option<String>,
    /// By the store's clock, in Unix seconds, the listing began no earlier than this.
    pub time: i64,
}

pub enum Chunk {
    Bytes(Vec<u8>),
    /// Or gone, since it was listed. An append blob that has only grown has not changed.
    Changed,
    Archived,
}

/// Where blobs are downloaded ahead of their turn, and decoded.
#[derive(Clone, Copy)]
pub struct Background {
    pub spawn: fn(BoxFuture<'static, ()>),
    /// For work that blocks.
    pub spawn_thread: fn(Box<dyn FnOnce() + Send>),
}

#[async_trait]
pub trait ContainerClient: Send + Sync {
    /// A page of the blobs below a prefix.
    async fn scan(&self, prefix: &str, from: Option<String>) -> Result<Listing, Problem>;

    /// The next few megabytes from `start`, which is below the listed size, and none beyond that size.
    async fn chunk(&self, blob: &Listed, start: u64) -> Result<Chunk, Problem>;
}
