use super::{CheckpointWriter, read::read};
use crate::{
    api::Reason,
    rules::{
        delivery::Notes,
        event::Position,
        stored::{
            Source,
            checkpoint::{Checkpoint, Claim, encode},
        },
    },
    testing::MemoryStore,
    worker::ports::{Precondition, Store},
};

const NAME: &str = "shop.example/orders/billing/checkpoint/0";

struct Rig {
    store: MemoryStore,
}

fn writer(owner: &str, epoch: i64) -> CheckpointWriter {
    let source = Source::hub("shop.example", "Orders", "Billing");
    CheckpointWriter::new(source, "0", Claim { owner: owner.into(), epoch })
}

fn after(sequence: i64) -> Position {
    Position { sequence, offset: format!("g:{sequence}"), enqueued: None }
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
async fn other_clients_spellings_are_read_once_and_written_in_lower_case() {
    for name in [NAME, "shop.example/Orders/Billing/checkpoint/0", "shop.example/Orders/billing/checkpoint/0"] {
        let rig = Rig::with(name, serde_json::json!({"offset": "g:7", "sequencenumber": "7"}), "").await;
        assert_eq!(rig.claim(&mut writer("a/b", 1)).await, Ok(after(7)));
        assert_eq!(read(&rig.store, NAME).await.unwrap().unwrap().0.position, Some(after(7)));
    }
}

#[tokio::test]
async fn a_checkpoint_that_cannot_be_understood_is_never_replaced() {
    let ours = serde_json::json!({"sequencenumber": "7", "penstockversion": "1", "penstockowner": "a/b", "penstockepoch": "1"});
    for (metadata, body) in [
        (serde_json::json!({"sequencenumber": "seven"}), ""),
        (serde_json::json!({"offset": "7"}), ""),
        (serde_json::json!({"sequencenumber": "7", "penstockversion": "2"}), ""),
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
async fn the_first_format_opens_whole() {
    for vector in ["checkpoint-v1", "checkpoint-v1-strikes"].map(vector) {
        let rig = Rig::with(NAME, vector["metadata"].clone(), &vector["body"].to_string()).await;
        let Checkpoint { position, notes, claim, .. } = read(&rig.store, NAME).await.unwrap().unwrap().0;
        let (metadata, body) = encode(&position.unwrap(), &notes, &claim.unwrap());
        let body: serde_json::Value = serde_json::from_str(&body).unwrap();
        assert_eq!(serde_json::json!({"metadata": metadata, "body": body}), vector);
    }
}

/// So a release can add fields without stalling the one before it, which shares hub partitions with it in an upgrade.
#[tokio::test]
async fn fields_that_are_not_known_are_passed_over() {
    let body = r#"{"done": [[44, 44]], "new": {"42": 1}}"#;
    let rig = Rig::with(NAME, vector("checkpoint-v1")["metadata"].clone(), body).await;
    assert!(read(&rig.store, NAME).await.unwrap().unwrap().0.notes.done.contains(44));
}
