//! Keeping an app's language worker alive, and serving the worker's calls to it.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    routing::post,
    serve::ListenerExt,
};
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::{
    app::App,
    error::Error,
    language_worker::LanguageWorker,
    loaded::{End, Loaded},
    wire::{self, Call, Reply, Standing},
};
use crate::rules::retry::{Backoff, Retries};

const FAILED_STARTS: Backoff = Backoff::millis(500, 30_000);
/// So that a language worker which dies as soon as it has loaded does not take a whole core.
const BETWEEN_RUNS: Duration = Duration::from_millis(100);
const STILL_STARTING: Duration = Duration::from_secs(60);
/// How long the calls beside one that has hung get to finish.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

#[derive(Clone)]
enum Phase {
    Starting,
    /// It stays so through further tries, until one succeeds.
    Failing(Arc<Error>),
    Running(Arc<Loaded>),
}

pub struct Bridge {
    pub port: u16,
    app: App,
    functions: Vec<String>,
    listener: TcpListener,
}

impl Bridge {
    /// With port 0 it takes any that is free.
    pub async fn listen(port: u16, app: App, functions: Vec<String>) -> Result<Self, Error> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(Error::Listen)?;
        Ok(Self { port: listener.local_addr().map_err(Error::Listen)?.port(), app, functions, listener })
    }

    pub async fn run(self, stop: &CancellationToken) {
        let (phase, phases) = watch::channel(Phase::Starting);
        let routes = Router::new().route(wire::STANDING, post(standing)).route(wire::CALL, post(call));
        let routes = routes.layer(DefaultBodyLimit::disable()).with_state(phases);
        let listener = self.listener.tap_io(|socket| _ = socket.set_nodelay(true));
        tokio::select! {
            _ = axum::serve(listener, routes).into_future() => {}
            () = keep_alive(&self.app, &self.functions, &phase, stop) => {}
        }
    }
}

async fn keep_alive(app: &App, functions: &[String], phase: &watch::Sender<Phase>, stop: &CancellationToken) {
    let mut failed_starts = Retries::new(FAILED_STARTS);
    let start = async || {
        let mut worker = LanguageWorker::start(app).await?;
        Ok::<_, Error>((Arc::new(Loaded::new(&mut worker, app, functions).await?), worker))
    };
    while let Some(started) = stop.run_until_cancelled(start()).await {
        let run = async {
            let (loaded, worker) = started?;
            phase.send_replace(Phase::Running(loaded.clone()));
            see_out(worker, &loaded, stop).await
        };
        let wait = match run.await {
            Ok(()) => {
                failed_starts.reset();
                phase.send_replace(Phase::Starting);
                BETWEEN_RUNS
            }
            Err(cause) => {
                error!("the app does not start: {cause}");
                phase.send_replace(Phase::Failing(Arc::new(cause)));
                failed_starts.next_wait()
            }
        };
        stop.run_until_cancelled(sleep(wait)).await;
    }
}

/// Returns when the language worker is gone. It fails if that has died soon after its start, with no call to blame.
async fn see_out(mut worker: LanguageWorker, loaded: &Loaded, stop: &CancellationToken) -> Result<(), Error> {
    let start = Instant::now();
    tokio::select! {
        cause = worker.died() => {
            loaded.ends(End::Died(cause.to_string()));
            if loaded.is_idle() && start.elapsed() < STILL_STARTING {
                return Err(cause);
            }
            warn!("{cause}; starting it again");
        }
        () = stop.cancelled() => {
            loaded.ends(End::Stopped);
            worker.stop().await;
        }
        _ = loaded.end.wait() => {
            loaded.calls.close();
            let _ = timeout(TIME_TO_FINISH, loaded.calls.wait()).await;
            worker.kill().await;
        }
    }
    Ok(())
}

async fn standing(State(phases): State<watch::Receiver<Phase>>, Json(function): Json<String>) -> Json<Standing> {
    Json(match &*phases.borrow() {
        Phase::Starting => Standing::Starting,
        Phase::Failing(cause) => Standing::of(cause),
        Phase::Running(loaded) => loaded.standing(&function),
    })
}

async fn call(State(mut phases): State<watch::Receiver<Phase>>, Json(call): Json<Call<'static>>) -> Json<Reply> {
    let is_settled = |phase: &Phase| match phase {
        Phase::Starting => false,
        Phase::Failing(_) => true,
        Phase::Running(loaded) => loaded.takes_calls(),
    };
    let settled = async { phases.wait_for(is_settled).await.map(|phase| phase.clone()) };
    Json(match timeout(wire::LONGEST_WAIT.get(), settled).await {
        Ok(Ok(Phase::Running(loaded))) => {
            // In a task of its own, a call still times out if the worker has gone away.
            let calling = loaded.calls.clone().spawn(async move { loaded.call(call).await });
            calling.await.unwrap_or_else(|cause| Reply::Died(cause.to_string()))
        }
        Ok(Ok(Phase::Failing(cause))) => Reply::Wait(format!("the app does not start: {cause}")),
        _ => Reply::Wait("the language worker is starting".to_owned()),
    })
}
