//! `penstock explain-time`

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::{
    Error,
    terminal::{or_dash, read_input, say, table},
};
use crate::{
    adapters::spill::Files,
    api::{EventTime, PartitionedService, Scope, TimeFormat, manifests::Manifests},
    rules::{
        event::Event,
        event_time::{Fate, Judged, Orderer, read_time},
    },
};

#[derive(clap::Args)]
#[command(
    after_help = r#"Each line of EVENTS is like {"arrivalTime": "2026-01-02T03:04:05Z", "body": {...}}, and may also have
"properties", "partitionKey", "partition" and "input". Give them in order of arrival, as they are after the input's
decode and filter."#
)]
pub struct Args {
    /// The manifest that has the service
    #[arg(short, long = "filename", value_name = "FILE")]
    file: PathBuf,
    /// Which service, if several have eventTime
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// A file of events, or - for standard input
    events: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Line {
    arrival_time: Box<RawValue>,
    body: Option<Box<RawValue>>,
    #[serde(default)]
    properties: Map<String, Value>,
    partition_key: Option<String>,
    partition: Option<Value>,
    input: Option<String>,
}

/// With its key. The sequence number is the line's.
type Keyed = (Event, String);

struct Row {
    arrival: Timestamp,
    judged: Judged,
    /// Its place in the order, and when it is released.
    released: Option<(usize, Timestamp)>,
}

pub fn run(args: &Args) -> Result<(), Error> {
    let manifests = Manifests::load(std::slice::from_ref(&args.file))?;
    let chosen = |(name, _): &(&String, _)| args.service.as_ref().is_none_or(|wanted| wanted == *name);
    let mut services =
        manifests.services.iter().filter(chosen).filter_map(|(_, it)| Some((it, it.spec.event_time.as_ref()?)));
    let (service, rules) = match (services.next(), services.next()) {
        (Some(only), None) => only,
        (None, _) => {
            return Err(Error::Usage(format!(
                "the manifest has no service {}with eventTime",
                args.service.as_ref().map(|name| format!("{name} ")).unwrap_or_default()
            )));
        }
        (Some(_), Some(_)) => {
            return Err(Error::Usage("several services have eventTime; choose one with --service".to_owned()));
        }
    };
    let (file, bytes) = read_input(&args.events)?;
    let (events, partitions) = read(&file, &crate::api::text::decode(&bytes), service)?;
    print(&play(rules, events, partitions))
}

/// The events in order of arrival, and the number of hub partitions.
fn read(file: &str, text: &str, service: &PartitionedService) -> Result<(Vec<Keyed>, usize), Error> {
    let (mut events, mut partitions) = (Vec::new(), BTreeMap::new());
    for (index, text) in text.lines().enumerate().filter(|(_, text)| !text.trim().is_empty()) {
        let bad = |why: &dyn std::fmt::Display| Error::Usage(format!("{file}, line {}: {why}", index + 1));
        let line: Line =
            serde_json::from_str(text).map_err(|error| bad(&error.to_string().replace(" line 1 ", " ")))?;
        let arrival = line.arrival_time.get();
        let enqueued =
            read_time(arrival, TimeFormat::Auto).map_err(|hint| bad(&format!("arrivalTime is {arrival}, {hint}")))?;
        let input = service.spec.inputs.iter().find(|input| line.input.as_ref().is_none_or(|name| *name == input.name));
        let input = input.ok_or_else(|| bad(&"the service has no such input"))?;
        let (place, count) =
            (line.partition.map_or("0".to_owned(), |id| id.to_string().replace('"', "")), partitions.len());
        let (partition, last) = partitions.entry((&input.name, place)).or_insert((count, enqueued));
        if enqueued < std::mem::replace(last, enqueued) {
            return Err(bad(&"it arrives before an earlier line of its partition"));
        }
        let event = Event {
            partition: *partition,
            sequence: index as i64 + 1,
            enqueued,
            body: line.body.map(|body| body.get().into()).unwrap_or_default(),
            properties: line.properties.iter().collect(),
            partition_key: line.partition_key,
            ..Event::default()
        };
        let key = event.key(input.key.as_ref());
        events.push((event, key));
    }
    events.sort_by_key(|(event, _)| event.enqueued);
    Ok((events, partitions.len()))
}

/// As readers that are always caught up would. The rows are by line.
fn play(rules: &EventTime, events: Vec<Keyed>, partitions: usize) -> BTreeMap<i64, Row> {
    let width = if rules.scope == Scope::Merged { partitions.max(1) } else { 1 };
    let orderer = |_| Orderer::new(rules, vec![(0, None); width], Box::<Files>::default());
    let (mut orderers, mut rows, mut count): (Vec<_>, BTreeMap<_, Row>, _) =
        ((0..partitions / width).map(orderer).collect(), BTreeMap::new(), 0);
    let mut events = events.into_iter().peekable();
    loop {
        let due = orderers.iter().flat_map(|orderer| (0..width).filter_map(|partition| orderer.due(partition))).min();
        let arriving = events.next_if(|(event, _)| due.is_none_or(|due| event.enqueued <= due));
        let Some(now) = arriving.as_ref().map(|(event, _)| event.enqueued).or(due) else { return rows };
        if let Some((event, key)) = arriving {
            let (line, orderer) = (event.sequence, &mut orderers[event.partition / width]);
            let judged = orderer.push(Box::new(Event { partition: event.partition % width, ..event }), &key, false);
            rows.insert(line, Row { arrival: now, judged, released: None });
        }
        let before = count;
        for orderer in &mut orderers {
            (0..width).for_each(|partition| orderer.advance(partition, now));
            while let Some(row) = orderer.pop().and_then(|event| rows.get_mut(&event.sequence)) {
                count += 1;
                row.released = Some((count, now));
            }
        }
        // A time at the end of the calendar is never passed.
        if count == before && events.peek().is_none() && due == Some(now) && now == Timestamp::MAX {
            return rows;
        }
    }
}

fn print(rows: &BTreeMap<i64, Row>) -> Result<(), Error> {
    let cells = |(line, Row { arrival, judged, released }): (&i64, &Row)| {
        let rules: Vec<_> = judged.rules.iter().map(|rule| format!("{rule:?}")).collect();
        let (timestamp, rule) = match &judged.fate {
            Fate::Accepted(time) => (Some(time.to_string()), Some(rules.join(", ")).filter(|rules| !rules.is_empty())),
            Fate::Dropped => (None, Some(format!("{}: dropped", rules.join(", ")))),
            Fate::DeadLettered(_, why) => (None, Some(format!("{}: dead-lettered, as {why}", rules.join(", ")))),
        };
        let (order, at) = released.map(|(order, at)| (order.to_string(), at.to_string())).unzip();
        [
            Some(line.to_string()),
            Some(arrival.to_string()),
            judged.own.map(|own| own.to_string()),
            timestamp,
            order,
            at,
            rule,
        ]
        .map(or_dash)
    };
    say(table(
        ["LINE", "ARRIVAL", "APPLICATION TIME", "TIMESTAMP", "ORDER", "RELEASED", "RULE"],
        rows.iter().map(cells),
    ))
}
