//! The worker: read, deliver, checkpoint.
//!
//! The [`supervisor`] keeps one [`reader`] per granted hub partition, or per merge of them. A reader claims the
//! checkpoints, then runs a [`feed`] from each into a [`pump`], which does what the rules of [`crate::delivery`] say.

mod backoff;
mod board;
pub mod cluster;
mod feed;
mod handler;
mod health;
mod job;
mod lifecycle;
mod metrics;
mod prefetch;
mod presence;
mod protocol;
mod pump;
mod reader;
mod replay;
mod saver;
mod spill;
mod supervisor;

pub use spill::Files;
pub use supervisor::{Assignment, Supervisor};

/// Wakes the receivers only if the value differs from the last, and returns whether it does.
fn send_if_new<T: PartialEq>(sender: &tokio::sync::watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|old| std::mem::replace(old, value) != *old)
}
