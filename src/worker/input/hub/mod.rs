//! An event hub as an input.

mod checks;
mod follow;
mod quiet;
mod seek;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use jiff::Timestamp;

use crate::{
    api::{Problem, StartAt},
    rules::{
        delivery::Notes,
        event::{Event, Position},
        input::hub::{self, Backlog, HubInfo, HubPosition},
        stored::Source,
    },
    worker::ports::{Found, Goal, HubClient, Input, Interruption, Outlet, Reading},
};

pub struct HubInput {
    pub client: Box<dyn HubClient>,
    pub source: Source,
}

#[async_trait]
impl Input for HubInput {
    fn source(&self) -> &Source {
        &self.source
    }

    async fn info(&self) -> Result<HubInfo, Problem> {
        self.client.info().await
    }

    async fn first_position(&self, id: &str, start_at: StartAt) -> Result<Position, Problem> {
        match start_at {
            // It is resolved here, once: a reconnection must not move it.
            StartAt::Latest => Ok(self.client.partition(id).await?.last),
            _ => Ok(Position::start()),
        }
    }

    async fn position_at(&self, id: &str, offset: &str, epoch: Option<i64>) -> Result<Position, Problem> {
        seek::position_at(&*self.client, id, offset, epoch).await
    }

    /// A hub's sequence numbers never change.
    async fn bears_out(&self, _: &Position, _: &Notes) -> Result<bool, Problem> {
        Ok(true)
    }

    async fn read(&self, reading: &mut Reading, outlet: &mut dyn Outlet) -> Result<(), Interruption> {
        Ok(follow::follow(&*self.client, reading, outlet).await?)
    }

    async fn backlog(
        &self,
        id: &str,
        start_at: StartAt,
        position: &Position,
        created: Option<Timestamp>,
    ) -> Result<Backlog, Problem> {
        Ok(hub::backlog(start_at, position, &self.client.partition(id).await?, created))
    }

    async fn event(
        &self,
        id: &str,
        _: (&Position, &Notes),
        sequence: i64,
        epoch: Option<i64>,
    ) -> Result<Option<Event>, Problem> {
        let partition = self.client.partition(id).await?;
        if partition.is_empty || partition.last.sequence < sequence {
            return Ok(None);
        }
        let start = HubPosition::after(&Position::before(sequence.max(partition.first)));
        self.client.peek(id, start, epoch).await.map(Some)
    }

    async fn seek(&self, id: &str, goal: Goal, start_at: StartAt, epoch: Option<i64>) -> Result<Found, Problem> {
        seek::seek(&*self.client, id, goal, start_at, epoch).await
    }

    async fn close(self: Box<Self>) {
        self.client.close().await;
    }
}
