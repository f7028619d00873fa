//! `penstock rewind`

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Error,
    command_client::CommandClient,
    connect::Cluster,
    terminal::{Consent, Output, moment, or_dash, say, table},
};
use crate::api::{Action, CommandSpec, Move, StartAt};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("goal").required(true))]
pub struct Args {
    service: String,
    /// earliest, latest, a time such as 2026-01-31T09:00:00Z, or how long ago, such as 1h30m
    #[arg(long, group = "goal", value_name = "WHERE", value_parser = goal)]
    to: Option<StartAt>,
    /// The sequence number of the next event to read
    #[arg(long, group = "goal", value_name = "NUMBER", requires = "partition", value_parser = clap::value_parser!(i64).range(0..))]
    to_sequence: Option<i64>,
    /// Only this input
    #[arg(long, value_name = "NAME")]
    input: Option<String>,
    /// Only this hub partition
    #[arg(long, value_name = "ID")]
    partition: Option<String>,
    /// Show what would be done, and disturb nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    output: Output,
}

fn goal(text: &str) -> Result<StartAt, &'static str> {
    match (text.to_lowercase().as_str(), moment(text).ok()) {
        ("earliest", _) => Ok(StartAt::Earliest),
        ("latest", _) => Ok(StartAt::Latest),
        (_, Some(time)) if time > Timestamp::now() => Err("that is in the future; to pass all events, write latest"),
        (_, Some(time)) => Ok(StartAt::Time(time)),
        (_, None) => Err(
            "write earliest, latest, a duration such as 1h30m, or a time with its zone such as 2026-01-31T09:00:00Z",
        ),
    }
}

#[derive(Serialize)]
struct Row {
    input: String,
    #[serde(flatten)]
    step: Move,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let commands = CommandClient::open(cluster, &args.service).await?;
    let inputs = commands.inputs(args.input.as_deref())?;
    if args.partition.is_some() && inputs.len() > 1 {
        return Err(Error::Usage(format!("choose the partition's input with --input: {}", inputs.join(", "))));
    }
    let plan = ask(&commands, &args, &inputs, true).await?;
    if args.dry_run || plan.iter().any(|row| row.step.error.is_some()) {
        return report(&args, &plan, "nothing was changed");
    }
    if args.consent.is_needed() {
        eprintln!("{}", text(&plan));
    }
    args.consent.ask(&format!("Move these checkpoints of {}?", args.service), &commands.interrupt).await?;
    let done = ask(&commands, &args, &inputs, false).await?;
    report(&args, &done, "the others have moved; repeat this for each of these with --partition")
}

async fn ask(commands: &CommandClient, args: &Args, inputs: &[String], dry_run: bool) -> Result<Vec<Row>, Error> {
    let mut rows = Vec::new();
    for input in inputs {
        let spec = CommandSpec {
            action: Action::Rewind,
            input: input.clone(),
            hub_partition: args.partition.clone(),
            to: args.to,
            sequence_number: args.to_sequence,
            dry_run,
            ..CommandSpec::default()
        };
        let answer = commands.ask(spec).await.inspect_err(|_| {
            if !dry_run {
                eprintln!(
                    "{}\nwarning: checkpoints of input {input} may have moved; see them with --dry-run",
                    text(&rows)
                );
            }
        });
        rows.extend(answer?.moves.into_iter().map(|step| Row { input: input.clone(), step }));
    }
    Ok(rows)
}

fn report(args: &Args, rows: &[Row], if_failed: &str) -> Result<(), Error> {
    say(args.output.format.map_or_else(|| Ok(text(rows)), |format| format.write(&rows))?)?;
    match rows.iter().filter(|row| row.step.error.is_some()).count() {
        0 => Ok(()),
        failed => Err(Error::Declined(format!("{failed} of {} checkpoints cannot be moved; {if_failed}", rows.len()))),
    }
}

fn text(rows: &[Row]) -> String {
    let cells = |Row { input, step }: &Row| {
        let effect = match (&step.error, step.from.zip(step.to).map(|(from, to)| to.saturating_sub(from))) {
            (Some(error), _) => format!("error: {error}"),
            (_, Some(0)) => "none".to_owned(),
            (_, Some(ahead @ 1..)) => format!("SKIPS {ahead} events"),
            (_, Some(back)) => format!("repeats {} events", -back),
            (_, None) => "the events cannot be counted".to_owned(),
        };
        [input.clone(), step.hub_partition.clone(), or_dash(step.from), or_dash(step.to), effect]
    };
    table(["INPUT", "PARTITION", "NEXT-BEFORE", "NEXT-AFTER", "EFFECT"], rows.iter().map(cells))
}
