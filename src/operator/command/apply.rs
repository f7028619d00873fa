//! Carries out a command.

use futures::{StreamExt, stream};

use super::{
    error::Error,
    read::{Target, replayed},
    rewind, skip,
};
use crate::{
    api::{Action, Command, CommandSpec, CommandStatus, FailingHead, InputStatus, LetterResult, Problem},
    operator::shared::caches::Caches,
    worker::{
        ports::{Connector, Store},
        storage::{checkpoint, dead_letter::DeadLetterStore},
    },
};

/// With JSON's escapes, a piece still fits an object in etcd.
const PIECE: usize = 512 << 10;

/// Returns the answer, or `None` while it waits for a worker or the group controller.
pub async fn apply(caches: &Caches, target: &Target<'_>, command: &Command) -> Result<Option<CommandStatus>, Error> {
    let (CommandSpec { hub_partition, letters, from, .. }, known) = (&command.spec, target.known);
    let store = async || target.credentials.store(target.checkpoints).await;
    let partition = hub_partition.as_deref().ok_or(Error::Incomplete("hubPartition"));
    let mut answer = CommandStatus::default();
    match command.spec.action {
        Action::List => {
            let store = store().await?;
            (answer.letters, answer.next) =
                DeadLetterStore::new(&*store, &known.source).list(partition.ok(), from.as_deref()).await?;
        }
        Action::Show => {
            let letter = letters.first().ok_or(Error::Incomplete("letters"))?;
            let text = DeadLetterStore::new(&*store().await?, &known.source).text(partition?, letter).await?;
            let start = text.floor_char_boundary(from.as_ref().and_then(|from| from.parse().ok()).unwrap_or(0));
            let end = text.floor_char_boundary(start + PIECE);
            (answer.content, answer.next) = (text[start..end].to_owned(), (end < text.len()).then(|| end.to_string()));
        }
        Action::Purge => {
            answer.results = purge(&DeadLetterStore::new(&*store().await?, &known.source), partition?, letters).await
        }
        Action::Heads => answer.heads = heads(&*store().await?, known, partition.ok()).await?,
        Action::Replay => {
            partition?;
            let Some(results) = replayed(caches, target.service, command)? else { return Ok(None) };
            answer.results = results;
        }
        Action::Skip => {
            let (id, sequence) = (partition?, command.spec.sequence_number.ok_or(Error::Incomplete("sequenceNumber"))?);
            let Some(epoch) = command.status.as_ref().and_then(|status| status.epoch) else { return Ok(None) };
            match command.spec.until_success {
                true => skip::skip_until_success(target, &*store().await?, id, sequence, epoch).await?,
                false => skip::skip(target, &*store().await?, id, sequence, epoch).await?,
            }
        }
        Action::Rewind => {
            let (goal, epoch) = (rewind::goal(&command.spec)?, command.status.as_ref().and_then(|status| status.epoch));
            if epoch.is_none() && !command.spec.dry_run {
                return Ok(None);
            }
            let ids = known.hub_partitions.iter().filter(|id| hub_partition.as_ref().is_none_or(|only| only == *id));
            let (store, replay_id) = (store().await?, command.metadata.uid.clone().unwrap_or_default());
            let rewind = rewind::Rewind {
                target,
                store: &*store,
                goal,
                replay_id,
                epoch: epoch.filter(|_| !command.spec.dry_run),
            };
            answer.moves = stream::iter(ids).map(|id| rewind.one(id)).buffered(8).collect().await;
        }
    }
    Ok(Some(answer))
}

async fn purge(dead_letters: &DeadLetterStore<'_>, partition: &str, letters: &[String]) -> Vec<LetterResult> {
    let remove = async |letter: &String| LetterResult {
        letter: letter.clone(),
        error: dead_letters.remove(partition, letter).await.err().map(|problem| problem.message),
    };
    stream::iter(letters).map(remove).buffered(8).collect().await
}

async fn heads(store: &dyn Store, known: &InputStatus, only: Option<&str>) -> Result<Vec<FailingHead>, Problem> {
    let mut heads = Vec::new();
    for id in known.hub_partitions.iter().filter(|id| only.is_none_or(|only| only == *id)) {
        let Some(notes) = checkpoint::get(store, &known.source, id).await?.map(|found| found.notes) else { continue };
        let last_error = notes.error.as_ref().map(|error| error.to_string()).unwrap_or_default();
        heads.extend(notes.failing_head().map(|sequence_number| FailingHead {
            hub_partition: id.clone(),
            sequence_number,
            last_error,
        }));
    }
    Ok(heads)
}
