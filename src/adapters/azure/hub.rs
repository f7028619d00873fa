//! Reading a hub. The SDK's own recovery is off, because it silently reattaches at the first start position.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use azure_core_amqp::AmqpTransport;
use azure_messaging_eventhubs::{
    ConsumerClient, EventReceiver, OpenReceiverOptions, RetryOptions, StartLocation, StartPosition,
};
use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;

use super::{
    HubAccess,
    connection_string::HubCredential,
    identity, message, pace,
    target::{DEADLINE, Target},
};
use crate::{
    api::{Problem, Transport},
    rules::{
        event::{Event, Position},
        input::hub::{HubInfo, HubPosition, PartitionInfo},
    },
    worker::ports::{HubClient, Link},
};

const CLOSE_DEADLINE: Duration = Duration::from_secs(1);
/// The SDK asks its questions with its first token, which lasts an hour if it is made from a key.
const LIFETIME: Duration = Duration::from_secs(45 * 60);
pub(super) fn no_retries() -> RetryOptions {
    RetryOptions { max_retries: 0, ..RetryOptions::default() }
}

pub(super) fn transport(access: &HubAccess) -> AmqpTransport {
    match access.transport {
        Transport::Amqp => AmqpTransport::Tcp,
        Transport::AmqpWebSockets => AmqpTransport::WebSocket,
    }
}

/// One connection. After any error, close it and make another.
pub struct Hub {
    client: ConsumerClient,
    target: Target,
    namespace: String,
    renewal: Instant,
}

impl Hub {
    pub async fn connect(access: &HubAccess, hub: &str, consumer_group: &str) -> Result<Self, Problem> {
        access.check_hub(hub)?;
        let target = Target::new(access, hub);
        let mut builder = ConsumerClient::builder()
            .with_consumer_group(consumer_group.to_owned())
            .with_retry_options(no_retries())
            .with_transport(transport(access));
        if let Some(endpoint) = &access.custom_endpoint {
            builder = builder.with_custom_endpoint(endpoint.clone());
        }
        let (client, lifetime) = match &access.credential {
            HubCredential::Shared(text) => {
                (target.call(builder.open_with_connection_string(text, Some(hub))).await?, LIFETIME)
            }
            HubCredential::Identity(identity) => {
                let token = identity.token(identity::HUBS).await?;
                let lifetime = (identity::time_left(&token) * 3 / 4).clamp(Duration::from_secs(1), LIFETIME);
                let open = builder.open(&access.namespace, hub.to_owned(), Arc::new(identity::Fixed(token)));
                (target.call(open).await?, lifetime)
            }
        };
        Ok(Self { client, target, namespace: access.namespace.clone(), renewal: Instant::now() + lifetime })
    }

    /// The link is attached when its events are first awaited, so that is where a refusal shows.
    async fn open_link(
        &self,
        id: &str,
        start: HubPosition,
        epoch: Option<i64>,
        prefetch: u32,
    ) -> Result<SdkLink, Problem> {
        let (location, inclusive) = match start {
            HubPosition::Earliest => (StartLocation::Earliest, false),
            HubPosition::AfterOffset(offset) => (StartLocation::Offset(offset), false),
            HubPosition::AfterSequence(sequence) => (StartLocation::SequenceNumber(sequence), false),
            HubPosition::From(time) => (StartLocation::EnqueuedTime(time.max(Timestamp::UNIX_EPOCH).into()), true),
        };
        let options = OpenReceiverOptions {
            owner_level: epoch,
            prefetch: Some(prefetch),
            start_position: Some(StartPosition { location, inclusive }),
            receive_timeout: None,
        };
        let receiver = self.target.call(self.client.open_receiver_on_partition(id.to_owned(), Some(options))).await?;
        Ok(SdkLink { receiver, target: self.target.clone() })
    }
}

#[async_trait]
impl HubClient for Hub {
    fn time_left(&self) -> Duration {
        self.renewal.saturating_duration_since(Instant::now())
    }

    async fn info(&self) -> Result<HubInfo, Problem> {
        pace::turn(&self.namespace).await;
        let hub = self.target.call(self.client.get_eventhub_properties()).await?;
        Ok(HubInfo { partitions: hub.partition_ids, created: hub.created_on.and_then(message::timestamp) })
    }

    async fn partition(&self, id: &str) -> Result<PartitionInfo, Problem> {
        pace::turn(&self.namespace).await;
        let info = self.target.call(self.client.get_partition_properties(id)).await?;
        let last = match info.last_enqueued_sequence_number {
            ..0 => Position::start(),
            sequence => Position {
                sequence,
                offset: info.last_enqueued_offset,
                enqueued: info.last_enqueued_time_utc.and_then(message::timestamp).filter(|time| time.as_second() > 0),
            },
        };
        Ok(PartitionInfo { first: info.beginning_sequence_number, last, is_empty: info.is_empty })
    }

    async fn attach(
        &self,
        id: &str,
        start: HubPosition,
        epoch: Option<i64>,
        prefetch: u32,
    ) -> Result<Box<dyn Link>, Problem> {
        Ok(Box::new(self.open_link(id, start, epoch, prefetch).await?))
    }

    async fn peek(&self, id: &str, start: HubPosition, epoch: Option<i64>) -> Result<Event, Problem> {
        let link = self.open_link(id, start, epoch, 1).await?;
        let first = tokio::time::timeout(DEADLINE, link.events().next()).await.ok().flatten();
        // The SDK would hand the same link to the next caller.
        let _ = tokio::time::timeout(CLOSE_DEADLINE, link.receiver.close()).await;
        Ok(*first.ok_or_else(|| self.target.unreachable("an event that it has does not come"))??)
    }

    async fn close(self: Box<Self>) {
        // The hub may be gone; dropping the client then ends the connection.
        let _ = tokio::time::timeout(CLOSE_DEADLINE, self.client.close()).await;
    }
}

struct SdkLink {
    receiver: EventReceiver,
    target: Target,
}

impl Link for SdkLink {
    fn events(&self) -> BoxStream<'_, Result<Box<Event>, Problem>> {
        let events = self.receiver.stream_events().map(|received| {
            let received = received.map_err(|error| self.target.explain(&error))?;
            message::event(&received)
                .map(Box::new)
                .ok_or_else(|| self.target.unreachable("it sent an event that has no position"))
        });
        events.boxed()
    }
}
