//! Putting a listing, which comes by name, in the order of reading.
//!
//! It is kept as sorted runs that are compressed, so that one listing serves a backlog of a million blobs.

use std::{
    io::{BufReader, BufWriter, Cursor},
    sync::Arc,
};

use flate2::{Compression, bufread::DeflateDecoder, write::DeflateEncoder};
use itertools::Itertools;

use super::blob_position::Listed;

const RUN: usize = 20_000;
/// With more, only the older half is kept. The next listing finds the rest.
const MOST_RUNS: usize = 100;

pub struct Sorter {
    run_length: usize,
    fresh: Vec<Listed>,
    runs: Vec<Arc<[u8]>>,
    /// The last blob that is kept, once some are not.
    last: Option<Listed>,
}

#[derive(Clone)]
pub struct Sorted {
    runs: Vec<Arc<[u8]>>,
    pub is_complete: bool,
}

impl Default for Sorter {
    fn default() -> Self {
        Self { run_length: RUN, fresh: Vec::new(), runs: Vec::new(), last: None }
    }
}

impl Sorter {
    pub fn add(&mut self, blob: Listed) {
        if self.last.as_ref().is_none_or(|last| blob <= *last) {
            self.fresh.push(blob);
        }
        if self.fresh.len() == self.run_length {
            self.end_run();
        }
        if self.runs.len() == MOST_RUNS {
            let mut oldest = merged(std::mem::take(&mut self.runs));
            for _ in 0..MOST_RUNS / 2 {
                self.fresh.extend(oldest.by_ref().take(self.run_length));
                self.last = self.fresh.last().cloned();
                self.end_run();
            }
        }
    }

    fn end_run(&mut self) {
        self.fresh.sort_unstable();
        let mut packer = BufWriter::new(DeflateEncoder::new(Vec::new(), Compression::fast()));
        for blob in self.fresh.drain(..) {
            serde_json::to_writer(&mut packer, &blob).expect("JSON can be written to memory");
        }
        let run = packer.into_inner().ok().and_then(|packer| packer.finish().ok());
        self.runs.push(run.expect("memory can be written to").into());
    }

    pub fn finish(mut self) -> Sorted {
        if !self.fresh.is_empty() {
            self.end_run();
        }
        Sorted { runs: self.runs, is_complete: self.last.is_none() }
    }
}

impl Sorted {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn blobs(&self) -> impl Iterator<Item = Listed> + Send + Sync + use<> {
        merged(self.runs.clone())
    }
}

fn merged(runs: Vec<Arc<[u8]>>) -> impl Iterator<Item = Listed> + Send + Sync {
    let read = |run| {
        let text = BufReader::new(DeflateDecoder::new(Cursor::new(run)));
        serde_json::Deserializer::from_reader(text).into_iter().map(|blob| blob.expect("it was written here"))
    };
    runs.into_iter().map(read).kmerge()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sort(count: i64) -> (Vec<i64>, bool) {
        let mut sorter = Sorter { run_length: 4, ..Sorter::default() };
        for n in 0..count {
            let (modified, name) = (n * 7919 % count, format!("größe/{n}"));
            sorter.add(Listed {
                modified,
                name,
                version: "0x1".into(),
                size: 1,
                appended_since: None,
                is_quiet: false,
            });
        }
        let sorted = sorter.finish();
        (sorted.blobs().map(|blob| blob.modified).collect(), sorted.is_complete)
    }

    #[test]
    fn a_listing_comes_back_in_order_and_one_too_long_without_a_gap() {
        assert_eq!(sort(399), ((0..399).collect(), true));
        let (oldest, is_complete) = sort(1500);
        assert!(!is_complete && (200..400).contains(&oldest.len()));
        assert_eq!(oldest, (0..oldest.len() as i64).collect::<Vec<_>>());
    }
}
