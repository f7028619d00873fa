//! `penstock run`

use std::{net::SocketAddr, path::PathBuf};

use crate::adapters::system::Settings;

pub mod error;
mod local;
mod process;
mod skip;
mod stand_ins;

use super::Error;
use crate::devhub;

#[derive(clap::Args)]
pub struct Args {
    /// Manifests, Secrets included: files, or folders of them
    #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Where checkpoints and dead letters go if the storage account's Secret is absent
    #[arg(long, value_name = "FOLDER", default_value = ".penstock")]
    state: PathBuf,
    /// Where the embedded hub listens, if a hub's Secret is absent
    #[arg(long, value_name = "ADDRESS", default_value = devhub::DEFAULT_ADDRESS)]
    hub_listen: SocketAddr,
    /// The number of partitions of each embedded hub
    #[arg(long, value_name = "COUNT", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=1024))]
    hub_partitions: u16,
    /// Read a hub in Azure with checkpoints in the folder, pushing out other readers of the consumer group
    #[arg(long)]
    take_consumer_group: bool,
    /// Where a failing event holds up a hub partition, dead-letter events until one succeeds
    #[arg(long)]
    skip_until_success: bool,
    /// Serve /metrics here
    #[arg(long, value_name = "ADDRESS")]
    metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    memory: super::budget::Memory,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let Args {
        files,
        state,
        hub_listen,
        hub_partitions,
        take_consumer_group,
        skip_until_success,
        metrics_listen,
        memory,
    } = args;
    let settings = Settings { metrics: metrics_listen, budget: memory.budget() };
    let stand_ins =
        local::StandIns { folder: state, hub_listen, hub_partitions: hub_partitions.into(), take_consumer_group };
    Ok(local::run(&files, stand_ins, skip_until_success, settings, super::signals::shutdown()?).await?)
}
