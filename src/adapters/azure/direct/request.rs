//! One request to a node of the hub, such as the one that takes tokens, in a session of its own.

use serde_amqp::{Value, primitives};

use super::{connection::Connection, error::Error, receiving};
use crate::adapters::{
    amqp::{
        frame::{self, described, entry, malformed, number, text},
        section, value,
    },
    azure::{target, token::Token},
};

const CHANNEL: u16 = 0;
const WINDOW: u32 = 2048;
const REPLY_CREDIT: u32 = 200;

/// Returns the number of the hub's first transfer in the session.
pub async fn begin(connection: &mut Connection, channel: u16, window: u32) -> Result<u32, Error> {
    connection.send(channel, frame::BEGIN, vec![Value::Null, 0_u32.into(), window.into(), window.into()], &[]);
    Ok(connection.expect(frame::BEGIN).await?.uint(1).unwrap_or(0))
}

/// The fields of an attach.
pub fn link(name: Value, handle: u32, receives: bool, source: Vec<Value>, target: Vec<Value>) -> Vec<Value> {
    let mut fields = vec![name, handle.into(), receives.into()];
    fields.resize(14, Value::Null);
    (fields[5], fields[6]) =
        (described(frame::SOURCE, Value::List(source)), described(frame::TARGET, Value::List(target)));
    fields[9] = 0_u32.into();
    fields
}

pub async fn put_token(connection: &mut Connection, address: &str, token: &Token) -> Result<(), Error> {
    let expiry = primitives::Timestamp::from_milliseconds(token.expires.saturating_mul(1000));
    let asked = vec![
        ("name", Value::from(address)),
        ("expiration", Value::Timestamp(expiry)),
        ("operation", "put-token".into()),
        ("type", token.kind.into()),
    ];
    ask(connection, "$cbs", asked, token.text.as_str().into()).await.map(drop)
}

/// Returns the body of the reply. The connection must have no other session.
pub async fn ask(
    connection: &mut Connection,
    node: &str,
    properties: Vec<(&str, Value)>,
    body: Value,
) -> Result<Value, Error> {
    let reply_to = &*node.replace('$', "penstock_");
    let first_transfer = begin(connection, CHANNEL, WINDOW).await?;
    let name = |role: &str| Value::from(format!("{reply_to}-mgmt-{role}"));
    connection.send(CHANNEL, frame::ATTACH, link(name("sender"), 0, false, Vec::new(), vec![node.into()]), &[]);
    let replies = link(name("receiver"), 1, true, vec![node.into()], vec![reply_to.into()]);
    connection.send(CHANNEL, frame::ATTACH, replies, &[]);
    let (mut attached, mut has_credit) = (Vec::new(), false);
    while attached.len() < 2 || !has_credit {
        let frame = connection.next().await?;
        has_credit |= frame.code == frame::FLOW && frame.uint(6) > Some(0);
        attached.extend(Some(frame).filter(|frame| frame.code == frame::ATTACH));
    }
    let first_reply = attached.iter().filter(|answer| !answer.flag(2)).find_map(|answer| answer.uint(9));
    connection.send(
        CHANNEL,
        frame::FLOW,
        receiving::flow(first_transfer, WINDOW, 1, first_reply.unwrap_or(0), REPLY_CREDIT),
        &[],
    );
    let transfer = vec![0_u32.into(), 0_u32.into(), Value::Binary(vec![0; 4].into()), 0_u32.into(), false.into()];
    connection.send(CHANNEL, frame::TRANSFER, transfer, &request(reply_to, properties, body));

    let reply = connection.expect(frame::TRANSFER).await?;
    if let Some(id) = reply.uint(1).filter(|_| !reply.flag(4)) {
        connection.send(CHANNEL, frame::DISPOSITION, receiving::accepted(id, id), &[]);
    }
    let outcome = section_of(&reply.payload, section::APPLICATION_PROPERTIES);
    let said = |names: [&str; 2]| names.into_iter().find_map(|name| entry(&outcome, name));
    match said(["status-code", "statusCode"]).and_then(number).ok_or_else(|| malformed("the status of a reply"))? {
        200..300 => {
            (0..2_u32)
                .for_each(|handle| connection.send(CHANNEL, frame::DETACH, vec![handle.into(), true.into()], &[]));
            connection.end_session(CHANNEL).await.map(|()| section_of(&reply.payload, section::VALUE))
        }
        status => {
            let words = said(["status-description", "statusDescription"]).and_then(text);
            Err(Error::Refused(target::of_status(status), words.map_or_else(|| status.to_string(), str::to_owned)))
        }
    }
}

fn request(reply_to: &str, properties: Vec<(&str, Value)>, body: Value) -> Vec<u8> {
    let sections = [
        (section::PROPERTIES, Value::List(vec![0_u64.into(), Value::Null, Value::Null, Value::Null, reply_to.into()])),
        (
            section::APPLICATION_PROPERTIES,
            Value::Map(properties.into_iter().map(|(name, value)| (Value::from(name), value)).collect()),
        ),
        (section::VALUE, body),
    ];
    sections.into_iter().flat_map(|(code, value)| frame::encode(&described(code, value))).collect()
}

/// `Null` if the message has none.
fn section_of(mut message: &[u8], wanted: u64) -> Value {
    let is_wanted = |bytes: &&[u8]| section::read(&mut { *bytes }).is_some_and(|(code, _)| code == wanted);
    match std::iter::from_fn(|| value::skip(&mut message)).find(is_wanted).and_then(frame::decode) {
        Some(Value::Described(section)) => section.value,
        _ => Value::Null,
    }
}
