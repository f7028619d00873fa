//! CSV with a header. Each row becomes a JSON object of strings.

use std::collections::BTreeSet;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use serde::Serializer;

use super::{
    record::{MAX_RECORD, NOT_UTF8, Record, Stop, undecodable},
    text::Text,
};
use crate::api::one_line;

/// As many as Excel has.
const MAX_COLUMNS: usize = 16_384;
/// Excel reads a first line of this and a delimiter as a setting.
const SETTING: &[u8] = b"sep=";

/// The delimiter that the start of a file shows.
pub fn delimiter(head: &[u8]) -> Result<u8, Stop> {
    let head = head.trim_ascii_start();
    if let Some([delimiter, b'\r' | b'\n', ..]) = head.strip_prefix(SETTING) {
        return Ok(*delimiter);
    }
    let unquoted = head.split(|byte| *byte == b'"').step_by(2).flatten().copied();
    let header: BTreeSet<u8> = unquoted.take_while(|byte| !b"\r\n".contains(byte)).collect();
    match b",;\t".iter().filter(|byte| header.contains(byte)).collect::<Vec<_>>()[..] {
        [] => Ok(if header.contains(&b'|') { b'|' } else { b',' }),
        [only] => Ok(*only),
        [first, second, ..] => undecodable(format!(
            "the header has both {:?} and {:?}; set decode.delimiter",
            char::from(*first),
            char::from(*second)
        )),
    }
}

pub struct Csv {
    pub delimiter: u8,
    /// Empty until it has been read.
    pub header: Vec<String>,
    reader: Box<Reader>,
    row: Row,
}

impl Csv {
    pub fn new(delimiter: u8, header: Vec<String>) -> Self {
        let reader = Box::new(ReaderBuilder::new().delimiter(delimiter).build());
        Self { delimiter, header, reader, row: Row::default() }
    }

    pub fn next(&mut self, text: &mut Text<'_>) -> Result<Option<Record>, Stop> {
        loop {
            if !self.header.is_empty() {
                text.set_mark();
            }
            let Some(mut record) = self.read_row(text)? else { return Ok(None) };
            let fields = record.fault.take().map_or_else(|| self.row.fields(), Err);
            match (fields, self.header.is_empty()) {
                (Ok(fields), _) if fields.iter().all(|field| field.trim().is_empty()) => continue,
                (Ok(_), true) if record.bytes.strip_prefix(SETTING) == Some(&[self.delimiter]) => continue,
                (Ok(fields), true) => self.header = header(&fields)?,
                (Err(fault), true) => return undecodable(format!("the header cannot be read: {fault}")),
                (fields, false) => {
                    match fields.and_then(|fields| object(&self.header, &fields)) {
                        Ok(json) => record.bytes = json,
                        Err(fault) => record.fault = Some(fault),
                    }
                    return Ok(Some(record));
                }
            }
        }
    }

    /// Returns the row as it was written, and leaves its fields in `self.row`.
    fn read_row(&mut self, text: &mut Text<'_>) -> Result<Option<Record>, Stop> {
        if text.skip(|byte| b"\r\n".contains(byte))?.is_none() {
            return Ok(None);
        }
        let (Self { reader, row, .. }, mut record) = (self, Record::default());
        row.text.clear();
        row.ends.clear();
        if text.read_into(&mut record, |piece| row.feed(reader, piece))? {
            record.bytes.pop_if(|byte| b"\r\n".contains(byte));
        } else if row.feed(reader, b"\n").is_none() {
            record.fault = Some("a quote is never closed, so this row takes in all that follow".to_owned());
        }
        Ok(Some(record))
    }
}

#[derive(Default)]
struct Row {
    text: Vec<u8>,
    /// Where in the text each field ends.
    ends: Vec<usize>,
}

impl Row {
    /// Returns how much of the piece the row takes, if it ends there.
    fn feed(&mut self, reader: &mut Reader, piece: &[u8]) -> Option<usize> {
        let (mut taken, mut output) = (0, [0; 256]);
        while taken < piece.len() {
            let (result, read, written) = reader.read_field(&piece[taken..], &mut output);
            taken += read;
            if self.text.len() <= MAX_RECORD {
                self.text.extend_from_slice(&output[..written]);
            }
            if let ReadFieldResult::Field { record_end } = result {
                self.ends.extend((self.ends.len() <= MAX_COLUMNS).then_some(self.text.len()));
                if record_end {
                    return Some(taken);
                }
            }
        }
        None
    }

    fn fields(&self) -> Result<Vec<&str>, String> {
        if self.ends.len() > MAX_COLUMNS {
            return Err(format!("the row has over {MAX_COLUMNS} fields"));
        }
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        let field = |(start, end): (usize, &usize)| str::from_utf8(&self.text[start..*end]).ok();
        starts.zip(&self.ends).map(field).collect::<Option<_>>().ok_or_else(|| NOT_UTF8.to_owned())
    }
}

/// The names keep their spaces, which show how the rows are written.
fn header(fields: &[&str]) -> Result<Vec<String>, Stop> {
    let (mut names, mut seen) = (fields.to_vec(), BTreeSet::new());
    while names.pop_if(|name| name.trim().is_empty()).is_some() {}
    if matches!(names[..], [only] if only.starts_with("# ")) {
        return undecodable("it begins with a comment; the header must be the first row");
    }
    match names.iter().map(|name| name.trim()).find(|name| !name.is_empty() && !seen.insert(*name)) {
        Some(twice) => undecodable(format!("the header has the column {:?} twice", one_line(twice))),
        None => Ok(names.into_iter().map(str::to_owned).collect()),
    }
}

/// Spreadsheets save empty columns too. One that has a value but no name is called by its number.
fn object(header: &[String], fields: &[&str]) -> Result<Vec<u8>, String> {
    let counts = || format!("the row has {} fields, and the header {}", fields.len(), header.len());
    if fields.len() < header.len() {
        return Err(counts());
    } else if fields[header.len()..].iter().any(|field| !field.is_empty()) {
        return Err(format!("{}; quote any field that has the delimiter, and put no title above the header", counts()));
    }
    let members = header.iter().zip(fields).enumerate().filter_map(|(index, (name, field))| {
        // As typed by hand, with a space after each delimiter.
        let field = field.strip_prefix(' ').filter(|_| name.starts_with(' ')).unwrap_or(field);
        match name.trim() {
            "" => (!field.is_empty()).then(|| (format!("column{}", index + 1), field)),
            name => Some((name.to_owned(), field)),
        }
    });
    let mut json = Vec::new();
    serde_json::Serializer::new(&mut json).collect_map(members).map_err(|error| error.to_string())?;
    Ok(json)
}
