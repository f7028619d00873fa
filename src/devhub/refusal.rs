//! What the hub answers when it will not do something.

use serde_amqp::Value;

use crate::adapters::amqp::frame;

/// An AMQP error, as the hub sends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub condition: &'static str,
    pub description: String,
}

impl Refusal {
    pub const ARGUMENT: &str = "com.microsoft:argument-error";
    pub const DECODE: &str = "amqp:decode-error";
    pub const FORCED: &str = "amqp:link:detach-forced";
    pub const LIMIT: &str = "amqp:resource-limit-exceeded";
    pub const NOT_FOUND: &str = "amqp:not-found";
    pub const STALE_OFFSET: &str = "com.microsoft:georeplication:invalid-offset";
    pub const STOLEN: &str = "amqp:link:stolen";
    pub const TOO_LARGE: &str = "amqp:link:message-size-exceeded";
    pub const UNAUTHORIZED: &str = "amqp:unauthorized-access";

    pub fn new(condition: &'static str, description: impl Into<String>) -> Self {
        Self { condition, description: description.into() }
    }

    pub fn encoded(&self) -> Value {
        let fields = vec![frame::symbol(self.condition), self.description.as_str().into(), Value::Null];
        frame::described(frame::ERROR, Value::List(fields))
    }
}
