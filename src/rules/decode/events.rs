//! What `decode` makes of a hub's event.

use std::io::Read;

use super::{
    record::{MAX_RECORD, Record},
    records::Records,
    source::{GZIP, Gunzip},
};
use crate::{
    api::{BodyFormat, Decode, one_line},
    rules::event::{Event, MOST_RECORDS, WHOLE},
};

/// `body` has been taken out of `carrier`. Where `decode` makes records, each event has a `record`; one that cannot be
/// decoded, or has no body, is its own record [`WHOLE`].
pub fn events_of<'a>(
    carrier: &'a Event,
    body: &'a [u8],
    decode: &Decode,
) -> Box<dyn Iterator<Item = Event> + Send + 'a> {
    let whole = |body: Vec<u8>, why: Option<String>| -> Box<dyn Iterator<Item = Event> + Send> {
        let fault = why.map(|why| one_line(&format!("the body cannot be decoded: {why}"))).or(carrier.fault.clone());
        Box::new(std::iter::once(Event {
            body,
            fault,
            record: decode.makes_records().then_some(WHOLE),
            ..carrier.clone()
        }))
    };
    if carrier.fault.is_some() || body.is_empty() {
        return whole(body.to_vec(), None);
    }
    if !decode.makes_records() {
        return unpack(body).map_or_else(|why| whole(body.to_vec(), Some(why)), |unpacked| whole(unpacked, None));
    }
    let mut records = match Records::of_whole(body, decode, MOST_RECORDS.into()) {
        Ok((records, _)) => records.peekable(),
        Err(stop) => return whole(body.to_vec(), Some(stop.to_string())),
    };
    match (records.next(), records.peek()) {
        (Some(Record { fault: Some(why), .. }), None) => whole(body.to_vec(), Some(why)),
        // It is more likely a row without a header.
        (None, _) if decode.format == Some(BodyFormat::Csv) => {
            whole(body.to_vec(), Some("it has a header and no rows".to_owned()))
        }
        (first, _) => {
            let event =
                |(record, number): (Record, u32)| record.into_event(Event { record: Some(number), ..carrier.clone() });
            Box::new(first.into_iter().chain(records).zip(1..).map(event))
        }
    }
}

fn unpack(body: &[u8]) -> Result<Vec<u8>, String> {
    if !body.starts_with(GZIP) {
        return Ok(body.to_vec());
    }
    let mut unpacked = Vec::new();
    Gunzip::new(body).take(MAX_RECORD as u64 + 1).read_to_end(&mut unpacked).map_err(|error| error.to_string())?;
    match unpacked.len() > MAX_RECORD {
        true => Err("it unpacks to over 20 MiB; set decode.format or decode.split to make records of it".to_owned()),
        false => Ok(unpacked),
    }
}
