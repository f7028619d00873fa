//! Finding the position that a rewind asks for.

use jiff::Timestamp;

use super::Upstream;
use crate::{
    adapters::azure::{Hub, Start},
    api::{Problem, Reason, StartAt},
    rules::{event::Position, input::blob_position},
};

#[derive(Clone, Copy)]
pub enum Goal {
    Earliest,
    Latest,
    Time(Timestamp),
    Sequence(i64),
}

/// A position, and in a hub the sequence number of the event that follows it.
pub type Found = (Position, Option<i64>);

/// Without an epoch no reader is disturbed, and a time cannot be found while one is attached.
pub async fn seek(
    upstream: &Upstream,
    id: &str,
    goal: Goal,
    start_at: StartAt,
    epoch: Option<i64>,
) -> Result<Found, Problem> {
    let second = match (upstream, goal) {
        (Upstream::Hub(hub), _) => return in_hub(hub, id, goal, start_at, epoch).await,
        (_, Goal::Earliest) => return Ok((Position::start(), None)),
        (_, Goal::Sequence(_)) => {
            return Err(Reason::InvalidSpec.because("blobs cannot be found by number; give a time"));
        }
        (Upstream::Blobs(blobs), Goal::Latest) => blobs.horizon().await?,
        (Upstream::Blobs(blobs), Goal::Time(time)) => time.as_second().min(blobs.horizon().await?),
    };
    Ok((blob_position::before(second), None))
}

async fn in_hub(hub: &Hub, id: &str, goal: Goal, start_at: StartAt, epoch: Option<i64>) -> Result<Found, Problem> {
    let partition = hub.partition(id).await?;
    let end = partition.last.sequence.saturating_add(1);
    let first = if partition.is_empty { end } else { partition.first };
    let next = match goal {
        Goal::Earliest => first,
        Goal::Latest => end,
        Goal::Time(time) if partition.is_empty || partition.last.enqueued.is_some_and(|last| last < time) => end,
        Goal::Time(time) => hub.peek(id, Start::At(time), epoch).await?.sequence,
        Goal::Sequence(next) if (first..=end).contains(&next) => next,
        Goal::Sequence(_) => {
            return Err(Reason::PositionLost.because(format!("give a sequence number from {first} to {end}")));
        }
    };
    let position = match next {
        _ if next == end => partition.last,
        _ if epoch.is_none() => Position::before(next),
        // A position at the start does not go stale while the oldest events expire, but it defers to `startAt`.
        _ if next == first && !matches!((start_at, goal), (StartAt::Time(_), _) | (_, Goal::Sequence(_))) => {
            Position::start()
        }
        0 => Position {
            enqueued: Some(hub.peek(id, Start::After(&Position::start()), epoch).await?.enqueued),
            ..Position::start()
        },
        // Other clients need the offset. Penstock can do without, as it must if that event cannot be decoded.
        _ => match hub.peek(id, Start::After(&Position::before(next - 1)), epoch).await {
            Ok(event) if event.sequence == next - 1 => event.position(),
            _ => Position::before(next),
        },
    };
    Ok((position, Some(next)))
}
