//! JSON with a record on each line, or in arrays. A bad record spoils no other.

use super::{
    record::{Record, Stop},
    text::Text,
};

pub fn next_line(text: &mut Text<'_>) -> Result<Option<Record>, Stop> {
    text.set_mark();
    if text.skip_space()?.is_none() {
        return Ok(None);
    }
    let mut record = Record::default();
    let read = text.read_into(&mut record, |piece| memchr::memchr(b'\n', piece));
    let record = record.checked_as_json();
    match read {
        // Some writers put the line break before each record that they append.
        Err(Stop::Pending) if record.fault.is_none() && matches!(record.bytes.last(), Some(b'}' | b']')) => {}
        read => _ = read?,
    }
    Ok(Some(record))
}

/// One or more arrays, whose elements are the records. So is any line between them.
#[derive(Default)]
pub struct Arrays {
    /// Whether the text's mark is within an array.
    pub is_open: bool,
    /// Open brackets, the outer one included.
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Arrays {
    pub fn new(is_open: bool) -> Self {
        Self { is_open, depth: usize::from(is_open), ..Self::default() }
    }

    pub fn next(&mut self, text: &mut Text<'_>) -> Result<Option<Record>, Stop> {
        loop {
            text.set_mark();
            self.is_open = self.depth > 0;
            if text.skip_space()?.is_none() {
                return Ok(None);
            }
            let mut record = Record::default();
            if text.read_into(&mut record, |piece| piece.iter().position(|byte| self.is_between_elements(*byte)))? {
                text.advance(1);
            }
            if !record.bytes.is_empty() {
                return Ok(Some(record.checked_as_json()));
            }
        }
    }

    fn is_between_elements(&mut self, byte: u8) -> bool {
        if self.in_string {
            (self.in_string, self.escaped) = (self.escaped || byte != b'"', !self.escaped && byte == b'\\');
            return false;
        }
        let before = self.depth;
        match byte {
            b'"' => self.in_string = before > 0,
            b'[' => self.depth += 1,
            b'{' if before > 0 => self.depth += 1,
            b']' | b'}' => self.depth = before.saturating_sub(1),
            _ => {}
        }
        matches!((before, byte), (0, b'[' | b'\n') | (1, b',' | b']'))
    }
}
