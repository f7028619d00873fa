//! What the controllers are built from.

pub mod cache;
pub mod caches;
pub mod credentials;
pub mod events;
pub mod key;
pub mod link;
pub mod queue;
pub mod queues;
pub mod tasks;
pub mod writer;
