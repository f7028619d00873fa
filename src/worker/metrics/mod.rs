//! Metrics. `docs/monitoring.md` lists them.

mod families;
mod meters;

pub use families::{Counters, gauges, labels};
pub use meters::{Meter, Meters};
