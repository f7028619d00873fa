//! The client at the other end of a connection.

use std::sync::Arc;

use tokio::sync::Notify;

use super::{Namespace, management::Permits};

/// What sessions need to know of their connection.
pub struct Peer {
    pub namespace: Arc<Namespace>,
    pub permits: Permits,
    pub max_frame_size: usize,
    /// Rung when one of its readers has a new event or has been evicted.
    pub wake: Arc<Notify>,
}

impl Peer {
    pub fn now() -> i64 {
        jiff::Timestamp::now().as_second()
    }
}
