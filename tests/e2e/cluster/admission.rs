//! What the API server refuses, and what gets past it.

use crate::support::{
    Value,
    cluster::{Site, kubectl},
    json,
    manifests::{self, input, object, output},
    merged,
    process::{attempt, penstock},
};

fn invalid(site: &Site) -> Vec<(Value, &'static str)> {
    let service = |changes| site.service("s", changes);
    let with_input = |changes| service(json!({"inputs": [input("g", changes)]}));
    let event_time = |changes| service(json!({"eventTime": merged(json!({"lateArrivalTolerance": "1d"}), &changes)}));
    let delivery = |changes| service(json!({"delivery": changes}));
    let partitions = |changes| service(json!({"partitions": changes}));
    let code = |changes| manifests::package("p", [merged(site.code("a", 80), &changes)]);
    let kind = |changes| code(json!({"serviceTypes": [merged(json!({"name": "t", "port": 80}), &changes)]}));
    let circuit = |spec| object("Circuit", "c", spec);
    let mail = |changes| {
        circuit(json!({"notices": {"mail": merged(json!({"host": "h", "from": "a@b", "to": ["a@b"]}), &changes)}}))
    };
    vec![
        (service(json!({"instanceCount": -1})), "for one instance on every node write everyNode: true"),
        (service(json!({"instanceCount": 1001})), "write 1000 or fewer"),
        (service(json!({"everyNode": true, "instanceCount": 2})), "remove instanceCount"),
        (service(json!({"autoscaling": {"maxInstances": 2}, "instanceCount": 2})), "autoscaling decides the number"),
        (service(json!({"autoscaling": {"maxInstances": 2}, "inputs": null})), "autoscaling needs inputs"),
        (service(json!({"autoscaling": {"maxInstances": 2, "minInstances": 3}})), "a minInstances of at most"),
        (service(json!({"autoscaling": {"maxInstances": 2, "scaleDownAfter": "1d1s"}})), "from 1s to 1d"),
        (service(json!({"checkpoints": {"accountUrl": "https://a.example"}})), "or accountUrl and workloadIdentity"),
        (service(json!({"checkpoints": {"accountUrl": "https://a.example?sig=x"}})), "an https:// URL with no query"),
        (with_input(json!({"eventHub": {"namespace": "a.example"}})), "or namespace and workloadIdentity"),
        (with_input(json!({"eventHub": {"namespace": "shop"}})), "write the whole host name"),
        (with_input(json!({"eventHub": {"retention": "1m"}})), "write a duration from 1h to 3650d"),
        (with_input(json!({"eventHub": {"customEndpoint": "amqps://a.example"}})), "write host or host:port"),
        (delivery(json!({"maxBufferedBytes": 64})), "write at least 8388608"),
        (delivery(json!({"maxBufferedBytes": "1Mi"})), "write at least 8388608"),
        (delivery(json!({"maxBatchBytes": "1k"})), "write at least 1024"),
        (delivery(json!({"maxBatchBytes": "16MB"})), "maxBatchBytes"),
        (delivery(json!({"maxBatchWait": "2h"})), "write a duration from 0s to 1h"),
        (delivery(json!({"maxEventAge": "1ms"})), "write a duration from 1s to 365d"),
        (service(json!({"inputs": null, "state": {}})), "state and window need inputs"),
        (merged(event_time(json!({"scope": "Merged"})), &json!({"spec": {"state": {}}})), "could count an event twice"),
        (service(json!({"window": {"size": "10ms"}})), "write a duration from 1s to 365d"),
        (service(json!({"state": {"ttl": "10ms"}})), "write a duration from 1s to 3650d"),
        (delivery(json!({"onExpired": "Drop"})), "onExpired needs maxEventAge"),
        (delivery(json!({"rateLimit": {}})), "write exactly one of eventsPerSecond and callsPerSecond"),
        (delivery(json!({"rateLimit": {"eventsPerSecond": 0}})), "write a number from 0.01 to 10000000"),
        (delivery(json!({"deadLetterOutput": "a"})), "deadLetterOutput must be the name of one of the outputs"),
        (service(json!({"inputs": null, "outputs": [output("a", json!({}))]})), "outputs need inputs"),
        (
            service(json!({"outputs": [output("a", json!({})), output("a", json!({}))]})),
            "give each output a different name",
        ),
        (kind(json!({"protocol": "AzureFunctions"})), "bindingName and protocol: AzureFunctions go together"),
        (kind(json!({"protocol": "AzureFunctionsApp"})), "function and protocol: AzureFunctionsApp go together"),
        (kind(json!({"port": null})), "write the port on which the handler listens"),
        (kind(json!({"protocol": "AzureFunctionsApp", "function": "F"})), "Penstock starts a Functions app itself"),
        (
            kind(json!({"protocol": "AzureFunctionsApp", "function": "F", "path": "/f"})),
            "a function is not called over HTTP",
        ),
        (kind(json!({"pubsubName": "bus"})), "pubsubName needs protocol: Dapr"),
        (service(json!({"checkpoints": null})), "a service with inputs needs checkpoints"),
        (
            service(json!({"inputs": [input("a", json!({})), input("b", json!({}))]})),
            "give each input a different name",
        ),
        (service(json!({"checkpoints": {"container": "Check_points"}})), "write 3 to 63 lower-case letters"),
        (service(json!({"checkpoints": {"interval": "1ms"}})), "write a duration from 100ms to 1h"),
        (service(json!({"checkpoints": {"takeOverFrom": "old"}})), "write namespace/name"),
        (with_input(json!({"startAt": "Yesterday"})), "write Earliest, Latest, Checkpoint or a time"),
        (
            with_input(json!({"key": {"field": "/a", "property": "b"}})),
            "write exactly one of field, property and systemProperty",
        ),
        (with_input(json!({"key": {"field": "customer"}})), "write a JSON pointer"),
        (with_input(json!({"decode": {"delimiter": ";"}})), "delimiter needs format: Csv"),
        (with_input(json!({"decode": {"format": "Csv", "split": ""}})), "a row of CSV has no array to split"),
        (with_input(json!({"decode": {"split": "records"}})), "write a JSON pointer, such as /records"),
        (with_input(json!({"decode": {"format": "Csv", "delimiter": "\\t"}})), "write one ASCII character"),
        (with_input(json!({"eventHub": null})), "write exactly one of eventHub and blobs"),
        (
            service(json!({"inputs": [manifests::blob_input(&site.store.container, json!({}))]})),
            "keep checkpoints in another container",
        ),
        (service(json!({"inputs": null, "eventTime": {"lateArrivalTolerance": "1s"}})), "eventTime needs inputs"),
        (event_time(json!({"field": "/a", "property": "b"})), "write field or property, not both"),
        (event_time(json!({"field": "at"})), "write a JSON pointer, such as /measuredAt"),
        (event_time(json!({"scope": "Merged", "maxHold": "1s"})), "maxHold needs scope: Partition or Key"),
        (delivery(json!({"maxBatchSize": 0})), "write a number from 1 to 10000"),
        (delivery(json!({"timeout": "1d"})), "write a duration from 10ms to 1h"),
        (delivery(json!({"maxConcurrency": 4})), "maxConcurrency needs ordering: Key"),
        (delivery(json!({"ordering": "Key", "maxConcurrency": 0})), "write a number from 1 to 1024"),
        (delivery(json!({"retry": {"maxAttempts": 0}})), "write a number from 1 to 100"),
        (delivery(json!({"retry": {"backoff": "0s"}})), "write a duration from 1ms to 1h"),
        (partitions(json!({"scheme": "Named"})), "names and scheme: Named go together"),
        (partitions(json!({"scheme": "Named", "names": ["a", "a"]})), "write each name once"),
        (partitions(json!({"count": 2})), "count and scheme: UniformInt64Range go together"),
        (partitions(json!({"lowKey": 2})), "lowKey and highKey need scheme: UniformInt64Range"),
        (partitions(json!({"scheme": "UniformInt64Range", "count": 0})), "write a count from 1 to 1024"),
        (
            partitions(json!({"scheme": "UniformInt64Range", "count": 4, "lowKey": "1", "highKey": 3})),
            "at least count keys",
        ),
        (
            manifests::package("p", [site.code("a", 80), merged(site.code("b", 81), &json!({"name": "a"}))]),
            "give each code package a different name",
        ),
        (
            manifests::package("p", [site.code("a", 80), merged(site.code("a", 81), &json!({"name": "b"}))]),
            "register each service type in one code package only",
        ),
        (code(json!({"name": "penstock"})), "penstock is the worker's name"),
        (code(json!({"resources": {"limits": {"memory": "512MB"}}})), "resources.limits.memory"),
        (code(json!({"resources": {"limits": {"memory": "-1Gi"}}})), "resources.limits.memory"),
        (code(json!({"resources": {"limits": {"cpu": -1}}})), "resources.limits.cpu"),
        (code(json!({"resources": {"limits": {"requests": {"cpu": 1}}}})), "resources.limits.requests"),
        (code(json!({"resources": {"limits": {"requests": {}}}})), "resources.limits.requests"),
        (code(json!({"resources": {"limits": {"cpu": [1]}}})), "resources.limits.cpu"),
        (code(json!({"resources": {"limits": {"cpu": []}}})), "resources.limits.cpu"),
        (code(json!({"resources": {"limits": {"cpu": true}}})), "resources.limits.cpu"),
        (
            merged(
                code(json!({})),
                &json!({"spec": {"podTemplate": {"volumes": [{"name": "v", "emptyDir": {"sizeLimit": "512MB"}}]}}}),
            ),
            "emptyDir.sizeLimit",
        ),
        (kind(json!({"port": 19464})), "metrics are on that port"),
        (
            code(json!({"serviceTypes": [{"name": "t", "port": 1}, {"name": "t", "port": 2}]})),
            "give each service type a different name",
        ),
        (kind(json!({"path": "events"})), "write a URL path that starts with a slash"),
        (kind(json!({"lifecyclePath": "/a b"})), "write a URL path that starts with a slash"),
        (circuit(json!({"failureThreshold": -1})), "write a number from 0 to 10000"),
        (kind(json!({"healthPath": "health"})), "write a URL path that starts with a slash"),
        (circuit(json!({"failureRatio": 20})), "such as 20%"),
        (circuit(json!({"failureRatio": "101%"})), "such as 20%"),
        (circuit(json!({"unavailableFor": "0s"})), "write a duration from 1s to 1d"),
        (circuit(json!({"window": "2h"})), "write a duration from 1s to 1h"),
        (circuit(json!({"recovery": {"after": "0s"}})), "write a duration from 1s to 1d"),
        (circuit(json!({"notices": {"linkLifetime": "0s"}})), "write a duration from 1s to 7d"),
        (
            circuit(json!({"notices": {"webhook": {"headersSecretRef": {"name": "h"}}}})),
            "write exactly one of url and urlSecretRef",
        ),
        (circuit(json!({"notices": {"webhook": {"url": "example.com"}}})), "write a URL that starts with https://"),
        (mail(json!({"tls": "None", "credentialsSecretRef": {"name": "smtp"}})), "a password is not sent in the clear"),
        (mail(json!({"from": "penstock"})), "write a mail address"),
        (mail(json!({"to": ["on-call"]})), "write mail addresses"),
    ]
}

#[test]
fn each_rule_refuses_with_what_to_write_at_apply_and_in_penstock_run() {
    let (site, file) = (Site::new(1), tempfile::NamedTempFile::new().unwrap());
    let cases = invalid(&site);
    for (object, message) in &cases {
        let text = object.to_string();
        let refusal = kubectl(&site.namespace, &["apply", "--dry-run=server", "-f", "-"], &text).expect_err(&text);
        assert!(refusal.contains(message), "{message}: {refusal}");
        std::fs::write(&file, &text).unwrap();
        let refusal = attempt(penstock().args(["run", "-f"]).arg(file.path()), "").unwrap_err();
        assert!(refusal.contains(message), "penstock run: {message}: {refusal}");
    }
    for delimiter in ["\t", " ", ";", "|"] {
        let inputs = [input("g", json!({"decode": {"format": "Csv", "delimiter": delimiter}}))];
        let text = site.service("s", json!({"inputs": inputs})).to_string();
        kubectl(&site.namespace, &["apply", "--dry-run=server", "-f", "-"], &text).unwrap();
    }
    for changes in [
        json!({"delivery": {"rateLimit": {"callsPerSecond": 50}, "maxBatchBytes": 1024}}),
        json!({"delivery": {"rateLimit": {"callsPerSecond": 0.5}, "maxBatchBytes": "1.5Mi"}}),
        json!({"inputs": [input("g", json!({"startAt": "2026-01-31T09:00:00Z"}))]}),
        json!({"inputs": [input("g", json!({"startAt": "2026-01-31 09:00:00+01:00"}))]}),
    ] {
        let text = site.service("s", changes).to_string();
        kubectl(&site.namespace, &["apply", "--dry-run=server", "-f", "-"], &text).unwrap();
        attempt(penstock().args(["check", "--offline", "-f", "-"]), &text).unwrap();
    }
    site.apply([object(
        "Circuit",
        "days",
        json!({"stalledFor": "1d", "failureRatio": 0, "window": "0h30m", "notices": {"linkLifetime": "6d23h"}}),
    )]);
    for message in site
        .kubectl("get crds -o jsonpath-as-json={..x-kubernetes-validations[*].message}")
        .split('"')
        .skip(1)
        .step_by(2)
    {
        assert!(cases.iter().any(|(_, tested)| message.contains(tested)), "no case for: {message}");
    }
}

#[test]
fn an_object_that_cannot_be_read_stops_no_other() {
    let site = Site::new(1);
    let overflowing =
        json!({"partitions": {"scheme": "UniformInt64Range", "count": 1, "lowKey": "99999999999999999999"}});
    let huge = json!({"instanceCount": 1000, "partitions": {"scheme": "UniformInt64Range", "count": 1000}});
    site.apply([site.service("bad", overflowing), site.service("huge", huge), site.service("good", json!({}))]);
    assert!(site.shows("bad", "Ready", "InvalidSpec").contains("not a 64-bit integer"));
    assert!(site.shows("huge", "Ready", "InvalidSpec").contains("1000000 replicas"));
    site.is_ready("good");
    site.patch("psvc/bad", json!({"partitions": {"lowKey": "-9223372036854775808", "highKey": i64::MAX}}));
    site.is_ready("bad");

    // It runs on as it was, and so has to be listed and drained.
    site.patch("psvc/bad", json!({"partitions": {"lowKey": "99999999999999999999", "highKey": null}}));
    site.shows("bad", "Ready", "InvalidSpec");
    assert!(site.penstock("status").unwrap().lines().any(|line| line.starts_with("bad ")));
    assert!(site.penstock("drain bad").unwrap().ends_with("bad is drained"));
}

#[test]
fn the_longest_names_and_a_fraction_of_a_core_work() {
    let (site, long) = (Site::new(1), format!("9{}.x", "a".repeat(250)));
    let partitions = json!({"scheme": "Named", "names": ["Zürich $(HOME)/".repeat(4)]});
    let spec = json!({"packageName": long, "activationMode": "ExclusiveProcess", "partitions": partitions, "inputs": [input("g", json!({}))]});
    let code = merged(site.code("handler", 8080), &json!({"resources": {"requests": {"cpu": 0.01}}}));
    site.apply([manifests::package(&long, [code]), site.service(&long, spec)]);
    site.is_ready(&long);
    site.shows(&long, "Reachable", "Reachable");
    site.hub.send_orders(0..3);
    site.downstream.gets_once(0..3);
}
