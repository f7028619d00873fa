//! Answers about dead letters.

use futures::{StreamExt, TryStreamExt, stream};

use super::{error::Error, piece::PIECE};
use crate::{
    api::{CommandSpec, CommandStatus, Input, LetterResult, LetterSummary, Problem},
    rules::triage::{self, Groups},
    worker::storage::dead_letter::{DeadLetterStore, absent},
};

/// How many letters one answer looks at: to list them, to count them, and where each must be fetched for its key.
const LISTED: u32 = 1000;
const COUNTED: u32 = 5000;
const FETCHED: u32 = 500;
const AT_ONCE: usize = 16;

pub struct Letters<'a> {
    pub store: DeadLetterStore<'a>,
    pub input: &'a Input,
    pub spec: &'a CommandSpec,
}

impl Letters<'_> {
    fn partition(&self) -> Result<&str, Error> {
        self.spec.hub_partition.as_deref().ok_or(Error::Incomplete("hubPartition"))
    }

    pub async fn list(&self) -> Result<CommandStatus, Error> {
        let (letters, next) = self.selected(LISTED).await?;
        Ok(CommandStatus { letters, next, ..CommandStatus::default() })
    }

    pub async fn summary(&self) -> Result<CommandStatus, Error> {
        let ((letters, next), mut groups) = (self.selected(COUNTED).await?, Groups::default());
        letters.into_iter().for_each(|letter| groups.add_letter(&self.input.name, letter));
        Ok(CommandStatus { groups: groups.largest_first(), next, ..CommandStatus::default() })
    }

    async fn selected(&self, page: u32) -> Result<(Vec<LetterSummary>, Option<String>), Problem> {
        let CommandSpec { hub_partition, select, from, .. } = self.spec;
        let page = if select.key.is_some() { FETCHED } else { page };
        let (mut letters, next) = self.store.list(hub_partition.as_deref(), page, from.as_deref()).await?;
        letters.retain(|letter| triage::selects(select, letter));
        if let Some(wanted) = &select.key {
            let names = letters.iter().map(|it| (it.hub_partition.clone(), it.letter.clone())).collect();
            let keys = self.store.read_all(names).map(|found| match found {
                Ok(letter) => Ok(letter.into_event()?.key(self.input.key.as_ref()) == *wanted),
                Err(problem) if problem == absent() => Ok(false),
                Err(problem) => Err(problem),
            });
            let has_key: Vec<bool> = keys.try_collect().await?;
            letters = letters.into_iter().zip(has_key).filter_map(|(letter, has)| has.then_some(letter)).collect();
        }
        Ok((letters, next))
    }

    /// The first letters that fit, with a result for each. If not even the first fits, it has to be fetched with `Show`.
    pub async fn export(&self) -> Result<CommandStatus, Error> {
        let (partition, mut answer) = (self.partition()?, CommandStatus::default());
        let fetch = async |letter| (letter, self.store.text_within(partition, letter, PIECE as u64).await);
        let mut texts = stream::iter(self.spec.letters.iter().map(String::as_str)).map(fetch).buffered(AT_ONCE);
        while let Some((letter, text)) = texts.next().await {
            let error = match text {
                // A letter that has been repaired by hand may have line breaks, which JSON does not need.
                Ok(Some(text)) if answer.content.len() + text.len() <= PIECE => {
                    answer.content += &(text.replace(['\r', '\n'], " ") + "\n");
                    None
                }
                Ok(_) => break,
                Err(problem) => Some(problem.message),
            };
            answer.results.push(LetterResult { letter: letter.to_owned(), error });
        }
        Ok(answer)
    }

    pub async fn purge(&self) -> Result<CommandStatus, Error> {
        let partition = self.partition()?;
        let remove = async |letter: &String| LetterResult {
            letter: letter.clone(),
            error: self.store.remove(partition, letter).await.err().map(|problem| problem.message),
        };
        let results = stream::iter(&self.spec.letters).map(remove).buffered(AT_ONCE).collect().await;
        Ok(CommandStatus { results, ..CommandStatus::default() })
    }

    /// Those of the command's letters that do not exist.
    pub async fn absent(&self) -> Result<Vec<String>, Error> {
        let partition = self.partition()?;
        let look = async |letter: &String| Ok((!self.store.exists(partition, letter).await?).then(|| letter.clone()));
        let looks = stream::iter(&self.spec.letters).map(look).buffered(AT_ONCE);
        Ok(looks.try_collect::<Vec<_>>().await.map_err(Error::Problem)?.into_iter().flatten().collect())
    }
}

/// One result for each of a replay's letters, from those of the worker.
pub fn with_absent(letters: &[String], reported: &[LetterResult]) -> Vec<LetterResult> {
    let result = |letter: &String| {
        let found = reported.iter().find(|result| result.letter == *letter).cloned();
        found.unwrap_or_else(|| LetterResult { letter: letter.clone(), error: Some(absent().message) })
    };
    letters.iter().map(result).collect()
}
