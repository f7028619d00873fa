//! Decodes one blob on a thread of its own, as the formats' libraries pull their bytes and cannot wait otherwise.

use std::io::{self, Cursor, Read};

use tokio::sync::mpsc;

use crate::{
    api::{Decode, is_default},
    rules::decode::{Bookmark, Record, Records, Stop},
};

/// The counting of a blob that gives one dead letter and no records.
pub const UNREAD: &str = "unread";
/// Of records in one message.
const BATCH_BYTES: usize = 128 << 10;

pub enum Message {
    /// The first, with the way in which the records are counted.
    Opened(String),
    Records(Vec<Record>),
    /// It waits for the next chunk.
    Hungry,
    Ended(Bookmark),
}

pub struct Decoder {
    pub decode: Decode,
    pub first_chunk: Vec<u8>,
    /// The bytes after that chunk.
    pub left: u64,
    /// Only for an append blob.
    pub from: Option<Bookmark>,
    /// No more bytes are expected after these.
    pub is_final: bool,
    pub chunks: mpsc::Receiver<Vec<u8>>,
    pub messages: mpsc::Sender<Message>,
}

impl Decoder {
    /// Ends early when nobody listens.
    pub fn run(self) -> Option<()> {
        let Self { decode, first_chunk, left, from, is_final, chunks, messages } = self;
        let end = from.as_ref().map_or(0, |from| from.byte) + first_chunk.len() as u64 + left;
        let mut output = Output { messages: &messages, decode: &decode, batch: Vec::new(), bytes: 0 };
        if left == 0 && from.is_none() {
            match Records::of_whole(&first_chunk, &decode, u64::MAX) {
                Ok((mut records, are_plain)) => {
                    output.open(are_plain)?;
                    records.try_for_each(|record| output.add(record))?;
                }
                Err(stop) => output.refuse(&stop, first_chunk.clone())?,
            }
            return output.end(Bookmark::default());
        }
        let source = Box::new(Download { chunk: Cursor::new(first_chunk), left, chunks, messages: &messages });
        let opened = match &from {
            Some(from) => Records::open_growing(source, &decode, from, is_final),
            None => Records::open(source, &decode),
        };
        let mut records = match opened {
            Ok(records) => records,
            Err(stop) => return output.refuse(&stop, Vec::new()).and_then(|()| output.end(from.unwrap_or_default())),
        };
        output.open(records.are_lines_or_arrays())?;
        loop {
            match records.next() {
                Ok(Some(record)) => output.add(record)?,
                Ok(None) | Err(Stop::Pending) => break,
                Err(Stop::Undecodable(why)) => {
                    output.add(Record {
                        fault: Some(format!("the rest cannot be decoded: {why}")),
                        ..Record::default()
                    })?;
                    return output.end(records.bookmark_past_fault(end));
                }
            }
        }
        output.end(records.bookmark())
    }
}

struct Output<'a> {
    messages: &'a mpsc::Sender<Message>,
    decode: &'a Decode,
    batch: Vec<Record>,
    bytes: usize,
}

impl Output<'_> {
    fn send(&self, message: Message) -> Option<()> {
        self.messages.blocking_send(message).ok()
    }

    /// Setting `compression` changes nothing for a blob that is not packed.
    fn open(&self, are_lines_or_arrays: bool) -> Option<()> {
        self.send(Message::Opened(match self.decode {
            decode if are_lines_or_arrays && !decode.makes_records() => String::new(),
            decode if is_default(decode) => "default".to_owned(),
            decode => decode.fingerprint(),
        }))
    }

    fn refuse(&mut self, stop: &Stop, bytes: Vec<u8>) -> Option<()> {
        self.send(Message::Opened(UNREAD.to_owned()))?;
        let Stop::Undecodable(why) = stop else { return Some(()) };
        self.add(Record { bytes, fault: Some(format!("it cannot be decoded: {why}")), ..Record::default() })
    }

    fn add(&mut self, record: Record) -> Option<()> {
        self.bytes += size_of::<Record>() + record.bytes.len();
        self.batch.push(record);
        if self.bytes >= BATCH_BYTES { self.flush() } else { Some(()) }
    }

    fn flush(&mut self) -> Option<()> {
        let batch = std::mem::take(&mut self.batch);
        self.bytes = 0;
        self.send(Message::Records(batch))
    }

    fn end(&mut self, bookmark: Bookmark) -> Option<()> {
        self.flush()?;
        self.send(Message::Ended(bookmark))
    }
}

struct Download<'a> {
    chunk: Cursor<Vec<u8>>,
    left: u64,
    chunks: mpsc::Receiver<Vec<u8>>,
    messages: &'a mpsc::Sender<Message>,
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left > 0 && self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = Cursor::default();
            let chunk = self.messages.blocking_send(Message::Hungry).ok().and_then(|()| self.chunks.blocking_recv());
            self.chunk = Cursor::new(chunk.ok_or(io::ErrorKind::BrokenPipe)?);
            self.left = self.left.saturating_sub(self.chunk.get_ref().len() as u64);
        }
        self.chunk.read(buffer)
    }
}
