//! What the controllers are built from.

pub mod cache;
pub mod events;
pub mod key;
pub mod link;
pub mod queue;
pub mod writer;

pub mod caches;
pub mod credentials;
pub mod queues;
