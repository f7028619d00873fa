//! The rules of lag and autoscaling. Nothing here does I/O or reads a clock; `docs/scaling.md` states them for users.

mod lag;
mod outlook;
mod polling;
mod scaler;
#[cfg(test)]
mod tests;
mod tracker;

pub use lag::{Gauge, Standing};
pub use polling::{giving_way, poll_interval, standstill};
use scaler::{Load, Scaler, wish};
pub use tracker::{Circumstances, Tracker, first_instances};
