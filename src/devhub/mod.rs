//! A local, in-memory server that speaks the Event Hubs protocol, for development and tests.

mod address;
mod connection;
#[cfg(unix)]
mod controls;
mod link;
mod log;
mod management;
mod message;
mod namespace;
mod peer;
mod refusal;
mod sas;
mod session;

use std::{io, sync::Arc, time::Duration};

#[cfg(unix)]
pub use controls::Controls;
pub use log::Retention;
pub use namespace::{HubConfig, Namespace, Settings};
pub use refusal::Trouble;
pub use sas::DEFAULT_KEY;
use sas::KEY_NAME;
use tokio::net::TcpListener;
use tracing::{debug, warn};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:5672";

pub fn connection_string(address: impl std::fmt::Display, key: &str) -> String {
    format!("Endpoint=sb://{address};SharedAccessKeyName={KEY_NAME};SharedAccessKey={key};UseDevelopmentEmulator=true")
}

pub async fn serve(listener: TcpListener, namespace: Arc<Namespace>) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                let namespace = namespace.clone();
                tokio::spawn(async move {
                    match connection::serve(socket, namespace).await {
                        Err(error) if error.kind() == io::ErrorKind::InvalidData => warn!(%peer, "closed: {error}"),
                        result => debug!(%peer, ?result, "closed"),
                    }
                });
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
