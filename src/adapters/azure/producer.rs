//! Publishing to a hub.

use azure_core_amqp::{AmqpError, AmqpErrorKind, AmqpMessage, AmqpSimpleValue, error::AmqpErrorCondition};
use azure_messaging_eventhubs::{
    EventDataBatchOptions, EventHubsError, ProducerClient, SendMessageOptions, error::ErrorKind,
};
use serde_json::Value;

use super::{
    HubAccess, causes,
    connection_string::HubCredential,
    hub::{no_retries, transport},
    target::Target,
};
use crate::{
    api::{Problem, Reason},
    rules::event::Event,
};

/// Which hub partition events go to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Any,
    Key(String),
    Partition(String),
}

pub struct Producer {
    client: ProducerClient,
    target: Target,
}

impl Producer {
    pub async fn connect(access: &HubAccess, hub: &str) -> Result<Self, Problem> {
        access.check_hub(hub)?;
        let target = Target::new(access, hub);
        // A retry could publish a batch twice.
        let mut builder = ProducerClient::builder().with_retry_options(no_retries()).with_transport(transport(access));
        if let Some(endpoint) = &access.custom_endpoint {
            builder = builder.with_custom_endpoint(endpoint.clone());
        }
        let HubCredential::Shared(shared) = &access.credential else {
            return Err(Reason::InvalidSpec.because("sending needs a connection string"));
        };
        let client = target.call(builder.open_with_connection_string(&shared.for_sdk(&access.host), Some(hub))).await?;
        Ok(Self { client, target })
    }

    /// The most that the hub takes in one event, as [`Self::size`] counts.
    pub async fn size_limit(&self) -> Result<u64, Problem> {
        // The SDK tells the link's limit only when more is asked for.
        let options = EventDataBatchOptions { max_size_in_bytes: Some(u64::MAX), ..Default::default() };
        match self.target.in_time(self.client.create_batch(Some(options))).await? {
            Ok(_) => Ok(u64::MAX),
            Err(EventHubsError { kind: ErrorKind::InvalidBatchSize { max_allowed, .. }, .. }) => Ok(max_allowed),
            Err(error) => Err(self.target.explain(&error)),
        }
    }

    /// The bytes that an event takes when it is sent alone.
    pub fn size(route: &Route, event: &Event) -> u64 {
        AmqpMessage::serialize(&lone_message(route, event)).map_or(u64::MAX, |bytes| bytes.len() as u64)
    }

    /// Sends as many of `events` as fit one batch and returns how many: none if the first is too large.
    pub async fn send(&self, route: &Route, events: &[Event]) -> Result<usize, Problem> {
        let mut options = EventDataBatchOptions::default();
        match route {
            Route::Any => {}
            Route::Key(key) => options.partition_key = Some(key.clone()),
            Route::Partition(id) => options.partition_id = Some(id.clone()),
        }
        let send = async {
            let batch = self.client.create_batch(Some(options)).await?;
            for event in events {
                if !batch.try_add_amqp_message(message(event), None)? {
                    break;
                }
            }
            match (batch.len(), events.first()) {
                (0, Some(first)) => self.send_alone(route, first).await,
                (count, _) => self.client.send_batch(batch, None).await.map(|()| count),
            }
        };
        self.target.call(send).await
    }

    /// The SDK counts the first event of a batch twice, so one of over half the hub's limit fits none.
    async fn send_alone(&self, route: &Route, event: &Event) -> Result<usize, EventHubsError> {
        let options = match route {
            Route::Partition(id) => Some(SendMessageOptions { partition_id: Some(id.clone()) }),
            Route::Any | Route::Key(_) => None,
        };
        match self.client.send_message(lone_message(route, event), options).await {
            Err(error) if is_too_large(&error) => Ok(0),
            result => result.map(|()| 1),
        }
    }

    pub async fn close(self) {
        // Every batch has been acknowledged, so a failure here loses nothing.
        let _ = self.target.call(self.client.close()).await;
    }
}

/// Outside a batch, an event carries its own key.
fn lone_message(route: &Route, event: &Event) -> AmqpMessage {
    let mut message = message(event);
    if let Route::Key(key) = route {
        message.add_message_annotation("x-opt-partition-key".into(), key.clone());
    }
    message
}

/// Its body and its properties, which have the types that JSON has kept of them.
fn message(event: &Event) -> AmqpMessage {
    let mut builder = AmqpMessage::builder().with_body(vec![event.body.clone()]);
    for (name, value) in event.properties.to_map() {
        let value = match (value.as_i64(), value.as_u64(), value.as_f64(), value) {
            (Some(integer), ..) => AmqpSimpleValue::Long(integer),
            (_, Some(integer), ..) => AmqpSimpleValue::ULong(integer),
            (_, _, Some(number), _) => AmqpSimpleValue::Double(number),
            (.., Value::Null) => AmqpSimpleValue::Null,
            (.., Value::Bool(truth)) => AmqpSimpleValue::Boolean(truth),
            (.., Value::String(text)) => AmqpSimpleValue::String(text),
            (.., other) => AmqpSimpleValue::String(other.to_string()),
        };
        builder = builder.add_application_property(name, value);
    }
    builder.build()
}

fn is_too_large(error: &EventHubsError) -> bool {
    causes::<AmqpError>(error).any(|cause| {
        matches!(cause.kind(), AmqpErrorKind::AmqpDescribedError(e) if e.condition == AmqpErrorCondition::LinkPayloadSizeExceeded)
    })
}
