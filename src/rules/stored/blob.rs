//! What a store holds under one name.

use std::collections::BTreeMap;

/// Keys are lower-case, and values ASCII.
pub type Metadata = BTreeMap<String, String>;

pub struct Head {
    pub name: String,
    pub version: String,
    pub metadata: Metadata,
}

pub struct Blob {
    pub head: Head,
    /// `None` if it is larger than the caller allowed.
    pub body: Option<Vec<u8>>,
}
