//! What a survey has found, and when the next one is due. Pure.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{
    api::{InputStatus, PartitionedService, Problem},
    operator::shared::key::Key,
    rules::retry::Backoff,
};

const INTERVAL: Duration = Duration::from_secs(60);
const AFTER_FAILURE: Backoff = Backoff::millis(1000, 15_000);

/// By service.
pub type Surveys = Mutex<BTreeMap<Key, Survey>>;

#[derive(Clone, Debug)]
pub struct Survey {
    /// The uid and generation of the service that was surveyed.
    subject: (Option<String>, Option<i64>),
    /// One for each input.
    pub findings: Vec<Result<InputStatus, Problem>>,
    /// No checkpoint has a higher epoch, and none has been granted.
    pub highest_epoch: i64,
    failures: u32,
    pub due: Instant,
}

impl Survey {
    /// `inspected` has, for each input, what it is and the highest epoch in its checkpoints.
    pub fn new(
        service: &PartitionedService,
        inspected: Vec<Result<(InputStatus, i64), Problem>>,
        last: Option<&Self>,
        now: Instant,
    ) -> Self {
        let earlier_failures = last.filter(|last| last.is_of(service)).map_or(0, |last| last.failures);
        let (failures, wait) = match inspected.iter().all(Result::is_ok) {
            true => (0, INTERVAL),
            false => (earlier_failures.saturating_add(1), AFTER_FAILURE.wait(earlier_failures)),
        };
        let epochs = inspected.iter().flatten().map(|(_, epoch)| *epoch);
        Self {
            subject: (service.uid(), service.metadata.generation),
            highest_epoch: epochs.fold(last.map_or(0, |last| last.highest_epoch), i64::max),
            findings: inspected.into_iter().map(|found| found.map(|(status, _)| status)).collect(),
            failures,
            due: now + wait,
        }
    }

    pub fn is_of(&self, service: &PartitionedService) -> bool {
        self.subject == (service.uid(), service.metadata.generation)
    }

    /// When to try again, if it has failed.
    pub fn retry(&self) -> Option<Instant> {
        (self.failures > 0).then_some(self.due)
    }
}
