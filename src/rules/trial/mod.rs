//! The trial of a new revision. `docs/rollouts.md` states the rules for users.
//!
//! A reader on trial gives back an event that it fails ([`Tryout`]), a reader of the old revision reports how it does
//! with that event ([`Hearing`]), and the operator keeps the score ([`record`]) and moves the trial on ([`stage`]).

mod change;
mod hearing;
pub mod record;
mod release;
pub mod stage;
#[cfg(test)]
mod tests;
mod tryout;

pub use change::describe_change;
pub use hearing::Hearing;
pub use release::release;
pub use tryout::{Tried, Tryout};

/// The successes by which a revision proves itself when there is no trial, or after an hour of one.
pub const FIRST_PROOF: u32 = 3;
