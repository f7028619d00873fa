//! The kinds of [`Input`](super::ports::Input).

mod blobs;
mod hub;

pub use blobs::BlobsInput;
pub use hub::HubInput;
