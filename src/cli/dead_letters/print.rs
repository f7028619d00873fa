//! Printing dead letters.

use std::io::Write;

use super::{
    filter::Filter,
    id::{self, Id},
};
use crate::{
    api::{Action, LetterGroup, LetterSummary},
    cli::{
        Error,
        command_client::CommandClient,
        terminal::{Format, say, table},
    },
    rules::stored::dead_letter::DeadLetter,
};

fn none(filter: &Filter) {
    eprintln!("{}", if filter.is_empty() { "No dead letters." } else { "No dead letters match." });
}

pub async fn summary(commands: &CommandClient, filter: &Filter, format: Option<Format>) -> Result<(), Error> {
    let groups = filter.groups(commands).await?;
    let cells = |LetterGroup { cause, error, count, first, last, example }| {
        [count.to_string(), cause, first, last, example, error]
    };
    match format {
        Some(format) => groups.iter().try_for_each(|group| say(format.write(group)?))?,
        None if groups.is_empty() => none(filter),
        None => say(table(["COUNT", "CAUSE", "FIRST", "LAST", "EXAMPLE", "ERROR"], groups.into_iter().map(cells)))?,
    }
    Ok(())
}

pub async fn list(commands: &CommandClient, filter: &Filter, format: Option<Format>) -> Result<(), Error> {
    // Rows are printed as pages come, so the first one sets the width.
    let mut width = None;
    let row = |width: usize, [id, time, cause, attempts, error]: [&str; 5]| {
        say(format!("{id:width$}  {time:20}  {cause:10}  {attempts:8}  {error}"))
    };
    let print = async |page: Vec<(Id, LetterSummary)>| {
        for (id, letter) in page {
            let id = id.to_string();
            if let Some(format) = format {
                let mut object = serde_json::json!(letter);
                object["id"] = id.into();
                say(format.write(&object)?)?;
                continue;
            }
            if width.is_none() {
                row(*width.insert(id.len() + 6), ["ID", "DEAD-LETTERED", "CAUSE", "ATTEMPTS", "LAST ERROR"])?;
            }
            let attempts = letter.attempts.to_string();
            row(
                width.unwrap_or_default(),
                [&id, &letter.dead_lettered_time, &letter.cause, &attempts, &letter.last_error],
            )?;
        }
        Ok(())
    };
    filter.letters(commands, print).await?;
    if width.is_none() && format.is_none() {
        none(filter);
    }
    Ok(())
}

async fn fetch(commands: &CommandClient, id: &Id) -> Result<DeadLetter, Error> {
    Ok(DeadLetter::parse(&commands.ask_in_pieces(id::command(Action::Show, std::slice::from_ref(id))).await?.content)?)
}

pub async fn show(commands: &CommandClient, id: &Id, body: bool) -> Result<(), Error> {
    let letter = fetch(commands, id).await?;
    if body {
        let mut out = std::io::stdout();
        return out.write_all(&letter.into_event()?.body).and_then(|()| out.flush()).map_err(Error::Output);
    }
    say(format!("{:#}", serde_json::json!(letter)))
}

/// A letter that cannot be written is named, and the others follow.
pub async fn export(commands: &CommandClient, filter: &Filter, whole: bool) -> Result<(), Error> {
    let (mut written, mut failed) = (0, 0);
    let mut write = |id: &Id, letter: Result<DeadLetter, Error>| match letter.and_then(|letter| line(letter, whole)) {
        Ok(line) => say(line).inspect(|()| written += 1),
        Err(error) => {
            eprintln!("{id}: {error}");
            failed += 1;
            Ok(())
        }
    };
    let each_page = async |page: Vec<(Id, LetterSummary)>| {
        let ids: Vec<_> = page.into_iter().map(|(id, _)| id).collect();
        for mut rest in id::batches(&ids) {
            while let Some(first) = rest.first() {
                let answer = commands.ask(id::command(Action::Export, rest)).await?;
                let mut lines = answer.content.lines();
                for (id, result) in rest.iter().zip(&answer.results) {
                    let text = result.error.clone().map_or_else(|| Ok(lines.next().unwrap_or_default()), Err);
                    write(id, text.map_err(Error::Declined).and_then(|text| Ok(DeadLetter::parse(text)?)))?;
                }
                if answer.results.is_empty() {
                    write(first, Ok(fetch(commands, first).await?))?;
                }
                rest = rest.get(answer.results.len().max(1)..).unwrap_or_default();
            }
        }
        Ok(())
    };
    filter.letters(commands, each_page).await?;
    eprintln!("exported {written}");
    if failed > 0 { Err(Error::Declined(format!("{failed} could not be exported"))) } else { Ok(()) }
}

fn line(letter: DeadLetter, whole: bool) -> Result<String, Error> {
    if whole {
        return Ok(letter.to_json());
    }
    let event = letter.into_event()?;
    let json = event.json().ok_or_else(|| Error::Usage("its body is not JSON; pass --whole".to_owned()))?;
    // In JSON a line break can only be between values.
    Ok(String::from_utf8_lossy(json).replace(['\r', '\n'], " "))
}
