//! The command line as people and their tools use it.

use std::{os::unix::process::CommandExt, process::Command};

use crate::support::{
    Value,
    hub::{Hub, order},
    json,
    local::{LOOPBACK, Rig},
    manifests::azure,
    process::{Daemon, attempt, penstock, penstock_within},
    text,
};

#[test]
fn run_and_check_name_the_file_line_and_nearest_name_of_a_misspelt_field() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let good = std::fs::read_to_string("examples/hello/hello.yaml").unwrap();
    let saved = |text: &str| format!("\u{feff}---\n---\n{text}---\n\n").replace('\n', "\r\n");
    assert!(
        attempt(penstock().args(["check", "--offline", "-f", "-"]), saved(&good))
            .unwrap()
            .ends_with("Valid manifests: 2")
    );

    let bad = saved(&good.replace("consumerGroup", "consumerGruop"));
    let line = bad.lines().position(|line| line.contains("Gruop")).unwrap() + 1;
    std::fs::write(&file, bad).unwrap();
    for verb in ["run", "check"] {
        let refusal = attempt(penstock().args([verb, "-f"]).arg(file.path()), "").unwrap_err();
        assert!(refusal.starts_with(&format!("error: {}:{line}: ", file.path().display())), "{refusal}");
        assert!(refusal.ends_with("consumerGruop: there is no such field; the nearest is consumerGroup"), "{refusal}");
    }
}

#[test]
fn many_fields_below_long_keys_take_little_memory_and_a_file_without_end_is_refused() {
    let keys: String = (0..50).map(|_| format!("{{{}: ", "k".repeat(1000))).collect();
    let fields: String = (0..10_000).map(|n| format!("f{n}: 1, ")).collect();
    let theirs = format!("apiVersion: example.com/v1\nkind: Thing\nspec: {keys}{{{fields}{}\n---\n", "}".repeat(51));
    let ours = std::fs::read_to_string("examples/hello/hello.yaml").unwrap();
    let said = attempt(penstock_within(128).args(["check", "--offline", "-f", "-"]), theirs + &ours).unwrap();
    assert!(said.ends_with("Valid manifests: 2"), "{said}");
    let refusal = attempt(penstock_within(512).args(["check", "--offline", "-f", "/dev/zero"]), "").unwrap_err();
    assert!(refusal.contains("it is over 64 MiB"), "{refusal}");
}

#[test]
fn connection_strings_work_as_saved_and_logs_can_be_json() {
    let hub = Hub::start(LOOPBACK, &["--hub", "orders:1"]);
    let mut rig = Rig::new("");
    let hub_string = format!(
        "\u{feff}{}\r\n",
        hub.connection().replace("Endpoint", "ENDPOINT").replace("SharedAccessKey=", "sharedaccesskey=")
    );
    rig.secret = azure(&hub_string, &format!("{};\n", rig.store.connection.replace("AccountKey", "accountkey")));
    hub.send_to(0, [order(0)]);
    let mut run = Daemon::start(rig.command("run", json!({})).arg("--log-format=json"));
    rig.store.passes(1);
    run.stop();
    let lines: Vec<Value> = run.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let reading = lines.iter().find(|line| line["message"] == "reading").unwrap();
    assert_eq!(
        [&reading["level"], &reading["span"]["service"], &reading["span"]["partition"]].map(text),
        ["INFO", "billing", "0"]
    );
}

#[test]
fn it_is_a_kubectl_plugin_and_completes() {
    let help = attempt(Command::new(env!("CARGO_BIN_EXE_kubectl-penstock")).args(["status", "--help"]), "").unwrap();
    assert!(help.contains("Usage: kubectl penstock status") && help.contains("--context"), "{help}");
    let complete = |words: &[&str]| attempt(penstock().arg0("kubectl_complete-penstock").args(words), "").unwrap();
    assert_eq!(
        [&["rew"][..], &["status", "--wa"], &["status", "-o", ""]].map(complete),
        ["rewind", "--watch", "json\nyaml"]
    );

    let script = attempt(penstock().args(["completion", "bash"]), "").unwrap();
    let trial =
        format!("{script}\nCOMP_WORDS=(penstock dra) COMP_CWORD=1; _penstock penstock dra penstock; echo $COMPREPLY");
    assert_eq!(attempt(&mut Command::new("bash"), trial).unwrap(), "drain");
}
