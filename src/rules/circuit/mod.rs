//! The rules of the circuit. Nothing here does I/O or reads a clock.

mod breaker;
mod machine;
pub mod outbox;
mod tally;
#[cfg(test)]
mod tests;
mod window;

pub use breaker::{Breaker, Mode};
pub use machine::{Evidence, has_counted, next_wake, step};
pub use tally::Hosted;
