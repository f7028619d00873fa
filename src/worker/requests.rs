//! Bounds on the requests that a worker has under way, to handlers and for dead letters.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::rules::memory::{self, Budget};

/// Each takes a connection, and memory for its copy of the events.
pub struct Requests {
    connections: Semaphore,
    /// In KiB.
    copies: Semaphore,
    all_copies: u32,
}

pub struct Turn<'a> {
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl Requests {
    /// Half the files that may be open are left for hubs, checkpoints and connections that are being closed.
    pub fn new(budget: Budget, open_files: usize) -> Self {
        let all_copies = (budget.for_copies() >> 10).min(u32::MAX.into()) as u32;
        let connections = Semaphore::new((open_files / 2).clamp(1, Semaphore::MAX_PERMITS));
        Self { connections, copies: Semaphore::new(all_copies as usize), all_copies }
    }

    /// For a request with bodies of that size. One that is larger than the memory for copies goes alone.
    pub async fn turn(&self, bodies: usize) -> Turn<'_> {
        let size = (memory::copy_of(bodies) >> 10).min(self.all_copies.into()) as u32;
        // They are never closed, so neither fails.
        Turn { _permits: [self.copies.acquire_many(size).await.ok(), self.connections.acquire().await.ok()] }
    }
}
