//! Calls to the API server, with the deadline that its client lacks and errors that say what was tried.

use std::time::Duration;

use crate::api::{one_line, root_cause};

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {what}: {message}")]
    Refused { what: String, code: u16, reason: String, message: String },
    #[error("cannot {what}: the API server cannot be reached ({why})")]
    Unreachable { what: String, why: String },
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { code: 404, .. })
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { code: 403, .. })
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self, Self::Refused { code: 422, .. })
    }

    pub fn is_already_there(&self) -> bool {
        matches!(self, Self::Refused { reason, .. } if reason == "AlreadyExists")
    }

    /// The object has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { reason, .. } if reason == "Conflict")
    }
}

/// `what` completes "cannot ...".
pub async fn call<T>(what: impl Into<String>, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let why = match tokio::time::timeout(DEADLINE, call).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) => {
            let (code, message) = (status.code, one_line(&status.message));
            return Err(Error::Refused { what: what.into(), code, reason: status.reason, message });
        }
        Ok(Err(error)) => root_cause(&error),
        Err(_) => format!("no answer in {} s", DEADLINE.as_secs()),
    };
    Err(Error::Unreachable { what: what.into(), why })
}
