//! Positions in hubs and among blobs, and what lies beyond them.

pub mod blob_position;
pub mod gaps;
pub mod hub;
pub mod prefetch;
pub mod records;
