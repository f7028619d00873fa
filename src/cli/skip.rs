//! `penstock skip`

use super::{
    Error,
    command_client::CommandClient,
    connect::Cluster,
    terminal::{Consent, say},
};
use crate::{
    api::{Action, CommandSpec, FailingHead},
    rules::event::label,
};

#[derive(clap::Args)]
pub struct Args {
    service: String,
    /// Which input, if several are held up
    #[arg(long, value_name = "NAME")]
    input: Option<String>,
    /// Which hub partition, if several are held up
    #[arg(long, value_name = "ID")]
    partition: Option<String>,
    /// Dead-letter each failing event after it too, until one succeeds
    #[arg(long)]
    until_success: bool,
    #[command(flatten)]
    consent: Consent,
}

fn describe((input, head): &(String, FailingHead)) -> String {
    format!(
        "event {} of input {input}, hub partition {} ({})",
        label(head.sequence_number, head.record),
        head.hub_partition,
        head.last_error
    )
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let commands = CommandClient::open(cluster, &args.service).await?;
    let heads = commands.heads(args.input.as_deref(), args.partition.as_deref()).await?;
    let only @ (input, head) = match &heads[..] {
        [] => {
            return Err(Error::Usage(
                "no failing event is in the way; kubectl get psvc names any other stall".to_owned(),
            ));
        }
        [only] => only,
        several => {
            let lines: Vec<_> = several.iter().map(describe).collect();
            return Err(Error::Usage(format!("choose one with --input and --partition:\n  {}", lines.join("\n  "))));
        }
    };
    let event = describe(only);
    let (question, report) = match args.until_success {
        true => (
            format!(
                "Dead-letter {event} and each after it that fails, until one succeeds? In an outage that is all of them."
            ),
            format!("the workers dead-letter from {event} on; under an open circuit they begin at its next probe"),
        ),
        false => (format!("Dead-letter {event} and go on without it?"), format!("dead-lettered {event}")),
    };
    args.consent.ask(&question, &commands.interrupt).await?;
    let (hub_partition, sequence_number) = (Some(head.hub_partition.clone()), Some(head.sequence_number));
    commands
        .ask(CommandSpec {
            action: Action::Skip,
            input: input.clone(),
            hub_partition,
            sequence_number,
            record: head.record,
            until_success: args.until_success,
            ..CommandSpec::default()
        })
        .await?;
    say(report)
}
