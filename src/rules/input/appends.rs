//! How far append blobs have been read.
//!
//! What a listing finds added to one is a part, which takes its turn among the blobs as if it were one. A checkpoint has
//! the parts beyond its position too, so that a new reader meets the same records in the same order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::blob_position::{self, Listed};
use crate::{
    api::is_default,
    rules::{decode::Bookmark, hash::hash},
};

/// The blobs that grew last are remembered: this many for ever, and up to [`MOST`] while they are [`RECENT`].
const ALWAYS: usize = 1000;
const MOST: usize = 20_000;
const RECENT: i64 = 2 * 24 * 3600;
const SEAM: usize = 1024;
/// After so many seconds without an append, half a record is no longer expected to be completed.
const QUIET: i64 = 300;

/// By [`key`], oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Appends(BTreeMap<String, Vec<Part>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Of its rank.
    pub second: i64,
    /// The blob's size then.
    pub size: u64,
    /// As for any blob's position.
    pub link: u64,
    pub born: i64,
    /// The blob's first bytes, by which it is known while there is no `from`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Seam>,
    /// Its end is taken for the end of a record, because the blob had stopped growing.
    #[serde(default, rename = "final", skip_serializing_if = "is_default")]
    pub is_final: bool,
    /// `None` at the start of the blob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<End>,
    /// `None` until it has been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<End>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub bookmark: Bookmark,
    /// Of the whole blob so far.
    pub records: u64,
    /// The fingerprint of the `decode` that has made the bookmark.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub decode: String,
    pub seam: Seam,
}

/// Some bytes that have been read. A blob that no longer has them has been made anew.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seam {
    pub start: u64,
    pub end: u64,
    hash: u64,
}

impl Seam {
    pub fn at_start_of(chunk: &[u8]) -> Self {
        Self::of(0, &chunk[..chunk.len().min(SEAM)])
    }

    /// At the end of a chunk.
    pub fn of(start: u64, chunk: &[u8]) -> Self {
        let (end, tail) = (start + chunk.len() as u64, &chunk[chunk.len().saturating_sub(SEAM)..]);
        Self { start: end - tail.len() as u64, end, hash: hash(tail) }
    }

    /// `chunk` begins at the seam's start.
    pub fn is_in(self, chunk: &[u8]) -> bool {
        chunk.get(..self.end.saturating_sub(self.start) as usize).map(hash) == Some(self.hash)
    }
}

impl Part {
    /// For a blob that has been made anew, whose records need ids of their own.
    pub fn start_over(&mut self) {
        (self.from, self.head, self.link) = (None, None, self.link.wrapping_add(1));
        self.born = self.second.max(self.born.saturating_add(1));
    }
}

pub fn key(name: &str) -> String {
    format!("{:016x}", hash(name.as_bytes()))
}

impl Appends {
    fn parts(&self, blob: &Listed) -> &[Part] {
        blob.appended_since.and_then(|_| self.0.get(&key(&blob.name))).map_or(&[], Vec::as_slice)
    }

    pub fn knows(&self, blob: &Listed) -> bool {
        !self.parts(blob).is_empty()
    }

    /// The turns that a blob has had or now gets. Only seconds before `horizon` can be read, so one that is still being
    /// appended to gets the last of those, if that is after `fixed`. So does one that has fallen quiet within a record.
    pub fn turns(&self, blob: Listed, horizon: i64, fixed: i64) -> Vec<Listed> {
        let parts = self.parts(&blob);
        let again = |part: &Part| Listed { modified: part.second, size: part.size, ..blob.clone() };
        let mut turns: Vec<_> = parts.iter().filter(|part| part.size <= blob.size).map(again).collect();
        let latest = blob.appended_since.map(|_| horizon - 1).filter(|second| *second > fixed);
        let is_new = |second: &i64| parts.last().is_none_or(|last| last.second < *second);
        let is_quiet = blob.modified < horizon.saturating_sub(QUIET);
        let has_tail = |last: &Part| !last.is_final && last.to.as_ref().is_some_and(|to| to.bookmark.byte < last.size);
        let second = match blob.modified < horizon {
            true if is_new(&blob.modified) => Some(blob.modified),
            true => latest.filter(|_| is_quiet && parts.last().is_some_and(has_tail)),
            false => latest,
        };
        turns.extend(second.filter(is_new).map(|modified| Listed { modified, is_quiet, ..blob }));
        turns
    }

    /// The part for one of the [`Self::turns`]. `None` unless it is an append blob.
    pub fn part(&self, blob: &Listed, decode: &str) -> Option<Part> {
        let (created, parts) = (blob.appended_since?, self.parts(blob));
        let known = parts.iter().find(|part| part.second == blob.modified).cloned();
        let mut part = known.unwrap_or_else(|| Part {
            second: blob.modified,
            size: blob.size,
            link: blob_position::link(blob),
            born: parts.last().map_or(created, |last| last.born),
            from: parts.last().and_then(|last| last.to.clone().or_else(|| last.from.clone())),
            head: parts.last().and_then(|last| last.head),
            is_final: blob.is_quiet,
            to: None,
        });
        if part.from.as_ref().is_some_and(|from| from.decode != decode || from.seam.end > blob.size) {
            part.start_over();
        }
        Some(part)
    }

    /// Adds or replaces a part, and forgets what is no longer needed now that every second before `passed` is done with.
    pub fn note(&mut self, key: String, part: Part, passed: i64) {
        let is_new = !self.0.contains_key(&key);
        let parts = self.0.entry(key).or_default();
        match parts.binary_search_by_key(&part.second, |other| other.second) {
            Ok(index) => parts[index] = part,
            Err(index) => parts.insert(index, part),
        }
        trim(parts, passed);
        // Now and then, as it looks at all.
        if is_new && self.0.len().is_multiple_of(ALWAYS / 4) {
            self.forget(passed);
        }
    }

    fn forget(&mut self, passed: i64) {
        let last_second = |parts: &Vec<Part>| parts.last().map_or(i64::MIN, |part| part.second);
        let mut seconds: Vec<_> = self.0.values().map(last_second).collect();
        seconds.sort_unstable_by(|a, b| b.cmp(a));
        let nth = |count: usize| seconds.get(count - 1).copied().unwrap_or(i64::MIN);
        let oldest = passed.saturating_sub(RECENT).clamp(nth(MOST), nth(ALWAYS)).min(passed);
        self.0.retain(|_, parts| {
            trim(parts, passed);
            last_second(parts) >= oldest
        });
    }
}

/// Of the parts that will not be read again, only the end of the last is needed.
fn trim(parts: &mut Vec<Part>, passed: i64) {
    let done = parts.partition_point(|part| part.second < passed);
    if let Some(last) = parts.get_mut(done.wrapping_sub(1)).filter(|last| last.to.is_some()) {
        (last.from, last.head) = (None, None);
    }
    parts.drain(..done.min(parts.len() - 1));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blob(name: &str, modified: i64, size: u64) -> Listed {
        Listed {
            modified,
            name: name.into(),
            version: size.to_string(),
            size,
            appended_since: Some(1),
            is_quiet: false,
        }
    }

    fn read(appends: &mut Appends, blob: &Listed, passed: i64) {
        let (bookmark, seam) = (Bookmark::default(), Seam::of(0, &vec![0; blob.size as usize]));
        let to = Some(End { bookmark, records: blob.size, decode: String::new(), seam });
        appends.note(key(&blob.name), Part { to, ..appends.part(blob, "").unwrap() }, passed);
    }

    #[test]
    fn parts_beyond_the_checkpoint_come_again_as_they_were() {
        let mut appends = Appends::default();
        for (second, size, passed) in [(10, 1, 0), (20, 2, 0), (30, 3, 20)] {
            read(&mut appends, &blob("a", second, size), passed);
        }
        let turns = appends.turns(blob("a", 50, 5), 41, 30);
        let seen = |turn| (turn, appends.part(turn, "").unwrap());
        let seen: Vec<_> =
            turns.iter().map(seen).map(|(turn, it)| (turn.modified, it.from.unwrap().records, it.size)).collect();
        assert_eq!(seen, [(20, 1, 2), (30, 2, 3), (40, 3, 5)]);
        assert_eq!(appends.turns(blob("a", 50, 5), 41, 40).len(), 2);

        for (blob, decode) in [(blob("a", 50, 2), ""), (blob("a", 50, 5), "other")] {
            let part = appends.part(&blob, decode).unwrap();
            assert_eq!((part.from, part.born), (None, 50));
        }
    }

    #[test]
    fn only_old_blobs_among_many_are_forgotten() {
        let remembered = |seconds_apart: i64, has_passed: bool| {
            let mut appends = Appends::default();
            for second in (0..2000).map(|n| n * seconds_apart) {
                read(&mut appends, &blob(&second.to_string(), second, 1), if has_passed { second } else { 0 });
            }
            appends.0.len()
        };
        assert_eq!([remembered(1, true), remembered(3600, false)], [2000, 2000]);
        assert!((ALWAYS..ALWAYS * 5 / 4).contains(&remembered(3600, true)));
    }
}
