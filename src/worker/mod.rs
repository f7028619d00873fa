//! The worker: read, deliver, checkpoint.
//!
//! The [`supervisor`] keeps one [`reader`] per granted hub partition, or per merge of them. A reader claims the
//! checkpoints, then runs a [`feed`] from each into a [`pump`], which does what the rules of [`crate::rules::delivery`] say.

pub mod backoff;
mod board;
pub mod clock;
mod feed;
mod handler;
mod health;
pub mod input;
pub mod inspect;
mod job;
mod lifecycle;
mod metrics;
mod presence;
mod pump;
mod reader;
mod replay;
mod saver;
pub mod storage;
mod supervisor;

pub use supervisor::{Assignment, Supervisor};

/// Wakes the receivers only if the value differs from the last, and returns whether it does.
pub fn send_if_new<T: PartialEq>(sender: &tokio::sync::watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|old| std::mem::replace(old, value) != *old)
}
