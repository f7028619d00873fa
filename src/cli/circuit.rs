//! `penstock circuit`

use std::time::Duration;

use kube::{
    Api,
    api::{Patch, PatchParams},
};

use super::{Error, connect::Cluster, terminal::say};
use crate::{
    adapters::kubernetes,
    api::{Circuit, CircuitAction},
};

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Stop its services until it is closed by hand
    Open(Target),
    /// Start its services again from their checkpoints
    Close(Target),
}

#[derive(clap::Args)]
struct Target {
    /// The Circuit; a service's own has the service's name
    name: String,
    /// Who or why, for the circuit's message
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let (action, Target { name, note }) = match args.action {
        Action::Open(target) => (CircuitAction::Open, target),
        Action::Close(target) => (CircuitAction::Close, target),
    };
    let api: Api<Circuit> = Api::default_namespaced(cluster.client().await?);
    let patch = Patch::Merge(serde_json::json!({"status": {"request": {"action": action, "note": note}}}));
    kubernetes::call(format!("change Circuit {name}"), api.patch_status(&name, &PatchParams::default(), &patch))
        .await?;
    let answered = async {
        loop {
            let status = kubernetes::call(format!("read Circuit {name}"), api.get(&name)).await?.status;
            match status.filter(|status| status.request.is_none()) {
                Some(status) => return say(format!("circuit {name} is {:?}", status.state)),
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    };
    let late = Error::NoAnswer("the request stands, and is carried out when it is back");
    tokio::time::timeout(PATIENCE, answered).await.unwrap_or(Err(late))
}
