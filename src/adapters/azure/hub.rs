//! Reading a hub. The SDK's own recovery is off, because it silently reattaches at the first start position.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use azure_core::credentials::AccessToken;
use azure_messaging_eventhubs::{ConsumerClient, EventHubsError, RetryOptions, error::ErrorKind};
use futures::StreamExt;
use jiff::Timestamp;

use super::{
    HubAccess,
    connection_string::HubCredential,
    direct::{Destination, DirectLink, Questions},
    identity, message, pace,
    relay::Relay,
    sdk_link::SdkLink,
    target::{DEADLINE, Target},
    token::Token,
};
use crate::{
    api::{EventHub, Problem, Reason, Receiver},
    rules::{
        event::{Event, Position},
        input::hub::{HubInfo, HubPosition, PartitionInfo},
        memory::Budget,
    },
    worker::{
        memory::Memory,
        ports::{Attach, HubClient, Link},
    },
};

/// Opening a connection takes at least so many.
const ROUND_TRIPS_TO_OPEN: u32 = 4;
pub(super) const CLOSE_DEADLINE: Duration = Duration::from_secs(1);
/// The SDK asks its questions with its first token, which lasts an hour if it is made from a key.
pub(super) const LIFETIME: Duration = Duration::from_secs(45 * 60);

/// Of a connection that signs in with that token.
pub(super) fn lifetime_with(token: &AccessToken) -> Duration {
    (identity::time_left(token) * 3 / 4).clamp(Duration::from_secs(1), LIFETIME)
}

pub(super) fn no_retries() -> RetryOptions {
    RetryOptions { max_retries: 0, ..RetryOptions::default() }
}

/// One connection of Microsoft's client. A direct link has another. After any error, close it and make a new one.
pub struct Hub {
    client: ConsumerClient,
    relay: Relay,
    /// With `Direct` the client is only for questions.
    receiver: Receiver,
    /// For a direct link. Its address lacks the partition.
    destination: Destination,
    token: Token,
    /// Made when the client has refused a reply, and then used in its place.
    questions: OnceLock<Questions>,
    name: String,
    target: Target,
    /// Names the consumer group, whose questions are paced together.
    pub(super) paced_as: String,
    round_trip: Duration,
    renewal: Instant,
}

impl Hub {
    pub async fn connect(access: &HubAccess, spec: &EventHub) -> Result<Self, Problem> {
        let (EventHub { name: hub, consumer_group, .. }, host) = (spec, &access.host);
        access.check_hub(hub)?;
        let (target, link_name) = (Target::new(access, hub), uuid::Uuid::new_v4().to_string());
        let destination = Destination {
            route: access.route()?,
            has_gateway: spec.connection.custom_endpoint.is_some(),
            hostname: host.clone(),
            address: format!("amqps://{host}/{hub}/ConsumerGroups/{consumer_group}/Partitions/"),
        };
        let relay = Relay::connect(access, &target, Some(link_name.clone())).await?;
        let builder = ConsumerClient::builder()
            .with_consumer_group(consumer_group.clone())
            .with_instance_id(link_name)
            .with_retry_options(no_retries())
            .with_custom_endpoint(relay.endpoint());
        let start = Instant::now();
        let (client, token, lifetime) = match &access.credential {
            HubCredential::Shared(shared) => {
                let client = target.call(builder.open_with_connection_string(&shared.for_sdk(host), Some(hub))).await?;
                (client, Token::of_shared(shared, host, hub, Timestamp::now()), LIFETIME)
            }
            HubCredential::Identity(identity) => {
                let token = identity.token(identity::HUBS).await?;
                let lifetime = lifetime_with(&token);
                let open = builder.open(&access.namespace, hub.clone(), Arc::new(identity::Fixed(token.clone())));
                (target.call(open).await?, Token::of_identity(&token), lifetime)
            }
        };
        let round_trip = start.elapsed() / ROUND_TRIPS_TO_OPEN;
        Ok(Self {
            client,
            relay,
            receiver: spec.receiver.unwrap_or_default(),
            destination,
            token,
            questions: OnceLock::new(),
            name: hub.clone(),
            target,
            paced_as: pace::consumer_group(access, spec),
            round_trip,
            renewal: Instant::now() + lifetime,
        })
    }

    async fn direct_link(&self, attach: Attach<'_>) -> Result<DirectLink, Problem> {
        let to =
            Destination { address: format!("{}{}", self.destination.address, attach.id), ..self.destination.clone() };
        DirectLink::open(to, &self.token, &self.target, attach).await
    }

    /// `None` if the client cannot take the hub's replies.
    async fn ask_client<T>(
        &self,
        question: impl Future<Output = Result<T, EventHubsError>>,
    ) -> Result<Option<T>, Problem> {
        if self.questions.get().is_some() {
            return Ok(None);
        }
        let answer = async {
            match question.await {
                Err(error) if matches!(error.kind, ErrorKind::InvalidManagementResponse) => Ok(None),
                answer => answer.map(Some),
            }
        };
        self.target.call(answer).await
    }

    fn questions(&self) -> &Questions {
        self.questions.get_or_init(|| Questions::new(self.destination.clone(), &self.name, self.token.clone()))
    }

    async fn first_of(&self, link: &dyn Link) -> Result<Event, Problem> {
        let first = tokio::time::timeout(DEADLINE, link.events().next()).await.ok().flatten();
        Ok(*first.ok_or_else(|| self.target.unreachable("an event that it has does not come"))??.0)
    }
}

#[async_trait]
impl HubClient for Hub {
    fn time_left(&self) -> Duration {
        self.renewal.saturating_duration_since(Instant::now())
    }

    fn round_trip(&self) -> Duration {
        self.round_trip
    }

    async fn info(&self) -> Result<HubInfo, Problem> {
        pace::turn(&self.paced_as).await;
        let Some(hub) = self.ask_client(self.client.get_eventhub_properties()).await? else {
            return self.target.in_time(self.questions().info()).await?.map_err(|error| error.explain(&self.target));
        };
        Ok(HubInfo { partitions: hub.partition_ids, created: hub.created_on.and_then(message::timestamp) })
    }

    async fn partition(&self, id: &str) -> Result<PartitionInfo, Problem> {
        pace::turn(&self.paced_as).await;
        let Some(info) = self.ask_client(self.client.get_partition_properties(id)).await? else {
            return self
                .target
                .in_time(self.questions().partition(id))
                .await?
                .map_err(|error| error.explain(&self.target));
        };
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

    async fn attach(&self, attach: Attach<'_>) -> Result<Box<dyn Link>, Problem> {
        Ok(if self.receiver == Receiver::Sdk && !attach.direct {
            Box::new(SdkLink::open(&self.client, &self.relay, &self.target, attach).await?)
        } else {
            Box::new(self.direct_link(attach).await?)
        })
    }

    async fn peek(&self, id: &str, start: HubPosition, epoch: Option<i64>) -> Result<Event, Problem> {
        let account = &Memory::new(Budget::within(None)).open_account();
        let attach = Attach { id, start, epoch, prefetch: 1, account, direct: false };
        if self.receiver == Receiver::Sdk {
            let link = SdkLink::open(&self.client, &self.relay, &self.target, attach.clone()).await?;
            let first = self.first_of(&link).await;
            let _ = tokio::time::timeout(CLOSE_DEADLINE, link.close()).await;
            if !first.as_ref().is_err_and(|problem| problem.reason == Reason::EventUnreadable) {
                return first;
            }
        }
        self.first_of(&self.direct_link(attach).await?).await
    }

    async fn close(self: Box<Self>) {
        // The hub may be gone; dropping the relay then ends the connection.
        let _ = tokio::time::timeout(CLOSE_DEADLINE, self.client.close()).await;
    }
}
