//! Dead-lettering the event that holds up a hub partition.

use std::time::Duration;

use jiff::Timestamp;

use super::{error::Error, read::Target};
use crate::{
    api::{HubPartition, Problem, Reason},
    rules::{
        delivery::{CallError, Cause, Condemned, Notes},
        emitted::Emitted,
        event::number,
        stored::{checkpoint::Claim, dead_letter::DeadLetter},
    },
    worker::{
        output::Outputs,
        ports::{Connector, Input, Store},
        storage::{
            checkpoint::{self, CheckpointWriter},
            dead_letter::DeadLetterStore,
        },
    },
};

const READ_DEADLINE: Duration = Duration::from_secs(20);

/// Claims the checkpoint as a reader would, so that a worker which has not let go cannot undo this.
pub async fn skip(
    target: &Target<'_>,
    store: &dyn Store,
    id: &str,
    (sequence, record): (i64, Option<u32>),
    epoch: i64,
) -> Result<(), Error> {
    let connection = target.credentials.input(target.input).await?;
    let skipped = skip_in(target, &*connection, store, (id, number(sequence, record)), epoch).await;
    connection.close().await;
    skipped
}

/// Leaves a note in the checkpoint, because only the workers can tell where the failing events end.
pub async fn skip_until_success(
    target: &Target<'_>,
    store: &dyn Store,
    id: &str,
    (sequence, record): (i64, Option<u32>),
    epoch: i64,
) -> Result<(), Error> {
    let head = number(sequence, record);
    let writer = target.writer(id, epoch).await?;
    let is_noted =
        checkpoint::skip_until_success(store, writer, target.checkpoints.take_over_from.as_deref(), head).await?;
    is_noted.then_some(()).ok_or(Error::NotTheHead(sequence))
}

/// `head` is the event's number in the notes.
async fn skip_in(
    target: &Target<'_>,
    connection: &dyn Input,
    store: &dyn Store,
    (id, head): (&str, i64),
    epoch: i64,
) -> Result<(), Error> {
    let source = connection.source();
    // A pass whose answer was not stored may have done it already.
    let found = checkpoint::find(store, source, id).await?;
    if found.is_some_and(|it| it.claim.is_some_and(|claim| claim.epoch == epoch) && it.notes.done.contains(head)) {
        return Ok(());
    }
    let owner = target.service.owner();
    let mut writer = CheckpointWriter::new(source.clone(), id, Claim { owner: owner.clone(), epoch });
    let missing = Err(checkpoint::nothing_to_skip());
    let (position, mut notes) = writer.claim(store, target.checkpoints.take_over_from.as_deref(), missing).await?;
    let ((sequence, record), from) = (notes.event_of(head), (&position, &notes));
    if !notes.is_empty() && !notes.is_numbered_as(&Notes::blank(target.input))
        || !connection.bears_out(&position, &notes).await?
    {
        return Err(Error::NotTheHead(sequence));
    }

    let (event, attempts, error) = if notes.failing_head() == Some(head) {
        let event = tokio::time::timeout(READ_DEADLINE, connection.event(id, from, sequence, Some(epoch))).await;
        let event = event.map_err(|_| Reason::HubUnreachable.because("the event does not come; try again"))??;
        let event = event.filter(|event| event.sequence == sequence).and_then(|it| target.record_of(it, record));
        (event.ok_or(Error::Expired(sequence))?, notes.calls.unwrap_or(0), notes.error.clone())
    } else {
        let obstacle = connection.obstacle(from, head.saturating_sub(1)).await?.filter(|it| it.sequence == head);
        let obstacle = obstacle.ok_or(Error::NotTheHead(sequence))?;
        notes.blob_decode = Notes::blank(target.input).blob_decode;
        notes.last_read = notes.last_read.max(Some((head, obstacle.offset.clone())));
        let error = obstacle.fault.clone().map(|message| CallError { status: None, message });
        (obstacle, 0, error)
    };
    let condemned = Condemned { event: event.into(), cause: Cause::Skipped, attempts, error };
    if notes.state.is_some() {
        notes.condemned.insert(head, condemned.note());
        writer.write(store, &position, &notes).await?;
    }
    let place = HubPartition { input: target.input.name.clone(), id: id.to_owned() };
    let letter = DeadLetter::new(&owner, source, &place, &condemned, Timestamp::now());
    DeadLetterStore::new(store, &target.known.source).write(letter.clone()).await?;
    send_to_output(target, letter).await?;
    notes.condemned.remove(&head);
    match notes.failing_head() == Some(head) {
        true => notes.skip(head),
        false => notes.done.insert(head..=head),
    }
    Ok(writer.write(store, &position, &notes).await?)
}

async fn send_to_output(target: &Target<'_>, letter: DeadLetter) -> Result<(), Problem> {
    let spec = &target.service.spec;
    let output = spec.outputs.iter().find(|output| Some(&output.name) == spec.delivery.dead_letter_output.as_ref());
    let Some(output) = output else { return Ok(()) };
    let (owner, inputs) = (target.service.owner(), target.service.known_inputs());
    let outputs = Outputs::open(&*target.credentials, &owner, std::slice::from_ref(output), inputs).await?;
    let sent = outputs.send(vec![Emitted::of_letter(letter, 0, outputs.destinations.outputs[0].limit)]).await;
    outputs.close().await;
    sent
}
