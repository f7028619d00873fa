//! Where to start in a hub partition, and whether a position is still there. Pure.

use jiff::Timestamp;

use crate::{
    api::{Problem, Reason, StartAt},
    rules::event::{Event, Position},
};

pub struct HubInfo {
    pub partitions: Vec<String>,
    pub created: Option<Timestamp>,
}

pub struct PartitionInfo {
    /// The sequence number of the oldest event that is kept.
    pub first: i64,
    /// After the newest event, or the start if there has never been one.
    pub last: Position,
    pub is_empty: bool,
}

/// Where a link to a hub partition starts.
#[derive(Clone, Debug, PartialEq)]
pub enum HubPosition {
    Earliest,
    AfterOffset(String),
    AfterSequence(i64),
    /// At the first event that was enqueued then or later.
    From(Timestamp),
}

/// An offset goes into the link's filter between quotes, as it is.
pub fn is_usable_offset(offset: &str) -> bool {
    !offset.is_empty() && !offset.starts_with('-') && !offset.contains(['\'', '@'])
}

impl HubPosition {
    pub fn after(position: &Position) -> Self {
        match (position.is_start(), is_usable_offset(&position.offset)) {
            (true, _) => Self::Earliest,
            (false, true) => Self::AfterOffset(position.offset.clone()),
            (false, false) => Self::AfterSequence(position.sequence),
        }
    }

    /// Where a reader goes on from. `start_at` matters only until an event has been read.
    pub fn resuming(start_at: StartAt, position: &Position) -> Self {
        match start_at {
            StartAt::Time(time) if position.is_start() => Self::From(position.enqueued.unwrap_or(time)),
            _ => Self::after(position),
        }
    }
}

/// The sequence number that a reader has to reach to be caught up.
pub fn tail(start_at: StartAt, position: &Position, partition: &PartitionInfo) -> i64 {
    let all_too_old = match HubPosition::resuming(start_at, position) {
        HubPosition::From(time) => partition.last.enqueued.is_some_and(|last| last < time),
        _ => false,
    };
    if partition.is_empty || all_too_old { -1 } else { partition.last.sequence }
}

/// Fails if reading on from `position` would skip events. A position beyond the hub's last figure is not a fault:
/// those figures lag, and the hub itself refuses a position that it does not have.
pub fn check(position: &Position, partition: &PartitionInfo, hub_created: Option<Timestamp>) -> Result<(), Problem> {
    if is_from_another_hub(position, hub_created) {
        return Err(Reason::PositionLost.because("the hub was made again after the checkpoint"));
    }
    if !position.is_start() && partition.first > position.sequence + 1 {
        let first = position.sequence + 1;
        return Err(Reason::PositionLost.because(format!("events from {first} on expired before they were read")));
    }
    Ok(())
}

/// The hub's creation, unless it is known to have existed when the position was taken.
pub fn created_since(created: Option<Timestamp>, hub_seen: Option<Timestamp>) -> Option<Timestamp> {
    created.filter(|_| created > hub_seen)
}

pub fn is_from_another_hub(position: &Position, hub_created: Option<Timestamp>) -> bool {
    position.enqueued.zip(hub_created).is_some_and(|(enqueued, created)| enqueued < created)
}

/// Figures that merely lag would be of an older event, unless producers set the times. So no reader stops for this.
fn is_from_another_log(position: &Position, PartitionInfo { last, .. }: &PartitionInfo) -> bool {
    last.sequence < position.sequence && position.enqueued.is_some() && last.enqueued > position.enqueued
}

/// What lies beyond a position.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backlog {
    pub events: i64,
    /// The sequence number of the newest event.
    pub last: i64,
    pub newest: Option<Timestamp>,
    /// When the first of them arrived, where that can be told without reading it.
    pub oldest: Option<Timestamp>,
    /// Once events have begun to expire: how many more can before one is unread. Below zero, so many were.
    pub headroom: Option<i64>,
    pub lost: Option<Problem>,
}

pub fn backlog(
    start_at: StartAt,
    position: &Position,
    partition: &PartitionInfo,
    hub_created: Option<Timestamp>,
) -> Backlog {
    let is_foreign = is_from_another_hub(position, hub_created) || is_from_another_log(position, partition);
    let passed = if is_foreign { -1 } else { position.sequence };
    let expired = partition.first.saturating_sub(1);
    let events = tail(start_at, position, partition).saturating_sub(passed.max(expired)).max(0);
    Backlog {
        events,
        last: partition.last.sequence,
        newest: partition.last.enqueued,
        oldest: if events == 1 { partition.last.enqueued } else { position.enqueued.filter(|_| position.is_start()) },
        headroom: (expired >= 0 && passed >= 0).then(|| passed - expired),
        lost: check(position, partition, hub_created).err().or_else(|| {
            is_foreign
                .then(|| Reason::PositionLost.because("the hub's numbers have started again, as after a failover"))
        }),
    }
}

/// At the start there is no sequence number to compare, but a checkpoint may know when its first event came.
pub fn check_first(position: &Position, first: &Event) -> Result<(), Problem> {
    match position.enqueued.filter(|expected| position.is_start() && first.enqueued > *expected) {
        Some(_) => Err(Reason::PositionLost.because("the first events expired before they were handled")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn after(sequence: i64) -> Position {
        Position { sequence, offset: format!("o{sequence}"), enqueued: Some(at(100)) }
    }

    fn holding(first: i64, last: i64) -> PartitionInfo {
        PartitionInfo { first, last: after(last), is_empty: first > last }
    }

    #[test]
    fn nothing_to_read_means_caught_up() {
        let start = Position::start();
        assert_eq!(tail(StartAt::Earliest, &start, &holding(5, 9)), 9);
        assert_eq!(tail(StartAt::Earliest, &start, &holding(10, 9)), -1);
        assert_eq!(tail(StartAt::Time(at(101)), &start, &holding(5, 9)), -1);
        assert_eq!(tail(StartAt::Time(at(101)), &after(6), &holding(5, 9)), 9);
    }

    #[test]
    fn lag_counts_only_events_that_are_there_to_read() {
        let lag = |position: &Position, partition: PartitionInfo, created| {
            let Backlog { events, headroom, lost, .. } =
                backlog(StartAt::Earliest, position, &partition, Some(at(created)));
            (events, headroom, lost.is_some())
        };
        let never_written = PartitionInfo { first: -1, last: Position::start(), is_empty: true };
        assert_eq!(lag(&Position::start(), never_written, 0), (0, None, false));
        assert_eq!(lag(&Position::start(), holding(0, 9), 0), (10, None, false));
        assert_eq!(lag(&Position::start(), holding(5, 9), 0), (5, None, false));
        assert_eq!(lag(&after(6), holding(5, 9), 0), (3, Some(2), false));
        assert_eq!(lag(&after(12), holding(0, 9), 0), (0, None, false), "the hub's figures are behind");
        assert_eq!(lag(&after(2), holding(5, 9), 0), (5, Some(-2), true), "two have expired");
        assert_eq!(lag(&after(2), holding(10, 9), 0), (0, Some(-7), true), "all have expired");
        assert_eq!(lag(&after(12), holding(0, 9), 101), (10, None, true), "the hub was made again");
        let older = Position { enqueued: Some(at(50)), ..after(12) };
        assert_eq!(lag(&older, holding(0, 9), 0), (10, None, true), "an older hub has taken its place");
    }

    #[test]
    fn a_checkpoint_at_the_start_knows_its_first_event() {
        let (start, event) = (Position { enqueued: Some(at(100)), ..Position::start() }, |second| Event {
            enqueued: at(second),
            ..Event::default()
        });
        assert_eq!(check_first(&start, &event(100)), Ok(()));
        assert_eq!(check_first(&start, &event(101)).unwrap_err().reason, Reason::PositionLost);
        assert_eq!(check(&start, &holding(0, 9), Some(at(101))).unwrap_err().reason, Reason::PositionLost);
    }

    #[test]
    fn times_that_producers_set_stop_no_reader() {
        let before_the_hub = |seen| check(&after(6), &holding(0, 9), created_since(Some(at(500)), seen)).is_ok();
        assert_eq!([Some(at(600)), Some(at(400)), None].map(before_the_hub), [true, false, false]);
        let behind_lagging_figures = Position { enqueued: Some(at(50)), ..after(12) };
        assert_eq!(check(&behind_lagging_figures, &holding(0, 9), None), Ok(()));
    }

    #[test]
    fn a_position_is_lost_to_retention_or_a_new_hub() {
        let partition = holding(5, 9);
        for fine in [Position::start(), after(4), after(12)] {
            assert_eq!(check(&fine, &partition, Some(at(100))), Ok(()));
        }
        assert!(check(&after(3), &partition, None).unwrap_err().message.contains("from 4 on expired"));
        assert!(check(&after(6), &partition, Some(at(101))).unwrap_err().message.contains("made again"));
    }
}
