//! A client of an event hub.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::stream::BoxStream;

use crate::{
    api::Problem,
    rules::{
        event::Event,
        input::hub::{HubInfo, HubPosition, PartitionInfo},
    },
    worker::memory::{Account, Charge},
};

/// One connection. After any error, close it and make another.
#[async_trait]
pub trait HubClient: Send + Sync {
    /// How long until its token is near its end, and a new connection is due.
    fn time_left(&self) -> Duration;

    /// Roughly, as it was when the connection was made.
    fn round_trip(&self) -> Duration;

    async fn info(&self) -> Result<HubInfo, Problem>;

    async fn partition(&self, id: &str) -> Result<PartitionInfo, Problem>;

    /// A refusal may show only when the link's events are first awaited.
    async fn attach(&self, attach: Attach<'_>) -> Result<Box<dyn Link>, Problem>;

    /// The first event from there, of which there must be one. Without an epoch it disturbs no reader.
    async fn peek(&self, id: &str, start: HubPosition, epoch: Option<i64>) -> Result<Event, Problem>;

    async fn close(self: Box<Self>);
}

#[derive(Clone)]
pub struct Attach<'a> {
    pub id: &'a str,
    pub start: HubPosition,
    pub epoch: Option<i64>,
    pub prefetch: u32,
    /// Each event is charged to it before it is read.
    pub account: &'a Arc<Account>,
    /// By the direct link, whichever receiver the input names.
    pub direct: bool,
}

pub trait Link: Send + Sync {
    /// Never ends by itself, even if the hub falls silent. `EventUnreadable` means that the next event is one for the
    /// direct link.
    fn events(&self) -> BoxStream<'_, Result<(Box<Event>, Charge), Problem>>;

    /// Returns false if the link keeps the count with which it was attached.
    fn set_prefetch(&self, count: u32) -> bool;

    /// Rises while an event is coming, which for a large one may be a long time.
    fn progress(&self) -> u64;
}
