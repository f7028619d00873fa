//! Tasks, and telling them of changes.

use std::panic::AssertUnwindSafe;

use futures::{
    FutureExt,
    future::{BoxFuture, RemoteHandle},
};
use tokio::sync::watch;

use super::ports::Machine;

/// Dropping it ends the task. It yields `None` if the task panicked, as the hub's client does on some malformed answers.
pub type Task<T> = RemoteHandle<Option<T>>;

/// Returns the work as something to spawn, and its task.
pub fn prepare<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> (BoxFuture<'static, ()>, Task<T>) {
    let (work, task) = AssertUnwindSafe(work).catch_unwind().map(Result::ok).remote_handle();
    (work.boxed(), task)
}

pub fn spawn<T: Send + 'static>(machine: &dyn Machine, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    let (work, task) = prepare(work);
    machine.spawn(work);
    task
}

/// Wakes the receivers only if the value differs from the last, and returns whether it does.
pub fn send_if_new<T: PartialEq>(sender: &watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|old| std::mem::replace(old, value) != *old)
}
