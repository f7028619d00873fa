//! Replaying and purging.

use std::time::{Duration, Instant};

use super::{
    filter::Filter,
    id::{self, Id},
};
use crate::{
    api::Action,
    cli::{Error, command_client::CommandClient, terminal::say},
};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Selection {
    pub service: String,
    /// As `list` prints them
    #[arg(conflicts_with_all = ["all", "Filter"])]
    ids: Vec<Id>,
    /// All that `list` would print; any flag that selects implies it
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
}

pub enum Chosen {
    Named(Vec<Id>),
    /// With their number.
    Matching(Filter, usize),
}

impl Selection {
    /// Those that are there now, and not one that comes while the user thinks.
    pub async fn choose(self, commands: &CommandClient) -> Result<Chosen, Error> {
        if !self.ids.is_empty() {
            return Ok(Chosen::Named(self.ids));
        }
        if !self.all && self.filter.is_empty() {
            return Err(Error::Usage(
                "name dead letters, select some with a flag such as --cause, or pass --all".to_owned(),
            ));
        }
        let groups = self.filter.groups(commands).await?;
        let count = groups.iter().map(|group| group.count as usize).sum();
        Ok(if count == 0 {
            Chosen::Named(Vec::new())
        } else {
            Chosen::Matching(self.filter.ending_with(&groups), count)
        })
    }
}

impl Chosen {
    pub fn count(&self) -> usize {
        match self {
            Self::Named(ids) => ids.len(),
            Self::Matching(_, count) => *count,
        }
    }

    /// Fixes them one by one, for what cannot be undone.
    pub async fn named(self, commands: &CommandClient) -> Result<Self, Error> {
        let mut all = Vec::new();
        self.visit(commands, async |ids| {
            all.extend_from_slice(ids);
            Ok(())
        })
        .await?;
        Ok(Self::Named(all))
    }

    async fn visit(
        &self,
        commands: &CommandClient,
        mut visit: impl AsyncFnMut(&[Id]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self {
            Self::Named(ids) => visit(ids).await,
            Self::Matching(filter, _) => {
                filter
                    .letters(commands, async |page| {
                        visit(&page.into_iter().map(|(id, _)| id).collect::<Vec<_>>()).await
                    })
                    .await
            }
        }
    }
}

/// A letter goes once it has been dealt with, so the same command goes on where this one stops.
pub async fn remove(commands: &CommandClient, chosen: &Chosen, action: Action) -> Result<(), Error> {
    let verb = if action == Action::Replay { "replayed" } else { "purged" };
    let (mut removed, mut failed, mut shown) = (0, 0, Instant::now());
    let each_page = async |ids: &[Id]| {
        for batch in id::batches(ids) {
            for (id, result) in batch.iter().zip(commands.ask(id::command(action, batch)).await?.results) {
                result.error.iter().for_each(|error| eprintln!("{id}: {error}"));
                *if result.error.is_some() { &mut failed } else { &mut removed } += 1;
            }
            if shown.elapsed() >= PROGRESS_EVERY {
                eprintln!("{removed} of {} so far, and {failed} failed", chosen.count());
                shown = Instant::now();
            }
        }
        Ok(())
    };
    let result = chosen.visit(commands, each_page).await;
    say(format!("{verb} {removed} of {}", chosen.count().max(removed + failed)))?;
    result.inspect_err(|_| eprintln!("Some of the last batch may be {verb} too. Run the same command to go on."))?;
    if failed > 0 { Err(Error::Declined(format!("{failed} could not be {verb}"))) } else { Ok(()) }
}
