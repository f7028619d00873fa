//! Why a notice was not sent.

use crate::adapters::kubernetes;

/// None of these holds a secret, a URL or text from the other side.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] kubernetes::Error),
    #[error("Secret {0} has no key {1}; add it")]
    NoKey(String, String),
    #[error("{0} is malformed; correct it")]
    Malformed(String),
    #[error("its host cannot be resolved; check the name")]
    Unresolved,
    #[error("its host has a link-local or metadata address, which Penstock never calls; name another")]
    Forbidden,
    #[error("the server answers {0}; check the settings and the credentials")]
    Answer(String),
    #[error("the server cannot be reached ({0}); check the address and the network")]
    Unreachable(String),
}

pub fn unreachable(error: &dyn std::error::Error) -> Error {
    Error::Unreachable(crate::api::root_cause(error))
}
