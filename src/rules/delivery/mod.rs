//! The rules of delivery: what to send next, what a failure means, and what may be checkpointed.
//!
//! Nothing here does I/O or reads a clock. `docs/failures.md` states the rules for users.

mod batch_limit;
mod dispatcher;
mod entry;
mod flakiness;
mod lane;
mod lanes;
mod ledger;
mod letters;
mod notes;
mod pause;
mod round;
mod split;
mod stall;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc, time::Duration};

pub use dispatcher::{Dispatcher, ProbeEnd};
pub use ledger::{Progress, Resume};
pub use notes::{Again, Notes};
use serde::{Deserialize, Serialize};
pub use stall::Remedies;

use super::event::Event;
use crate::api::FailureRecord;

/// What went wrong with a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallError {
    /// The HTTP status, if the handler answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub message: String,
}

impl From<&FailureRecord> for CallError {
    fn from(failure: &FailureRecord) -> Self {
        Self { status: failure.status, message: failure.message.clone() }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status, self.message.as_str()) {
            (Some(status), "") => write!(f, "HTTP {status}"),
            (Some(status), message) => write!(f, "HTTP {status}: {message}"),
            (None, message) => f.write_str(message),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The handler says that an event is bad.
    Rejected(CallError),
    /// The handler asks for a pause, perhaps of a given length.
    Busy(CallError, Option<Duration>),
    NotListening,
    /// Any other answer.
    Failed(CallError),
    TimedOut(CallError),
    /// The connection ended in mid-call: an event may have killed the handler.
    Lost(CallError),
}

impl Outcome {
    pub fn of_answer(status: u16, message: String, retry_after: Option<Duration>) -> Self {
        let error = CallError { status: Some(status), message };
        match status {
            200..=299 => Self::Done,
            400 | 413 | 415 | 422 => Self::Rejected(error),
            429 | 503 => Self::Busy(error, retry_after),
            _ => Self::Failed(error),
        }
    }

    /// What a call comes to, from the outcomes of its events. A batch succeeds only as a whole, and is rejected only if
    /// nothing worse came of it.
    pub fn of_batch(outcomes: Vec<Self>) -> Self {
        outcomes.into_iter().fold(Self::Done, |worst, outcome| match (&worst, &outcome) {
            (_, Self::Done) | (Self::Rejected(_), Self::Rejected(_)) => worst,
            (Self::Done | Self::Rejected(_), _) => outcome,
            _ => worst,
        })
    }

    /// Whether the call succeeded. Being told to wait is neither success nor failure.
    pub fn verdict(&self) -> Option<bool> {
        match self {
            Self::Done => Some(true),
            Self::Busy(..) | Self::NotListening => None,
            Self::Rejected(_) | Self::Failed(_) | Self::TimedOut(_) | Self::Lost(_) => Some(false),
        }
    }
}

#[derive(Debug)]
pub struct Call {
    pub lane: usize,
    pub events: Vec<Arc<Event>>,
    /// No other call may be under way in the code package, so that a crash is known to be this event's doing.
    pub alone: bool,
    /// Its failure may become a strike.
    pub is_suspect: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallEnd {
    pub outcome: Outcome,
    pub took: Duration,
    /// After a single event has failed: what the handler's health check says against itself.
    pub unhealthy: Option<String>,
}

impl From<Outcome> for CallEnd {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, took: Duration::ZERO, unhealthy: None }
    }
}

/// An event that counts towards the circuit.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub partition: usize,
    pub sequence: i64,
    pub error: CallError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The handler said that the event is bad.
    Rejected,
    /// It failed between later events that succeeded, too often for chance.
    Convicted,
    /// It failed with nothing coming to judge it, for an hour or until the hub no longer had it.
    Abandoned,
    /// Someone skipped it.
    Skipped,
    /// It cannot be decoded, its key cannot be read, or its AMQP cannot be put as JSON.
    Malformed,
    /// These four are policies of event time.
    NoTime,
    Early,
    Late,
    OutOfOrder,
}

impl Cause {
    pub const ALL: [Self; 9] = [
        Self::Rejected,
        Self::Convicted,
        Self::Abandoned,
        Self::Skipped,
        Self::Malformed,
        Self::NoTime,
        Self::Early,
        Self::Late,
        Self::OutOfOrder,
    ];

    /// Otherwise the event is refused as it is read, and never reaches the handler.
    fn follows_a_call(self) -> bool {
        matches!(self, Self::Rejected | Self::Convicted | Self::Abandoned | Self::Skipped)
    }
}

/// An event that is to become a dead letter.
#[derive(Clone, Debug)]
pub struct Condemned {
    pub event: Arc<Event>,
    pub cause: Cause,
    pub attempts: u32,
    pub error: Option<CallError>,
}
