//! A circuit's states, and why it is in one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CircuitState {
    #[default]
    Closed,
    Open,
    HalfOpen,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CircuitReason {
    #[default]
    Created,
    TooManyFailures,
    Stalled,
    Unavailable,
    OpenedByHand,
    Probing,
    ProbeFailed,
    Recovered,
    ClosedByHand,
}
