//! A client of an event hub.

use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;

use crate::{
    api::Problem,
    rules::{
        event::Event,
        input::hub::{HubInfo, HubPosition, PartitionInfo},
    },
};

/// One connection. After any error, close it and make another.
#[async_trait]
pub trait HubClient: Send + Sync {
    /// How long until its token is near its end, and a new connection is due.
    fn time_left(&self) -> Duration;

    async fn info(&self) -> Result<HubInfo, Problem>;

    async fn partition(&self, id: &str) -> Result<PartitionInfo, Problem>;

    /// A refusal may show only when the link's events are first awaited.
    async fn attach(
        &self,
        id: &str,
        start: HubPosition,
        epoch: Option<i64>,
        prefetch: u32,
    ) -> Result<Box<dyn Link>, Problem>;

    /// The first event from there, of which there must be one. Without an epoch it disturbs no reader.
    async fn peek(&self, id: &str, start: HubPosition, epoch: Option<i64>) -> Result<Event, Problem>;

    async fn close(self: Box<Self>);
}

pub trait Link: Send + Sync {
    /// Never ends by itself, even if the hub falls silent.
    fn events(&self) -> BoxStream<'_, Result<Box<Event>, Problem>>;
}
