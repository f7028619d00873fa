//! Workload identity, custom endpoints, WebSockets and a private authority.

use std::process::Command;

use base64::prelude::*;
use tempfile::NamedTempFile;

use crate::support::{
    downstream::pass_on,
    entra::Entra,
    hub::{self, Hub},
    json,
    local::{LOOPBACK, Rig},
    merged,
    process::{Daemon, attempt},
    setting, until,
};

fn assertion() -> NamedTempFile {
    let (file, claims) = (NamedTempFile::new().unwrap(), json!({"sub": "me", "aud": ["api://AzureADTokenExchange"]}));
    std::fs::write(&file, format!("e30.{}.secret-assertion\r\n", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())))
        .unwrap();
    file
}

fn signed_in(mut command: Command, assertion: &NamedTempFile) -> Command {
    command.env("AZURE_FEDERATED_TOKEN_FILE", assertion.path());
    command.env("SSL_CERT_FILE", format!("{}/ca.pem", setting("PENSTOCK_TEST_TLS")));
    command
}

#[test]
fn tokens_are_renewed_on_busy_and_quiet_links_over_either_transport() {
    let (hub, file) = (Hub::start(LOOPBACK, &["--hub", "orders:2"]), assertion());
    let (entra, rig, mut sent) = (Entra::start(&hub, "me", 8), Rig::new(""), 0);
    let hub_tokens =
        || entra.tokens().iter().filter(|token| token["audience"] == "https://eventhubs.azure.net").count();
    for transport in ["Amqp", "AmqpWebSockets"] {
        let mut run = Daemon::start(&mut signed_in(rig.command("run", entra.spec(transport, "client")), &file));
        let before = hub_tokens();
        let keep_one_busy = || {
            hub.send_to(0, [hub::order(sent)]);
            sent += 1;
            hub_tokens()
        };
        until("the first token to have expired", keep_one_busy, |count| *count >= before + 3);
        hub.send_to(1, [hub::order(sent)]);
        sent += 1;
        rig.handler.gets_once(0..sent);
        run.stop();
        assert!(
            !["Unauthorized", "secret-assertion", "eyJ"].iter().any(|text| run.log().contains(text)),
            "{}",
            run.log()
        );
    }
}

#[test]
fn what_keeps_an_identity_from_signing_in_is_named() {
    let (hub, file) = (Hub::start(LOOPBACK, &["--hub", "orders:1"]), assertion());
    let (entra, rig) = (Entra::start(&hub, "me", 3600), Rig::new(""));
    let check = |changes| signed_in(rig.command("check", changes), &file);
    let refusal = |command: &mut Command| {
        let (output, said) = (command.output().unwrap(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        assert!(!output.status.success());
        said(&output.stdout)
    };
    let (good, bad) = (entra.spec("Amqp", "client"), entra.spec("Amqp", "stranger"));
    assert!(attempt(&mut check(good.clone()), "").unwrap().contains("at Earliest (no checkpoint)"));
    for changes in [bad.clone(), json!({"inputs": good["inputs"], "checkpoints": bad["checkpoints"]})] {
        let said = refusal(&mut check(changes));
        assert!(said.contains("IdentityFailed") && said.contains("record found.)"), "{said}");
    }
    let (silent, mut hanging) = (std::net::TcpListener::bind((LOOPBACK, 0)).unwrap(), good.clone());
    hanging["checkpoints"]["workloadIdentity"]["authorityHost"] =
        json!(format!("https://{}", silent.local_addr().unwrap()));
    let said = refusal(&mut check(hanging));
    assert!(said.contains("IdentityFailed") && said.contains("no answer in time"), "{said}");
    let said = refusal(check(good.clone()).env_remove("SSL_CERT_FILE"));
    assert!(said.contains("UnknownIssuer"), "{said}");
    let mut without_token = rig.command("run", good);
    Daemon::start(without_token.env_remove("AZURE_FEDERATED_TOKEN_FILE")).says("set AZURE_FEDERATED_TOKEN_FILE");
}

#[test]
fn an_identity_signs_in_once_its_token_is_there() {
    let (hub, file, late) = (Hub::start(LOOPBACK, &["--hub", "orders:1"]), assertion(), NamedTempFile::new().unwrap());
    let (entra, rig) = (Entra::start(&hub, "me", 3600), Rig::new(""));
    std::fs::remove_file(&late).unwrap();
    let run = Daemon::start(&mut signed_in(rig.command("run", entra.spec("Amqp", "client")), &late));
    run.says("IdentityFailed");
    std::fs::copy(&file, &late).unwrap();
    hub.send_orders(0..3);
    rig.handler.gets_once(0..3);
}

#[test]
fn an_output_signs_in_too_and_outlives_its_token() {
    let (hub, file) = (Hub::start(LOOPBACK, &["--hub", "orders:1", "--hub", "next:1"]), assertion());
    let (entra, rig, mut sent) = (Entra::start(&hub, "me", 4), Rig::new(&hub.connection()), 0);
    let to = entra.spec("Amqp", "client")["inputs"][0]["eventHub"].clone();
    let to = merged(to, &json!({"name": "next", "consumerGroup": null, "receiver": null}));
    rig.handler.ledger().answer = Some(pass_on);
    let run = Daemon::start(&mut signed_in(
        rig.command("run", json!({"outputs": [{"name": "next", "eventHub": to}]})),
        &file,
    ));
    let keep_busy = || {
        hub.send_to(0, [hub::order(sent)]);
        sent += 1;
        entra.tokens().len()
    };
    until("a third token", keep_busy, |tokens| *tokens >= 3);
    rig.store.passes(sent);
    assert_eq!(hub.read_all("next").len(), sent);
    assert!(!run.log().contains("eyJ"), "a token is in the log");
}
