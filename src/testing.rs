//! Helpers for unit tests.

use std::collections::BTreeMap;

use async_trait::async_trait;
use parking_lot::Mutex;
use proptest::test_runner::{Config, RngSeed};

use crate::{
    api::Problem,
    rules::stored::{Blob, Head, Metadata},
    worker::ports::{Page, Precondition, Store},
};

/// The same on every run, unless `PENSTOCK_SEED` asks for another.
pub fn seed() -> u64 {
    std::env::var("PENSTOCK_SEED").map_or(1, |seed| seed.parse().expect("PENSTOCK_SEED is a number"))
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(seed()), failure_persistence: None, ..Config::default() }
}

struct Stored {
    version: u64,
    metadata: Metadata,
    body: String,
}

impl Stored {
    fn head(&self, name: &str) -> Head {
        Head { name: name.to_owned(), version: self.version.to_string(), metadata: self.metadata.clone() }
    }
}

/// A store that answers at once and never fails.
#[derive(Default)]
pub struct MemoryStore {
    blobs: Mutex<BTreeMap<String, Stored>>,
    /// How many single blobs have been asked for.
    pub gets: Mutex<usize>,
}

#[async_trait]
impl Store for MemoryStore {
    async fn get(&self, name: &str, max_size: u64) -> Result<Option<Blob>, Problem> {
        *self.gets.lock() += 1;
        let blob = |stored: &Stored| Blob {
            head: stored.head(name),
            body: (stored.body.len() as u64 <= max_size).then(|| stored.body.clone().into()),
        };
        Ok(self.blobs.lock().get(name).map(blob))
    }

    async fn put(
        &self,
        name: &str,
        metadata: &Metadata,
        body: &str,
        precondition: &Precondition,
    ) -> Result<Option<String>, Problem> {
        let blobs = &mut *self.blobs.lock();
        let found = blobs.get(name).map(|stored| stored.version);
        if found.map_or(Precondition::Absent, |version| Precondition::Version(version.to_string())) != *precondition {
            return Ok(None);
        }
        let version = found.unwrap_or(0) + 1;
        blobs.insert(name.to_owned(), Stored { version, metadata: metadata.clone(), body: body.to_owned() });
        Ok(Some(version.to_string()))
    }

    async fn delete(&self, name: &str) -> Result<bool, Problem> {
        Ok(self.blobs.lock().remove(name).is_some())
    }

    async fn list(&self, prefix: &str, limit: u32, from: Option<&str>) -> Result<Page, Problem> {
        let blobs = self.blobs.lock();
        let mut heads = blobs
            .range(from.unwrap_or(prefix).to_owned()..)
            .take_while(|(name, _)| name.starts_with(prefix))
            .map(|(name, stored)| stored.head(name));
        Ok(Page { blobs: heads.by_ref().take(limit as usize).collect(), next: heads.next().map(|head| head.name) })
    }
}
