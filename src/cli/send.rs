//! `penstock send`

use std::{
    collections::BTreeMap,
    io,
    io::{BufRead, BufReader, Cursor, Read},
    path::PathBuf,
};

use tokio::sync::mpsc;

use super::{Error, terminal::say};
use crate::{
    adapters::azure::{HubAccess, Producer, Route},
    api::{KeySource, Reason},
    devhub,
    rules::{event::Event, stored::dead_letter::DeadLetter},
};

/// Lines that have come in are sent together, up to this many.
const CHUNK: usize = 4096;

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

type Line = Result<(Route, Event), Error>;

impl Args {
    fn check(&self, number: usize, body: Vec<u8>) -> Line {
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
                    key if key.is_empty() => return Err(Error::Usage(format!("line {number} has no {field}"))),
                    key => Route::Key(key),
                }
            }
            (_, Some(key), _) => Route::Key(key.clone()),
            (.., Some(id)) => Route::Partition(id.clone()),
            _ => event.partition_key.clone().map_or(Route::Any, Route::Key),
        };
        Ok((route, event))
    }

    fn lines(&self) -> Box<dyn Iterator<Item = Line> + '_> {
        let path = self.file.as_ref().filter(|path| *path != "-");
        let unreadable = move |error| {
            Error::Input(path.map_or("standard input".to_owned(), |path| path.display().to_string()), error)
        };
        let opened = path.map_or_else(|| utf8(io::stdin()), |path| utf8(std::fs::File::open(path)?));
        let lines = match opened {
            Ok(reader) => reader.split(b'\n').enumerate(),
            Err(error) => return Box::new(std::iter::once(Err(unreadable(error)))),
        };
        let lines = lines.filter(|(_, line)| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()));
        let lines = lines.map(move |(index, line)| {
            let line = line.map_err(unreadable)?;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            self.check(index + 1, line.strip_suffix(b"\r").unwrap_or(line).to_vec())
        });
        match path.map(|_| ()) {
            None => Box::new(lines),
            Some(()) => match lines.collect::<Result<Vec<_>, _>>() {
                Ok(all) => Box::new(all.into_iter().map(Ok)),
                Err(error) => Box::new(std::iter::once(Err(error))),
            },
        }
    }
}

/// UTF-16, as PowerShell writes it, is converted. Anything else passes byte for byte.
fn utf8(reader: impl Read + 'static) -> io::Result<Box<dyn BufRead>> {
    let mut reader = BufReader::new(reader);
    if !matches!(reader.fill_buf()?, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Ok(Box::new(reader));
    }
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(Box::new(Cursor::new(crate::api::text::decode(&bytes).into_owned())))
}

pub async fn run(args: Args) -> Result<(), Error> {
    let local = || devhub::connection_string(devhub::DEFAULT_ADDRESS, devhub::DEFAULT_KEY);
    let access = HubAccess::parse(&args.connection_string.clone().unwrap_or_else(local))?;
    let hub = args
        .hub
        .clone()
        .or(access.entity_path.clone())
        .ok_or_else(|| Error::Usage("name the hub with --hub".to_owned()))?;
    let producer = Producer::connect(&access, &hub).await.map_err(|problem| match problem.reason {
        Reason::HubUnreachable if args.connection_string.is_none() => Error::Usage(format!(
            "no hub answers at {}; start penstock run or penstock hub, or pass --connection-string",
            devhub::DEFAULT_ADDRESS
        )),
        _ => problem.into(),
    })?;
    let (sender, lines) = mpsc::channel(CHUNK);
    std::thread::spawn(move || args.lines().try_for_each(|line| sender.blocking_send(line).ok()));

    let mut sent = 0;
    let result = publish(&producer, lines, &mut sent).await;
    producer.close().await;
    match result {
        Ok(()) => say(format!("sent {sent} to hub {hub}")),
        Err(cause) => Err(Error::PartlySent { sent, cause: Box::new(cause) }),
    }
}

async fn publish(producer: &Producer, mut lines: mpsc::Receiver<Line>, sent: &mut usize) -> Result<(), Error> {
    let mut chunk = Vec::new();
    while lines.recv_many(&mut chunk, CHUNK).await > 0 {
        let mut routes: BTreeMap<Route, Vec<Event>> = BTreeMap::new();
        let good = chunk
            .drain(..)
            .try_for_each(|line| line.map(|(route, event)| routes.entry(route).or_default().push(event)));
        for (route, events) in &routes {
            let mut rest = &events[..];
            while let Some(first) = rest.first() {
                let count = producer.send(route, rest).await?;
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
