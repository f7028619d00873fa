//! Calls to a hub: their deadline, which the SDK lacks, and its errors as problems.

use std::{io, time::Duration};

use azure_core_amqp::error::{AmqpError, AmqpErrorCondition, AmqpErrorKind};
use azure_messaging_eventhubs::{EventHubsError, error::ErrorKind};
use tokio_util::sync::CancellationToken;

use super::{HubAccess, causes, connection_string::HubCredential};
use crate::{
    adapters::sockets,
    api::{Problem, Reason, one_line, root_cause},
};

pub const DEADLINE: Duration = Duration::from_secs(10);
/// Once a connection has ended, the SDK has this long to say why.
const LAST_WORD: Duration = Duration::from_secs(1);
const STALE_OFFSET: &str = "com.microsoft:georeplication:invalid-offset";

/// Names a hub in messages.
#[derive(Clone)]
pub struct Target {
    label: String,
    /// For refused credentials.
    remedy: &'static str,
    /// For credentials that are good, and not enough.
    remedy_for_right: &'static str,
    /// The SDK's connection has ended. Only the relay can tell: the SDK goes on waiting for what it has sent to be settled.
    pub ended: CancellationToken,
}

impl Target {
    pub fn new(access: &HubAccess, hub: &str) -> Self {
        Self::needing("give the identity the role Azure Event Hubs Data Receiver", access, hub)
    }

    pub fn for_sending(access: &HubAccess, hub: &str) -> Self {
        Self::needing("give the identity the role Azure Event Hubs Data Sender", access, hub)
    }

    fn needing(role: &'static str, access: &HubAccess, hub: &str) -> Self {
        let (remedy, remedy_for_right) = match access.credential {
            HubCredential::Shared(_) => ("give a valid connection string", "use a shared access policy that has it"),
            HubCredential::Identity(_) => (role, role),
        };
        Self {
            label: format!("hub {hub} at {}", access.namespace),
            remedy,
            remedy_for_right,
            ended: CancellationToken::new(),
        }
    }

    pub async fn call<T>(&self, call: impl Future<Output = Result<T, EventHubsError>>) -> Result<T, Problem> {
        let ended = async {
            self.ended.cancelled().await;
            tokio::time::sleep(LAST_WORD).await;
        };
        tokio::select! {
            biased;
            answer = self.in_time(call) => answer?.map_err(|error| self.explain(&error)),
            () = ended => Err(self.unreachable("the connection was closed")),
        }
    }

    pub async fn in_time<T>(&self, call: impl Future<Output = T>) -> Result<T, Problem> {
        let late = |_| self.unreachable(&format!("no answer in {} s", DEADLINE.as_secs()));
        tokio::time::timeout(DEADLINE, call).await.map_err(late)
    }

    pub fn broken(&self, error: &io::Error) -> Problem {
        match sockets::shortage(error) {
            Some(shortage) => Reason::HubUnreachable.because(format!("cannot connect to {}: {shortage}", self.label)),
            None => self.unreachable(&one_line(&root_cause(error))),
        }
    }

    pub fn unreachable(&self, why: &str) -> Problem {
        Reason::HubUnreachable
            .because(format!("cannot reach {} ({why}); check the endpoint and the network", self.label))
    }

    pub fn explain(&self, error: &EventHubsError) -> Problem {
        let (reason, detail) = classify(error);
        self.describe(reason, &detail)
    }

    pub fn describe(&self, reason: Reason, detail: &str) -> Problem {
        let Self { label: hub, remedy, remedy_for_right, .. } = self;
        let detail = one_line(detail.split("TrackingId").next().unwrap_or_default().trim_end_matches(['.', ' ']));
        let says = |words: &str| detail.to_lowercase().contains(words);
        // These come under a condition or status that has other causes too.
        let reason = match reason {
            Reason::HubUnauthorized if says("ip has been prevented") => Reason::AddressRefused,
            Reason::HubUnauthorized | Reason::HubUnreachable if says("is currently disabled") => Reason::HubDisabled,
            Reason::HubUnreachable if says("not a valid amqp filter") => Reason::OffsetRefused,
            other => other,
        };
        reason.because(match reason {
            Reason::AddressRefused => format!(
                "the firewall of {hub} refuses this address ({detail}); allow it in the namespace's network rules, or use a private endpoint"
            ),
            Reason::HubThrottled => format!(
                "{hub} is throttling ({detail}); if that lasts, add throughput units or take other clients off the namespace"
            ),
            Reason::HubDisabled => format!("{hub} is disabled ({detail}); set its status to Active"),
            Reason::HubDetached => {
                format!("{hub} has ended the link ({detail}); it does so when updated or idle, and connecting again is enough")
            }
            Reason::HubLimitReached => {
                format!("{hub} is at a limit ({detail}); stop other clients, or use another consumer group or tier")
            }
            Reason::OffsetRefused => format!("{hub} refuses the checkpoint's offset ({detail})"),
            Reason::HubUnauthorized if says("claim(s) are required") => {
                format!("{hub} accepts the credentials, but they lack a right ({detail}); {remedy_for_right}")
            }
            Reason::HubUnauthorized => {
                format!("{hub} refuses the credentials ({detail}); {remedy}")
            }
            Reason::HubNotFound => {
                format!("{hub}: {detail}; check the names of the hub and of any consumer group or partition")
            }
            Reason::Fenced => format!("{hub} has a reader with a higher epoch; stop other users of the consumer group"),
            Reason::PositionLost => format!("{hub} refuses the checkpoint's position ({detail})"),
            Reason::EventUnreadable => return unreadable(),
            _ => return self.unreachable(&detail),
        })
    }
}

pub fn unreadable() -> Problem {
    Reason::EventUnreadable.because("the next event is too large or too odd for Microsoft's client")
}

/// What an AMQP error means, and what to say of it.
pub fn of_condition(condition: &AmqpErrorCondition, description: Option<&str>) -> (Reason, String) {
    let reason = match condition {
        AmqpErrorCondition::UnauthorizedAccess => Reason::HubUnauthorized,
        AmqpErrorCondition::NotFound => Reason::HubNotFound,
        AmqpErrorCondition::LinkStolen => Reason::Fenced,
        AmqpErrorCondition::ArgumentError => Reason::PositionLost,
        AmqpErrorCondition::ServerBusyError => Reason::HubThrottled,
        AmqpErrorCondition::EntityDisabledError => Reason::HubDisabled,
        AmqpErrorCondition::ResourceLimitExceeded => Reason::HubLimitReached,
        AmqpErrorCondition::EntityUpdated
        | AmqpErrorCondition::LinkDetachForced
        | AmqpErrorCondition::ConnectionForced => Reason::HubDetached,
        AmqpErrorCondition::UnknownValue(name) if name == STALE_OFFSET => {
            return (Reason::OffsetRefused, "it is from before geo-replication or a failover".to_owned());
        }
        _ => Reason::HubUnreachable,
    };
    (reason, description.map_or_else(|| format!("{condition:?}"), str::to_owned))
}

/// What the status in the answer to a request means.
pub fn of_status(status: i64) -> Reason {
    match status {
        401 | 403 => Reason::HubUnauthorized,
        404 => Reason::HubNotFound,
        429 | 503 => Reason::HubThrottled,
        _ => Reason::HubUnreachable,
    }
}

fn classify(error: &EventHubsError) -> (Reason, String) {
    let described =
        |error: &azure_core_amqp::AmqpDescribedError| of_condition(&error.condition, error.description.as_deref());
    if let ErrorKind::ConsumerDisconnected(Some(error)) | ErrorKind::SendRejected(Some(error)) = &error.kind {
        return described(error);
    }
    if is_about_credentials(error) {
        return (Reason::HubUnauthorized, root_cause(error));
    }
    let named = causes::<AmqpError>(error).find_map(|error| match error.kind() {
        AmqpErrorKind::AmqpDescribedError(error) => Some(described(error)),
        // The error's type is that of a crate which the SDK does not export.
        AmqpErrorKind::TransportImplementationError(cause) if format!("{cause:?}").starts_with("MessageDecode") => {
            Some((Reason::EventUnreadable, String::new()))
        }
        AmqpErrorKind::ManagementStatusCode(code, text) => {
            Some((of_status(u16::from(*code).into()), text.clone().unwrap_or_else(|| code.to_string())))
        }
        _ => None,
    });
    named.unwrap_or_else(|| (Reason::HubUnreachable, root_cause(error)))
}

fn is_about_credentials(error: &EventHubsError) -> bool {
    // An AMQP error does not give the Azure error that it wraps as its source.
    let wrapped = causes::<AmqpError>(error).filter_map(|error| match error.kind() {
        AmqpErrorKind::AzureCore(cause) => Some(cause),
        _ => None,
    });
    causes(error).chain(wrapped).any(|cause| *cause.kind() == azure_core::error::ErrorKind::Credential)
}
