//! `penstock peek`

use super::{Error, command_client::CommandClient, connect::Cluster, terminal::say};
use crate::{
    api::{Action, CommandSpec, HubPartition},
    rules::{event::label, placement},
};

#[derive(clap::Args)]
pub struct Args {
    service: String,
    /// Which input, if there are several
    #[arg(long, value_name = "NAME")]
    input: Option<String>,
    /// Which hub partition; by default the one that a failing event holds up, or else the one furthest behind
    #[arg(long, value_name = "ID")]
    partition: Option<String>,
    /// The event's sequence number; by default the failing event, or else the first after the checkpoint
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(i64).range(0..))]
    sequence: Option<i64>,
    /// Which record of the event, from 1, where decode splits events; by default the failing one, or else the first
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u32).range(1..))]
    record: Option<u32>,
    /// Look through this consumer group, which nobody may be reading; by default the service's own, then $Default
    #[arg(long, value_name = "NAME")]
    consumer_group: Option<String>,
    /// Stop the hub partition's reader for a moment, at a checkpoint, where every consumer group is being read
    #[arg(long, conflicts_with = "consumer_group")]
    pause: bool,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let commands = CommandClient::open(cluster, &args.service).await?;
    let place = choose(&commands, &args).await?;
    let spec = CommandSpec {
        action: Action::Peek,
        input: place.input.clone(),
        hub_partition: Some(place.id.clone()),
        sequence_number: args.sequence,
        record: args.record,
        consumer_group: args.consumer_group,
        pause: args.pause,
        ..CommandSpec::default()
    };
    let answer = commands.ask_in_pieces(spec).await?;
    eprintln!("event {} of {place}", label(answer.sequence_number.unwrap_or_default(), answer.record));
    say(answer.content)
}

async fn choose(commands: &CommandClient, args: &Args) -> Result<HubPartition, Error> {
    let inputs = commands.inputs(args.input.as_deref())?;
    let mut places = placement::range(commands.service.known_inputs(), 1, 0);
    places.retain(|place| inputs.contains(&place.input) && args.partition.as_ref().is_none_or(|id| *id == place.id));
    match (&places[..], &inputs[..], &args.partition) {
        ([only], ..) => return Ok(only.clone()),
        // The operator says what is wrong with it.
        ([], [input, ..], id) => {
            return Ok(HubPartition { input: input.clone(), id: id.clone().unwrap_or("0".into()) });
        }
        _ if args.sequence.is_some() => {
            return Err(Error::Usage("say whose sequence number it is, with --partition and --input".to_owned()));
        }
        _ => {}
    }
    if let Some((input, head)) =
        commands.heads(args.input.as_deref(), args.partition.as_deref()).await?.into_iter().next()
    {
        return Ok(HubPartition { input, id: head.hub_partition });
    }
    let lags = commands.service.status.iter().flat_map(|status| &status.lag).flat_map(|lag| &lag.hub_partitions);
    let furthest = lags.filter(|lag| places.contains(&lag.place)).max_by_key(|lag| lag.events);
    Ok(furthest.map_or_else(|| places[0].clone(), |lag| lag.place.clone()))
}
