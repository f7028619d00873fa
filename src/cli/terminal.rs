//! Printing and asking.

use std::io::{self, Write};

use super::Error;

/// Unlike `println!`, this does not panic when a pipe closes.
pub fn say(line: impl std::fmt::Display) -> Result<(), Error> {
    writeln!(io::stdout(), "{line}").map_err(Error::Output)
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// The end of the input is a no.
    pub async fn ask(&self, question: &str, interrupt: &tokio_util::sync::CancellationToken) -> Result<(), Error> {
        if self.yes {
            return Ok(());
        }
        eprint!("{question} [y/N] ");
        let read = tokio::task::spawn_blocking(|| io::stdin().lines().next());
        let answer = interrupt.run_until_cancelled(read).await.and_then(|line| line.ok()??.ok());
        if answer.is_none() {
            eprintln!("\nThere was no answer; in a script, pass --yes.");
        }
        let agrees = answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()));
        agrees.then_some(()).ok_or(Error::NotConfirmed)
    }
}
