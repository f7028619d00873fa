//! Checkpoints, in Microsoft's layout.

use super::{Blob, Head, Metadata};
use crate::{
    api::{Problem, Reason, one_line},
    rules::{delivery::Notes, event::Position},
};

const VERSION: u32 = 1;

const MICROSOFTS_KEYS: [&str; 3] = ["offset", "sequencenumber", "clientidentifier"];

/// Who reads a hub partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub owner: String,
    pub epoch: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// `None` if another client made the blob without a position.
    pub position: Option<Position>,
    pub notes: Notes,
    /// `None` if another client wrote it last.
    pub claim: Option<Claim>,
    /// The sequence number of the last event read, if that is beyond the position.
    pub read: Option<i64>,
}

pub fn name(path: &str, partition: &str) -> String {
    format!("{path}/checkpoint/{partition}")
}

fn unreadable(name: &str, what: &str) -> Problem {
    Reason::CheckpointUnreadable.because(format!("checkpoint {name} {what}"))
}

fn foreign(name: &str) -> Problem {
    unreadable(name, "is not in a format of Penstock or of Microsoft's clients; use another container, or delete it")
}

impl Checkpoint {
    /// Reads the metadata alone.
    pub fn from_head(Head { name, metadata, .. }: &Head) -> Result<Self, Problem> {
        let text = |key: &str| metadata.get(key).map(|value| value.trim()).filter(|value| !value.is_empty());
        let number = |key: &str| {
            let bad = |value| unreadable(name, &format!("has {key} {:?}; repair or delete the blob", one_line(value)));
            text(key).map(|value| value.parse::<i64>().map_err(|_| bad(value))).transpose()
        };
        let version = number("penstockversion")?;
        if let Some(version) = version.filter(|version| *version != i64::from(VERSION)) {
            return Err(unreadable(name, &format!("has format version {version}; run the release that wrote it")));
        }
        let enqueued = text("penstockenqueued").and_then(|time| time.parse().ok());
        let position = match (number("sequencenumber")?, text("offset")) {
            (None, None) if metadata.keys().all(|key| MICROSOFTS_KEYS.contains(&key.as_str())) => None,
            (None, None) => return Err(foreign(name)),
            (Some(-1), None | Some("-1")) => Some(Position { enqueued, ..Position::start() }),
            (Some(sequence), offset) if (0..i64::MAX).contains(&sequence) => {
                Some(Position { sequence, offset: offset.unwrap_or_default().to_owned(), enqueued })
            }
            _ => return Err(unreadable(name, "has no usable sequencenumber; repair or delete the blob")),
        };
        let claim = match (version, text("penstockowner"), number("penstockepoch")?) {
            (None, ..) => None,
            (Some(_), Some(owner), Some(epoch)) => Some(Claim { owner: one_line(owner), epoch }),
            _ => return Err(unreadable(name, "has lost its owner or epoch; repair or delete the blob")),
        };
        Ok(Self { position, notes: Notes::default(), claim, read: number("penstockread").ok().flatten() })
    }

    pub fn decode(Blob { head, body }: &Blob) -> Result<Self, Problem> {
        let mut checkpoint = Self::from_head(head)?;
        let has_body = body.as_ref().is_none_or(|body| !body.is_empty());
        if has_body && checkpoint.position.is_none() {
            return Err(foreign(&head.name));
        }
        // Clients that only set metadata leave our body behind, but drop our keys.
        if has_body && checkpoint.claim.is_some() {
            let notes = body.as_ref().and_then(|body| serde_json::from_slice(body).ok());
            checkpoint.notes =
                notes.ok_or_else(|| unreadable(&head.name, "has a damaged body; empty it, keeping the metadata"))?;
        }
        Ok(checkpoint)
    }

    /// Fails unless `claim` may replace this checkpoint's.
    pub fn admit(&self, claim: &Claim, take_over_from: Option<&str>) -> Result<(), Problem> {
        match &self.claim {
            Some(held) if held.owner != claim.owner && Some(held.owner.as_str()) != take_over_from => {
                Err(in_use(&held.owner))
            }
            Some(held) if held.epoch > claim.epoch => Err(Reason::Fenced.because(format!(
                "another reader has claimed the checkpoint with epoch {}; if that is not a replica of this service, \
                 stop it and start this worker again, as with kubectl delete pod",
                held.epoch
            ))),
            _ => Ok(()),
        }
    }
}

pub fn in_use(owner: &str) -> Problem {
    Reason::ConsumerGroupInUse.because(format!(
        "service {owner} owns this consumer group; use another, or drain it and set checkpoints.takeOverFrom: {owner}"
    ))
}

pub fn encode(position: &Position, notes: &Notes, claim: &Claim) -> (Metadata, String) {
    let metadata = [
        ("offset", Some(position.offset.clone()).filter(|offset| !offset.is_empty())),
        ("sequencenumber", Some(position.sequence.to_string())),
        ("penstockversion", Some(VERSION.to_string())),
        ("penstockowner", Some(claim.owner.clone())),
        ("penstockepoch", Some(claim.epoch.to_string())),
        ("penstockenqueued", position.enqueued.map(|time| time.to_string())),
        ("penstockread", notes.last_read.as_ref().map(|(last, _)| last.to_string())),
    ];
    let metadata = metadata.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    (metadata, if *notes == Notes::default() { String::new() } else { serde_json::json!(notes).to_string() })
}
