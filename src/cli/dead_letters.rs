//! `penstock dead-letters`

use std::{fmt, io::Write, str::FromStr};

use super::{
    Error,
    command_client::CommandClient,
    connect::Cluster,
    terminal::{Consent, Format, Output, say},
};
use crate::{
    api::{Action, CommandSpec, LetterSummary},
    rules::stored::dead_letter::DeadLetter,
};

const PER_REPLAY: usize = 50;
const PER_PURGE: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List them, in the order of their events within each hub partition
    List {
        service: String,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        output: Output,
    },
    /// Print one as JSON
    Show {
        service: String,
        /// As `list` prints it
        id: Id,
        /// Print only the event's exact bytes
        #[arg(long)]
        body: bool,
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

#[derive(clap::Args)]
struct Filter {
    /// Only those of this input
    #[arg(long, value_name = "NAME")]
    input: Option<String>,
    /// Only those of this hub partition
    #[arg(long, value_name = "ID")]
    partition: Option<String>,
}

#[derive(clap::Args)]
struct Selection {
    service: String,
    /// As `list` prints them
    #[arg(required_unless_present = "all", conflicts_with_all = ["all", "input", "partition"])]
    ids: Vec<Id>,
    /// All that `list` would print
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Debug, PartialEq)]
struct Id {
    input: String,
    partition: String,
    letter: String,
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_letter =
            |letter: &str| letter.split_once('-').is_some_and(|(a, b)| a.parse::<u64>().and(b.parse::<u64>()).is_ok());
        match text.trim().split('/').collect::<Vec<_>>()[..] {
            [input, partition, letter] if is_letter(letter) => {
                Ok(Self { input: input.into(), partition: partition.into(), letter: letter.into() })
            }
            _ => Err("write an id as `penstock dead-letters list` prints it, such as orders/3/42-1767323045678"),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.input, self.partition, self.letter)
    }
}

impl Id {
    fn command(&self, action: Action, letters: Vec<String>) -> CommandSpec {
        CommandSpec {
            action,
            input: self.input.clone(),
            hub_partition: Some(self.partition.clone()),
            letters,
            ..CommandSpec::default()
        }
    }
}

pub async fn run(Args { action }: Args, cluster: &Cluster) -> Result<(), Error> {
    match action {
        Verb::List { service, filter, output } => {
            list(&CommandClient::open(cluster, &service).await?, &filter, output.format).await
        }
        Verb::Show { service, id, body } => show(&CommandClient::open(cluster, &service).await?, &id, body).await,
        Verb::Replay(selection) => {
            let commands = CommandClient::open(cluster, &selection.service).await?;
            remove(&commands, &select(&commands, selection).await?, Action::Replay).await
        }
        Verb::Purge { selection, consent } => {
            let (commands, service) =
                (CommandClient::open(cluster, &selection.service).await?, selection.service.clone());
            let ids = select(&commands, selection).await?;
            if !ids.is_empty() {
                consent
                    .ask(&format!("Delete {} of {service}'s dead letters for good?", ids.len()), &commands.interrupt)
                    .await?;
            }
            remove(&commands, &ids, Action::Purge).await
        }
    }
}

async fn each(
    commands: &CommandClient,
    filter: &Filter,
    mut visit: impl FnMut(Id, LetterSummary) -> Result<(), Error>,
) -> Result<(), Error> {
    for input in commands.inputs(filter.input.as_deref())? {
        let mut spec = CommandSpec {
            action: Action::List,
            input,
            hub_partition: filter.partition.clone(),
            ..CommandSpec::default()
        };
        loop {
            let page = commands.ask(spec.clone()).await?;
            for summary in page.letters {
                visit(
                    Id {
                        input: spec.input.clone(),
                        partition: summary.hub_partition.clone(),
                        letter: summary.letter.clone(),
                    },
                    summary,
                )?;
            }
            spec.from = page.next;
            if spec.from.is_none() {
                break;
            }
        }
    }
    Ok(())
}

async fn list(commands: &CommandClient, filter: &Filter, format: Option<Format>) -> Result<(), Error> {
    // Rows are printed as pages come, so the first one sets the width.
    let mut width = None;
    let row = |width: usize, [id, time, cause, attempts, error]: [&str; 5]| {
        say(format!("{id:width$}  {time:20}  {cause:10}  {attempts:8}  {error}"))
    };
    each(commands, filter, |id, letter| {
        let id = id.to_string();
        if let Some(format) = format {
            let mut object = serde_json::json!(letter);
            object["id"] = id.into();
            return say(format.write(&object)?);
        }
        if width.is_none() {
            row(*width.insert(id.len() + 6), ["ID", "DEAD-LETTERED", "CAUSE", "ATTEMPTS", "LAST ERROR"])?;
        }
        row(
            width.unwrap_or_default(),
            [&id, &letter.dead_lettered_time, &letter.cause, &letter.attempts.to_string(), &letter.last_error],
        )
    })
    .await?;
    if width.is_none() && format.is_none() {
        eprintln!("No dead letters.");
    }
    Ok(())
}

async fn show(commands: &CommandClient, id: &Id, body: bool) -> Result<(), Error> {
    let (mut spec, mut text) = (id.command(Action::Show, vec![id.letter.clone()]), String::new());
    loop {
        let piece = commands.ask(spec.clone()).await?;
        text += &piece.content;
        spec.from = piece.next;
        if spec.from.is_none() {
            break;
        }
    }
    let letter = DeadLetter::parse(&text)?;
    if body {
        let mut out = std::io::stdout();
        return out.write_all(&letter.into_event()?.body).and_then(|()| out.flush()).map_err(Error::Output);
    }
    say(format!("{:#}", serde_json::json!(letter)))
}

/// `--all` is those that are there now, and never one that comes while the user thinks.
async fn select(commands: &CommandClient, Selection { mut ids, all, filter, .. }: Selection) -> Result<Vec<Id>, Error> {
    if all {
        each(commands, &filter, |id, _| {
            ids.push(id);
            Ok(())
        })
        .await?;
    }
    Ok(ids)
}

async fn remove(commands: &CommandClient, ids: &[Id], action: Action) -> Result<(), Error> {
    let (size, verb) = if action == Action::Replay { (PER_REPLAY, "replayed") } else { (PER_PURGE, "purged") };
    let mut removed = 0;
    let work = async {
        let runs = ids.chunk_by(|a, b| a.input == b.input && a.partition == b.partition);
        for chunk in runs.flat_map(|run| run.chunks(size)) {
            let letters = chunk.iter().map(|id| id.letter.clone()).collect();
            for (id, result) in chunk.iter().zip(commands.ask(chunk[0].command(action, letters)).await?.results) {
                match result.error {
                    Some(error) => eprintln!("{id}: {error}"),
                    None => removed += 1,
                }
            }
        }
        Ok::<_, Error>(())
    };
    let result = work.await;
    say(format!("{verb} {removed} of {}", ids.len()))?;
    result?;
    if removed < ids.len() {
        Err(Error::Declined(format!("{} could not be {verb}", ids.len() - removed)))
    } else {
        Ok(())
    }
}
