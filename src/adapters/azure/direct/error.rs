//! How the direct link ends.

use std::io;

use azure_core_amqp::{AmqpSymbol, error::AmqpErrorCondition};

use crate::{
    adapters::{
        amqp::frame::{self, Frame, entry, field, number, text},
        azure::target::{self, Target},
    },
    api::{Problem, Reason},
};

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    /// With the hub's words.
    Refused(Reason, String),
    Redirect(Redirect),
}

/// Where the hub says to go. What it leaves out stays as it is.
#[derive(Debug)]
pub struct Redirect {
    pub hostname: Option<String>,
    pub network_host: Option<String>,
    pub port: Option<u16>,
    pub address: Option<String>,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Error {
    /// `None` unless the frame ends a link, a session or the connection.
    pub fn of(frame: &Frame) -> Option<Self> {
        let error = match frame.code {
            frame::DETACH => frame.field(2),
            frame::END | frame::CLOSE => frame.field(0),
            _ => return None,
        };
        let info = |name| entry(field(error, 2), name);
        let named = |name| info(name).and_then(text).map(str::to_owned);
        Some(match text(field(error, 0)) {
            None => Self::Refused(Reason::HubUnreachable, "it ended the link".to_owned()),
            Some("amqp:link:redirect" | "amqp:connection:redirect") => Self::Redirect(Redirect {
                hostname: named("hostname"),
                network_host: named("network-host"),
                port: info("port").and_then(number).and_then(|port| port.try_into().ok()),
                address: named("address"),
            }),
            Some(condition) => {
                let condition = AmqpErrorCondition::from(AmqpSymbol::from(condition));
                let (reason, detail) = target::of_condition(&condition, text(field(error, 1)));
                Self::Refused(reason, detail)
            }
        })
    }

    pub fn explain(self, target: &Target) -> Problem {
        match self {
            Self::Io(error) => target.broken(&error),
            Self::Refused(reason, detail) => target.describe(reason, &detail),
            // The next link is told where to.
            Self::Redirect(_) => target.unreachable("the partition has moved"),
        }
    }
}
