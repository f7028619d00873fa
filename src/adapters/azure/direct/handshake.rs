//! From nothing to an attached link: the connection, the token, and the link's own session.

use jiff::Timestamp;
use serde_amqp::{Value, primitives};

use super::{
    connection::Connection,
    error::{Error, Redirect},
    receiving::{self, CHANNEL, Receiving, WINDOW},
};
use crate::{
    adapters::{
        amqp::{
            frame::{self, described, entry, malformed, number, symbol, text},
            section, value,
            wire::{Carrier, Route},
        },
        azure::{target, token::Token},
    },
    rules::input::hub::HubPosition,
    worker::ports::Attach,
};

const TOKEN_CHANNEL: u16 = 0;
const TOKEN_NODE: &str = "$cbs";
const TOKEN_WINDOW: u32 = 2048;
const REPLY_CREDIT: u32 = 200;
const REPLY_TO: &str = "penstock_cbs";
const SELECTOR: u64 = 0x0000_468c_0000_0004;

#[derive(Clone)]
pub struct Destination {
    pub route: Route,
    /// The route is to a gateway, which a redirect does not change.
    pub has_gateway: bool,
    pub hostname: String,
    /// Of the hub partition, for its consumer group.
    pub address: String,
}

impl Destination {
    /// The carrier stays, so a redirect cannot take a token out of TLS.
    pub(super) fn following(mut self, Redirect { hostname, network_host, port, address }: Redirect) -> Self {
        if !self.has_gateway {
            self.route.host = network_host.or(hostname.clone()).unwrap_or(self.route.host);
            self.route.port = port.filter(|_| self.route.carrier != Carrier::WebSocket).or(self.route.port);
        }
        Self { hostname: hostname.unwrap_or(self.hostname), address: address.unwrap_or(self.address), ..self }
    }
}

pub async fn attach(to: &Destination, token: &Token, attach: &Attach<'_>) -> Result<Receiving, Error> {
    let mut connection = Connection::open(&to.route, &to.hostname).await?;
    put_token(&mut connection, &to.address, token).await?;

    let first_transfer = begin(&mut connection, CHANNEL, WINDOW).await?;
    let name = Value::from(uuid::Uuid::new_v4().to_string());
    let filter = (symbol("apache.org:selector-filter:string"), described(SELECTOR, selector(&attach.start).into()));
    let mut source = vec![Value::Null; 8];
    (source[0], source[7]) = (to.address.as_str().into(), Value::Map([filter].into_iter().collect()));
    let epoch = attach.epoch.map(|epoch| (symbol("com.microsoft:epoch"), Value::Long(epoch)));
    let properties = [(symbol("com.microsoft.com:receiver-name"), name.clone())].into_iter().chain(epoch);
    let mut fields = link(name, 0, true, source, Vec::new());
    fields[13] = Value::Map(properties.collect());
    connection.send(CHANNEL, frame::ATTACH, fields, &[]);

    let answer = connection.expect(frame::ATTACH).await?;
    if *answer.field(5) == Value::Null {
        // A refusal's cause is in the detach that follows, which ends this wait.
        connection.expect(frame::DETACH).await?;
    }
    Ok(Receiving::new(connection, answer.channel, first_transfer, answer.uint(9).unwrap_or(0)))
}

fn selector(start: &HubPosition) -> String {
    match start {
        HubPosition::Earliest => "amqp.annotation.x-opt-offset > '-1'".to_owned(),
        HubPosition::AfterOffset(offset) => format!("amqp.annotation.x-opt-offset >'{offset}'"),
        HubPosition::AfterSequence(sequence) => format!("amqp.annotation.x-opt-sequence-number >'{sequence}'"),
        HubPosition::From(time) => {
            format!("amqp.annotation.x-opt-enqueued-time >='{}'", Timestamp::UNIX_EPOCH.max(*time).as_millisecond())
        }
    }
}

/// Returns the number of the hub's first transfer in the session.
async fn begin(connection: &mut Connection, channel: u16, window: u32) -> Result<u32, Error> {
    connection.send(channel, frame::BEGIN, vec![Value::Null, 0_u32.into(), window.into(), window.into()], &[]);
    Ok(connection.expect(frame::BEGIN).await?.uint(1).unwrap_or(0))
}

/// The fields of an attach.
fn link(name: Value, handle: u32, receives: bool, source: Vec<Value>, target: Vec<Value>) -> Vec<Value> {
    let mut fields = vec![name, handle.into(), receives.into()];
    fields.resize(14, Value::Null);
    (fields[5], fields[6]) =
        (described(frame::SOURCE, Value::List(source)), described(frame::TARGET, Value::List(target)));
    fields[9] = 0_u32.into();
    fields
}

async fn put_token(connection: &mut Connection, address: &str, token: &Token) -> Result<(), Error> {
    let first_transfer = begin(connection, TOKEN_CHANNEL, TOKEN_WINDOW).await?;
    let name = |role: &str| Value::from(format!("{REPLY_TO}-mgmt-{role}"));
    connection.send(
        TOKEN_CHANNEL,
        frame::ATTACH,
        link(name("sender"), 0, false, Vec::new(), vec![TOKEN_NODE.into()]),
        &[],
    );
    let replies = link(name("receiver"), 1, true, vec![TOKEN_NODE.into()], vec![REPLY_TO.into()]);
    connection.send(TOKEN_CHANNEL, frame::ATTACH, replies, &[]);
    let (mut attached, mut has_credit) = (Vec::new(), false);
    while attached.len() < 2 || !has_credit {
        let frame = connection.next().await?;
        has_credit |= frame.code == frame::FLOW && frame.uint(6) > Some(0);
        attached.extend(Some(frame).filter(|frame| frame.code == frame::ATTACH));
    }
    let first_reply = attached.iter().filter(|answer| !answer.flag(2)).find_map(|answer| answer.uint(9));
    connection.send(
        TOKEN_CHANNEL,
        frame::FLOW,
        receiving::flow(first_transfer, TOKEN_WINDOW, 1, first_reply.unwrap_or(0), REPLY_CREDIT),
        &[],
    );
    let transfer = vec![0_u32.into(), 0_u32.into(), Value::Binary(vec![0; 4].into()), 0_u32.into(), false.into()];
    connection.send(TOKEN_CHANNEL, frame::TRANSFER, transfer, &request(address, token));

    let reply = connection.expect(frame::TRANSFER).await?;
    if let Some(id) = reply.uint(1).filter(|_| !reply.flag(4)) {
        connection.send(TOKEN_CHANNEL, frame::DISPOSITION, receiving::accepted(id, id), &[]);
    }
    let outcome = application_properties(&reply.payload).unwrap_or(Value::Null);
    let said = |names: [&str; 2]| names.into_iter().find_map(|name| entry(&outcome, name));
    match said(["status-code", "statusCode"]).and_then(number).ok_or_else(|| malformed("the answer to a token"))? {
        200..300 => {
            (0..2_u32).for_each(|handle| {
                connection.send(TOKEN_CHANNEL, frame::DETACH, vec![handle.into(), true.into()], &[])
            });
            connection.end_session(TOKEN_CHANNEL).await
        }
        status => {
            let words = said(["status-description", "statusDescription"]).and_then(text);
            Err(Error::Refused(target::of_status(status), words.map_or_else(|| status.to_string(), str::to_owned)))
        }
    }
}

fn request(address: &str, token: &Token) -> Vec<u8> {
    let expiry = primitives::Timestamp::from_milliseconds(token.expires.saturating_mul(1000));
    let asked = [
        ("name", Value::from(address)),
        ("expiration", Value::Timestamp(expiry)),
        ("operation", "put-token".into()),
        ("type", token.kind.into()),
    ];
    let sections = [
        (section::PROPERTIES, Value::List(vec![0_u64.into(), Value::Null, Value::Null, Value::Null, REPLY_TO.into()])),
        (
            section::APPLICATION_PROPERTIES,
            Value::Map(asked.into_iter().map(|(name, value)| (Value::from(name), value)).collect()),
        ),
        (section::VALUE, token.text.as_str().into()),
    ];
    sections.into_iter().flat_map(|(code, value)| frame::encode(&described(code, value))).collect()
}

fn application_properties(mut message: &[u8]) -> Option<Value> {
    let is_wanted =
        |bytes: &&[u8]| section::read(&mut { *bytes }).is_some_and(|(code, _)| code == section::APPLICATION_PROPERTIES);
    match frame::decode(std::iter::from_fn(|| value::skip(&mut message)).find(is_wanted)?)? {
        Value::Described(section) => Some(section.value),
        _ => None,
    }
}
