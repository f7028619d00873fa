//! `penstock send`

use std::{
    collections::BTreeMap,
    io,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;
use tracing::warn;

use super::{Error, terminal::say};
use crate::{
    adapters::azure::{HubAccess, Producer, Routing},
    api::{KeySource, Problem, Reason},
    devhub,
    rules::{
        emitted::Emitted,
        event::{Event, Field},
        retry::THROTTLED,
        stored::dead_letter::DeadLetter,
    },
};

/// Lines that have come in are sent together, up to this many.
const CHUNK: usize = 4096;
/// Room for the largest event that any hub takes, as a dead letter in base64.
const LONGEST_LINE: u64 = 64 << 20;
/// How often one call waits for a hub that throttles.
const THROTTLED_WAITS: usize = 15;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("route"))]
pub struct Args {
    /// One event per line; by default standard input. A file is checked whole before any of it is sent
    file: Option<PathBuf>,
    /// The hub's name; by default the connection string's EntityPath
    #[arg(long)]
    hub: Option<String>,
    /// By default that of `penstock hub` and `penstock run`
    #[arg(long, env = "PENSTOCK_CONNECTION_STRING", hide_env_values = true, value_name = "TEXT")]
    connection_string: Option<String>,
    /// Take each event's partition key from its body, such as /customer
    #[arg(long, group = "route", value_name = "POINTER", value_parser = pointer)]
    key_field: Option<String>,
    /// Give every event this partition key
    #[arg(long, group = "route")]
    key: Option<String>,
    /// Send every event to this hub partition
    #[arg(long, group = "route", value_name = "ID")]
    partition: Option<String>,
    /// Send lines that are not JSON too
    #[arg(long, conflicts_with = "key_field")]
    raw: bool,
    /// The lines are from `dead-letters export --whole`: send each one's event, with its partition key and properties
    #[arg(long, conflicts_with = "raw")]
    dead_letters: bool,
}

pub fn pointer(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.to_owned()).ok_or("write a JSON pointer, such as /customer/id")
}

type Line = Result<(Routing, Emitted), Error>;

impl Args {
    fn check(&self, number: usize, body: Vec<u8>, size_limit: u64) -> Line {
        if let Some(error) = serde_json::from_slice::<&serde_json::value::RawValue>(&body).err().filter(|_| !self.raw) {
            return Err(Error::Usage(format!(
                "line {number} is not JSON at column {}; write one event per line, or pass --raw",
                error.column()
            )));
        }
        let event = match self.dead_letters {
            true => {
                DeadLetter::parse(&String::from_utf8_lossy(&body)).and_then(DeadLetter::into_event).map_err(|_| {
                    Error::Usage(format!(
                        "line {number} is not a dead letter as penstock dead-letters export --whole writes it"
                    ))
                })?
            }
            false => Event { body, ..Event::default() },
        };
        let route = match (&self.key_field, &self.key, &self.partition) {
            (Some(field), ..) => {
                match event.key(Some(&KeySource { field: Some(field.clone()), ..KeySource::default() })) {
                    key if key.is_empty() => {
                        return Err(Error::Usage(match event.hides(Field::Key, field) {
                            Some(why) => format!("line {number}: {why}"),
                            None => format!("line {number} has no {field}"),
                        }));
                    }
                    key => Routing::Key(key),
                }
            }
            (_, Some(key), _) => Routing::Key(key.clone()),
            (.., Some(id)) => Routing::Partition(id.clone()),
            _ => event.partition_key.clone().map_or(Routing::Any, Routing::Key),
        };
        let event = Emitted { body: event.body, properties: event.properties, ..Emitted::default() };
        if Producer::size(&route, &event) > size_limit {
            return Err(Error::Usage(format!(
                "line {number}: an event of {} bytes is too large for the hub, which takes {size_limit} with the key and properties",
                event.body.len()
            )));
        }
        Ok((route, event))
    }

    fn lines(&self, size_limit: u64) -> Box<dyn Iterator<Item = Line> + '_> {
        let path = self.file.as_ref().filter(|path| *path != "-");
        let unreadable = move |error| {
            Error::Input(path.map_or("standard input".to_owned(), |path| path.display().to_string()), error)
        };
        let input: Box<dyn Read> = match path.map(std::fs::File::open) {
            None => Box::new(io::stdin()),
            Some(Ok(file)) => Box::new(file),
            Some(Err(error)) => return Box::new(std::iter::once(Err(unreadable(error)))),
        };
        let lines = (1..).zip(split(input)).map(move |(number, line)| {
            let line = line.map_err(unreadable)?;
            if line.len() as u64 > LONGEST_LINE {
                return Err(Error::Usage(format!(
                    "line {number} is over {} MiB, which no hub takes; write one event per line",
                    LONGEST_LINE >> 20
                )));
            }
            // Files that were joined keep their byte-order marks.
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            let body = line.strip_suffix(b"\r").unwrap_or(line);
            (!body.trim_ascii().is_empty()).then(|| self.check(number, body.to_vec(), size_limit)).transpose()
        });
        let lines = lines.filter_map(Result::transpose);
        match path {
            None => Box::new(lines),
            Some(_) => match lines.collect::<Result<Vec<_>, _>>() {
                Ok(all) => Box::new(all.into_iter().map(Ok)),
                Err(error) => Box::new(std::iter::once(Err(error))),
            },
        }
    }
}

/// Lines with their ends, each cut one byte past the longest. UTF-16, as PowerShell writes it, is converted.
fn split(input: impl Read) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut input = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input));
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let read = input.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut line);
        read.map(|length| (length > 0).then_some(line)).transpose()
    })
}

pub async fn run(args: Args) -> Result<(), Error> {
    let local = || devhub::connection_string(devhub::DEFAULT_ADDRESS, devhub::DEFAULT_KEY);
    let access = HubAccess::parse(&args.connection_string.clone().unwrap_or_else(local))?;
    let hub = args
        .hub
        .clone()
        .or(access.entity_path.clone())
        .ok_or_else(|| Error::Usage("name the hub with --hub".to_owned()))?;
    let connect = async || {
        let producer = Producer::connect(&access, &hub).await?;
        Ok((producer.size_limit().await?, producer))
    };
    let (size_limit, producer) = patiently(connect).await.map_err(|problem| match problem.reason {
        Reason::HubUnreachable if access.is_on_this_machine() => Error::Usage(format!(
            "no hub answers at {}; start penstock run or penstock hub, or name another with --connection-string",
            access.namespace
        )),
        _ => problem.into(),
    })?;
    let (sender, lines) = mpsc::channel(CHUNK);
    std::thread::spawn(move || {
        for line in args.lines(size_limit) {
            let is_bad = line.is_err();
            if sender.blocking_send(line).is_err() || is_bad {
                break;
            }
        }
    });

    let mut sent = 0;
    let result = publish(&producer, lines, &mut sent).await;
    producer.close().await;
    match result {
        Ok(()) => say(format!("sent {sent} to hub {hub}")),
        Err(cause) => Err(Error::PartlySent { sent, cause: Box::new(cause) }),
    }
}

/// A hub that throttles has taken nothing, so trying again sends nothing twice.
async fn patiently<T>(call: impl AsyncFn() -> Result<T, Problem>) -> Result<T, Problem> {
    for _ in 0..THROTTLED_WAITS {
        match call().await {
            Err(problem) if problem.reason == Reason::HubThrottled => warn!("waiting: {}", problem.message),
            result => return result,
        }
        tokio::time::sleep(THROTTLED).await;
    }
    call().await
}

async fn publish(producer: &Producer, mut lines: mpsc::Receiver<Line>, sent: &mut usize) -> Result<(), Error> {
    let mut chunk = Vec::new();
    while lines.recv_many(&mut chunk, CHUNK).await > 0 {
        let mut routes: BTreeMap<Routing, Vec<Emitted>> = BTreeMap::new();
        let good = chunk
            .drain(..)
            .try_for_each(|line| line.map(|(route, event)| routes.entry(route).or_default().push(event)));
        for (route, events) in &routes {
            let mut rest = &events[..];
            while let Some(first) = rest.first() {
                let count = patiently(async || producer.send(route, rest).await).await?;
                if count == 0 {
                    return Err(Error::Usage(format!(
                        "an event of {} bytes is too large for the hub",
                        first.body.len()
                    )));
                }
                (*sent, rest) = (*sent + count, &rest[count..]);
            }
        }
        good?;
    }
    Ok(())
}
