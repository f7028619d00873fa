//! Going through the records of blobs, in order.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use super::listing::Blobs;
use crate::{
    api::{Problem, one_line},
    rules::{
        event::{Event, Position},
        input::{
            blob_position,
            blob_position::{BlobPosition, Listed, Rank},
            records::{Record, Splitter},
        },
    },
    worker::ports::Interruption,
};

/// A listing keeps this many of the oldest unread blobs. The next one finds the rest.
const QUEUE: usize = 10_000;

pub enum Step {
    Record(Box<Event>),
    /// New blobs have been found.
    Listed,
    /// Every blob from before this time has been read.
    CaughtUp(Timestamp),
}

struct Open {
    blob: Listed,
    downloaded: u64,
    splitter: Splitter,
    /// Records that were read before a restart.
    to_skip: u64,
}

pub struct Walk<'a> {
    blobs: &'a Blobs,
    position: BlobPosition,
    sequence: i64,
    noted_through: Option<(i64, String)>,
    /// The position's own blob may have records left.
    within: bool,
    queue: BTreeMap<Rank, Listed>,
    open: Option<Open>,
    /// The horizon of the last listing, if the queue had room for all of it.
    complete_as_of: Option<i64>,
}

impl<'a> Walk<'a> {
    /// `noted_through` is how far the notes go with which the records will be compared.
    pub fn new(blobs: &'a Blobs, after: &Position, noted_through: Option<(i64, String)>) -> Result<Self, Problem> {
        let position = BlobPosition::parse(&after.offset)?;
        Ok(Self {
            blobs,
            sequence: after.sequence,
            noted_through,
            within: !position.ended,
            queue: BTreeMap::new(),
            open: None,
            complete_as_of: None,
            position,
        })
    }

    pub async fn next(&mut self) -> Result<Step, Interruption> {
        loop {
            if let Some(record) = self.next_record().await? {
                return Ok(Step::Record(Box::new(self.event(record))));
            }
            if let Some((rank, blob)) = self.queue.pop_first() {
                if rank != self.position.rank {
                    self.position = BlobPosition {
                        rank,
                        records: 0,
                        ended: false,
                        chain: self.position.chain.wrapping_add(blob_position::link(&blob)),
                    };
                }
                self.open =
                    Some(Open { blob, downloaded: 0, splitter: Splitter::default(), to_skip: self.position.records });
            } else if let Some(horizon) = self.complete_as_of.take() {
                return Ok(Step::CaughtUp(Timestamp::from_second(horizon).unwrap_or_default()));
            } else {
                self.list().await?;
                if !self.queue.is_empty() {
                    return Ok(Step::Listed);
                }
            }
        }
    }

    async fn list(&mut self) -> Result<(), Interruption> {
        let (queue, from, within, mut complete) = (&mut self.queue, &self.position.rank, self.within, true);
        let visit = |blob: Listed| {
            let rank = blob_position::rank(&blob);
            if rank > *from || within && rank == *from {
                queue.insert(rank, blob);
                if queue.len() > QUEUE {
                    queue.pop_last();
                    complete = false;
                }
            }
        };
        let horizon = self.blobs.each(visit).await?;
        (self.within, self.complete_as_of) = (false, complete.then_some(horizon));
        self.check_notes().await
    }

    /// Records are numbered by counting. If a blob has changed, the notes would mark the wrong ones as done.
    async fn check_notes(&self) -> Result<(), Interruption> {
        let Some((_, offset)) = self.noted_through.as_ref().filter(|(last, _)| self.sequence < *last) else {
            return Ok(());
        };
        match self.blobs.is_unchanged(&self.position, &BlobPosition::parse(offset)?).await? {
            true => Ok(()),
            false => Err(Interruption::StartOver("blobs have changed")),
        }
    }

    async fn next_record(&mut self) -> Result<Option<Record>, Interruption> {
        while let Some(open) = &mut self.open {
            match open.splitter.records.pop_front() {
                Some(_) if open.to_skip > 0 => open.to_skip -= 1,
                Some(record) => return Ok(Some(record)),
                None if open.downloaded == open.blob.size => self.open = None,
                None => {
                    let Some(chunk) = self.blobs.container.chunk(&open.blob, open.downloaded).await? else {
                        self.blobs.confirm_changed(&open.blob).await?;
                        self.open = None;
                        self.check_notes().await?;
                        continue;
                    };
                    open.splitter.feed(&chunk);
                    open.downloaded += chunk.len() as u64;
                    if open.downloaded == open.blob.size {
                        open.splitter.end_record();
                    }
                }
            }
        }
        Ok(None)
    }

    fn event(&mut self, Record { line, bytes, fault }: Record) -> Event {
        (self.sequence, self.position.records) = (self.sequence.saturating_add(1), self.position.records + 1);
        self.position.ended =
            self.open.as_ref().is_none_or(|open| open.downloaded == open.blob.size && open.splitter.records.is_empty());
        let (modified, name) = &self.position.rank;
        Event {
            sequence: self.sequence,
            offset: self.position.offset(),
            id: Some(self.position.record_id()),
            enqueued: Timestamp::from_second(*modified).unwrap_or_default(),
            body: bytes,
            system_properties: [("blob", json!(name)), ("line", json!(line))].into_iter().collect(),
            fault: fault.map(|fault| format!("blob {}, line {line}: {fault}", one_line(name))),
            ..Event::default()
        }
    }
}
