//! How the user names a dead letter.

use std::{fmt, str::FromStr};

use crate::{
    api::{Action, CommandSpec},
    rules::stored::dead_letter::plain_letter,
};

/// The most that one Command can name.
const PER_COMMAND: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Id {
    pub input: String,
    pub partition: String,
    pub letter: String,
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().split('/').collect::<Vec<_>>()[..] {
            [input, partition, letter] if plain_letter(letter).is_some() => {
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

/// Runs that one Command can take.
pub fn batches(ids: &[Id]) -> impl Iterator<Item = &[Id]> {
    ids.chunk_by(|a, b| a.input == b.input && a.partition == b.partition).flat_map(|run| run.chunks(PER_COMMAND))
}

/// For one of the [`batches`].
pub fn command(action: Action, batch: &[Id]) -> CommandSpec {
    CommandSpec {
        action,
        input: batch[0].input.clone(),
        hub_partition: Some(batch[0].partition.clone()),
        letters: batch.iter().map(|id| id.letter.clone()).collect(),
        ..CommandSpec::default()
    }
}
