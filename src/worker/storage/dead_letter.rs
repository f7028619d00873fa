//! Dead letters in a store.

use futures::{Stream, StreamExt, stream};

use crate::{
    api::{LetterSummary, Problem},
    rules::stored::{
        Head, dead_letter,
        dead_letter::{DeadLetter, unreadable},
    },
    worker::ports::{Precondition, Store},
};

/// Twice what the largest event comes to.
const MAX_SIZE: u64 = 64 << 20;
/// Letters up to this size are fetched this many at a time.
const SMALL: u64 = 256 << 10;
const AT_ONCE: usize = 16;

/// The dead letters of one source.
pub struct DeadLetterStore<'a> {
    store: &'a dyn Store,
    prefix: String,
}

impl<'a> DeadLetterStore<'a> {
    pub fn new(store: &'a dyn Store, source_path: &str) -> Self {
        Self { store, prefix: dead_letter::prefix(source_path) }
    }

    fn name(&self, partition: &str, letter: &str) -> String {
        format!("{}{}", self.prefix, dead_letter::name(partition, letter))
    }

    /// The name depends on the event alone, so writing it twice makes one.
    pub async fn write(&self, letter: DeadLetter) -> Result<(), Problem> {
        let (metadata, record_id, body) = (letter.metadata(), letter.record_id(), letter.to_json());
        let DeadLetter { hub_partition, sequence_number, record, enqueued_time, body_base64, .. } = letter;
        // It may be large, and the write slow.
        drop(body_base64);
        let (partition, mut time) = (&hub_partition, enqueued_time.as_millisecond());
        loop {
            let id = format!("{sequence_number}-{time}{}", record.map(|it| format!("-{it}")).unwrap_or_default());
            let written = self.store.put(&self.name(partition, &id), &metadata, &body, &Precondition::Absent).await?;
            // When blobs change, another record of the same second can get the same number.
            if written.is_some()
                || record_id.is_none()
                || DeadLetter::parse(&self.text(partition, &id).await?)?.record_id() == record_id
            {
                return Ok(());
            }
            time += 1;
        }
    }

    pub async fn text(&self, partition: &str, letter: &str) -> Result<String, Problem> {
        self.text_within(partition, letter, MAX_SIZE).await?.ok_or_else(damaged)
    }

    /// `None` if it is larger.
    pub async fn text_within(&self, partition: &str, letter: &str, size: u64) -> Result<Option<String>, Problem> {
        let blob = self.store.get(&self.name(partition, letter), size).await?.ok_or_else(absent)?;
        blob.body.map(|body| String::from_utf8(body).map_err(|_| damaged())).transpose()
    }

    /// In the order given, by partition and letter. Small ones are fetched ahead, and a large one when its turn comes.
    pub fn read_all(&self, letters: Vec<(String, String)>) -> impl Stream<Item = Result<DeadLetter, Problem>> + Send {
        let fetch = move |(partition, letter): (String, String)| async move {
            (self.text_within(&partition, &letter, SMALL).await, partition, letter)
        };
        stream::iter(letters).map(fetch).buffered(AT_ONCE).then(move |(small, partition, letter)| async move {
            match small? {
                Some(text) => DeadLetter::parse(&text),
                None => DeadLetter::parse(&self.text(&partition, &letter).await?),
            }
        })
    }

    pub async fn exists(&self, partition: &str, letter: &str) -> Result<bool, Problem> {
        Ok(self.store.get(&self.name(partition, letter), 0).await?.is_some())
    }

    pub async fn remove(&self, partition: &str, letter: &str) -> Result<(), Problem> {
        self.store.delete(&self.name(partition, letter)).await?.then_some(()).ok_or_else(absent)
    }

    /// One page, and where the next one starts.
    pub async fn list(
        &self,
        partition: Option<&str>,
        limit: u32,
        from: Option<&str>,
    ) -> Result<(Vec<LetterSummary>, Option<String>), Problem> {
        let prefix = partition.map_or(self.prefix.clone(), |partition| format!("{}{partition}/", self.prefix));
        let page = self.store.list(&prefix, limit, from).await?;
        let summary = |head: &Head| dead_letter::summary(head.name.strip_prefix(&self.prefix)?, &head.metadata);
        Ok((page.blobs.iter().filter_map(summary).collect(), page.next))
    }
}

fn damaged() -> Problem {
    unreadable("is damaged; purge it")
}

pub fn absent() -> Problem {
    unreadable("does not exist; it may have been replayed or purged")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::MemoryStore;

    fn first_version() -> String {
        std::fs::read_to_string("tests/vectors/dead-letter-v1.json").unwrap()
    }

    #[tokio::test]
    async fn two_records_with_one_number_are_two_letters() {
        let store = MemoryStore::default();
        let (dead_letters, letter) =
            (DeadLetterStore::new(&store, "ns/hub/group"), DeadLetter::parse(&first_version()).unwrap());
        for offset in ["blob:1:1:a:0", "blob:1:1:b:0", "blob:1:1:b:ff"] {
            dead_letters.write(DeadLetter { offset: offset.to_owned(), ..letter.clone() }).await.unwrap();
        }
        assert_eq!(dead_letters.list(None, 9, None).await.unwrap().0.len(), 2);
    }

    #[tokio::test]
    async fn writing_twice_makes_one_and_listing_is_in_event_order() {
        let store = MemoryStore::default();
        let (dead_letters, letter) =
            (DeadLetterStore::new(&store, "ns/hub/group"), DeadLetter::parse(&first_version()).unwrap());
        for sequence_number in [10, 9, 10] {
            dead_letters.write(DeadLetter { sequence_number, ..letter.clone() }).await.unwrap();
        }
        let (listed, next) = dead_letters.list(None, 9, None).await.unwrap();
        let names: Vec<_> = listed.iter().map(|summary| summary.letter.as_str()).collect();
        assert_eq!((names, next), (vec!["9-1767323045678", "10-1767323045678"], None));
        assert_eq!(listed[0].last_error, "HTTP 500: größe 100%");
        dead_letters.remove("3", "9-1767323045678").await.unwrap();
        assert_eq!(dead_letters.text("3", "9-1767323045678").await, Err(absent()));
    }
}
