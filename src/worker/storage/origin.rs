//! A hub's first partitions in a store.

use crate::{
    api::Problem,
    rules::stored::{Metadata, Source, origin},
    worker::ports::{Precondition, Store},
};

const MAX_SIZE: u64 = 1 << 20;

pub async fn read(store: &dyn Store, source: &Source) -> Result<Option<Vec<String>>, Problem> {
    store.get(&origin::name(source), MAX_SIZE).await?.map(origin::decode).transpose()
}

/// The first to record wins. Returns what stands.
pub async fn record(store: &dyn Store, source: &Source, hub_partitions: Vec<String>) -> Result<Vec<String>, Problem> {
    store.put(&origin::name(source), &Metadata::new(), &origin::encode(&hub_partitions), &Precondition::Absent).await?;
    Ok(read(store, source).await?.unwrap_or(hub_partitions))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::MemoryStore;

    #[tokio::test]
    async fn the_first_format_opens_and_is_not_replaced() {
        let (store, source) = (MemoryStore::default(), Source::hub("n", "h", "g"));
        let first = r#"{"version": 1, "hubPartitions": ["0", "1"]}"#;
        store.put("n/h/g/origin", &Metadata::new(), first, &Precondition::Absent).await.unwrap();
        assert_eq!(record(&store, &source, vec!["2".into()]).await.unwrap(), ["0", "1"]);
    }
}
