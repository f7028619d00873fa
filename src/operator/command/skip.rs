//! Dead-lettering the event that holds up a hub partition.

use std::time::Duration;

use jiff::Timestamp;

use super::{error::Error, read::Target};
use crate::{
    api::{HubPartition, Reason},
    rules::{
        delivery::{Cause, Condemned},
        stored::{checkpoint::Claim, dead_letter::DeadLetter},
    },
    worker::{
        ports::{Connector, Input, Store},
        storage::{
            checkpoint::{self, CheckpointWriter},
            dead_letter::DeadLetterStore,
        },
    },
};

const READ_DEADLINE: Duration = Duration::from_secs(20);

/// Claims the checkpoint as a reader would, so that a worker which has not let go cannot undo this.
pub async fn skip(target: &Target<'_>, store: &dyn Store, id: &str, sequence: i64, epoch: i64) -> Result<(), Error> {
    let connection = target.credentials.input(target.input).await?;
    let skipped = skip_in(target, &*connection, store, (id, sequence), epoch).await;
    connection.close().await;
    skipped
}

/// Leaves a note in the checkpoint, because only the workers can tell where the failing events end.
pub async fn skip_until_success(
    target: &Target<'_>,
    store: &dyn Store,
    id: &str,
    head: i64,
    epoch: i64,
) -> Result<(), Error> {
    let connection = target.credentials.input(target.input).await?;
    let source = connection.source().clone();
    connection.close().await;
    let writer = CheckpointWriter::new(source, id, Claim { owner: target.service.owner(), epoch });
    let is_noted =
        checkpoint::skip_until_success(store, writer, target.checkpoints.take_over_from.as_deref(), head).await?;
    is_noted.then_some(()).ok_or(Error::NotTheHead(head))
}

async fn skip_in(
    target: &Target<'_>,
    connection: &dyn Input,
    store: &dyn Store,
    (id, sequence): (&str, i64),
    epoch: i64,
) -> Result<(), Error> {
    let source = connection.source();
    // A pass whose answer was not stored may have done it already.
    let found = checkpoint::find(store, source, id).await?;
    if found.is_some_and(|it| it.claim.is_some_and(|claim| claim.epoch == epoch) && it.notes.done.contains(sequence)) {
        return Ok(());
    }
    let owner = target.service.owner();
    let mut writer = CheckpointWriter::new(source.clone(), id, Claim { owner: owner.clone(), epoch });
    let missing = Err(checkpoint::nothing_to_skip());
    let (position, mut notes) = writer.claim(store, target.checkpoints.take_over_from.as_deref(), missing).await?;
    if notes.failing_head() != Some(sequence) || !connection.bears_out(&position, &notes).await? {
        return Err(Error::NotTheHead(sequence));
    }

    let event = tokio::time::timeout(READ_DEADLINE, connection.event(id, &position, sequence, Some(epoch))).await;
    let event = event.map_err(|_| Reason::HubUnreachable.because("the event does not come; try again"))??;
    let event = event.filter(|event| event.sequence == sequence).ok_or(Error::Expired(sequence))?;

    let condemned = Condemned {
        event: event.into(),
        cause: Cause::Skipped,
        attempts: notes.calls.unwrap_or(0),
        error: notes.error.clone(),
    };
    let place = HubPartition { input: target.input.name.clone(), id: id.to_owned() };
    DeadLetterStore::new(store, &target.known.source)
        .write(DeadLetter::new(&owner, source, &place, &condemned, Timestamp::now()))
        .await?;
    notes.skip(sequence);
    Ok(writer.write(store, &position, &notes).await?)
}
