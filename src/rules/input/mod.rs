//! Positions in hubs and among blobs, and what lies beyond them.

pub mod appends;
pub mod blob_position;
pub mod blob_queue;
pub mod gaps;
pub mod hub;
pub mod prefetch;
