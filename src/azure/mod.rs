//! Event Hubs and Blob Storage. No other module uses the Azure crates.
//!
//! Errors from those crates can quote URLs and connection strings, so every failure is turned into a
//! [`Problem`](crate::api::Problem) that is built from its harmless parts.

mod blobs;
mod connection_string;
mod hub;
mod message;
mod pace;
mod producer;

pub use blobs::{Container, Listed};
pub use connection_string::{HubAccess, StorageAccess};
pub use hub::{Hub, PartitionInfo, Start};
pub use producer::{Producer, Route};

/// The innermost cause, which says what happened and, unlike the outer ones, not to which URL.
fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    crate::api::one_line(&error.to_string())
}
