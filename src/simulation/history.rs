//! What happened on one hub partition, and the promises that it is held to. The chaos tests use it too.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// The hub took an event.
    Sent(i64),
    /// The handler took an event from the reader with that epoch. `key` is its scope of order.
    Handled {
        sequence: i64,
        key: u8,
        epoch: i64,
    },
    /// An event has used up its attempts.
    Failed(i64),
    /// An event may be dead-lettered with no success to convict it: it was rejected, or has waited alone too long.
    Unwanted(i64),
    DeadLettered(i64),
    /// A claim is one of these too.
    Checkpointed {
        sequence: i64,
        epoch: i64,
    },
    /// A reader was lost without a planned stop, so what it had not checkpointed may come again.
    Crashed,
    /// The faults are over, and the stream has had time to drain.
    Ended,
}

#[derive(Debug, PartialEq)]
pub enum Breach {
    Lost(i64),
    OutOfOrder(i64),
    Repeated(i64),
    /// By that epoch.
    StaleWrite(i64),
    /// A replaced reader delivered an event that came after its successor had begun.
    TakenBack(i64),
    /// It was dead-lettered though nothing showed that the downstream was there.
    Drained(i64),
    /// The checkpoint never passed it.
    Stuck(i64),
}

#[derive(Default)]
struct Checker {
    sent: Option<i64>,
    handled: BTreeSet<i64>,
    dead: BTreeSet<i64>,
    failed: BTreeSet<i64>,
    /// Failed, with no later event handled since.
    suspects: BTreeSet<i64>,
    condemned: BTreeSet<i64>,
    latest_of_key: BTreeMap<u8, i64>,
    /// What had been sent when each epoch first delivered.
    begun: BTreeMap<i64, Option<i64>>,
    highest_epoch: i64,
    /// The first event that no checkpoint has passed.
    unpassed: i64,
    crashed: bool,
}

fn unless(holds: bool, breach: Breach) -> Result<(), Breach> {
    holds.then_some(()).ok_or(breach)
}

impl Checker {
    fn handle(&mut self, sequence: i64, key: u8, epoch: i64) -> Result<(), Breach> {
        self.begun.entry(epoch).or_insert(self.sent);
        let fence = self.begun.range(epoch + 1..).find_map(|(_, sent)| *sent);
        unless(fence.is_none_or(|fence| sequence <= fence), Breach::TakenBack(sequence))?;
        let later = self.suspects.split_off(&sequence);
        self.condemned.extend(std::mem::replace(&mut self.suspects, later));
        self.suspects.remove(&sequence);

        let latest = self.latest_of_key.entry(key).or_insert(sequence);
        *latest = sequence.max(*latest);
        match self.handled.insert(sequence) {
            true => unless(sequence == *latest || self.failed.contains(&sequence), Breach::OutOfOrder(sequence)),
            false => unless(self.crashed, Breach::Repeated(sequence)),
        }
    }

    fn learn(&mut self, fact: &Fact) -> Result<(), Breach> {
        match *fact {
            Fact::Sent(sequence) => self.sent = self.sent.max(Some(sequence)),
            Fact::Handled { sequence, key, epoch } => self.handle(sequence, key, epoch)?,
            Fact::Failed(sequence) => _ = (self.failed.insert(sequence), self.suspects.insert(sequence)),
            Fact::Unwanted(sequence) => _ = self.condemned.insert(sequence),
            Fact::DeadLettered(sequence) => {
                unless(self.condemned.contains(&sequence), Breach::Drained(sequence))?;
                self.dead.insert(sequence);
            }
            Fact::Checkpointed { sequence, epoch } => {
                unless(epoch >= self.highest_epoch, Breach::StaleWrite(epoch))?;
                for passed in self.unpassed..=sequence {
                    unless(self.handled.contains(&passed) || self.dead.contains(&passed), Breach::Lost(passed))?;
                }
                (self.highest_epoch, self.unpassed) = (epoch, self.unpassed.max(sequence + 1));
            }
            Fact::Crashed => self.crashed = true,
            Fact::Ended => unless(self.sent < Some(self.unpassed), Breach::Stuck(self.unpassed))?,
        }
        Ok(())
    }
}

pub fn check(history: &[Fact]) -> Result<(), Breach> {
    let mut checker = Checker::default();
    history.iter().try_for_each(|fact| checker.learn(fact))
}

#[test]
fn the_checker_finds_each_breach() {
    use Fact::{Crashed, DeadLettered, Ended, Failed, Sent, Unwanted};
    let by = |epoch, sequence| Fact::Handled { sequence, key: 0, epoch };
    let at = |epoch, sequence| Fact::Checkpointed { sequence, epoch };
    for (history, verdict) in [
        (vec![by(1, 1), at(1, 1)], Err(Breach::Lost(0))),
        (vec![by(1, 1), by(1, 0)], Err(Breach::OutOfOrder(0))),
        (vec![by(1, 0), by(2, 0)], Err(Breach::Repeated(0))),
        (vec![at(2, -1), at(1, -1)], Err(Breach::StaleWrite(1))),
        (vec![Sent(0), by(2, 0), Sent(1), by(1, 1)], Err(Breach::TakenBack(1))),
        (vec![by(1, 0), Failed(1), Failed(2), DeadLettered(1)], Err(Breach::Drained(1))),
        (vec![Sent(1), by(1, 0), Failed(1), at(1, 0), Ended], Err(Breach::Stuck(1))),
        (vec![Failed(0), by(1, 1), by(1, 0), Crashed, by(1, 1)], Ok(())),
        (vec![Sent(1), by(2, 0), Crashed, by(1, 0), by(1, 1)], Ok(())),
        (vec![Sent(2), Failed(0), by(1, 1), DeadLettered(0), Unwanted(2), DeadLettered(2), at(1, 2), Ended], Ok(())),
    ] {
        assert_eq!(check(&history), verdict, "{history:?}");
    }
}
