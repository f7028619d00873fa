//! A place among blobs, written as an offset.
//!
//! The first format is `blob:<modified>:<records read>:<name>:<chain>`, with a dot once the blob has ended. Within a blob
//! that it cannot describe, the second is used: `blob2:<modified>:<records read>:<name>:<chain>:<counting>:<born>`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{
    api::{Problem, Reason},
    rules::{event::Position, hash::hash},
};

pub const SECOND_FORMAT: &str = "blob2:";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'/');

/// A blob of an input. They sort by [`Rank`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Listed {
    /// In Unix seconds.
    pub modified: i64,
    pub name: String,
    pub version: String,
    pub size: u64,
    /// When it was created, if it is an append blob.
    pub appended_since: Option<i64>,
    /// It has not changed for some minutes. A listing leaves this false.
    pub is_quiet: bool,
}

/// Blobs are read in this order: by last-modified second, then by name.
pub type Rank = (i64, String);

#[derive(Clone, Debug, PartialEq)]
pub struct BlobPosition {
    pub rank: Rank,
    pub records: u64,
    /// The blob is known to have no more.
    pub ended: bool,
    /// The sum of [`link`] over all blobs so far, this one included. It shows if any between two positions has changed.
    pub chain: u64,
    /// Names the way in which the blob's records were counted. Empty for plain JSON lines or arrays.
    pub counting: String,
    /// The second in its records' ids, which for an append blob outlasts its rank.
    pub born: i64,
}

pub fn rank(blob: &Listed) -> Rank {
    (blob.modified, blob.name.clone())
}

pub fn link(blob: &Listed) -> u64 {
    hash(format!("{}/{}", blob.version, blob.name).as_bytes())
}

/// The position before every blob that was modified in that second or later.
pub fn before(second: i64) -> Position {
    Position { sequence: 0, offset: BlobPosition::before(second).offset(), enqueued: None }
}

impl BlobPosition {
    fn before(second: i64) -> Self {
        Self { rank: (second, String::new()), records: 0, ended: true, chain: 0, counting: String::new(), born: second }
    }

    /// Before the first record of the blob that comes next.
    pub fn enter(&self, blob: &Listed, link: u64) -> Self {
        Self { rank: rank(blob), ended: false, chain: self.chain.wrapping_add(link), ..Self::before(blob.modified) }
    }

    /// Whether a reader here has yet to read some of that blob.
    pub fn precedes(&self, blob: &Listed) -> bool {
        let (own, other) = ((self.rank.0, &self.rank.1), (blob.modified, &blob.name));
        own < other || own == other && !self.ended
    }

    /// One that has ended does not say how it was counted.
    pub fn has_reached(&self, other: &Self) -> bool {
        (&self.rank, self.records, self.chain) == (&other.rank, other.records, other.chain)
            && if other.ended { self.ended } else { self.counting == other.counting }
    }

    /// What names the last record read, whatever becomes of other blobs.
    pub fn record_id(&self) -> String {
        format!("{}:{}:{}", self.born, self.records, utf8_percent_encode(&self.rank.1, ESCAPED))
    }

    /// As checkpoints and dead letters store it.
    pub fn offset(&self) -> String {
        let Self { rank: (modified, name), records, ended, chain, counting, born } = self;
        let place = format!("{modified}:{records}:{}:{chain:x}", utf8_percent_encode(name, ESCAPED));
        match ended {
            true => format!("blob:{place}."),
            false if counting.is_empty() && born == modified => format!("blob:{place}"),
            false => format!("{SECOND_FORMAT}{place}:{counting}:{born}"),
        }
    }

    pub fn parse(offset: &str) -> Result<Self, Problem> {
        let read = || {
            let (modified, records, name, chain, counting, born) = match offset.split(':').collect::<Vec<_>>()[..] {
                ["blob", modified, records, name, chain] => (modified, records, name, chain, "", modified),
                ["blob2", modified, records, name, chain, counting, born] => {
                    (modified, records, name, chain, counting, born)
                }
                _ => return (offset == Position::start().offset).then(|| Self::before(i64::MIN)),
            };
            Some(Self {
                rank: (modified.parse().ok()?, percent_decode_str(name).decode_utf8().ok()?.into_owned()),
                records: records.parse().ok()?,
                ended: chain.ends_with('.'),
                chain: u64::from_str_radix(chain.trim_end_matches('.'), 16).ok()?,
                counting: counting.to_owned(),
                born: born.parse().ok()?,
            })
        };
        read().ok_or_else(|| {
            Reason::CheckpointUnreadable.because("the checkpoint's offset names no blob; repair or delete it")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_reads_and_writes_any_name() {
        let (position, offset) = (
            BlobPosition {
                rank: (1767323045, "a b/ü:1.json".to_owned()),
                records: 7,
                chain: 255,
                ..BlobPosition::before(1767323045)
            },
            "blob:1767323045:7:a%20b/%C3%BC%3A1.json:ff.",
        );
        assert_eq!((position.offset().as_str(), BlobPosition::parse(offset)), (offset, Ok(position)));
        assert_eq!(BlobPosition::parse(offset).unwrap().record_id(), "1767323045:7:a%20b/%C3%BC%3A1.json");
        assert!(BlobPosition::parse("9000").is_err());
    }

    #[test]
    fn the_second_format_keeps_a_records_id_apart_from_its_rank() {
        let offset = "blob2:1767323045:7:PT1H.json:ff:0a1b2c3d4e:1767320000";
        let position = BlobPosition::parse(offset).unwrap();
        assert_eq!((position.offset().as_str(), position.record_id().as_str()), (offset, "1767320000:7:PT1H.json"));
        assert_eq!(BlobPosition { ended: true, ..position }.offset(), "blob:1767323045:7:PT1H.json:ff.");
    }
}
