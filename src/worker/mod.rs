//! The worker: read, deliver, checkpoint.
//!
//! The [`supervisor`] keeps one [`reader`] per granted hub partition. A reader claims the checkpoint, then runs a
//! [`feed`] from the hub into a [`pump`], which does what the rules of [`crate::delivery`] say.

mod board;
mod cloudevents;
pub mod cluster;
mod feed;
mod handler;
mod lifecycle;
mod prefetch;
mod presence;
mod pump;
mod reader;
mod replay;
mod resume;
mod supervisor;

pub use supervisor::{Assignment, Supervisor};
