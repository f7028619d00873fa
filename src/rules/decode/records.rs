//! The records of a stream of bytes, in whichever format `decode` names.

use std::io::Cursor;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

use super::{
    avro::{self, Avro},
    csv::{self, Csv},
    documents::Documents,
    lines::{self, Arrays},
    record::{Record, Stop, undecodable},
    source::{self, GZIP, Gunzip, Source},
    text::{Place, Text},
};
use crate::api::{BodyFormat, Decode, is_default};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How much is looked at to tell a layout or a delimiter.
const HEAD: u64 = 16 << 10;
/// The records of a body that is checked are kept up to this size. Beyond it they are decoded a second time.
const KEPT: usize = 1 << 20;

/// Where the reading of a growing blob goes on. The default is its start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bookmark {
    pub byte: u64,
    newlines: u64,
    /// Records after that byte which have been read.
    #[serde(skip_serializing_if = "is_default")]
    skip: u64,
    /// `None` at the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    layout: Option<Layout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Layout {
    Lines,
    Arrays { open: bool },
    Documents,
    Csv { delimiter: u8, header: Vec<String> },
}

enum Parser<'a> {
    Lines(Text<'a>),
    Arrays(Text<'a>, Arrays),
    Documents(Text<'a>, Documents),
    Csv(Text<'a>, Csv),
    Avro(Box<Avro<'a>>),
}

pub struct Records<'a> {
    parser: Parser<'a>,
    /// For the formats whose records are split once they have been read, and the one that is being split.
    split: Option<String>,
    splitting: Option<(Record, Elements)>,
    /// Its text is the bytes as they are stored, so reading can begin among them.
    is_plain: bool,
    /// It has begun after the start.
    is_resumed: bool,
    to_skip: u64,
    /// Those skipped included.
    count: u64,
}

impl<'a> Records<'a> {
    pub fn open(source: Source<'a>, decode: &Decode) -> Result<Self, Stop> {
        let (mut head, mut source) = source::peek(source, 4);
        let is_packed = head.starts_with(GZIP) && decode.compression.is_some();
        if is_packed {
            (head, source) = source::peek(Box::new(Gunzip::new(source)), 4);
        }
        if let Some(why) = misfit(&head, decode) {
            return undecodable(why);
        }
        if decode.format == Some(BodyFormat::Avro) {
            return Ok(Self::new(Parser::Avro(Box::new(Avro::open(source)?)), decode, false));
        }
        let is_plain = !is_packed && !matches!(head[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        let start = Place { byte: if head.starts_with(BYTE_ORDER_MARK) { 3 } else { 0 }, newlines: 0 };
        let utf8 = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let (head, source) = source::peek(Box::new(utf8), HEAD);
        Ok(Self::new(parser(Text::new(source, start, is_packed), layout(&head, decode)?, decode), decode, is_plain))
    }

    /// For a blob that may be appended to. `source` starts at the bookmark's byte. Unless `is_final`, it ends
    /// with [`Stop::Pending`].
    pub fn open_growing(source: Source<'a>, decode: &Decode, from: &Bookmark, is_final: bool) -> Result<Self, Stop> {
        let source = if is_final { source } else { source::growing(source) };
        let records = match from.layout.clone() {
            None => Self::open(source, decode)?,
            Some(layout) => {
                let text = Text::new(source, Place { byte: from.byte, newlines: from.newlines }, false);
                Self::new(parser(text, layout, decode), decode, true)
            }
        };
        Ok(Self { to_skip: from.skip, is_resumed: from.layout.is_some(), ..records })
    }

    /// All records or none, so that what cannot be decoded to its end is one dead letter and nothing else.
    /// Also returns whether they are [`Self::are_lines_or_arrays`].
    pub fn of_whole(
        bytes: &'a [u8],
        decode: &Decode,
        most: u64,
    ) -> Result<(Box<dyn Iterator<Item = Record> + Send + 'a>, bool), Stop> {
        let (mut records, mut kept, mut size) = (Self::open(Box::new(bytes), decode)?, Vec::new(), 0);
        while let Some(record) = records.next()? {
            if records.count > most {
                return undecodable(format!("it has over {most} records"));
            }
            size += size_of::<Record>() + record.bytes.len();
            kept.extend((size <= KEPT).then_some(record));
        }
        if size <= KEPT {
            return Ok((Box::new(kept.into_iter()), records.are_lines_or_arrays()));
        }
        let mut again = Self::open(Box::new(bytes), decode)?;
        Ok((Box::new(std::iter::from_fn(move || again.next().ok()?)), records.are_lines_or_arrays()))
    }

    fn new(parser: Parser<'a>, decode: &Decode, is_plain: bool) -> Self {
        let split = decode.split.clone().filter(|_| !matches!(parser, Parser::Documents(..)));
        Self { parser, split, splitting: None, is_plain, is_resumed: false, to_skip: 0, count: 0 }
    }

    /// In UTF-8 and not packed, which is all that the first format of blob positions counts.
    pub fn are_lines_or_arrays(&self) -> bool {
        self.is_plain && matches!(self.parser, Parser::Lines(_) | Parser::Arrays(..))
    }

    pub fn next(&mut self) -> Result<Option<Record>, Stop> {
        loop {
            let Some(record) = self.next_split()? else { return Ok(None) };
            self.count += 1;
            self.text().into_iter().for_each(|text| text.records_since_mark += 1);
            if self.count > self.to_skip {
                return Ok(Some(record));
            }
        }
    }

    fn next_split(&mut self) -> Result<Option<Record>, Stop> {
        loop {
            if let Some((whole, elements)) = &mut self.splitting
                && let Some(part) = elements.next()?
            {
                return Ok(Some(Record { line: whole.line, captured: whole.captured.clone(), ..part }));
            }
            let record = match &mut self.parser {
                Parser::Lines(text) => lines::next_line(text),
                Parser::Arrays(text, arrays) => arrays.next(text),
                Parser::Documents(text, documents) => documents.next(text),
                Parser::Csv(text, csv) => csv.next(text),
                Parser::Avro(avro) => avro.next(),
            };
            match (record?, &self.split) {
                (Some(mut whole), Some(split)) if whole.fault.is_none() && !whole.bytes.is_empty() => {
                    // A first pass keeps nothing, so that a line gives all its elements or none.
                    let mut trial = Elements::new(whole.bytes.clone(), split);
                    if std::iter::from_fn(|| trial.next().transpose()).any(|element| element.is_err()) {
                        let fault = Some(format!("the record has no array at {split:?}, which is decode.split"));
                        return Ok(Some(Record { fault, ..whole }));
                    }
                    let elements = Elements::new(std::mem::take(&mut whole.bytes), split);
                    self.splitting = Some((whole, elements));
                }
                (record, _) => return Ok(record),
            }
        }
    }

    fn text(&mut self) -> Option<&mut Text<'a>> {
        match &mut self.parser {
            Parser::Lines(text) | Parser::Arrays(text, _) | Parser::Documents(text, _) | Parser::Csv(text, _) => {
                Some(text)
            }
            Parser::Avro(_) => None,
        }
    }

    /// At `end`, so that what is appended later is read. Where reading can only begin at the start, that is not possible.
    pub fn bookmark_past_fault(mut self, end: u64) -> Bookmark {
        let is_plain = self.is_plain;
        if let Some(text) = self.text().filter(|_| is_plain) {
            text.set_mark();
            text.mark.byte = end;
            self.is_resumed = true;
        }
        self.bookmark()
    }

    /// Just after the last record that has been given.
    pub fn bookmark(self) -> Bookmark {
        let from_the_start = Bookmark { skip: self.count.max(self.to_skip), ..Bookmark::default() };
        let (text, layout) = match self.parser {
            Parser::Lines(text) => (text, Layout::Lines),
            Parser::Arrays(text, arrays) => (text, Layout::Arrays { open: arrays.is_open }),
            Parser::Documents(text, _) => (text, Layout::Documents),
            Parser::Csv(text, Csv { delimiter, header, .. }) => (text, Layout::Csv { delimiter, header }),
            Parser::Avro(_) => return from_the_start,
        };
        // Before the first record, too little may have been written to tell the layout.
        if !self.is_plain || self.count == 0 && !self.is_resumed {
            return from_the_start;
        }
        let Place { byte, newlines } = text.mark;
        Bookmark { byte, newlines, skip: text.records_since_mark, layout: Some(layout) }
    }
}

/// Those of a record that has been read whole.
struct Elements(Text<'static>, Documents);

impl Elements {
    fn new(json: Vec<u8>, split: &str) -> Self {
        let start = if json.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let mut json = Cursor::new(json);
        json.set_position(start as u64);
        Self(Text::new(Box::new(json), Place::default(), false), Documents::new(Some(split.to_owned())))
    }

    fn next(&mut self) -> Result<Option<Record>, Stop> {
        self.1.next(&mut self.0)
    }
}

/// Why bytes that start so cannot be what `decode` says.
fn misfit(head: &[u8], decode: &Decode) -> Option<&'static str> {
    let wants_avro = decode.format == Some(BodyFormat::Avro);
    Some(match head {
        _ if head.starts_with(GZIP) && decode.compression.is_some() => "it is gzip within gzip; pack it once",
        _ if head.starts_with(GZIP) => "it is gzip; set decode.compression: Gzip",
        avro::MAGIC if !wants_avro => "it is Avro; set decode.format: Avro",
        _ if wants_avro && avro::MAGIC.starts_with(head) => return None,
        _ if wants_avro => "it is no Avro container file, as decode.format says",
        b"PK\x03\x04" => "it is a zip archive or a workbook; save it as JSON or CSV, packed with gzip if at all",
        b"PAR1" => "it is Parquet; write JSON, CSV or Avro",
        [0, ..] | [_, 0, ..] => "it is binary, or UTF-16 without a byte-order mark; save it as UTF-8",
        _ => return None,
    })
}

fn layout(head: &[u8], decode: &Decode) -> Result<Layout, Stop> {
    let lines = head.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii_end);
    let mut lines = lines.filter(|line| !line.is_empty());
    let (first, second) = (lines.next().unwrap_or_default().trim_ascii_start(), lines.next());
    // After a first line that is only cut short comes a whole object, with no comma and no indent.
    let is_whole = |line: &[u8]| line.starts_with(b"{") && line.ends_with(b"}");
    let goes_on =
        second.is_none_or(|line| !is_whole(line) || lines.next().is_some_and(|third| third.starts_with(b"]")));
    Ok(match (decode.format, first) {
        (Some(BodyFormat::JsonLines), b"{" | b"[") if second.is_some() && goes_on => {
            return undecodable("it is indented JSON; set decode.format: Json");
        }
        (Some(BodyFormat::JsonLines), _) => Layout::Lines,
        (Some(BodyFormat::Csv), _) => {
            let named = decode.delimiter.as_ref().and_then(|delimiter| delimiter.bytes().next());
            Layout::Csv { delimiter: named.map_or_else(|| csv::delimiter(head), Ok)?, header: Vec::new() }
        }
        _ if decode.makes_records() => Layout::Documents,
        (_, [b'[', ..]) => Layout::Arrays { open: false },
        (_, [b'{'] | [b'{', .., b'{' | b'[' | b',']) if goes_on => Layout::Documents,
        _ => Layout::Lines,
    })
}

fn parser<'a>(text: Text<'a>, layout: Layout, decode: &Decode) -> Parser<'a> {
    match layout {
        Layout::Lines => Parser::Lines(text),
        Layout::Arrays { open } => Parser::Arrays(text, Arrays::new(open)),
        Layout::Documents => Parser::Documents(text, Documents::new(decode.split.clone())),
        Layout::Csv { delimiter, header } => Parser::Csv(text, Csv::new(delimiter, header)),
    }
}
