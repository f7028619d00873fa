//! Publishing to a hub.

use std::{sync::Arc, time::Instant};

use azure_core_amqp::{
    AmqpError, AmqpErrorKind, AmqpMessage, error::AmqpErrorCondition, message::AmqpMessageProperties,
};
use azure_messaging_eventhubs::{
    EventDataBatchOptions, EventHubsError, ProducerClient, SendMessageOptions, error::ErrorKind,
};

use super::{
    HubAccess,
    acceptance::if_accepted,
    causes,
    connection_string::HubCredential,
    hub::{CLOSE_DEADLINE, LIFETIME, lifetime_with, no_retries},
    identity,
    property::typed,
    relay::Relay,
    target::Target,
};
use crate::{
    api::Problem,
    rules::{emitted::Emitted, event::PARTITION_KEY},
};

/// Which hub partition events go to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Routing {
    Any,
    Key(String),
    Partition(String),
}

pub struct Producer {
    client: ProducerClient,
    _relay: Relay,
    target: Target,
    /// When its token is near its end.
    pub renewal: Instant,
}

impl Producer {
    pub async fn connect(access: &HubAccess, hub: &str) -> Result<Self, Problem> {
        access.check_hub(hub)?;
        let target = Target::for_sending(access, hub);
        let relay = Relay::connect(access, &target, None).await?;
        // A retry could publish a batch twice.
        let builder = ProducerClient::builder().with_retry_options(no_retries()).with_custom_endpoint(relay.endpoint());
        let (client, lifetime) = match &access.credential {
            HubCredential::Shared(shared) => {
                let text = shared.for_sdk(&access.host);
                (target.call(builder.open_with_connection_string(&text, Some(hub))).await?, LIFETIME)
            }
            HubCredential::Identity(identity) => {
                let token = identity.token(identity::HUBS).await?;
                let lifetime = lifetime_with(&token);
                (target.call(builder.open(&access.namespace, hub, Arc::new(identity::Fixed(token)))).await?, lifetime)
            }
        };
        Ok(Self { client, _relay: relay, target, renewal: Instant::now() + lifetime })
    }

    pub async fn partitions(&self) -> Result<Vec<String>, Problem> {
        Ok(self.target.call(self.client.get_eventhub_properties()).await?.partition_ids)
    }

    /// The most that the hub takes in one event, as [`Self::size`] counts.
    pub async fn size_limit(&self) -> Result<u64, Problem> {
        // The SDK tells the link's limit only when more is asked for.
        let options = EventDataBatchOptions { max_size_in_bytes: Some(u64::MAX), ..Default::default() };
        let ask = async {
            match self.client.create_batch(Some(options)).await {
                Ok(_) => Ok(u64::MAX),
                Err(EventHubsError { kind: ErrorKind::InvalidBatchSize { max_allowed, .. }, .. }) => Ok(max_allowed),
                Err(error) => Err(error),
            }
        };
        self.target.call(ask).await
    }

    /// The bytes that an event takes when it is sent alone.
    pub fn size(route: &Routing, event: &Emitted) -> u64 {
        AmqpMessage::serialize(&lone_message(route, event)).map_or(u64::MAX, |bytes| bytes.len() as u64)
    }

    /// Sends as many of `events` as fit one batch and returns how many: none if the first is too large.
    pub async fn send(&self, route: &Routing, events: &[Emitted]) -> Result<usize, Problem> {
        let mut options = EventDataBatchOptions::default();
        match route {
            Routing::Any => {}
            Routing::Key(key) => options.partition_key = Some(key.clone()),
            Routing::Partition(id) => options.partition_id = Some(id.clone()),
        }
        let send = async {
            let batch = self.client.create_batch(Some(options)).await?;
            for event in events {
                if !batch.try_add_amqp_message(message(event), None)? {
                    break;
                }
            }
            match (batch.len(), events.first()) {
                (0, Some(first)) => if_accepted(self.send_alone(route, first)).await,
                (count, _) => match if_accepted(self.client.send_batch(batch, None)).await {
                    // The hub may count a batch's bytes otherwise than the SDK does.
                    Err(error) if is_too_large(&error) => if_accepted(self.send_alone(route, &events[0])).await,
                    sent => Ok(sent?.map(|()| count)),
                },
            }
        };
        self.target.call(send).await?.ok_or_else(|| self.target.unreachable("it has handed the events back"))
    }

    /// The SDK counts the first event of a batch twice, so one of over half the hub's limit fits none.
    async fn send_alone(&self, route: &Routing, event: &Emitted) -> Result<usize, EventHubsError> {
        let options = match route {
            Routing::Partition(id) => Some(SendMessageOptions { partition_id: Some(id.clone()) }),
            Routing::Any | Routing::Key(_) => None,
        };
        match self.client.send_message(lone_message(route, event), options).await {
            Err(error) if is_too_large(&error) => Ok(0),
            result => result.map(|()| 1),
        }
    }

    pub async fn close(self) {
        // Every batch has been acknowledged, so a failure here loses nothing.
        let _ = tokio::time::timeout(CLOSE_DEADLINE, self.client.close()).await;
    }
}

/// Outside a batch, an event carries its own key.
fn lone_message(route: &Routing, event: &Emitted) -> AmqpMessage {
    let mut message = message(event);
    if let Routing::Key(key) = route {
        message.add_message_annotation(PARTITION_KEY.into(), key.clone());
    }
    message
}

fn message(event: &Emitted) -> AmqpMessage {
    let mut builder = AmqpMessage::builder().with_body(vec![event.body.clone()]);
    for (name, value) in event.properties.to_map() {
        builder = builder.add_application_property(name, typed(value));
    }
    if let Some(id) = &event.id {
        builder = builder
            .with_properties(AmqpMessageProperties { message_id: Some(id.clone().into()), ..Default::default() });
    }
    let mut message = builder.build();
    if let Some(key) = &event.key {
        message.add_message_annotation(PARTITION_KEY.into(), key.clone());
    }
    message
}

fn is_too_large(error: &EventHubsError) -> bool {
    causes::<AmqpError>(error).any(|cause| {
        matches!(cause.kind(), AmqpErrorKind::AmqpDescribedError(e) if e.condition == AmqpErrorCondition::LinkPayloadSizeExceeded)
    })
}
