//! `penstock report-health`

use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};

use super::{Error, activation::Address, connect::Cluster, terminal::say};
use crate::{
    adapters::kubernetes,
    api::{Activation, HealthReport, HealthState, Span, one_line},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    address: Address,
    /// Error makes its services not Ready and halts a roll-out. Ok withdraws the report
    #[arg(long, ignore_case = true)]
    state: State,
    /// What the report is about. A later report on the same property replaces it
    #[arg(long, value_name = "NAME")]
    property: String,
    #[arg(long, value_name = "TEXT", default_value = "no description")]
    description: String,
    /// How long it counts, such as 10m; by default as long as the activation lives
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Span>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
enum State {
    Ok,
    Warning,
    Error,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let client = cluster.client().await?;
    let name = args.address.find(&client).await?.name_any();
    let state = match args.state {
        State::Ok => None,
        State::Warning => Some(HealthState::Warning),
        State::Error => Some(HealthState::Error),
    };
    let (description, expires) = (one_line(&args.description), args.ttl.map(|ttl| Timestamp::now() + ttl.get()));
    let (property, report) =
        (one_line(&args.property), state.map(|state| HealthReport { state, description, expires }));
    let patch = Patch::Merge(serde_json::json!({"status": {"healthReports": {&property: report}}}));
    let api: Api<Activation> = Api::default_namespaced(client);
    kubernetes::call(format!("report on activation {name}"), api.patch_status(&name, &PatchParams::default(), &patch))
        .await?;
    say(format!("{name}: {property} is {:?}", args.state))
}
