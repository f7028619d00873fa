//! Connecting to a reader's inputs and claiming their checkpoints.

use std::collections::BTreeMap;

use futures::future::join_all;
use tracing::warn;

use crate::{
    api::{HubPartition, OnPositionLost, Problem, Reason, StartAt},
    rules::{
        delivery::{Notes, Remedies, Resume},
        event::Position,
        filter::Filter,
        stored::checkpoint::Claim,
    },
    worker::{
        context::{Fault, ReaderContext},
        inspect::start_without_checkpoint,
        job::GrantedPartition,
        ports::{Input, Store},
        storage::{
            checkpoint::{self, CheckpointWriter},
            origin,
        },
    },
};

pub struct Opened {
    pub input: Box<dyn Input>,
    pub filter: Option<Filter>,
    pub writer: CheckpointWriter,
    pub resume: Resume,
}

/// By partition: why its position has been found lost.
pub type Losses = BTreeMap<usize, String>;

/// Opens every partition, or none.
pub async fn open_all(context: &ReaderContext, losses: &mut Losses) -> Result<Vec<Opened>, Fault> {
    let partitions = context.job.partitions.iter().enumerate();
    let results = join_all(partitions.map(|(index, partition)| open(context, partition, losses.get(&index)))).await;
    losses.retain(|index, _| results[*index].is_err());
    let fault = results
        .iter()
        .enumerate()
        .find_map(|(partition, result)| Some(Fault { partition, cause: result.as_ref().err()?.clone().into() }));
    let opened = results.into_iter().flatten();
    let Some(fault) = fault else { return Ok(opened.collect()) };
    join_all(opened.map(|opened| opened.input.close())).await;
    Err(fault)
}

async fn open(context: &ReaderContext, partition: &GrantedPartition, loss: Option<&String>) -> Result<Opened, Problem> {
    let GrantedPartition { grant, input: spec, .. } = partition;
    let input = context.ports.connector.input(spec).await?;
    let claim = Claim { owner: context.job.owner.clone(), epoch: grant.epoch };
    let mut writer = CheckpointWriter::new(input.source().clone(), &grant.hub_partition.id, claim)
        .connected_at(context.ports.clock.now());
    let take_over_from = context.job.checkpoints.take_over_from.as_deref();
    let claiming = Claiming {
        input: &*input,
        writer: &mut writer,
        partition,
        take_over_from,
        loss,
        keeps_state: context.job.keeps_state(),
    };
    let opening = async {
        let filter = spec.filter.as_ref().map(|text| Filter::new(text, &grant.hub_partition, &input.source().url()));
        Ok((filter.transpose()?, context.with_store(|store| async move { claiming.run(&*store).await }).await?))
    };
    match opening.await {
        Ok((filter, (position, mut notes))) => {
            // State is kept for a service that no longer asks for it, but none is no reason for the third format.
            notes.state.take_if(|state| !context.job.keeps_state() && state.table.records().is_empty());
            let remedies = remedies(context, &grant.hub_partition);
            Ok(Opened { input, filter, writer, resume: Resume { key: spec.key.clone(), position, notes, remedies } })
        }
        Err(problem) => {
            input.close().await;
            Err(problem)
        }
    }
}

struct Claiming<'a> {
    input: &'a dyn Input,
    writer: &'a mut CheckpointWriter,
    partition: &'a GrantedPartition,
    take_over_from: Option<&'a str>,
    loss: Option<&'a String>,
    keeps_state: bool,
}

impl Claiming<'_> {
    /// Returns what to resume from.
    async fn run(self, store: &dyn Store) -> Result<(Position, Notes), Problem> {
        let (spec, start) = (&self.partition.input, self.start(store).await?);
        let (mut position, mut notes) = self.writer.claim(store, self.take_over_from, start).await?;
        let blank = Notes::blank(spec);
        if let Some(why) = notes.lost.as_ref().or(self.loss) {
            if spec.on_position_lost == OnPositionLost::Stall {
                if notes.lost.is_none() {
                    self.writer.write(store, &position, &Notes { lost: Some(why.clone()), ..notes.clone() }).await?;
                }
                return Err(Reason::PositionLost.because(why.clone()));
            }
            warn!(sequence = position.sequence, "giving up the checkpoint's position: {why}");
            (position, notes) = (Position::start(), notes.without_position(blank));
        } else if notes.is_empty() {
            return Ok((position, blank));
        } else if !notes.is_numbered_as(&blank) {
            if notes.has_counted_beyond() && self.keeps_state {
                return Err(Reason::DecodeChanged.because(
                    "state has counted records beyond the checkpoint, which the new decode would count again; put the \
                     old one back until there is no lag, or on a cluster accept that with penstock rewind --keep-state",
                ));
            }
            notes = notes.without_numbers(blank);
        } else if self.input.bears_out(&position, &notes).await? {
            return Ok((position, notes));
        } else {
            warn!("blobs beyond the checkpoint have changed; their records may come again");
            notes = notes.without_numbers(blank);
        }
        self.writer.write(store, &position, &notes).await?;
        Ok((position, notes))
    }

    /// Where to start if the checkpoint has no position. The inner error matters only then.
    async fn start(&self, store: &dyn Store) -> Result<Result<Position, Problem>, Problem> {
        let GrantedPartition { grant, input: spec, .. } = self.partition;
        let id = &grant.hub_partition.id;
        let is_new = spec.start_at.skips_history() && !original_partitions(store, self.input).await?.contains(id);
        let Some(offset) = checkpoint::find(store, self.input.source(), id).await?.and_then(|it| it.lone_offset) else {
            let start_at = if is_new { StartAt::Earliest } else { spec.start_at };
            return start_without_checkpoint(self.input, id, start_at).await;
        };
        // `run` then gives the position up.
        if self.loss.is_some() && spec.on_position_lost == OnPositionLost::Skip {
            return Ok(Ok(Position::start()));
        }
        self.input.position_at(id, &offset, Some(grant.epoch)).await.map(Ok)
    }
}

async fn original_partitions(store: &dyn Store, input: &dyn Input) -> Result<Vec<String>, Problem> {
    match origin::read(store, input.source()).await? {
        Some(recorded) => Ok(recorded),
        None => origin::record(store, input.source(), input.info().await?.partitions).await,
    }
}

fn remedies(context: &ReaderContext, place: &HubPartition) -> Remedies {
    if !context.on_a_cluster {
        let command = "penstock run --skip-until-success".to_owned();
        return Remedies { skip_one: command.clone(), skip_until_success: command, delete_state: None };
    }
    let arguments = context.command_arguments(place);
    Remedies {
        skip_one: "penstock skip".to_owned(),
        skip_until_success: format!("penstock skip {arguments} --until-success"),
        delete_state: Some(format!("penstock state delete {arguments} KEY")),
    }
}
