//! Choosing dead letters, and going through them a page at a time.

use jiff::Timestamp;

use super::id::Id;
use crate::{
    api::{Action, CommandSpec, CommandStatus, LetterGroup, LetterSummary, Selector},
    cli::{Error, command_client::CommandClient, terminal::moment},
    rules::{
        delivery::Cause,
        triage::{self, Groups},
    },
};

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Filter {
    /// Only those of this input
    #[arg(long, value_name = "NAME")]
    input: Option<String>,
    /// Only those of this hub partition
    #[arg(long, value_name = "ID")]
    partition: Option<String>,
    /// Only those dead-lettered since then: a time such as 2026-01-31T09:00:00Z, or how long ago, such as 1h30m
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only those dead-lettered until then
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<Timestamp>,
    /// Only those with this cause, such as Rejected or Convicted
    #[arg(long, value_parser = cause)]
    cause: Option<String>,
    /// Only those whose last error has this text, in any case; # stands for an id as in the summary
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Only those whose event has this key; each letter is then fetched
    #[arg(long)]
    key: Option<String>,
}

fn cause(text: &str) -> Result<String, String> {
    let all = Cause::ALL.map(|cause| format!("{cause:?}"));
    let found = all.iter().find(|cause| cause.eq_ignore_ascii_case(text.trim())).cloned();
    found.ok_or_else(|| format!("write one of {}", all.join(", ")))
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Leaves out letters that come after those of the groups.
    pub fn ending_with(self, groups: &[LetterGroup]) -> Self {
        Self { until: groups.iter().filter_map(|group| group.last.parse().ok()).max().or(self.until), ..self }
    }

    fn selector(&self) -> Selector {
        let Self { since, until, cause, error, key, .. } = self.clone();
        Selector { since, until, cause, error, key }
    }

    pub async fn groups(&self, commands: &CommandClient) -> Result<Vec<LetterGroup>, Error> {
        let mut groups = Groups::default();
        self.pages(commands, Action::Summary, async |_, page| {
            page.groups.into_iter().for_each(|group| groups.add(group));
            Ok(())
        })
        .await?;
        Ok(groups.largest_first())
    }

    /// In the order of their events within each hub partition.
    pub async fn letters(
        &self,
        commands: &CommandClient,
        mut visit: impl AsyncFnMut(Vec<(Id, LetterSummary)>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.pages(commands, Action::List, async |input, page| {
            let with_id = |letter: LetterSummary| {
                let (partition, name) = (letter.hub_partition.clone(), letter.letter.clone());
                (Id { input: input.to_owned(), partition, letter: name }, letter)
            };
            // An operator of an earlier release does not select. This makes up for that, except for --key: a listing has no keys.
            let selector = self.selector();
            visit(page.letters.into_iter().filter(|letter| triage::selects(&selector, letter)).map(with_id).collect())
                .await
        })
        .await
    }

    async fn pages(
        &self,
        commands: &CommandClient,
        action: Action,
        mut visit: impl AsyncFnMut(&str, CommandStatus) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for input in commands.inputs(self.input.as_deref())? {
            let (hub_partition, select) = (self.partition.clone(), self.selector());
            let mut spec = CommandSpec { action, input, hub_partition, select, ..CommandSpec::default() };
            loop {
                let page = commands.ask(spec.clone()).await?;
                spec.from.clone_from(&page.next);
                visit(&spec.input, page).await?;
                if spec.from.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }
}
