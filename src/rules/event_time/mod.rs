//! The rules of event time: timestamps, watermarks, and holding events until their turn.
//!
//! Nothing here reads a clock, and the only I/O is behind [`Spill`]. `docs/event-time.md` states the rules for users.

mod hold;
mod orderer;
mod parse;
mod stamp;
#[cfg(test)]
mod tests;
mod watermarks;

use std::time::Duration;

pub use hold::Spill;
use jiff::Timestamp;
pub use orderer::{Judged, Orderer};
pub use parse::read_time;
pub use stamp::{Fate, Rule};
pub use watermarks::Saved;

fn minus(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}

fn plus(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}
