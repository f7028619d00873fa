//! What happened on one hub partition, and the promises that it is held to.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// The handler took an event. `key` is its scope of order.
    Handled {
        sequence: i64,
        key: u8,
    },
    /// An event has used up its attempts.
    Failed(i64),
    DeadLettered(i64),
    Checkpointed {
        sequence: i64,
        epoch: i64,
    },
    Claimed {
        epoch: i64,
    },
    /// A reader was lost without a planned stop, so what it had not checkpointed may come again.
    Crashed,
}

#[derive(Debug, PartialEq)]
pub enum Breach {
    Lost(i64),
    OutOfOrder(i64),
    Repeated(i64),
    StaleWrite(i64),
}

pub fn check(history: &[Fact]) -> Result<(), Breach> {
    let (mut handled, mut finished, mut failed) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let (mut latest, mut highest_epoch, mut passed, mut crashed) = (BTreeMap::new(), 0, -1, false);
    for fact in history {
        match *fact {
            Fact::Handled { sequence, .. } if handled.contains(&sequence) && !crashed => {
                return Err(Breach::Repeated(sequence));
            }
            Fact::Handled { sequence, key } => {
                let latest = latest.entry(key).or_insert(sequence);
                if handled.insert(sequence) && sequence < *latest && !failed.contains(&sequence) {
                    return Err(Breach::OutOfOrder(sequence));
                }
                *latest = sequence.max(*latest);
                finished.insert(sequence);
            }
            Fact::Failed(sequence) => _ = failed.insert(sequence),
            Fact::DeadLettered(sequence) => _ = finished.insert(sequence),
            Fact::Claimed { epoch } | Fact::Checkpointed { epoch, .. } if epoch < highest_epoch => {
                return Err(Breach::StaleWrite(epoch));
            }
            Fact::Claimed { epoch } => highest_epoch = epoch,
            Fact::Checkpointed { sequence, .. } => {
                if let Some(lost) = (passed + 1..=sequence).find(|earlier| !finished.contains(earlier)) {
                    return Err(Breach::Lost(lost));
                }
                passed = passed.max(sequence);
            }
            Fact::Crashed => crashed = true,
        }
    }
    Ok(())
}

#[test]
fn the_checker_finds_each_breach() {
    let handled = |sequence| Fact::Handled { sequence, key: 0 };
    assert_eq!(check(&[handled(1), Fact::Checkpointed { sequence: 1, epoch: 1 }]), Err(Breach::Lost(0)));
    assert_eq!(check(&[handled(1), handled(0)]), Err(Breach::OutOfOrder(0)));
    assert_eq!(check(&[handled(0), handled(0)]), Err(Breach::Repeated(0)));
    assert_eq!(
        check(&[Fact::Claimed { epoch: 2 }, Fact::Checkpointed { sequence: -1, epoch: 1 }]),
        Err(Breach::StaleWrite(1))
    );
    assert_eq!(check(&[Fact::Failed(0), handled(1), handled(0), Fact::Crashed, handled(1)]), Ok(()));
}
