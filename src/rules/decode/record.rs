//! What decoding gives.

use std::io;

use serde::de::IgnoredAny;

use super::capture::Captured;
use crate::rules::event::{BodyType, Event};

/// As for the largest event of a hub.
pub const MAX_RECORD: usize = 20 << 20;
pub const NOT_UTF8: &str = "the record is not UTF-8; save it as UTF-8";

#[derive(Debug, Default)]
pub struct Record {
    /// Where it starts, counting from 1. Avro has no lines.
    pub line: Option<u64>,
    pub bytes: Vec<u8>,
    /// Why it cannot be delivered. The records around it can.
    pub fault: Option<String>,
    pub captured: Option<Box<Captured>>,
}

impl Record {
    /// Gives it a fault unless it is JSON.
    pub fn checked_as_json(mut self) -> Self {
        self.bytes.truncate(self.bytes.trim_ascii_end().len());
        let check = || {
            let Ok(text) = str::from_utf8(&self.bytes) else { return Some(NOT_UTF8.to_owned()) };
            let error = serde_json::from_str::<IgnoredAny>(text).err()?;
            Some(match text.contains('\r') && !text.contains('\n') {
                true => "the record is not JSON; where lines end in CR alone, set decode.format: Json".to_owned(),
                false => format!("the record is not JSON ({error} of the record)"),
            })
        };
        self.fault = self.fault.take().or_else(check);
        self
    }

    /// `carrier` has what the record shares with the others of its event or blob, and no body.
    pub fn into_event(self, carrier: Event) -> Event {
        let mut event = Event { body: self.bytes, body_type: BodyType::Data, fault: self.fault, ..carrier };
        self.captured.into_iter().for_each(|captured| captured.restore(&mut event));
        event
    }
}

/// Why no more records come, though the bytes have not ended well.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Stop {
    #[error("the rest has yet to be appended")]
    Pending,
    #[error("{0}")]
    Undecodable(String),
}

impl From<&io::Error> for Stop {
    fn from(error: &io::Error) -> Self {
        if error.kind() == io::ErrorKind::WouldBlock { Self::Pending } else { Self::Undecodable(error.to_string()) }
    }
}

pub fn undecodable<T>(why: impl Into<String>) -> Result<T, Stop> {
    Err(Stop::Undecodable(why.into()))
}
