//! Where to start in a hub partition, and whether a position is still there. Pure.

use jiff::Timestamp;

use crate::{
    api::{Problem, Reason, StartAt},
    azure::{PartitionInfo, Start},
    event::{Event, Position},
};

pub fn start(start_at: StartAt, position: &Position) -> Start<'_> {
    match start_at {
        StartAt::Time(time) if position.is_start() => Start::At(time),
        _ => Start::After(position),
    }
}

/// The sequence number that a reader has to reach to be caught up.
pub fn tail(start_at: StartAt, position: &Position, partition: &PartitionInfo) -> i64 {
    let all_too_old = match start(start_at, position) {
        Start::At(time) => partition.last.enqueued.is_some_and(|last| last < time),
        Start::After(_) => false,
    };
    if partition.is_empty || all_too_old { -1 } else { partition.last.sequence }
}

/// Fails if reading on from `position` would skip events. A position beyond the hub's last figure is not a fault:
/// those figures lag, and the hub itself refuses a position that it does not have.
pub fn check(position: &Position, partition: &PartitionInfo, hub_created: Option<Timestamp>) -> Result<(), Problem> {
    if position.enqueued.zip(hub_created).is_some_and(|(enqueued, created)| enqueued < created) {
        return Err(Reason::PositionLost.because("the hub was made again after the checkpoint"));
    }
    if !position.is_start() && partition.first > position.sequence + 1 {
        let first = position.sequence + 1;
        return Err(Reason::PositionLost.because(format!("events from {first} on expired before they were read")));
    }
    Ok(())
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
    fn a_position_is_lost_to_retention_or_a_new_hub() {
        let partition = holding(5, 9);
        for fine in [Position::start(), after(4), after(12)] {
            assert_eq!(check(&fine, &partition, Some(at(100))), Ok(()));
        }
        assert!(check(&after(3), &partition, None).unwrap_err().message.contains("from 4 on expired"));
        assert!(check(&after(6), &partition, Some(at(101))).unwrap_err().message.contains("made again"));
    }
}
