//! The life of one job: connect, claim the checkpoints, then feed the pump until told to stop.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, warn};

use super::{
    backoff::Backoff,
    board::Seat,
    feed::{BUFFER_EVENTS, Feed},
    handler::Handler,
    input::Upstream,
    job::{Job, Part},
    pump::{Pump, Tap},
    storage::{
        Source, Store,
        checkpoint::{Claim, Holder},
        origin,
    },
};
use crate::{
    adapters::{credentials::Credentials, spill::Files},
    api::{HubPartition, OnPositionLost, Problem, Reason, StartAt},
    rules::{
        circuit::Mode,
        delivery::{Dispatcher, Notes, Remedies, Resume},
        event::Position,
    },
};

pub struct Reader {
    pub job: Job,
    pub seat: Seat,
    pub handler: Arc<Handler>,
    pub credentials: Arc<Credentials>,
    pub stop: CancellationToken,
    /// Otherwise it is part of `penstock run`.
    pub on_a_cluster: bool,
    pub store: Mutex<Option<Store>>,
}

/// Whether someone else now holds the checkpoint.
pub fn is_superseded(problem: &Problem) -> bool {
    matches!(problem.reason, Reason::Fenced | Reason::ConsumerGroupInUse)
}

/// A problem, and the part that has it.
pub type Fault = (usize, Problem);

struct Opened {
    upstream: Upstream,
    source: Source,
    holder: Holder,
    resume: Resume,
}

impl Reader {
    pub async fn run(self: Arc<Self>) {
        let (mut backoff, mut losses) = (Backoff::default(), BTreeMap::new());
        while let Some(opened) = self.stop.run_until_cancelled(self.open_all(&mut losses)).await {
            let ended = match opened {
                Ok(opened) => self.read(opened).await,
                Err(fault) => Err(fault),
            };
            let Err((part, mut problem)) = ended else { return };
            if problem.reason == Reason::PositionLost {
                losses.insert(part, problem.message.clone());
                problem.message += match self.job.parts[part].input.on_position_lost {
                    OnPositionLost::Skip => "; going on from the oldest event, as onPositionLost says",
                    OnPositionLost::Stall => {
                        "; choose where to go on with penstock rewind, or set the input's onPositionLost: Skip"
                    }
                };
            }
            self.seat.intake(part, Some(problem));
            self.stop.run_until_cancelled(sleep(backoff.next())).await;
        }
    }

    /// `losses` says, by part, why its position has been found lost.
    async fn open_all(&self, losses: &mut BTreeMap<usize, String>) -> Result<Vec<Opened>, Fault> {
        let results =
            join_all(self.job.parts.iter().enumerate().map(|(index, part)| self.open(part, losses.get(&index)))).await;
        losses.retain(|index, _| results[*index].is_err());
        let fault =
            results.iter().enumerate().find_map(|(index, result)| Some((index, result.as_ref().err()?.clone())));
        let opened = results.into_iter().flatten();
        let Some(fault) = fault else { return Ok(opened.collect()) };
        join_all(opened.map(|opened| opened.upstream.close())).await;
        Err(fault)
    }

    async fn open(&self, Part { grant, input, .. }: &Part, loss: Option<&String>) -> Result<Opened, Problem> {
        let (upstream, source) = Upstream::connect(&self.credentials, input).await?;
        let (id, claim) = (&grant.hub_partition.id, Claim { owner: self.job.owner.clone(), epoch: grant.epoch });
        let mut holder = Holder::new(source.clone(), id, claim);
        let claimed = async {
            let store = self.store().await?;
            let is_new =
                input.start_at.skips_history() && !original_partitions(&store, &source, &upstream).await?.contains(id);
            let start = upstream.first_position(id, if is_new { StartAt::Earliest } else { input.start_at }).await?;
            let (mut position, notes) =
                holder.claim(&store, self.job.checkpoints.take_over_from.as_deref(), start).await?;
            if let Some(why) = notes.lost.as_ref().or(loss) {
                if input.on_position_lost == OnPositionLost::Stall {
                    if notes.lost.is_none() {
                        holder.write(&store, &position, &Notes { lost: Some(why.clone()), ..notes.clone() }).await?;
                    }
                    return Err(Reason::PositionLost.because(why.clone()));
                }
                warn!(sequence = position.sequence, "giving up the checkpoint's position: {why}");
                position = Position::start();
            } else if upstream.bears_out(&position, &notes).await? {
                return Ok((position, notes));
            } else {
                warn!("blobs beyond the checkpoint have changed; their records may come again");
            }
            holder.write(&store, &position, &Notes::default()).await.map(|()| (position, Notes::default()))
        };
        match self.noting_failure(claimed.await) {
            Ok((position, notes)) => {
                let resume =
                    Resume { key: input.key.clone(), position, notes, remedies: self.remedies(&grant.hub_partition) };
                Ok(Opened { upstream, source, holder, resume })
            }
            Err(problem) => {
                upstream.close().await;
                Err(problem)
            }
        }
    }

    /// The arguments with which `penstock skip` or `rewind` finds a hub partition.
    pub fn command_arguments(&self, place: &HubPartition) -> String {
        let (namespace, service) = self.job.owner.split_once('/').unwrap_or_default();
        format!("{service} -n {namespace} --input {} --partition {}", place.input, place.id)
    }

    fn remedies(&self, place: &HubPartition) -> Remedies {
        if !self.on_a_cluster {
            let command = "penstock run --skip-until-success".to_owned();
            return Remedies { skip_one: command.clone(), skip_until_success: command };
        }
        let skip_until_success = format!("penstock skip {} --until-success", self.command_arguments(place));
        Remedies { skip_one: "penstock skip".to_owned(), skip_until_success }
    }

    /// Returns `Ok` when it was told to stop.
    async fn read(self: &Arc<Self>, opened: Vec<Opened>) -> Result<(), Fault> {
        let (job, mut feeds, mut resumes, mut taps) = (&self.job, JoinSet::new(), Vec::new(), Vec::new());
        for (part, Opened { upstream, source, holder, resume }) in opened.into_iter().enumerate() {
            info!(epoch = job.parts[part].grant.epoch, after = resume.position.sequence, "reading");
            let ((sender, items), (due, follow)) = (mpsc::channel(BUFFER_EVENTS), watch::channel(None));
            let (position, reach) = (resume.position.clone(), resume.notes.reach.clone());
            let feed = Feed {
                reader: self.clone(),
                part,
                source: source.clone(),
                holder: holder.clone(),
                position,
                reach,
                sender,
                due: follow,
            };
            let task = feeds.spawn(feed.run(upstream).in_current_span()).id();
            taps.push(Tap { source, holder, items, due, task });
            resumes.push(resume);
        }
        let probe = if let Mode::Probe { allowance, .. } = job.mode { Some(allowance) } else { None };
        let mut rules = job.delivery.clone();
        if !self.handler.endpoint.dialect.is_batched() {
            rules.max_batch_size = 1;
        }
        let mut dispatcher = Dispatcher::new(&rules, resumes, probe);
        if let Some(rules) = &job.event_time {
            dispatcher.order_by(rules, Box::<Files>::default());
        }
        let result = Pump::new(self, taps, dispatcher).run(&mut feeds).await;
        // The pump has dropped its ends of the channels, so the feeds are closing their connections.
        while feeds.join_next().await.is_some() {}
        result
    }

    pub async fn store(&self) -> Result<Store, Problem> {
        if let Some(store) = self.store.lock().clone() {
            return Ok(store);
        }
        let store = self.credentials.store(&self.job.checkpoints).await?;
        Ok(self.store.lock().insert(store).clone())
    }

    /// After a failure the Secret is read again: its key may have been rotated.
    pub fn noting_failure<T>(&self, result: Result<T, Problem>) -> Result<T, Problem> {
        result.inspect_err(|_| *self.store.lock() = None)
    }
}

async fn original_partitions(store: &Store, source: &Source, upstream: &Upstream) -> Result<Vec<String>, Problem> {
    match origin::read(store, source).await? {
        Some(recorded) => Ok(recorded),
        None => origin::record(store, source, upstream.info().await?.partitions).await,
    }
}
