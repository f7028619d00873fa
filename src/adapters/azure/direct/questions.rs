//! Asking a hub about itself where Microsoft's client refuses the reply for lacking a field that Penstock can do without.

use jiff::Timestamp;
use serde_amqp::Value;
use tokio::sync::Mutex;

use super::{
    Destination,
    connection::Connection,
    error::Error,
    request::{ask, put_token},
};
use crate::{
    adapters::{
        amqp::frame::{entry, malformed, number, text},
        azure::token::Token,
    },
    rules::{
        event::Position,
        input::hub::{HubInfo, PartitionInfo},
    },
};

/// Far above what Azure allows.
const MOST_PARTITIONS: i64 = 100_000;

pub struct Questions {
    to: Destination,
    hub: String,
    token: Token,
    connection: Mutex<Option<Connection>>,
}

impl Questions {
    pub fn new(to: Destination, hub: &str, token: Token) -> Self {
        Self { to, hub: hub.to_owned(), token, connection: Mutex::default() }
    }

    pub async fn info(&self) -> Result<HubInfo, Error> {
        let reply = self.read("com.microsoft:eventhub", None).await?;
        let partitions = match (entry(&reply, "partition_ids"), entry(&reply, "partition_count").and_then(number)) {
            (Some(Value::Array(ids)), _) => ids.iter().filter_map(text).map(str::to_owned).collect(),
            (_, Some(count @ ..=MOST_PARTITIONS)) => (0..count).map(|id| id.to_string()).collect(),
            _ => return Err(malformed("the hub's list of partitions").into()),
        };
        Ok(HubInfo { partitions, created: time(&reply, "created_at") })
    }

    pub async fn partition(&self, id: &str) -> Result<PartitionInfo, Error> {
        let reply = self.read("com.microsoft:partition", Some(id)).await?;
        let needed = |name| entry(&reply, name).and_then(number).ok_or_else(|| malformed(name));
        let (first, sequence) = (needed("begin_sequence_number")?, needed("last_enqueued_sequence_number")?);
        let offset = entry(&reply, "last_enqueued_offset").and_then(text).unwrap_or_default().to_owned();
        let last = Position { sequence, offset, enqueued: time(&reply, "last_enqueued_time_utc") };
        let is_empty = sequence < first.max(0) || entry(&reply, "is_partition_empty") == Some(&Value::Bool(true));
        Ok(PartitionInfo { first, last: if sequence < 0 { Position::start() } else { last }, is_empty })
    }

    async fn read(&self, kind: &str, partition: Option<&str>) -> Result<Value, Error> {
        let asked = [("operation", "READ"), ("type", kind), ("name", &self.hub), ("security_token", &self.token.text)];
        let asked: Vec<_> = asked
            .into_iter()
            .chain(partition.map(|id| ("partition", id)))
            .map(|(name, it)| (name, it.into()))
            .collect();
        // The connection is kept only after a whole exchange. The hub closes one that has had no link for a while.
        let mut kept = self.connection.lock().await;
        if let Some(mut connection) = kept.take()
            && let Ok(reply) = ask(&mut connection, "$management", asked.clone(), Value::Null).await
        {
            *kept = Some(connection);
            return Ok(reply);
        }
        let mut connection = Connection::open(&self.to.route, &self.to.hostname).await?;
        put_token(&mut connection, &format!("amqps://{}/{}/$management", self.to.hostname, self.hub), &self.token)
            .await?;
        let reply = ask(&mut connection, "$management", asked, Value::Null).await?;
        *kept = Some(connection);
        Ok(reply)
    }
}

fn time(reply: &Value, name: &str) -> Option<Timestamp> {
    let Value::Timestamp(time) = entry(reply, name)? else { return None };
    Timestamp::from_millisecond(time.milliseconds()).ok().filter(|time| time.as_second() > 0)
}
