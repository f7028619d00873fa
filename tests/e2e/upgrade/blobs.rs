//! A blob input's checkpoint, from a release's `penstock run` to the working tree's and back.

use std::{process::Command, time::Duration};

use crate::support::{
    items, json, local::Rig, manifests::blob_input, process::Daemon, setting, store::Store, text, until_eq,
};

#[test]
#[ignore = "make test-upgrade runs it"]
fn each_record_comes_once_under_one_id_whichever_release_goes_on() {
    let (blobs, rig) = (Store::new("PENSTOCK_TEST_STORAGE"), Rig::new(""));
    let record =
        |n: usize| if n == 50 { json!({"n": n, "key": "stuck", "answer": 500}) } else { json!({"n": n, "key": n % 3}) };
    let lines = |numbers: std::ops::Range<usize>| numbers.map(|n| format!("{}\r\n", record(n))).collect::<String>();
    blobs.put([
        ("in/a", format!("\u{feff}{}{{oops\n{}", lines(0..40), lines(40..200))),
        ("in/b", format!("{:#}", json!((200..400).map(record).collect::<Vec<_>>()))),
        ("in/c", lines(400..900)),
    ]);
    let delivery = json!({"ordering": "Key", "onFailure": "Block", "maxBatchSize": 1});
    let settings =
        json!({"inputs": [blob_input(&blobs.container, json!({"key": {"field": "/key"}}))], "delivery": delivery});
    let released = || {
        let mut command = Command::new(format!("{}/debug/penstock", setting("PENSTOCK_TEST_RELEASE")));
        Daemon::start(command.args(rig.command("run", settings.clone()).get_args()))
    };
    rig.handler.ledger().delay = Duration::from_millis(20);

    // First with records done beyond a stuck one, and then with the position in the middle of a blob.
    for (is_released, is_cured, handled) in
        [(true, false, 250), (false, false, 350), (true, true, 550), (false, true, 700)]
    {
        rig.handler.ledger().cured = is_cured;
        let mut run = if is_released { released() } else { rig.run(settings.clone()) };
        rig.handler.gets_at_least(handled);
        run.stop();
    }
    let _run = released();
    rig.store.passes(901);
    until_eq("the records", (0..900).collect::<Vec<_>>(), || {
        let mut numbers = rig.handler.numbers();
        numbers.sort_unstable();
        numbers
    });
    let ledger = rig.handler.ledger();
    let ids: std::collections::BTreeSet<_> =
        ledger.calls.iter().flat_map(|call| items(&call.body)).map(|it| text(&it["id"])).collect();
    assert_eq!((ids.len(), rig.store.dead_letters().len()), (900, 1));
}
