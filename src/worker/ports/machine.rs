//! What a worker needs of the machine that it runs on.

use futures::future::BoxFuture;

use super::Handler;
use crate::{api::Endpoint, rules::event_time::Spill};

pub trait Machine: Send + Sync {
    fn handler(&self, endpoint: &Endpoint) -> Box<dyn Handler>;

    fn spill(&self) -> Box<dyn Spill>;

    fn spawn(&self, task: BoxFuture<'static, ()>);
}
