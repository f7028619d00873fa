//! Text that is being cut into records, with count of its lines.

use std::io::{BufRead, BufReader};

use super::{
    record::{MAX_RECORD, Record, Stop, undecodable},
    source::Source,
};

#[derive(Clone, Copy, Default)]
pub struct Place {
    pub byte: u64,
    pub newlines: u64,
}

pub struct Text<'a> {
    source: BufReader<Source<'a>>,
    /// A record without end is then given up at once, as passing it could take very long.
    is_packed: bool,
    place: Place,
    /// The last place from which the format could be read without what came before.
    pub mark: Place,
    pub records_since_mark: u64,
}

impl<'a> Text<'a> {
    pub fn new(source: Source<'a>, place: Place, is_packed: bool) -> Self {
        Self { source: BufReader::new(source), is_packed, place, mark: place, records_since_mark: 0 }
    }

    pub fn line(&self) -> u64 {
        self.place.newlines.saturating_add(1)
    }

    pub fn set_mark(&mut self) {
        (self.mark, self.records_since_mark) = (self.place, 0);
    }

    fn buffer(&mut self) -> Result<&[u8], Stop> {
        self.source.fill_buf().map_err(|error| Stop::from(&error))
    }

    /// Passes bytes that have been looked at.
    pub fn advance(&mut self, count: usize) {
        let newlines = memchr::memchr_iter(b'\n', &self.source.buffer()[..count]).count();
        self.place.newlines = self.place.newlines.saturating_add(newlines as u64);
        self.place.byte += count as u64;
        self.source.consume(count);
    }

    /// Returns the byte that follows, without passing it.
    pub fn skip(&mut self, is_skipped: impl Fn(&u8) -> bool) -> Result<Option<u8>, Stop> {
        loop {
            let buffer = self.buffer()?;
            let count = buffer.iter().take_while(|byte| is_skipped(byte)).count();
            let (next, has_ended) = (buffer.get(count).copied(), buffer.is_empty());
            self.advance(count);
            if next.is_some() || has_ended {
                return Ok(next);
            }
        }
    }

    pub fn skip_space(&mut self) -> Result<Option<u8>, Stop> {
        self.skip(u8::is_ascii_whitespace)
    }

    /// Fills `record` until `find_end`, which sees each piece of the text once, says how much of a piece is the last.
    /// Returns false if the text ends first. Of a record that is too long only the start is kept.
    pub fn read_into(
        &mut self,
        record: &mut Record,
        mut find_end: impl FnMut(&[u8]) -> Option<usize>,
    ) -> Result<bool, Stop> {
        let (line, is_packed) = (*record.line.insert(self.line()), self.is_packed);
        loop {
            let buffer = match self.buffer() {
                Err(Stop::Pending) if record.fault.is_some() => {
                    return undecodable(format!("the record at line {line} has no end within 20 MiB"));
                }
                buffer => buffer?,
            };
            if buffer.is_empty() {
                return Ok(false);
            }
            let end = find_end(buffer);
            let (count, room) = (end.unwrap_or(buffer.len()), MAX_RECORD - record.bytes.len());
            if count > room && is_packed {
                return undecodable(format!("the record at line {line} unpacks to over 20 MiB"));
            } else if count > room {
                record.fault.get_or_insert_with(|| "the record is over 20 MiB".to_owned());
            }
            record.bytes.extend_from_slice(&buffer[..count.min(room)]);
            self.advance(count);
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}
