//! A place among blobs, written as an offset: `blob:<modified>:<records read>:<name>:<chain>`, with a dot after
//! a blob's last record.

use std::hash::Hasher;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{
    api::{Problem, Reason},
    rules::event::Position,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'/');

/// A blob of an input.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub version: String,
    /// In Unix seconds.
    pub modified: i64,
    pub size: u64,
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
}

pub fn rank(blob: &Listed) -> Rank {
    (blob.modified, blob.name.clone())
}

pub fn link(blob: &Listed) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(format!("{}/{}", blob.version, blob.name).as_bytes());
    hasher.finish()
}

/// The position before every blob that was modified in that second or later.
pub fn before(second: i64) -> Position {
    Position {
        sequence: 0,
        offset: BlobPosition { rank: (second, String::new()), records: 0, ended: true, chain: 0 }.offset(),
        enqueued: None,
    }
}

impl BlobPosition {
    /// What names the last record read, whatever becomes of other blobs.
    pub fn record_id(&self) -> String {
        let (modified, name) = &self.rank;
        format!("{modified}:{}:{}", self.records, utf8_percent_encode(name, ESCAPED))
    }

    /// As checkpoints and dead letters store it.
    pub fn offset(&self) -> String {
        format!("blob:{}:{:x}{}", self.record_id(), self.chain, if self.ended { "." } else { "" })
    }

    pub fn parse(offset: &str) -> Result<Self, Problem> {
        let read = || {
            let ["blob", modified, records, name, chain] = offset.split(':').collect::<Vec<_>>()[..] else {
                return (offset == Position::start().offset).then(|| Self {
                    rank: (i64::MIN, String::new()),
                    records: 0,
                    ended: true,
                    chain: 0,
                });
            };
            let rank = (modified.parse().ok()?, percent_decode_str(name).decode_utf8().ok()?.into_owned());
            Some(Self {
                rank,
                records: records.parse().ok()?,
                ended: chain.ends_with('.'),
                chain: u64::from_str_radix(chain.trim_end_matches('.'), 16).ok()?,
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
            BlobPosition { rank: (1767323045, "a b/ü:1.json".to_owned()), records: 7, ended: true, chain: 255 },
            "blob:1767323045:7:a%20b/%C3%BC%3A1.json:ff.",
        );
        assert_eq!((position.offset().as_str(), BlobPosition::parse(offset)), (offset, Ok(position)));
        assert_eq!(BlobPosition::parse(offset).unwrap().record_id(), "1767323045:7:a%20b/%C3%BC%3A1.json");
        assert!(BlobPosition::parse("9000").is_err());
    }
}
