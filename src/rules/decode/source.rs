//! The bytes below a format: looking at their start, and unpacking them within a limit.

use std::io::{self, BufReader, Cursor, Read, Take};

use flate2::bufread::MultiGzDecoder;

pub type Source<'a> = Box<dyn Read + Send + 'a>;

pub const GZIP: &[u8] = b"\x1f\x8b";

/// Anything may unpack to this much, and to [`MOST_RATIO`] times its own size on top.
const ALLOWANCE: u64 = 64 << 20;
/// Logs come to 10 or 30. Nothing comes to much over 1,000.
const MOST_RATIO: u64 = 500;

pub fn check_growth(packed: u64, unpacked: u64) -> Result<(), String> {
    match unpacked > ALLOWANCE.saturating_add(packed.saturating_mul(MOST_RATIO)) {
        true => Err(format!("it unpacks to over {} MiB plus {MOST_RATIO} times its size", ALLOWANCE >> 20)),
        false => Ok(()),
    }
}

/// Ends a source with an error.
struct Failing(io::Error);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::new(self.0.kind(), self.0.to_string()))
    }
}

/// Its end is no end, so that no format takes half a record for a whole one.
pub fn growing<'a>(source: Source<'a>) -> Source<'a> {
    Box::new(source.chain(Failing(io::ErrorKind::WouldBlock.into())))
}

/// The first bytes, and a source that still has them.
pub fn peek<'a>(mut source: Source<'a>, most: u64) -> (Vec<u8>, Source<'a>) {
    let mut head = Vec::new();
    if let Err(error) = source.by_ref().take(most).read_to_end(&mut head) {
        source = Box::new(Failing(error));
    }
    (head.clone(), Box::new(Cursor::new(head).chain(source)))
}

pub struct Gunzip<R> {
    /// The `Take` only counts.
    decoder: MultiGzDecoder<Take<BufReader<R>>>,
    unpacked: u64,
}

impl<R: Read> Gunzip<R> {
    pub fn new(source: R) -> Self {
        Self { decoder: MultiGzDecoder::new(BufReader::new(source).take(u64::MAX)), unpacked: 0 }
    }
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => error,
            _ => io::Error::other(format!("the gzip is damaged or cut short ({error})")),
        })?;
        self.unpacked += count as u64;
        check_growth(u64::MAX - self.decoder.get_ref().limit(), self.unpacked).map_err(io::Error::other)?;
        Ok(count)
    }
}
