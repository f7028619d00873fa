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
