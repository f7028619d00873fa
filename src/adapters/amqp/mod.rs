//! As much of AMQP 1.0 as it takes to receive events. The local hub uses it too.

pub mod event;
pub mod frame;
pub mod frames;
mod json;
#[cfg(test)]
pub mod samples;
pub mod section;
#[cfg(test)]
mod tests;
pub mod transfer;
pub mod value;
pub mod wire;
