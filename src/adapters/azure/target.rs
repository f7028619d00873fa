//! Calls to a hub: their deadline, which the SDK lacks, and its errors as problems.

use std::time::Duration;

use azure_core_amqp::error::{AmqpError, AmqpErrorCondition, AmqpErrorKind};
use azure_messaging_eventhubs::{EventHubsError, error::ErrorKind};

use super::{HubAccess, causes, connection_string::HubCredential};
use crate::api::{Problem, Reason, one_line, root_cause};

pub const DEADLINE: Duration = Duration::from_secs(10);
const STALE_OFFSET: &str = "com.microsoft:georeplication:invalid-offset";

/// Names a hub in messages.
#[derive(Clone)]
pub struct Target {
    label: String,
    /// For refused credentials.
    remedy: &'static str,
}

impl Target {
    pub fn new(access: &HubAccess, hub: &str) -> Self {
        let remedy = match access.credential {
            HubCredential::Shared(_) => "give a valid connection string",
            HubCredential::Identity(_) => "give the identity the role Azure Event Hubs Data Receiver",
        };
        Self { label: format!("hub {hub} at {}", access.namespace), remedy }
    }

    pub async fn call<T>(&self, call: impl Future<Output = Result<T, EventHubsError>>) -> Result<T, Problem> {
        match tokio::time::timeout(DEADLINE, call).await {
            Ok(result) => result.map_err(|error| self.explain(&error)),
            Err(_) => Err(self.unreachable(&format!("no answer in {} s", DEADLINE.as_secs()))),
        }
    }

    pub fn unreachable(&self, why: &str) -> Problem {
        Reason::HubUnreachable
            .because(format!("cannot reach {} ({why}); check the endpoint and the network", self.label))
    }

    pub fn explain(&self, error: &EventHubsError) -> Problem {
        let Self { label: hub, remedy } = self;
        let (reason, detail) = classify(error);
        let detail = one_line(detail.split("TrackingId").next().unwrap_or_default().trim_end_matches(['.', ' ']));
        reason.because(match reason {
            Reason::HubUnauthorized => {
                format!("{hub} refuses the credentials ({detail}); {remedy}")
            }
            Reason::HubNotFound => {
                format!("{hub}: {detail}; check the names of the hub and of any consumer group or partition")
            }
            Reason::Fenced => format!("{hub} has a reader with a higher epoch; stop other users of the consumer group"),
            Reason::PositionLost => format!("{hub} refuses the checkpoint's position ({detail})"),
            Reason::EventUnreadable => {
                format!("the next event in {hub} is not valid AMQP, as with a list in a property; fix its producer")
            }
            _ => return self.unreachable(&detail),
        })
    }
}

fn classify(error: &EventHubsError) -> (Reason, String) {
    let described = |error: &azure_core_amqp::AmqpDescribedError| {
        let reason = match &error.condition {
            AmqpErrorCondition::UnauthorizedAccess => Reason::HubUnauthorized,
            AmqpErrorCondition::NotFound => Reason::HubNotFound,
            AmqpErrorCondition::LinkStolen => Reason::Fenced,
            AmqpErrorCondition::ArgumentError => Reason::PositionLost,
            AmqpErrorCondition::UnknownValue(name) if name == STALE_OFFSET => {
                return (Reason::PositionLost, "its offset is from before a geo-failover".to_owned());
            }
            _ => Reason::HubUnreachable,
        };
        (reason, error.description.clone().unwrap_or_else(|| format!("{:?}", error.condition)))
    };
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
            let reason = match u16::from(*code) {
                401 | 403 => Reason::HubUnauthorized,
                404 => Reason::HubNotFound,
                _ => Reason::HubUnreachable,
            };
            Some((reason, text.clone().unwrap_or_else(|| code.to_string())))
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
