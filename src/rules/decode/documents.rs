//! JSON documents, one after another, whatever their lines. A record is a document, or an element of an array in one.
//!
//! Only brackets and strings are followed, so a document of any size streams, and a bad element spoils no other.

use super::{
    record::{Record, Stop, undecodable},
    text::Text,
};
use crate::rules::pointer;

pub struct Documents {
    split: Option<String>,
    is_in_array: bool,
}

impl Documents {
    pub fn new(split: Option<String>) -> Self {
        Self { split, is_in_array: false }
    }

    pub fn next(&mut self, text: &mut Text<'_>) -> Result<Option<Record>, Stop> {
        loop {
            if !self.is_in_array {
                text.set_mark();
                let Some(first) = text.skip_space()? else { return Ok(None) };
                let Some(split) = &self.split else { return document(text, first).map(Some) };
                if !matches!(first, b'{' | b'[') {
                    return undecodable(format!("line {} does not begin a JSON object or array", text.line()));
                }
                enter(text, split)?;
                self.is_in_array = true;
            }
            if has_member(text, b']')? {
                return Ok(Some(value(text)?.checked_as_json()));
            }
            let depth = self.split.iter().flat_map(|split| split.matches('/')).count() + 1;
            read(text, Brackets { depth, ..Brackets::default() })?;
            self.is_in_array = false;
        }
    }
}

/// Text that is no JSON at all would otherwise be a bad record for each word.
fn document(text: &mut Text<'_>, first: u8) -> Result<Record, Stop> {
    let (line, record) = (text.line(), value(text)?.checked_as_json());
    match record.fault {
        Some(_) if !matches!(first, b'{' | b'[') => undecodable(format!("line {line} is not JSON")),
        _ => Ok(record),
    }
}

/// Goes to just within the array that `split` points to.
fn enter(text: &mut Text<'_>, split: &str) -> Result<(), Stop> {
    let line = text.line();
    let missing = || undecodable(format!("the JSON at line {line} has no array at {split:?}, which is decode.split"));
    for token in split.split('/').skip(1).map(pointer::unescaped) {
        let Some(opener @ (b'{' | b'[')) = text.skip_space()? else { return missing() };
        text.advance(1);
        for index in 0_u64.. {
            if !has_member(text, if opener == b'{' { b'}' } else { b']' })? {
                return missing();
            }
            if token == if opener == b'{' { name(text)? } else { index.to_string() } {
                break;
            }
            value(text)?;
        }
    }
    if text.skip_space()? != Some(b'[') {
        return missing();
    }
    text.advance(1);
    Ok(())
}

/// Passes a comma. Stops before the `closer`.
fn has_member(text: &mut Text<'_>, closer: u8) -> Result<bool, Stop> {
    if text.skip_space()? == Some(b',') {
        text.advance(1);
    }
    Ok(text.skip_space()? != Some(closer))
}

/// A member's name, and the colon after it.
fn name(text: &mut Text<'_>) -> Result<String, Stop> {
    let (Ok(name), Some(b':')) = (serde_json::from_slice(&value(text)?.bytes), text.skip_space()?) else {
        return undecodable(format!("line {} is not JSON: a name in double quotes and a colon are due", text.line()));
    };
    text.advance(1);
    Ok(name)
}

fn value(text: &mut Text<'_>) -> Result<Record, Stop> {
    match text.skip_space()? {
        None => undecodable(format!("the JSON is cut short at line {}", text.line())),
        Some(stray @ (b',' | b':' | b']' | b'}')) => {
            undecodable(format!("line {} is not JSON: it has a stray {}", text.line(), char::from(stray)))
        }
        Some(_) => read(text, Brackets::default()),
    }
}

fn read(text: &mut Text<'_>, mut brackets: Brackets) -> Result<Record, Stop> {
    let (line, mut record) = (text.line(), Record::default());
    match text.read_into(&mut record, |piece| brackets.find_end(piece))? {
        false if brackets.depth > 0 || brackets.in_string => {
            undecodable(format!("the JSON is cut short, or a bracket or quote from line {line} on is never closed"))
        }
        _ => Ok(record),
    }
}

#[derive(Default)]
struct Brackets {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Brackets {
    fn find_end(&mut self, piece: &[u8]) -> Option<usize> {
        for (index, &byte) in piece.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 0 => self.depth -= 1,
                b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if self.depth == 0 => return Some(index),
                _ => {}
            }
            if matches!(byte, b'"' | b'}' | b']') && self.depth == 0 && !self.in_string {
                return Some(index + 1);
            }
        }
        None
    }
}
