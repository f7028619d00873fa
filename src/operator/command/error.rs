//! Why a command cannot be carried out.

use crate::api::Problem;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no service {0}")]
    NoService(String),
    #[error("the service has no input {0}")]
    NoInput(String),
    #[error("the service has not reached input {0}, or does not own it; see kubectl describe psvc")]
    UnknownSource(String),
    #[error("the input has no hub partition {0}")]
    NoHubPartition(String),
    #[error("the command lacks {0}")]
    Incomplete(&'static str),
    #[error("a replay needs a running worker, and there is none: {0}")]
    NoWorker(String),
    #[error("event {0} no longer holds up the hub partition; nothing was skipped")]
    NotTheHead(i64),
    #[error("the hub no longer has event {0}; set the input's onPositionLost: Skip")]
    Expired(i64),
    #[error("{}", .0.message)]
    Problem(#[from] Problem),
}
