//! What a worker needs of the machine that it runs on.

use futures::future::BoxFuture;

use super::Handler;
use crate::{
    api::Endpoint,
    rules::{event_time::Spill, memory::Budget},
};

pub trait Machine: Send + Sync {
    fn handler(&self, endpoint: &Endpoint) -> Box<dyn Handler>;

    fn spill(&self) -> Box<dyn Spill>;

    /// On the core of the task that calls.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// On the core that has the least to do.
    fn spawn_apart(&self, task: BoxFuture<'static, ()>);

    fn memory_budget(&self) -> Budget;

    /// How many files and connections may be open.
    fn open_files(&self) -> usize;
}
