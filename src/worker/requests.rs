//! Bounds on the requests that a worker has under way, to handlers and for dead letters.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::rules::memory::{self, Budget};

/// A request whose copy takes up to so many KiB may use the reserve.
const SMALL: u32 = 256;

/// Each takes a connection, and memory for its copy of the events.
pub struct Requests {
    connections: Semaphore,
    /// In KiB.
    copies: Semaphore,
    all_copies: u32,
    /// Lets small requests pass large ones that hang or wait.
    reserve: Semaphore,
}

pub struct Turn<'a> {
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl Requests {
    /// Half the files that may be open are left for hubs, checkpoints and connections that are being closed.
    pub fn new(budget: Budget, open_files: usize) -> Self {
        let quarter = (budget.for_copies() >> 10).min(u32::MAX.into()) as u32 / 4;
        Self {
            connections: Semaphore::new((open_files / 2).clamp(1, Semaphore::MAX_PERMITS)),
            copies: Semaphore::new(3 * quarter as usize),
            all_copies: 3 * quarter,
            reserve: Semaphore::new(quarter as usize),
        }
    }

    /// For a request with bodies of that size. One that is larger than the memory for copies has all of that.
    pub async fn turn(&self, bodies: usize) -> Turn<'_> {
        let size = (memory::copy_of(bodies) >> 10).min(self.all_copies.into()) as u32;
        let memory = tokio::select! {
            biased;
            permit = self.copies.acquire_many(size) => permit,
            permit = self.reserve.acquire_many(size), if size <= SMALL => permit,
        };
        // They are never closed, so none fails.
        Turn { _permits: [memory.ok(), self.connections.acquire().await.ok()] }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_small_request_passes_large_ones_that_hang_and_wait() {
        let requests = Requests::new(Budget(160 << 20), 1024);
        let (hanging, mut waiting) = (requests.turn(1 << 20).await, requests.turn(20 << 20).boxed());
        assert!(poll!(&mut waiting).is_pending());
        assert!(requests.turn(100 << 10).now_or_never().is_some() && requests.turn(1 << 20).now_or_never().is_none());
        drop(hanging);
        assert!(poll!(&mut waiting).is_ready());
    }
}
