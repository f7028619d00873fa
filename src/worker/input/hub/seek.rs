//! Finding the position in a hub partition that a rewind asks for, or that an offset stands for.

use crate::{
    api::{Problem, Reason, StartAt},
    rules::{event::Position, input::hub::HubPosition},
    worker::ports::{Found, Goal, HubClient},
};

/// A time cannot be found without an epoch while a reader is attached.
pub async fn seek(
    hub: &dyn HubClient,
    id: &str,
    goal: Goal,
    start_at: StartAt,
    epoch: Option<i64>,
) -> Result<Found, Problem> {
    let partition = hub.partition(id).await?;
    let end = partition.last.sequence.saturating_add(1);
    let first = if partition.is_empty { end } else { partition.first };
    let next = match goal {
        Goal::Earliest => first,
        Goal::Latest => end,
        Goal::Time(time) if partition.is_empty || partition.last.enqueued.is_some_and(|last| last < time) => end,
        Goal::Time(time) => hub.peek(id, HubPosition::From(time), epoch).await?.sequence,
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
        0 => {
            Position { enqueued: Some(hub.peek(id, HubPosition::Earliest, epoch).await?.enqueued), ..Position::start() }
        }
        // Other clients need the offset. Penstock can do without, as it must if that event cannot be decoded.
        _ => match hub.peek(id, HubPosition::after(&Position::before(next - 1)), epoch).await {
            Ok(event) if event.sequence == next - 1 => event.position(),
            _ => Position::before(next),
        },
    };
    Ok(Found { position, next: Some(next) })
}

pub async fn position_at(hub: &dyn HubClient, id: &str, offset: &str, epoch: Option<i64>) -> Result<Position, Problem> {
    let partition = hub.partition(id).await?;
    if partition.last.offset == offset {
        return Ok(partition.last);
    }
    if partition.is_empty {
        return Err(
            Reason::PositionLost.because("the hub partition is empty, and did not end at the checkpoint's offset")
        );
    }
    match hub.peek(id, HubPosition::AfterOffset(offset.to_owned()), epoch).await {
        // The event at the offset has expired, and nothing shows how many went after it.
        Ok(next) if next.sequence == partition.first && next.sequence > 0 => {
            Err(Reason::PositionLost.because("the checkpoint has only an offset, whose event has expired"))
        }
        Ok(next) if next.sequence == 0 => Ok(Position::start()),
        Ok(next) => Ok(Position { offset: offset.to_owned(), ..Position::before(next.sequence) }),
        Err(problem) if problem.reason == Reason::OffsetRefused => {
            Err(Reason::PositionLost.because(format!("{}, and there is no sequence number to try", problem.message)))
        }
        Err(problem) => Err(problem),
    }
}
