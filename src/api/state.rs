//! State by key, and windows.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use super::{Size, Span, bytes};

#[derive(KubeSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// A key's state is forgotten when the key has had no event for this long, by the events' own times. By default it
    /// is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Span::between("1s", "3650d"))]
    pub ttl: Option<Span>,
    /// The most that one hub partition keeps, up to `256Mi`. Beyond that it stalls, and drops nothing.
    #[serde(default = "bytes::<{ 16 << 20 }>")]
    #[x_kube(validation = Size::at_least(1024, "1Ki"))]
    pub max_bytes: Size,
}

/// The highest `maxBytes`, and the bound of a service with windows alone. A handover has to read all of it.
pub const MOST_STATE_BYTES: u64 = 256 << 20;
/// From this share of `maxBytes` on, status warns.
pub const NEARLY_FULL_PERCENT: u64 = 80;

#[derive(KubeSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// How long each window is. They follow each other from the Unix epoch on, by the events' timestamps.
    #[x_kube(validation = Span::between("1s", "365d"))]
    pub size: Span,
}
