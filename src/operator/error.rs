//! Why the operator has ended.

use std::{io, net::SocketAddr};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cluster has no {0}; install the definitions with: penstock crds | kubectl apply -f -")]
    NoDefinition(String),
    #[error(transparent)]
    Api(#[from] crate::adapters::kubernetes::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot take part in leader election: {0}")]
    Lease(crate::adapters::kubernetes::Error),
    #[error("another operator has become the leader")]
    Deposed,
}
