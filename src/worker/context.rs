//! What the tasks of one reader share.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    borrowing::Borrowings,
    call::Caller,
    job::Job,
    memory::Memory,
    ports::{Interruption, Ports, Store},
    status::{Intake, Reporter},
};
use crate::api::{HubPartition, OnPositionLost, Problem, Reason};

pub struct ReaderContext {
    pub job: Job,
    pub reporter: Reporter,
    pub caller: Arc<Caller>,
    pub ports: Ports,
    pub memory: Arc<Memory>,
    pub stop: CancellationToken,
    /// Otherwise it runs within `penstock run`.
    pub on_a_cluster: bool,
    /// Kept for as long as it works.
    pub store: Mutex<Option<Arc<dyn Store>>>,
    /// By output: a limit on events that its hub has shown to be lower than it says.
    pub lower_limits: Mutex<BTreeMap<usize, usize>>,
    pub borrowings: Borrowings,
}

/// Why a reader has to begin again, and which of its partitions is the cause.
#[derive(Clone)]
pub struct Fault {
    pub partition: usize,
    pub cause: Interruption,
}

/// Whether someone else now holds the checkpoint.
pub fn is_superseded(problem: &Problem) -> bool {
    matches!(problem.reason, Reason::Fenced | Reason::ConsumerGroupInUse)
}

impl ReaderContext {
    /// After a failure the Secret is read again: its key may have been rotated.
    pub async fn with_store<T, F>(&self, work: impl FnOnce(Arc<dyn Store>) -> F) -> Result<T, Problem>
    where
        F: Future<Output = Result<T, Problem>>,
    {
        let known = self.store.lock().clone();
        let store = match known {
            Some(store) => store,
            None => {
                let store = self.ports.connector.store(&self.job.checkpoints).await?;
                self.store.lock().insert(store).clone()
            }
        };
        work(store).await.inspect_err(|_| *self.store.lock() = None)
    }

    pub fn report(&self, mut fault: Fault) {
        if fault.cause.is_position_lost()
            && let Interruption::Problem(problem) = &mut fault.cause
        {
            problem.message += match self.job.partitions[fault.partition].input.on_position_lost {
                OnPositionLost::Skip => "; going on from the oldest event, as onPositionLost says",
                OnPositionLost::Stall if !self.on_a_cluster => {
                    "; to go on from the oldest event, set the input's onPositionLost: Skip"
                }
                OnPositionLost::Stall => {
                    "; choose where to go on with penstock rewind, or set the input's onPositionLost: Skip"
                }
            };
        }
        let Fault { partition, cause } = fault;
        let intake = match cause {
            Interruption::Problem(problem) => Intake::Stalled(problem),
            Interruption::StartOver(why) => Intake::Connecting(why),
        };
        self.reporter.intake(partition, intake);
    }

    /// The arguments with which `penstock skip` or `state delete` finds a hub partition.
    pub fn command_arguments(&self, place: &HubPartition) -> String {
        let (namespace, service) = self.job.owner.split_once('/').unwrap_or_default();
        format!("{service} -n {namespace} --input {} --partition {}", place.input, place.id)
    }
}
