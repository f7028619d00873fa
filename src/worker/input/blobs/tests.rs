use std::collections::BTreeMap;

use super::*;
use crate::{
    rules::input::blob_position::Listed,
    worker::ports::{Chunk, Listing},
};

/// It gives seven bytes at a time, and counts what it is asked.
#[derive(Default)]
struct Container(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    blobs: BTreeMap<String, (Listed, Vec<u8>)>,
    now: i64,
    listings: usize,
    downloaded: usize,
}

impl Container {
    fn put(&self, name: &str, text: &str, is_append: bool) {
        let contents = &mut *self.0.lock();
        let (modified, size, appended_since) = (contents.now, text.len() as u64, is_append.then_some(0));
        let listed = Listed {
            modified,
            name: name.into(),
            version: format!("{modified}-{size}"),
            size,
            appended_since,
            is_quiet: false,
        };
        contents.blobs.insert(name.into(), (listed, text.into()));
    }

    fn append(&self, name: &str, text: &str) {
        let before = self.0.lock().blobs.get(name).map(|(_, bytes)| bytes.clone()).unwrap_or_default();
        self.put(name, &(String::from_utf8(before).unwrap() + text), true);
    }

    fn wait(&self, seconds: i64) {
        self.0.lock().now += seconds;
    }
}

#[async_trait]
impl ContainerClient for Container {
    async fn scan(&self, _: &str, _: Option<String>) -> Result<Listing, Problem> {
        let contents = &mut *self.0.lock();
        contents.listings += 1;
        Ok(Listing {
            blobs: contents.blobs.values().map(|(blob, _)| blob.clone()).collect(),
            next: None,
            time: contents.now,
        })
    }

    async fn chunk(&self, blob: &Listed, start: u64) -> Result<Chunk, Problem> {
        let contents = &mut *self.0.lock();
        let bytes = contents.blobs[&blob.name].1[start as usize..blob.size as usize].iter().take(CHUNK).copied();
        let bytes: Vec<_> = bytes.collect();
        contents.downloaded += bytes.len();
        Ok(Chunk::Bytes(bytes))
    }
}

const CHUNK: usize = 7;

fn blobs(container: &Arc<Container>) -> Blobs {
    let background = Background {
        spawn: |task| drop(tokio::spawn(task)),
        spawn_thread: |work| drop(tokio::task::spawn_blocking(work)),
    };
    Blobs { container: container.clone(), prefix: String::new(), decode: Decode::default(), background }
}

/// Stands for a checkpoint.
struct Reader {
    position: Position,
    notes: Notes,
}

impl Reader {
    fn new() -> Self {
        Self { position: Position::start(), notes: Notes::default() }
    }

    /// With a new walk, until it has caught up or has that many.
    async fn read(&mut self, blobs: &Blobs, most: usize) -> Vec<(String, String)> {
        let (mut walk, mut found) = (Walk::new(blobs, &self.position, &self.notes).unwrap(), Vec::new());
        while found.len() < most {
            match walk.next().await.unwrap() {
                Step::Record(event) | Step::Archived(event) => {
                    self.position = event.position();
                    found.push((String::from_utf8(event.body).unwrap(), event.id.unwrap()));
                }
                Step::Progress(Progress::Passed(position)) => self.position = position,
                Step::Progress(Progress::Appended(key, part)) => self.notes.appends.note(key, *part, i64::MIN),
                Step::Listed => {}
                Step::CaughtUp(_) => break,
            }
        }
        found
    }

    async fn bodies(&mut self, blobs: &Blobs) -> Vec<String> {
        self.read(blobs, usize::MAX).await.into_iter().map(|(body, _)| body).collect()
    }
}

#[tokio::test]
async fn one_listing_serves_a_whole_backlog() {
    let container = Arc::new(Container::default());
    for n in 0..21_000 {
        container.put(&(21_000 - n).to_string(), &n.to_string(), false);
        container.wait(2);
    }
    let bodies = Reader::new().bodies(&blobs(&container)).await;
    assert!(bodies.len() == 21_000 && bodies.iter().enumerate().all(|(n, body)| *body == n.to_string()));
    assert_eq!(container.0.lock().listings, 1);
}

#[tokio::test]
async fn a_blob_is_read_while_it_grows_and_only_what_is_new_is_downloaded() {
    let (container, mut reader) = (Arc::new(Container::default()), Reader::new());
    for n in 1000..1100 {
        container.wait(1);
        container.append("log", &format!("{n}\n"));
        assert_eq!(reader.bodies(&blobs(&container)).await, [n.to_string()]);
    }
    assert!(container.0.lock().downloaded < 4 * 500);
    container.wait(5);
    assert_eq!(reader.bodies(&blobs(&container)).await, [""; 0]);
    assert_eq!(blobs(&container).backlog(&reader.position).await.unwrap().events, 0);
}

#[tokio::test]
async fn a_new_reader_meets_the_same_records_under_the_same_ids_wherever_the_last_one_stopped() {
    for stop in 0..7 {
        let (container, mut first, mut all) = (Arc::new(Container::default()), Reader::new(), Vec::new());
        let mut stopped = Position::start();
        for round in ["1\n2\n", "3\n4", "4\n5\n"] {
            container.append("log", round);
            container.put(&format!("plain {round:?}"), "{}", false);
            container.wait(5);
            while let [record] = &first.read(&blobs(&container), 1).await[..] {
                all.push(record.clone());
                stopped = if all.len() == stop { first.position.clone() } else { stopped };
            }
        }
        assert_eq!(
            all.iter().map(|(body, _)| body.as_str()).collect::<Vec<_>>(),
            ["1", "2", "{}", "3", "{}", "44", "5", "{}"]
        );
        container.append("log", "6\n");
        container.wait(5);

        let notes =
            Notes { last_read: Some((first.position.sequence, first.position.offset.clone())), ..first.notes.clone() };
        let blobs = blobs(&container);
        assert!(Walk::new(&blobs, &stopped, &notes).unwrap().confirm_notes().await.unwrap().is_some());
        let again = Reader { position: stopped, notes: first.notes }.read(&blobs, usize::MAX).await;
        assert_eq!(again, [&all[stop..], &[("6".to_owned(), "0:6:log".to_owned())]].concat());
    }
}

#[tokio::test]
async fn an_append_blob_that_is_made_anew_is_read_from_its_start_under_new_ids() {
    let (container, mut reader) = (Arc::new(Container::default()), Reader::new());
    let mut ids = std::collections::BTreeSet::new();
    for text in ["1\n2\n", "3\n4\n5\n", "6\n7\n8\n", "99\n"] {
        container.put("log", text, true);
        container.wait(5);
        let found = reader.read(&blobs(&container), usize::MAX).await;
        assert!(found.iter().map(|(body, _)| body).eq(text.lines()), "{found:?}");
        ids.extend(found.into_iter().map(|(_, id)| id));
    }
    assert_eq!(ids.len(), 9);
}

#[tokio::test]
async fn a_count_by_lines_within_an_indented_document_skips_nothing() {
    let container = Arc::new(Container::default());
    container.put("a", "{\n\"n\": 1\n}", false);
    container.wait(5);
    let position = Position { sequence: 0, offset: "blob:0:1:a:0".into(), enqueued: None };
    let blobs = blobs(&container);
    let notes = Notes { last_read: Some((1, "blob:0:2:a:0".into())), ..Notes::default() };
    assert!(Walk::new(&blobs, &position, &notes).unwrap().confirm_notes().await.unwrap().is_none());
    assert_eq!(Reader { position, notes: Notes::default() }.bodies(&blobs).await, ["{\n\"n\": 1\n}"]);
}

#[tokio::test]
async fn an_append_blob_that_is_made_anew_within_its_first_part_loses_nothing() {
    let (container, mut reader) = (Arc::new(Container::default()), Reader::new());
    container.put("log", "1\n2\n3\n", true);
    container.wait(5);
    let before = reader.read(&blobs(&container), 2).await;
    container.put("log", "4\n5\n6\n7\n", true);
    container.wait(5);
    let after = reader.read(&blobs(&container), usize::MAX).await;
    assert!(after.iter().map(|(body, _)| body).eq(["4", "5", "6", "7"]), "{after:?}");
    assert!(after.iter().all(|(_, id)| before.iter().all(|(_, earlier)| id != earlier)));
}

#[tokio::test]
async fn half_a_record_is_given_up_once_its_blob_is_quiet_and_later_ones_are_read() {
    // A fault of the rest has no body.
    for (decode, text, at_once, when_quiet, later) in [
        (r#"{"format": "Csv"}"#, "n\n1\n2", r#"{"n":"1"}"#, r#"{"n":"2"}"#, ("\n3\n", r#"{"n":"3"}"#)),
        (r#"{"split": "/r"}"#, "{\"r\": [1, {\"cut\n", "1", "", ("{\"r\": [3]}\n", "3")),
    ] {
        let (container, mut reader) = (Arc::new(Container::default()), Reader::new());
        let blobs = Blobs { decode: serde_json::from_str(decode).unwrap(), ..blobs(&container) };
        container.append("log", text);
        for (seconds, expected) in [(5, &[at_once][..]), (200, &[]), (200, &[when_quiet]), (400, &[])] {
            container.wait(seconds);
            assert_eq!(reader.bodies(&blobs).await, expected, "{decode}");
        }
        container.append("log", later.0);
        container.wait(5);
        assert_eq!(reader.bodies(&blobs).await, [later.1]);
    }
}
