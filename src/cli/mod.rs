//! The command line: one file per command.

mod activation;
mod circuit;
mod connect;
mod crds;
mod dead_letters;
mod error;
mod explain_time;
mod hub;
mod mailbox;
mod nodes;
mod operator;
mod report_health;
mod resolve;
mod restart;
mod run;
mod send;
mod skip;
mod terminal;
mod worker;

use std::{io::IsTerminal, process::ExitCode};

use clap::{Parser, Subcommand};
use error::Error;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

/// Runs partitioned services that process Azure Event Hubs streams.
#[derive(Parser)]
#[command(name = "penstock", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How much to log: error, warn, info or debug
    #[arg(long, global = true, env = "PENSTOCK_LOG", default_value = "info", value_name = "LEVEL")]
    log: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Run manifests on this machine, without a cluster
    Run(run::Args),
    /// Serve a local, in-memory event hub for development and tests
    Hub(hub::Args),
    /// Publish JSON lines to a hub
    Send(send::Args),
    /// Show the timestamps and the order that a service's eventTime would give some events
    ExplainTime(explain_time::Args),
    /// Open or close a circuit by hand
    Circuit(circuit::Args),
    /// List, show, replay and purge a service's dead letters
    DeadLetters(dead_letters::Args),
    /// Dead-letter the failing event that holds up a hub partition
    Skip(skip::Args),
    /// Draw each node's activations, code packages and replicas
    Nodes(nodes::Args),
    /// Find the partition and the endpoints for a key or a name
    Resolve(resolve::Args),
    /// Replace an activation's pod, with handover
    Restart(restart::Args),
    /// Report on an activation's health
    ReportHealth(report_health::Args),
    /// Print the CustomResourceDefinitions
    Crds(crds::Args),
    /// Run the operator
    Operator(operator::Args),
    /// Run the worker of one activation; the operator puts this in each pod
    Worker(worker::Args),
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // Libraries' logs stay off at every level, because they can quote credentials.
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    tracing_subscriber::registry()
        .with(format.with_ansi(colour))
        .with(Targets::new().with_target("penstock", cli.log))
        .init();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::Process);
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(dispatch(cli.command));
        // A read of standard input may still be waiting.
        runtime.shutdown_background();
        result
    });
    match result {
        Err(Error::Output(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        Ok(()) => ExitCode::SUCCESS,
    }
}

async fn dispatch(command: Command) -> Result<(), Error> {
    match command {
        Command::Run(args) => run::run(args).await,
        Command::Hub(args) => hub::run(args).await,
        Command::Send(args) => send::run(args).await,
        Command::ExplainTime(args) => explain_time::run(&args),
        Command::Circuit(args) => circuit::run(args).await,
        Command::DeadLetters(args) => dead_letters::run(args).await,
        Command::Skip(args) => skip::run(args).await,
        Command::Nodes(args) => nodes::run(args).await,
        Command::Resolve(args) => resolve::run(args).await,
        Command::Restart(args) => restart::run(args).await,
        Command::ReportHealth(args) => report_health::run(args).await,
        Command::Crds(args) => crds::run(&args),
        Command::Operator(args) => operator::run(args).await,
        Command::Worker(args) => worker::run(args).await,
    }
}

/// Cancelled by SIGTERM or Ctrl-C.
fn shutdown() -> Result<CancellationToken, Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Process)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Process)?;
    let token = CancellationToken::new();
    let guard = token.clone().drop_guard();
    tokio::spawn(async move {
        let _guard = guard;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    Ok(token)
}
