//! Why manifests cannot be used.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    /// Each fault starts with its file and line.
    #[error("{}", .0.join("\nerror: "))]
    Invalid(Vec<String>),
}
