//! What one reader is to do. When any of it changes, the reader stops and another starts.

use super::call::Subject;
use crate::{
    api::{
        Checkpoints, Delivery, EventTime, Grant, HostedService, Input, InputStatus, Output, Processing, Replica, State,
        Window,
    },
    rules::circuit::Mode,
};

#[derive(Clone, PartialEq)]
pub struct Job {
    /// One, or under `scope: Merged` all of a replica's.
    pub partitions: Vec<GrantedPartition>,
    /// What the handler must have opened: one for each partition.
    pub subjects: Vec<Subject>,
    pub owner: String,
    pub checkpoints: Checkpoints,
    pub delivery: Delivery,
    pub outputs: Vec<Output>,
    /// With outputs: all the service's inputs, which they are not to feed.
    pub inputs: Vec<InputStatus>,
    pub event_time: Option<EventTime>,
    pub state: Option<State>,
    pub window: Option<Window>,
    pub circuit: String,
    pub mode: Mode,
    pub on_trial: bool,
    /// With event time or windows: how many hub partitions the service has, on all its workers.
    pub partitions_in_service: usize,
}

/// One hub partition.
#[derive(Clone, PartialEq)]
pub struct GrantedPartition {
    pub grant: Grant,
    pub input: Input,
    /// What the input's Secret points to. It is only compared, so that a change restarts the reader.
    pub source: Option<String>,
    /// An event that a revision on trial has given back.
    pub referred: Option<i64>,
}

impl Job {
    pub fn keeps_state(&self) -> bool {
        self.state.is_some() || self.window.is_some()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.partitions
            .iter()
            .any(|ours| other.partitions.iter().any(|theirs| ours.grant.hub_partition == theirs.grant.hub_partition))
    }
}

pub fn jobs(service: &HostedService, processing: &Processing, mode: Mode) -> Vec<Job> {
    let partition = |grant: &Grant| {
        let name = &grant.hub_partition.input;
        let source = processing.sources.iter().find(|known| known.name == *name).map(|known| known.source.clone());
        let referred = service.referred.iter().find(|event| event.hub_partition == grant.hub_partition);
        Some(GrantedPartition {
            grant: grant.clone(),
            input: processing.inputs.iter().find(|input| input.name == *name)?.clone(),
            source,
            referred: referred.map(|event| event.sequence_number),
        })
    };
    let job = |replica: &Replica, grants: &[Grant]| {
        let subject = |grant: &Grant| Subject { grant: Some(grant.clone()), partition: replica.partition.clone() };
        Some(Job {
            partitions: grants.iter().map(partition).collect::<Option<_>>()?,
            subjects: grants.iter().map(subject).collect(),
            owner: processing.owner.clone(),
            checkpoints: processing.checkpoints.clone(),
            // The caller keeps to the limit, so a new one restarts no reader.
            delivery: Delivery { rate_limit: None, ..processing.delivery.clone() },
            outputs: processing.outputs.clone(),
            inputs: if processing.outputs.is_empty() { Vec::new() } else { processing.sources.clone() },
            event_time: processing.event_time.clone(),
            state: processing.state,
            window: processing.window,
            circuit: processing.circuit.name.clone(),
            mode,
            on_trial: service.on_trial && mode == Mode::Run,
            partitions_in_service: match processing.event_time.is_some() || processing.window.is_some() {
                true => processing.sources.iter().map(|it| it.hub_partitions.len()).sum(),
                false => 0,
            },
        })
    };
    let mut jobs = Vec::new();
    for replica in service.replicas.iter().filter(|_| mode != Mode::Pause) {
        // A merge that lacks a hub partition would run ahead of it.
        jobs.extend(
            replica.grants.chunks_exact(replica.merges.unwrap_or(1).max(1)).filter_map(|grants| job(replica, grants)),
        );
    }
    jobs
}
