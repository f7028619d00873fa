//! `penstock dead-letters`

mod filter;
mod id;
mod print;
mod remove;

use filter::Filter;
use id::Id;
use remove::{Selection, remove};

use super::{
    Error,
    command_client::CommandClient,
    connect::Cluster,
    terminal::{Consent, Output},
};
use crate::api::Action;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Verb,
}

#[derive(clap::Args)]
struct Listing {
    service: String,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Count them by cause and error, with an example of each
    Summary(Listing),
    /// List them, in the order of their events within each hub partition
    List(Listing),
    /// Print one as JSON
    Show {
        service: String,
        /// As `list` prints it
        id: Id,
        /// Print only the event's exact bytes
        #[arg(long)]
        body: bool,
    },
    /// Print their events' bodies as JSON lines, which `penstock send` takes
    Export {
        service: String,
        #[command(flatten)]
        filter: Filter,
        /// Print whole letters, with any body, key and properties, for `penstock send --dead-letters`
        #[arg(long)]
        whole: bool,
    },
    /// Hand them to the service's handler again, and remove those that it takes
    Replay(Selection),
    /// Delete them
    Purge {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        consent: Consent,
    },
}

pub async fn run(Args { action }: Args, cluster: &Cluster) -> Result<(), Error> {
    let service = match &action {
        Verb::Summary(Listing { service, .. })
        | Verb::List(Listing { service, .. })
        | Verb::Show { service, .. }
        | Verb::Export { service, .. }
        | Verb::Replay(Selection { service, .. })
        | Verb::Purge { selection: Selection { service, .. }, .. } => service.clone(),
    };
    let commands = &CommandClient::open(cluster, &service).await?;
    match action {
        Verb::Summary(Listing { filter, output, .. }) => print::summary(commands, &filter, output.format).await,
        Verb::List(Listing { filter, output, .. }) => print::list(commands, &filter, output.format).await,
        Verb::Show { id, body, .. } => print::show(commands, &id, body).await,
        Verb::Export { filter, whole, .. } => print::export(commands, &filter, whole).await,
        Verb::Replay(selection) => remove(commands, &selection.choose(commands).await?, Action::Replay).await,
        Verb::Purge { selection, consent } => {
            let chosen = selection.choose(commands).await?.named(commands).await?;
            if chosen.count() > 0 {
                let question = format!("Delete {} of {service}'s dead letters for good?", chosen.count());
                consent.ask(&question, &commands.interrupt).await?;
            }
            remove(commands, &chosen, Action::Purge).await
        }
    }
}
