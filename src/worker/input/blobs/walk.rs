//! Going through the records of blobs, in order.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde_json::json;

use super::{
    ahead::Ahead,
    decoder::UNREAD,
    listing::Blobs,
    stream::{Flow, Stream},
};
use crate::{
    api::{Problem, one_line},
    rules::{
        decode::{Bookmark, Record},
        delivery::{Notes, Progress},
        event::{Event, Position},
        input::{
            appends::{self, Appends, End, Part},
            blob_position::{self, BlobPosition, Listed},
            blob_queue::{Sorted, Sorter},
        },
    },
    worker::ports::Interruption,
};

/// Records are numbered by counting, so after a change the notes would mark the wrong ones as done.
const CHANGED: Interruption = Interruption::StartOver("blobs may have changed");

pub enum Step {
    Record(Box<Event>),
    /// It stands for all that is left of the blob.
    Archived(Box<Event>),
    Progress(Progress),
    /// New blobs have been found.
    Listed,
    /// Every blob from before this time has been read.
    CaughtUp(Timestamp),
}

/// The unread blobs that one listing has found.
#[derive(Clone)]
pub struct Unread {
    sorted: Sorted,
    horizon: i64,
}

pub struct Walk<'a> {
    blobs: &'a Blobs,
    position: BlobPosition,
    sequence: i64,
    /// The last record that the notes speak of.
    noted: Option<(i64, BlobPosition)>,
    pub appends: Appends,
    steps: VecDeque<Step>,
    stream: Option<Stream>,
    /// Records of the stream that were read before a restart.
    to_skip: u64,
    listing: Option<(Unread, Ahead)>,
}

impl<'a> Walk<'a> {
    pub fn new(blobs: &'a Blobs, after: &Position, notes: &Notes) -> Result<Self, Problem> {
        let noted = notes.last_read.as_ref().map(|(last, offset)| BlobPosition::parse(offset).map(|it| (*last, it)));
        Ok(Self {
            blobs,
            position: BlobPosition::parse(&after.offset)?,
            sequence: after.sequence,
            noted: noted.transpose()?,
            appends: notes.appends.clone(),
            steps: VecDeque::new(),
            stream: None,
            to_skip: 0,
            listing: None,
        })
    }

    pub fn is_among_noted(&self) -> bool {
        self.noted.as_ref().is_some_and(|(last, _)| self.sequence < *last)
    }

    /// Reads as far as the notes go. If it comes to the same record by the same count, returns the listing for which
    /// that holds.
    pub async fn confirm_notes(mut self) -> Result<Option<Unread>, Problem> {
        let Some((last, noted)) = self.noted.clone() else { return Ok(None) };
        let unread = self.list().await?;
        self.begin(unread.clone());
        while self.sequence <= last {
            match self.next().await {
                Err(Interruption::Problem(problem)) => return Err(problem),
                Err(Interruption::StartOver(_)) | Ok(Step::CaughtUp(_)) => break,
                Ok(_) if self.sequence == last && self.position.has_reached(&noted) => return Ok(Some(unread)),
                Ok(_) => {}
            }
        }
        Ok(None)
    }

    pub async fn list(&self) -> Result<Unread, Problem> {
        let (mut sorter, fixed) = (Sorter::default(), self.noted.as_ref().map_or(i64::MIN, |(_, noted)| noted.rank.0));
        let visit = |blob, horizon| {
            let turns = self.appends.turns(blob, horizon, fixed).into_iter();
            turns.filter(|turn| self.position.precedes(turn)).for_each(|turn| sorter.add(turn));
        };
        let horizon = self.blobs.each(visit).await?;
        Ok(Unread { sorted: sorter.finish(), horizon })
    }

    pub fn begin(&mut self, unread: Unread) {
        self.steps.extend((!unread.sorted.is_empty()).then_some(Step::Listed));
        let ahead = Ahead::new(&unread.sorted);
        self.listing = Some((unread, ahead));
    }

    /// Among the noted records it goes only by a listing that it has been given.
    pub async fn next(&mut self) -> Result<Step, Interruption> {
        loop {
            if let Some(step) = self.steps.pop_front() {
                return Ok(step);
            }
            if let Some(stream) = &mut self.stream {
                let flow = stream.next(self.blobs).await?;
                self.follow(flow).await?;
            } else if let Some((unread, ahead)) = &mut self.listing {
                if let Some((blob, whole)) = ahead.next(self.blobs, &self.appends).await {
                    self.open(blob, whole).await?;
                    continue;
                }
                let as_of = Timestamp::from_second(unread.horizon).unwrap_or_default();
                self.steps.extend(unread.sorted.is_complete.then_some(Step::CaughtUp(as_of)));
                self.listing = None;
            } else if self.is_among_noted() {
                return Err(CHANGED);
            } else {
                let unread = self.list().await?;
                self.begin(unread);
            }
        }
    }

    async fn open(&mut self, blob: Listed, whole: Option<Vec<u8>>) -> Result<(), Problem> {
        let part = self.appends.part(&blob, &self.blobs.decode.fingerprint());
        let stream = Stream::open(self.blobs, blob, part, whole).await?;
        let (blob, part) = (&stream.blob, stream.part.as_ref());
        if blob_position::rank(blob) != self.position.rank {
            self.position = self.position.enter(blob, part.map_or_else(|| blob_position::link(blob), |part| part.link));
        } else if part.is_some_and(|part| part.born != self.position.born && self.appends.knows(blob)) {
            // It has been made anew since the checkpoint.
            (self.position.records, self.position.chain) = (0, self.position.chain.wrapping_add(1));
        }
        if let Some(part) = part {
            self.position.born = part.born;
            self.note(&blob.name, part.clone());
        }
        self.stream = Some(stream);
        Ok(())
    }

    fn note(&mut self, name: &str, part: Part) {
        self.appends.note(appends::key(name), part.clone(), self.position.rank.0);
        self.steps.push_back(Step::Progress(Progress::Appended(appends::key(name), Box::new(part))));
    }

    async fn follow(&mut self, flow: Flow) -> Result<(), Interruption> {
        match flow {
            Flow::Opened(counting) => {
                let earlier =
                    self.stream.as_ref().and_then(|it| it.part.as_ref()?.from.as_ref()).map_or(0, |it| it.records);
                // A count that was made in another way says nothing, so the blob is read from its start.
                self.to_skip =
                    if counting == self.position.counting { self.position.records.saturating_sub(earlier) } else { 0 };
                (self.position.records, self.position.counting) = (earlier + self.to_skip, counting);
            }
            Flow::Record(_) if self.to_skip > 0 => self.to_skip -= 1,
            Flow::Record(record) => {
                let event = self.event(record);
                self.steps.push_back(Step::Record(event));
            }
            Flow::Ended(bookmark) => self.end_blob(Some(bookmark)),
            Flow::Archived => {
                UNREAD.clone_into(&mut self.position.counting);
                let event = self.event(Record { fault: Some("it is archived".to_owned()), ..Record::default() });
                self.steps.push_back(Step::Archived(event));
                self.end_blob(None);
            }
            Flow::Changed => {
                if let Some(stream) = self.stream.take() {
                    self.blobs.confirm_changed(&stream.blob).await?;
                }
                if self.is_among_noted() {
                    return Err(CHANGED);
                }
                self.end_blob(None);
            }
        }
        Ok(())
    }

    fn end_blob(&mut self, bookmark: Option<Bookmark>) {
        if let (Some(Stream { blob, part: Some(part), seam, .. }), Some(bookmark)) = (self.stream.take(), bookmark) {
            let end = End { bookmark, records: self.position.records, decode: self.blobs.decode.fingerprint(), seam };
            self.note(&blob.name, Part { to: Some(end), ..part });
        }
        // Only the start may have a negative number, and a blob without records leaves the start behind too.
        (self.position.ended, self.sequence) = (true, self.sequence.max(0));
        let passed =
            Position { sequence: self.sequence, offset: self.position.offset(), enqueued: Some(self.arrival()) };
        self.steps.push_back(Step::Progress(Progress::Passed(passed)));
    }

    fn arrival(&self) -> Timestamp {
        Timestamp::from_second(self.position.rank.0).unwrap_or_default()
    }

    fn event(&mut self, mut record: Record) -> Box<Event> {
        (self.sequence, self.position.records) =
            (self.sequence.saturating_add(1), self.position.records.saturating_add(1));
        let name = &self.position.rank.1;
        record.fault = record.fault.map(|fault| {
            let line = record.line.map(|line| format!(", line {line}")).unwrap_or_default();
            format!("blob {}{line}: {}", one_line(name), one_line(&fault))
        });
        let place = [("blob", json!(name))].into_iter().chain(record.line.map(|line| ("line", json!(line))));
        let carrier = Event {
            sequence: self.sequence,
            offset: self.position.offset(),
            id: Some(self.position.record_id()),
            enqueued: self.arrival(),
            system_properties: place.collect(),
            ..Event::default()
        };
        Box::new(record.into_event(carrier))
    }
}
