//! Reads the blobs below a prefix as one stream of events.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use tracing::warn;

use crate::{
    adapters::azure::{Container, Listed},
    api::{BlobInput, Problem, Reason, one_line},
    rules::{
        event::{Event, Position},
        input::{
            blob_position,
            blob_position::{Mark, Rank},
            hub::Backlog,
            records::{Record, Splitter},
        },
    },
};

/// A second's blobs are read only when it is this far past, so that no more of them can appear.
const SETTLE_SECONDS: i64 = 1;
/// A listing keeps this many of the oldest unread blobs. The next one finds the rest.
const QUEUE: usize = 10_000;

pub struct Blobs {
    container: Container,
    spec: BlobInput,
}

pub enum Step {
    Record(Box<Event>),
    /// New blobs have been found.
    Listed,
    /// Every blob from before this time has been read.
    CaughtUp(Timestamp),
}

impl Blobs {
    pub fn new(container: Container, spec: &BlobInput) -> Self {
        Self { container, spec: spec.clone() }
    }

    pub fn poll_interval(&self) -> Duration {
        self.spec.poll_interval.get()
    }

    /// The first second that may still get blobs, by the store's clock.
    pub async fn horizon(&self) -> Result<i64, Problem> {
        Ok(self.container.scan(&self.spec.prefix, None).await?.time - SETTLE_SECONDS)
    }

    /// Visits the blobs from before the horizon, and returns that.
    async fn each(&self, mut visit: impl FnMut(Listed)) -> Result<i64, Problem> {
        let (mut from, mut first) = (None, None);
        loop {
            let page = self.container.scan(&self.spec.prefix, from).await?;
            let horizon = *first.get_or_insert(page.time - SETTLE_SECONDS);
            page.blobs.into_iter().filter(|blob| blob.modified < horizon && blob.size > 0).for_each(&mut visit);
            from = page.next;
            if from.is_none() {
                return Ok(horizon);
            }
        }
    }

    /// The SDK trims slashes and spaces from the ends of a name, so such a blob only seems to have gone.
    async fn confirm_changed(&self, blob: &Listed) -> Result<(), Problem> {
        let name = one_line(&blob.name);
        if self.container.scan(&blob.name, None).await?.blobs.iter().any(|now| now.version == blob.version) {
            return Err(Reason::EventUnreadable.because(format!(
                "blob {name} cannot be read under its name; copy it to a plainer one, and delete it"
            )));
        }
        warn!(blob = name, "a blob has changed or gone; if it is there, it is read anew later");
        Ok(())
    }

    /// A blob that is not read to its end counts as one event.
    pub async fn backlog(&self, position: &Position) -> Result<Backlog, Problem> {
        let (from, mut backlog) = (Mark::parse(&position.offset)?, Backlog::default());
        self.each(|blob| {
            if blob_position::rank(&blob) > from.rank || !from.ended && blob_position::rank(&blob) == from.rank {
                let time = Timestamp::from_second(blob.modified).ok();
                backlog.oldest = backlog.oldest.into_iter().chain(time).min();
                (backlog.events, backlog.newest) = (backlog.events + 1, backlog.newest.max(time));
            }
        })
        .await?;
        Ok(Backlog { last: position.sequence.saturating_add(backlog.events), ..backlog })
    }

    /// Whether the blobs from the position to the offset `reach` are as they were when that was read.
    pub async fn is_unchanged(&self, position: &Position, reach: &str) -> Result<bool, Problem> {
        let (from, to) = (Mark::parse(&position.offset)?, Mark::parse(reach)?);
        let (mut chain, mut has_first) = (from.chain, from.ended);
        self.each(|blob| {
            let rank = blob_position::rank(&blob);
            has_first |= rank == from.rank;
            if from.rank < rank && rank <= to.rank {
                chain = chain.wrapping_add(blob_position::link(&blob));
            }
        })
        .await?;
        Ok(has_first && chain == to.chain)
    }

    /// `reach` is that of the notes with which the records will be compared.
    pub fn walk(&self, position: &Position, reach: Option<(i64, String)>) -> Result<Walk<'_>, Problem> {
        let (mark, sequence) = (Mark::parse(&position.offset)?, position.sequence);
        Ok(Walk {
            blobs: self,
            sequence,
            reach,
            within: !mark.ended,
            queue: BTreeMap::new(),
            open: None,
            complete_as_of: None,
            mark,
        })
    }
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
    mark: Mark,
    sequence: i64,
    reach: Option<(i64, String)>,
    /// The mark's own blob may have records left.
    within: bool,
    queue: BTreeMap<Rank, Listed>,
    open: Option<Open>,
    /// The horizon of the last listing, if the queue had room for all of it.
    complete_as_of: Option<i64>,
}

impl Walk<'_> {
    pub async fn next(&mut self) -> Result<Step, Problem> {
        loop {
            if let Some(record) = self.next_record().await? {
                return Ok(Step::Record(Box::new(self.event(record))));
            }
            if let Some((rank, blob)) = self.queue.pop_first() {
                if rank != self.mark.rank {
                    self.mark = Mark {
                        rank,
                        records: 0,
                        ended: false,
                        chain: self.mark.chain.wrapping_add(blob_position::link(&blob)),
                    };
                }
                self.open =
                    Some(Open { blob, downloaded: 0, splitter: Splitter::default(), to_skip: self.mark.records });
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

    async fn list(&mut self) -> Result<(), Problem> {
        let (queue, from, within, mut complete) = (&mut self.queue, &self.mark.rank, self.within, true);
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
        self.check_reach().await
    }

    /// Records are numbered by counting. If a blob has changed, the notes would mark the wrong ones as done.
    async fn check_reach(&self) -> Result<(), Problem> {
        let position = Position { sequence: self.sequence, offset: self.mark.offset(), enqueued: None };
        match self.reach.as_ref().filter(|(last, _)| self.sequence < *last) {
            Some((_, reach)) if !self.blobs.is_unchanged(&position, reach).await? => {
                Err(Reason::Starting.because("blobs have changed"))
            }
            _ => Ok(()),
        }
    }

    async fn next_record(&mut self) -> Result<Option<Record>, Problem> {
        while let Some(open) = &mut self.open {
            match open.splitter.records.pop_front() {
                Some(_) if open.to_skip > 0 => open.to_skip -= 1,
                Some(record) => return Ok(Some(record)),
                None if open.downloaded == open.blob.size => self.open = None,
                None => {
                    let Some(chunk) = self.blobs.container.chunk(&open.blob, open.downloaded).await? else {
                        self.blobs.confirm_changed(&open.blob).await?;
                        self.open = None;
                        self.check_reach().await?;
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
        (self.sequence, self.mark.records) = (self.sequence.saturating_add(1), self.mark.records + 1);
        self.mark.ended =
            self.open.as_ref().is_none_or(|open| open.downloaded == open.blob.size && open.splitter.records.is_empty());
        let (modified, name) = &self.mark.rank;
        Event {
            sequence: self.sequence,
            offset: self.mark.offset(),
            enqueued: Timestamp::from_second(*modified).unwrap_or_default(),
            body: bytes,
            system_properties: [("blob", json!(name)), ("line", json!(line))].into_iter().collect(),
            fault: fault.map(|fault| format!("blob {}, line {line}: {fault}", one_line(name))),
            ..Event::default()
        }
    }
}
