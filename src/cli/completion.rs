//! `penstock completion`, and completing `kubectl penstock`.

use clap::{Arg, Command};

use super::{Error, terminal::say};

#[derive(clap::Args)]
#[command(after_help = "For bash: source <(penstock completion bash)

kubectl completes `kubectl penstock` if a link to this program named kubectl_complete-penstock is on the PATH.")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: &Args, mut command: Command) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "penstock", &mut script);
    say(String::from_utf8_lossy(&script).trim_end())
}

/// kubectl passes the words so far, the last one unfinished, and takes one candidate a line.
pub fn for_kubectl(mut command: Command, words: &[String]) -> Result<(), Error> {
    command.build();
    let (begun, before) = words.split_last().map_or(("", &[][..]), |(last, before)| (last.as_str(), before));
    let command = before.iter().fold(&command, |command, word| command.find_subcommand(word).unwrap_or(command));
    let names =
        |arg: &Arg| [arg.get_long().map(|long| format!("--{long}")), arg.get_short().map(|short| format!("-{short}"))];
    let awaits = |arg: &&Arg| {
        arg.get_action().takes_values() && names(arg).iter().flatten().any(|name| Some(name) == before.last())
    };
    let candidates: Vec<String> = match command.get_arguments().find(awaits) {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect(),
        None if begun.starts_with('-') => command.get_arguments().flat_map(names).flatten().collect(),
        None => command.get_subcommands().map(|command| command.get_name().to_owned()).collect(),
    };
    candidates.iter().filter(|candidate| candidate.starts_with(begun)).try_for_each(say)
}
