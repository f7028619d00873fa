//! From nothing to an attached link: the connection, the token, and the link's own session.

use jiff::Timestamp;
use serde_amqp::Value;

use super::{
    connection::Connection,
    error::{Error, Redirect},
    receiving::{CHANNEL, Receiving, WINDOW},
    request::{begin, link, put_token},
};
use crate::{
    adapters::{
        amqp::{
            frame::{self, described, symbol},
            wire::{Carrier, Route},
        },
        azure::token::Token,
    },
    rules::input::hub::HubPosition,
    worker::ports::Attach,
};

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
