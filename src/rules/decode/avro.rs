//! Avro container files.
//!
//! The blocks are unpacked here, because the library's own reader does that without a limit.

use std::{
    io::{BufRead, BufReader, Cursor, Read},
    sync::LazyLock,
};

use flate2::bufread::DeflateDecoder;
use serde_avro_fast::{
    Schema,
    de::{DeserializerState, read::ReaderRead},
};

use super::{
    capture::{self, Captured},
    datum::{Datum, MAX_SIZE},
    record::{Record, Stop, undecodable},
    source::{Source, check_growth},
};
use crate::api::one_line;

pub const MAGIC: &[u8] = b"Obj\x01";

/// The parts of a container are themselves Avro.
fn framing(fields: &str) -> Schema {
    let sync = r#"{"name": "sync", "type": {"type": "fixed", "name": "Sync", "size": 16}}"#;
    format!(r#"{{"type": "record", "name": "Part", "fields": [{fields}, {sync}]}}"#).parse().expect("it is valid")
}

static HEADER: LazyLock<Schema> = LazyLock::new(|| {
    framing(
        r#"{"name": "magic", "type": {"type": "fixed", "name": "Magic", "size": 4}},
           {"name": "meta", "type": {"type": "map", "values": "bytes"}}"#,
    )
});
static BLOCK: LazyLock<Schema> =
    LazyLock::new(|| framing(r#"{"name": "count", "type": "long"}, {"name": "data", "type": "bytes"}"#));

#[derive(Clone, Copy)]
enum Codec {
    Null,
    Deflate,
    Snappy,
}

pub struct Avro<'a> {
    source: BufReader<Source<'a>>,
    schema: Schema,
    is_capture: bool,
    codec: Codec,
    sync: Datum,
    block: Cursor<Vec<u8>>,
    left_in_block: i64,
    /// The sizes of all blocks so far, and of the records that they have given.
    packed: u64,
    unpacked: u64,
}

impl<'a> Avro<'a> {
    pub fn open(source: Source<'a>) -> Result<Self, Stop> {
        let mut source = BufReader::new(source);
        let mut header = read(&mut source, &HEADER)?;
        let mut meta = header.take("meta");
        let mut text = |name| match meta.take(name) {
            Datum::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => String::new(),
        };
        let codec = match text("avro.codec").as_str() {
            "" | "null" => Codec::Null,
            "deflate" => Codec::Deflate,
            "snappy" => Codec::Snappy,
            other => {
                return undecodable(format!("the Avro codec is {}; write null, deflate or snappy", one_line(other)));
            }
        };
        let written = text("avro.schema");
        let schema = written.parse().or_else(|error| undecodable(format!("the Avro schema is invalid: {error}")))?;
        let root: serde_json::Value = serde_json::from_str(&written).unwrap_or_default();
        let name = [&root["namespace"], &root["name"]].iter().filter_map(|part| part.as_str()).collect::<Vec<_>>();
        Ok(Self {
            is_capture: capture::SCHEMAS.contains(&name.join(".").as_str()),
            sync: header.take("sync"),
            source,
            schema,
            codec,
            block: Cursor::default(),
            left_in_block: 0,
            packed: 0,
            unpacked: 0,
        })
    }

    pub fn next(&mut self) -> Result<Option<Record>, Stop> {
        while self.left_in_block == 0 {
            if !self.block.fill_buf().is_ok_and(<[u8]>::is_empty) {
                return undecodable("the Avro is damaged: a block has more than its records");
            }
            if self.source.fill_buf().map_err(|error| Stop::from(&error))?.is_empty() {
                return Ok(None);
            }
            self.read_block()?;
        }
        self.left_in_block -= 1;
        let record = match read(&mut self.block, &self.schema)? {
            datum if self.is_capture => {
                let (captured, bytes) = Captured::open(datum);
                Record { bytes, captured: Some(Box::new(captured)), ..Record::default() }
            }
            datum => Record { bytes: serde_json::to_vec(&datum).unwrap_or_default(), ..Record::default() },
        };
        self.unpacked += record.bytes.len().max(size_of::<Record>()) as u64;
        check_growth(self.packed, self.unpacked).map_err(Stop::Undecodable)?;
        Ok(Some(record))
    }

    fn read_block(&mut self) -> Result<(), Stop> {
        let mut block = read(&mut self.source, &BLOCK)?;
        let (Datum::Long(count @ 0..), Datum::Bytes(data), true) =
            (block.take("count"), block.take("data"), block.take("sync") == self.sync)
        else {
            return undecodable("the Avro is damaged: a block does not end as the header says");
        };
        self.packed += data.len() as u64;
        let data = unpack(self.codec, data).or_else(|why| undecodable(format!("an Avro block {why}")))?;
        (self.block, self.left_in_block) = (Cursor::new(data), count);
        Ok(())
    }
}

fn read(source: &mut impl BufRead, schema: &Schema) -> Result<Datum, Stop> {
    let mut reader = ReaderRead::new(source);
    reader.max_alloc_size = MAX_SIZE;
    Datum::read(DeserializerState::new(reader, schema).deserializer()).map_err(|error| {
        match error.io_error().map(Stop::from) {
            Some(Stop::Pending) => Stop::Pending,
            _ => Stop::Undecodable(format!("the Avro is damaged, cut short or too large ({error})")),
        }
    })
}

fn unpack(codec: Codec, data: Vec<u8>) -> Result<Vec<u8>, &'static str> {
    const DAMAGED: &str = "is damaged";
    const TOO_LARGE: &str = "unpacks to over 32 MiB";
    match codec {
        Codec::Null => Ok(data),
        Codec::Deflate => {
            let mut unpacked = Vec::new();
            DeflateDecoder::new(&data[..]).take(MAX_SIZE as u64 + 1).read_to_end(&mut unpacked).or(Err(DAMAGED))?;
            if unpacked.len() > MAX_SIZE { Err(TOO_LARGE) } else { Ok(unpacked) }
        }
        Codec::Snappy => {
            let (packed, checksum) = data.split_last_chunk().ok_or(DAMAGED)?;
            if snap::raw::decompress_len(packed).or(Err(DAMAGED))? > MAX_SIZE {
                return Err(TOO_LARGE);
            }
            let unpacked = snap::raw::Decoder::new().decompress_vec(packed).or(Err(DAMAGED))?;
            if crc32fast::hash(&unpacked) == u32::from_be_bytes(*checksum) { Ok(unpacked) } else { Err(DAMAGED) }
        }
    }
}
