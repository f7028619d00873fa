//! Reading and deleting the state of one hub partition.

use std::{collections::BTreeSet, ops::Bound, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use super::{error::Error, piece::PIECE, read::Target};
use crate::{
    api::{Action, CommandSpec, CommandStatus, Reason, one_line},
    rules::{
        emitted::message_id,
        event::time_at,
        state::{Record, Table},
    },
    worker::{ports::Store, storage::checkpoint::read_state},
};

/// How long state is kept for the command that asks for its next piece.
const KEPT: Duration = Duration::from_secs(30);

/// What `penstock state` prints of one key.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    input: &'a str,
    hub_partition: &'a str,
    key: &'a str,
    bytes: u64,
    /// Of its last event to count.
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    /// The start and the end of each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    open_windows: Vec<[Timestamp; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<&'a RawValue>,
}

/// The state that is being read in pieces, so that each piece need not download all of it.
#[derive(Clone, Default)]
pub struct Listing(Arc<Mutex<Option<Unfinished>>>);

struct Unfinished {
    /// The service, and the command that would go on.
    next: (String, CommandSpec),
    table: Table,
    _expiry: AbortOnDropHandle<()>,
}

impl Listing {
    pub async fn read(
        &self,
        target: &Target<'_>,
        store: &dyn Store,
        id: &str,
        spec: &CommandSpec,
    ) -> Result<CommandStatus, Error> {
        let asked = (target.service.owner(), spec.clone());
        let kept = self.0.lock().take_if(|unfinished| unfinished.next == asked);
        let table = match kept {
            Some(unfinished) => unfinished.table,
            None => read_state(store, &target.known.source, id).await?.table,
        };
        let answer = piece(&table, id, spec)?;
        if answer.next.is_some() {
            let (next, listing) = ((asked.0, CommandSpec { from: answer.next.clone(), ..asked.1 }), self.clone());
            let expiry = tokio::spawn(async move {
                tokio::time::sleep(KEPT).await;
                listing.0.lock().take();
            });
            *self.0.lock() = Some(Unfinished { next, table, _expiry: AbortOnDropHandle::new(expiry) });
        }
        Ok(answer)
    }
}

fn line(key: &str, record: &Record, id: &str, spec: &CommandSpec) -> String {
    let value = record.held.as_ref().filter(|_| spec.action == Action::ExportState);
    let line = Line {
        input: &spec.input,
        hub_partition: id,
        key,
        bytes: record.bytes(key),
        time: record.held.as_ref().map(|held| time_at(held.time)),
        open_windows: record.windows.iter().map(|window| [window.start, window.end].map(time_at)).collect(),
        state: value.and_then(|held| serde_json::from_str(&held.value).ok()),
    };
    // A raw line break in JSON is only white space, so replacing it changes no value.
    serde_json::to_string(&line).expect("JSON can be written to memory").replace(['\n', '\r'], " ") + "\n"
}

/// Whole lines, unless one is longer than a piece. Its `next` is how much of the next key's line has been given, a
/// digest of that line, and the key.
fn piece(table: &Table, id: &str, spec: &CommandSpec) -> Result<CommandStatus, Error> {
    let (mut given, digest, first): (usize, String, String) =
        spec.from.as_deref().and_then(|from| serde_json::from_str(from).ok()).unwrap_or_default();
    let wanted: BTreeSet<_> = spec.keys.iter().map(String::as_str).collect();
    let records = table.records().range::<str, _>((Bound::Included(first.as_str()), Bound::Unbounded));
    let mut answer = CommandStatus::default();
    for (key, record) in records.filter(|(key, _)| wanted.is_empty() || wanted.contains(&***key)) {
        let line = line(key, record, id, spec);
        if given > 0 && (message_id(&[&line]) != digest || !line.is_char_boundary(given)) {
            break;
        }
        let rest = &line[given..];
        if answer.content.len() + rest.len() > PIECE {
            let taken = if answer.content.is_empty() { rest.floor_char_boundary(PIECE) } else { 0 };
            answer.content += &rest[..taken];
            answer.next = Some(serde_json::json!([given + taken, message_id(&[&line]), key]).to_string());
            return Ok(answer);
        }
        answer.content += rest;
        given = 0;
    }
    if given > 0 { Err(Error::StateChanged(one_line(&first))) } else { Ok(answer) }
}

/// Claims the checkpoint as a reader would, so that a worker which has not let go cannot undo this. Returns how many
/// of the keys there were.
pub async fn delete(
    target: &Target<'_>,
    store: &dyn Store,
    id: &str,
    spec: &CommandSpec,
    epoch: i64,
) -> Result<u64, Error> {
    let mut writer = target.writer(id, epoch).await?;
    let missing = Err(Reason::CheckpointMissing.because("the hub partition has no checkpoint, and so no state"));
    let (position, mut notes) = writer.claim(store, target.checkpoints.take_over_from.as_deref(), missing).await?;
    let Some(table) = notes.state.as_mut().map(|state| &mut state.table) else { return Ok(0) };
    let before = table.records().len();
    if spec.all_keys {
        *table = Table::default();
    }
    spec.keys.iter().for_each(|key| table.change(key.as_str().into(), |record| *record = Record::default()));
    let deleted = before - table.records().len();
    writer.write(store, &position, &notes).await?;
    Ok(deleted as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn table(sizes: &[usize]) -> Table {
        let record = |size: usize| json!({"state": {"value": format!("[\n\"{}\"]", "é".repeat(size)), "time": 0}});
        let records: Value = sizes.iter().enumerate().map(|(key, size)| (key.to_string(), record(*size))).collect();
        Table::new(from_value(records).unwrap())
    }

    fn export(from: Option<String>) -> CommandSpec {
        CommandSpec { action: Action::ExportState, from, ..CommandSpec::default() }
    }

    #[test]
    fn pieces_make_whole_lines_however_long_those_are() {
        let sizes = [1, PIECE / 3, PIECE / 3, 2 * PIECE, 0];
        let (table, mut text, mut from) = (table(&sizes), String::new(), None);
        loop {
            let answer = piece(&table, "0", &export(from)).unwrap();
            assert!(answer.content.len() <= PIECE);
            (text, from) = (text + &answer.content, answer.next);
            if from.is_none() {
                break;
            }
        }
        let size = |line| serde_json::from_str::<Value>(line).unwrap()["state"][0].as_str().unwrap().chars().count();
        assert_eq!(text.lines().map(size).collect::<Vec<_>>(), sizes);
    }

    #[test]
    fn a_value_that_changes_between_its_pieces_is_an_error() {
        let next = piece(&table(&[PIECE]), "0", &export(None)).unwrap().next;
        for changed in [table(&[PIECE + 1]), table(&[])] {
            assert!(matches!(piece(&changed, "0", &export(next.clone())), Err(Error::StateChanged(_))));
        }
    }
}
