//! The life of one grant: connect, claim the checkpoint, then feed the pump until told to stop.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::mpsc, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use super::{board::Seat, feed::Feed, handler::Handler, presence::Subject, pump::Pump, resume};
use crate::{
    api::{Checkpoints, Delivery, Grant, Input, OnPositionLost, Problem, Reason},
    azure::Hub,
    circuit::Mode,
    credentials::Credentials,
    delivery::{Dispatcher, Notes},
    event::Position,
    store::{
        Source, Store,
        checkpoint::{Claim, Holder},
    },
};

const FEED_BUFFER: usize = 128;

/// Everything that a reader depends on. When it changes, the reader stops and another starts.
#[derive(Clone, PartialEq)]
pub struct Job {
    pub grant: Grant,
    pub subject: Subject,
    pub owner: String,
    pub input: Input,
    pub source: Option<String>,
    pub checkpoints: Checkpoints,
    pub delivery: Delivery,
    pub circuit: String,
    pub mode: Mode,
}

pub struct Reader {
    pub job: Job,
    pub seat: Seat,
    pub handler: Arc<Handler>,
    pub credentials: Arc<Credentials>,
    pub stop: CancellationToken,
    pub store: Mutex<Option<Store>>,
}

/// Waits that double from 100 ms to 5 s.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn next(&mut self) -> Duration {
        self.0 = self.0.saturating_add(1);
        // Readers that fail together must not all come back together.
        let jitter = 1.0 - f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 1024.0;
        Duration::from_millis(50 << self.0.min(7)).min(Duration::from_secs(5)).mul_f64(jitter)
    }
}

/// Whether someone else now holds the checkpoint.
pub fn is_superseded(problem: &Problem) -> bool {
    matches!(problem.reason, Reason::Fenced | Reason::ConsumerGroupInUse)
}

struct Opened {
    hub: Hub,
    source: Source,
    holder: Holder,
    position: Position,
    notes: Notes,
}

impl Reader {
    pub async fn run(self: Arc<Self>) {
        let (mut backoff, mut reset) = (Backoff::default(), false);
        while let Some(opened) = self.stop.run_until_cancelled(self.open(reset)).await {
            let ended = match opened {
                Ok(opened) => {
                    reset = false;
                    self.read(opened).await
                }
                Err(problem) => Err(problem),
            };
            let Err(mut problem) = ended else { return };
            if problem.reason == Reason::PositionLost {
                reset = self.job.input.on_position_lost == OnPositionLost::Skip;
                problem.message += match reset {
                    true => "; going on from the oldest event, as onPositionLost says",
                    false => "; to go on from the oldest event, set the input's onPositionLost: Skip",
                };
            }
            self.seat.intake(Some(problem));
            self.stop.run_until_cancelled(sleep(backoff.next())).await;
        }
    }

    async fn open(&self, reset: bool) -> Result<Opened, Problem> {
        let Job { grant, input, .. } = &self.job;
        let (hub, source) = self.connect().await?;
        let claim = Claim { owner: self.job.owner.clone(), epoch: grant.epoch };
        let mut holder = Holder::new(source.clone(), &grant.hub_partition.id, claim);
        let claimed = async {
            let start = resume::first_position(input.start_at, &hub.partition(&grant.hub_partition.id).await?);
            let store = self.store().await?;
            let found = holder.claim(&store, self.job.checkpoints.take_over_from.as_deref(), start).await?;
            if !reset {
                return Ok(found);
            }
            warn!(sequence = found.0.sequence, "giving up the checkpoint's position");
            let fresh = (Position::start(), Notes::default());
            holder.write(&store, &fresh.0, &fresh.1).await.map(|()| fresh)
        };
        match self.noting_failure(claimed.await) {
            Ok((position, notes)) => Ok(Opened { hub, source, holder, position, notes }),
            Err(problem) => {
                hub.close().await;
                Err(problem)
            }
        }
    }

    /// Returns `Ok` when it was told to stop.
    async fn read(self: &Arc<Self>, Opened { hub, source, holder, position, notes }: Opened) -> Result<(), Problem> {
        let job = &self.job;
        info!(epoch = job.grant.epoch, after = position.sequence, "reading");
        let probe = if let Mode::Probe { allowance, .. } = job.mode { Some(allowance) } else { None };
        let dispatcher = Dispatcher::new(&job.delivery, job.input.key.as_ref(), position.clone(), notes, probe);
        let (sender, receiver) = mpsc::channel(FEED_BUFFER);
        let feed = Feed { reader: self.clone(), source: source.clone(), holder: holder.clone(), position, sender };
        let mut feed = AbortOnDropHandle::new(tokio::spawn(tracing::Instrument::in_current_span(feed.run(hub))));
        let result = Pump::new(self, &source, holder, dispatcher).run(receiver, &mut feed).await;
        if !feed.is_finished() {
            // The pump has dropped its end of the channel, so the feed is closing its connection.
            let _ = feed.await;
        }
        result
    }

    pub async fn connect(&self) -> Result<(Hub, Source), Problem> {
        let spec = &self.job.input.event_hub;
        let access = self.credentials.hub(spec).await?;
        Ok((Hub::connect(&access, &spec.name, &spec.consumer_group).await?, Source::new(&access, spec)))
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
