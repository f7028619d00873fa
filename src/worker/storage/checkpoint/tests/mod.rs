mod state;

use super::{CheckpointWriter, find, find_all, read::read};
use crate::{
    api::Reason,
    rules::{
        delivery::Notes,
        event::Position,
        stored::{
            Source,
            checkpoint::{Checkpoint, Claim, Content, encode},
        },
    },
    testing::MemoryStore,
    worker::ports::{Precondition, Store},
};

const NAME: &str = "shop.example/orders/billing/checkpoint/0";
const GOS: &str = "shop.example/Orders/Billing/checkpoint/0";

struct Rig {
    store: MemoryStore,
}

fn source() -> Source {
    Source::hub("shop.example", "Orders", "Billing")
}

fn writer(owner: &str, epoch: i64) -> CheckpointWriter {
    CheckpointWriter::new(source(), "0", Claim { owner: owner.into(), epoch })
}

fn after(sequence: i64) -> Position {
    Position { sequence, offset: format!("g:{sequence}"), enqueued: None }
}

fn theirs(sequence: i64) -> serde_json::Value {
    serde_json::json!({"offset": format!("g:{sequence}"), "sequencenumber": sequence.to_string()})
}

impl Rig {
    fn new() -> Self {
        Self { store: MemoryStore::default() }
    }

    async fn with(name: &str, metadata: serde_json::Value, body: &str) -> Self {
        let rig = Self::new();
        rig.store.put(name, &serde_json::from_value(metadata).unwrap(), body, &Precondition::Absent).await.unwrap();
        rig
    }

    async fn checkpoint(&self, name: &str) -> Checkpoint {
        read(&self.store, name).await.unwrap().unwrap().checkpoint
    }

    async fn listed(&self) -> Result<Option<Position>, Reason> {
        let found = find_all(&self.store, &source(), &["0".to_owned()]).await.unwrap().remove(0);
        Ok(found.map_err(|problem| problem.reason)?.map(|checkpoint| checkpoint.position.unwrap()))
    }

    /// As Go's client does.
    async fn set_by_another(&self, sequence: i64) {
        let version = self.store.get(GOS, 0).await.unwrap().unwrap().head.version;
        self.store.set_metadata(GOS, &serde_json::from_value(theirs(sequence)).unwrap(), &version).await.unwrap();
    }

    async fn claim(&self, writer: &mut CheckpointWriter) -> Result<Position, Reason> {
        writer.claim(&self.store, None, Ok(Position::start())).await.map(|(position, _)| position).map_err(|p| p.reason)
    }

    async fn write(&self, writer: &mut CheckpointWriter, sequence: i64) -> Result<(), Reason> {
        writer.write(&self.store, &after(sequence), &Notes::default()).await.map_err(|problem| problem.reason)
    }
}

#[tokio::test]
async fn a_higher_epoch_resumes_and_shuts_the_lower_one_out() {
    let (rig, mut old, mut new) = (Rig::new(), writer("a/b", 1), writer("a/b", 2));
    assert_eq!(rig.claim(&mut old).await, Ok(Position::start()));
    assert_eq!(rig.write(&mut old, 5).await, Ok(()));
    assert_eq!(rig.claim(&mut new).await, Ok(after(5)));
    assert_eq!((rig.write(&mut old, 9).await, rig.claim(&mut old).await), (Err(Reason::Fenced), Err(Reason::Fenced)));
    assert_eq!(rig.claim(&mut writer("a/other", 3)).await, Err(Reason::ConsumerGroupInUse));
    assert_eq!(rig.claim(&mut new).await, Ok(after(5)));
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_does_not_fence_its_writer() {
    let (rig, mut reader) = (Rig::new(), writer("a/b", 1));
    rig.claim(&mut reader).await.unwrap();
    rig.write(&mut reader.clone(), 5).await.unwrap();
    assert_eq!(rig.write(&mut reader, 6).await, Ok(()));
}

#[tokio::test]
async fn the_blob_that_was_found_is_kept_current_whatever_its_spelling() {
    for name in [NAME, GOS, "shop.example/Orders/billing/checkpoint/0"] {
        let (rig, mut reader) = (Rig::with(name, theirs(7), "").await, writer("a/b", 1));
        assert_eq!(rig.claim(&mut reader).await, Ok(after(7)));
        rig.write(&mut reader, 9).await.unwrap();
        assert_eq!(
            [rig.checkpoint(NAME).await.position, rig.checkpoint(name).await.position],
            [Some(after(9)), Some(after(9))]
        );
    }
}

#[tokio::test]
async fn a_consumer_that_has_moved_back_is_taken_over_where_it_got_to() {
    let rig = Rig::with(GOS, theirs(7), "").await;
    rig.claim(&mut writer("a/b", 1)).await.unwrap();
    rig.set_by_another(20).await;
    assert_eq!(find(&rig.store, &source(), "0").await.unwrap().unwrap().position, Some(after(20)));
    assert_eq!(rig.listed().await, Ok(Some(after(20))));
    assert_eq!(rig.claim(&mut writer("a/b", 2)).await, Ok(after(20)));
}

#[tokio::test]
async fn a_listing_finds_other_spellings_and_names_a_damaged_checkpoint() {
    assert_eq!(Rig::new().listed().await, Ok(None));
    assert_eq!(Rig::with(NAME, theirs(7), "").await.listed().await, Ok(Some(after(7))));
    assert_eq!(Rig::with(GOS, theirs(7), "").await.listed().await, Ok(Some(after(7))));
    let damaged = serde_json::json!({"offset": "1", "sequencenumber": "seven"});
    assert_eq!(Rig::with(NAME, damaged, "").await.listed().await, Err(Reason::CheckpointUnreadable));
}

#[tokio::test]
async fn a_listing_asks_for_no_single_checkpoint_that_is_readable_or_missing() {
    let rig = Rig::with(NAME, theirs(7), "").await;
    let found = find_all(&rig.store, &source(), &["0".to_owned(), "1".to_owned()]).await.unwrap();
    assert_eq!(Vec::from_iter(found.into_iter().map(|it| it.unwrap().is_some())), [true, false]);
    assert_eq!(*rig.store.gets.lock(), 0);
}

#[tokio::test]
async fn a_copy_that_is_ahead_undoes_no_rewind() {
    // A release that kept no copies has rewound.
    let rig = Rig::new();
    let mut earlier = writer("a/b", 1);
    rig.claim(&mut earlier).await.unwrap();
    rig.write(&mut earlier, 3).await.unwrap();
    rig.store.put(GOS, &serde_json::from_value(theirs(7)).unwrap(), "", &Precondition::Absent).await.unwrap();
    let mut reader = writer("a/b", 2);
    assert_eq!(rig.claim(&mut reader).await, Ok(after(3)));

    // Without an offset the copy is left where it is, in a form that its client can parse.
    reader.write(&rig.store, &Position::before(2), &Notes::default()).await.unwrap();
    assert_eq!(rig.claim(&mut writer("a/b", 3)).await, Ok(Position::before(2)));
    assert_eq!(rig.checkpoint(GOS).await.position, Some(after(3)));
}

#[tokio::test]
async fn a_copy_is_not_written_by_a_fenced_reader_nor_made_again() {
    let (rig, mut old, mut new) = (Rig::with(GOS, theirs(7), "").await, writer("a/b", 1), writer("a/b", 2));
    rig.claim(&mut old).await.unwrap();
    rig.claim(&mut new).await.unwrap();
    rig.set_by_another(8).await;
    assert_eq!((rig.write(&mut new, 10).await, rig.write(&mut old, 9).await), (Ok(()), Err(Reason::Fenced)));
    assert_eq!(rig.checkpoint(GOS).await.position, Some(after(10)));
    rig.store.delete(GOS).await.unwrap();
    assert_eq!(rig.write(&mut new, 11).await, Ok(()));
    assert!(rig.store.get(GOS, 0).await.unwrap().is_none());
}

#[tokio::test]
async fn what_dotnet_writes_for_no_value_is_no_value() {
    let lowest = i64::MIN.to_string();
    for (sequence, offset, position, lone_offset) in [
        ("19", "no offset", Some(Position::before(20)), None),
        ("19", "", Some(Position::before(20)), None),
        ("19", &lowest, Some(Position::before(20)), None),
        ("", "700", None, Some("700")),
        (&lowest, "700", None, Some("700")),
        ("", "-1", Some(Position::start()), None),
        (&lowest, "no offset", None, None),
    ] {
        let metadata = serde_json::json!({"sequencenumber": sequence, "offset": offset, "clientidentifier": "a"});
        let found = Rig::with(NAME, metadata, "").await.checkpoint(NAME).await;
        assert_eq!((found.position, found.lone_offset.as_deref()), (position, lone_offset), "{sequence}, {offset}");
    }
}

#[tokio::test]
async fn a_claim_alone_does_not_vouch_for_the_hub() {
    let (rig, at) = (Rig::new(), |second| jiff::Timestamp::from_second(second).unwrap());
    let mut first = writer("a/b", 1).connected_at(at(100));
    rig.claim(&mut first).await.unwrap();
    rig.write(&mut first, 5).await.unwrap();
    let mut second = writer("a/b", 2).connected_at(at(200));
    rig.claim(&mut second).await.unwrap();
    assert_eq!([second.hub_seen(), rig.checkpoint(NAME).await.marks.hub_seen], [Some(at(100)); 2]);
    rig.write(&mut second, 6).await.unwrap();
    assert_eq!(rig.checkpoint(NAME).await.marks.hub_seen, Some(at(200)));
}

#[tokio::test]
async fn a_checkpoint_that_cannot_be_understood_is_never_replaced() {
    let ours = serde_json::json!({"sequencenumber": "7", "penstockversion": "1", "penstockowner": "a/b", "penstockepoch": "1"});
    for (metadata, body) in [
        (serde_json::json!({"sequencenumber": "seven"}), ""),
        (serde_json::json!({"offset": "7'"}), ""),
        (serde_json::json!({"sequencenumber": "7", "penstockversion": "4"}), ""),
        (serde_json::json!({"position": "7"}), ""),
        (serde_json::json!({}), r#"{"Offset": "7"}"#),
        (ours, r#"{"done": 1}"#),
    ] {
        assert_eq!(
            Rig::with(NAME, metadata, body).await.claim(&mut writer("a/b", 2)).await,
            Err(Reason::CheckpointUnreadable)
        );
    }
}

fn vector(name: &str) -> serde_json::Value {
    serde_json::from_str(&std::fs::read_to_string(format!("tests/vectors/{name}.json")).unwrap()).unwrap()
}

#[tokio::test]
async fn each_format_opens_whole() {
    for vector in [
        "checkpoint-v1",
        "checkpoint-v1-strikes",
        "checkpoint-v1-marks",
        "checkpoint-v2-records",
        "checkpoint-v2-appends",
        "checkpoint-v3-state",
    ]
    .map(vector)
    {
        let rig = Rig::with(NAME, vector["metadata"].clone(), &vector["body"].to_string()).await;
        let Checkpoint { position, notes, state, claim, marks, .. } = rig.checkpoint(NAME).await;
        let (metadata, body) = encode(
            Content { position: &position.unwrap(), notes: &notes, state: state.as_ref() },
            &claim.unwrap(),
            marks,
        );
        let body: serde_json::Value = serde_json::from_str(&body).unwrap();
        assert_eq!(serde_json::json!({"metadata": metadata, "body": body}), vector);
    }
}

/// So a release can add fields without stalling the one before it, which shares hub partitions with it in an upgrade.
#[tokio::test]
async fn fields_that_are_not_known_are_passed_over() {
    let body = r#"{"done": [[44, 44]], "new": {"42": 1}}"#;
    let rig = Rig::with(NAME, vector("checkpoint-v1")["metadata"].clone(), body).await;
    assert!(rig.checkpoint(NAME).await.notes.done.contains(44));
}
