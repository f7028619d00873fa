//! Splits a blob into records, a chunk at a time. Pure.
//!
//! A blob that starts with `[` is one or more arrays, whose elements are the records. Any other has a record per line.

use std::collections::VecDeque;

use serde_json::value::RawValue;

/// As for the largest event of a hub. Only this much of a longer record is kept.
const MAX_RECORD: usize = 20 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, PartialEq)]
pub struct Record {
    /// Where it starts, counting from 1.
    pub line: u64,
    pub bytes: Vec<u8>,
    pub fault: Option<&'static str>,
}

#[derive(Default)]
pub struct Splitter {
    pub records: VecDeque<Record>,
    /// Unknown until the first byte that is neither white space nor part of a byte-order mark.
    arrays: Option<bool>,
    marked: usize,
    newlines: u64,
    current: Vec<u8>,
    starts_at: u64,
    too_long: bool,
    /// In arrays: open brackets, the outer one included, and where in a string the last byte was.
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Splitter {
    pub fn feed(&mut self, chunk: &[u8]) {
        for &byte in chunk {
            if self.arrays.is_none() && BYTE_ORDER_MARK.get(self.marked) == Some(&byte) {
                self.marked += 1;
                continue;
            }
            if !byte.is_ascii_whitespace() {
                self.arrays.get_or_insert(byte == b'[');
            }
            let ends = if self.arrays == Some(true) { self.is_between_elements(byte) } else { byte == b'\n' };
            if ends {
                self.end_record();
            } else if self.current.len() == MAX_RECORD {
                self.too_long = true;
            } else if !self.current.is_empty() {
                self.current.push(byte);
            } else if !byte.is_ascii_whitespace() {
                (self.current, self.starts_at) = (vec![byte], self.newlines + 1);
            }
            self.newlines += u64::from(byte == b'\n');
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

    /// Also for the end of the blob.
    pub fn end_record(&mut self) {
        let mut bytes = std::mem::take(&mut self.current);
        bytes.truncate(bytes.trim_ascii_end().len());
        let fault = match std::mem::take(&mut self.too_long) {
            true => Some("the record is over 20 MiB"),
            false => serde_json::from_slice::<&RawValue>(&bytes).is_err().then_some("the record is not JSON"),
        };
        if !bytes.is_empty() {
            self.records.push_back(Record { line: self.starts_at, bytes, fault });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn split(blob: &[u8], chunk: usize) -> Vec<String> {
        let mut splitter = Splitter::default();
        blob.chunks(chunk).for_each(|chunk| splitter.feed(chunk));
        splitter.end_record();
        let show = |record: &Record| {
            format!(
                "{}{} {}",
                record.line,
                if record.fault.is_some() { "!" } else { "" },
                String::from_utf8_lossy(&record.bytes)
            )
        };
        splitter.records.iter().map(show).collect()
    }

    #[test]
    fn lines_and_arrays_give_records_and_bad_ones_spoil_no_others() {
        for (blob, records) in [
            ("\u{feff}{\"a\": [1]}\r\n\r\n{oops\n 2", vec!["1 {\"a\": [1]}", "3! {oops", "4 2"]),
            (
                "\n[\n {\"a\": \"],\\\"\\\\\"},\n [1,\n2], oops ,3\n]\n",
                vec!["3 {\"a\": \"],\\\"\\\\\"}", "4 [1,\n2]", "5! oops", "5 3"],
            ),
            ("[1]\n[]\n{\"a\": 1}\n[2, {\"cut", vec!["1 1", "3 {\"a\": 1}", "4 2", "4! {\"cut"]),
            (" \n", vec![]),
        ] {
            assert_eq!(split(blob.as_bytes(), 1000), records, "{blob}");
        }
    }

    #[test]
    fn a_record_without_end_takes_bounded_memory() {
        let mut splitter = Splitter::default();
        splitter.feed(&[&vec![b'1'; MAX_RECORD + 9][..], b"\n2\n"].concat());
        let summary: Vec<_> =
            splitter.records.iter().map(|record| (record.bytes.len(), record.fault.is_some())).collect();
        assert_eq!(summary, [(MAX_RECORD, true), (1, false)]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn the_size_of_chunks_plays_no_part(blob in "\u{feff}?[\\[\\]{}\",:\\\\1a \n]{0,40}", chunk in 1..9usize) {
            prop_assert_eq!(split(blob.as_bytes(), chunk), split(blob.as_bytes(), 1000));
        }
    }
}
