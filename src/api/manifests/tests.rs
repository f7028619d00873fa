use serde_json::json;

use super::*;

fn load(text: &str) -> Result<Manifests, String> {
    let sorted = source::parse("a.yaml", text).and_then(|documents| Manifests::sort(documents, |_| ""));
    sorted.map(|sorted| sorted.into_values().next().unwrap_or_default()).map_err(|error| error.to_string())
}

fn refusal(text: &str) -> String {
    load(text).err().unwrap()
}

const SERVICE: &str = "# nothing yet
---
apiVersion: penstock.dev/v1alpha1
kind: PartitionedService
metadata:
  name: a
spec:
  packageName: p
  instanceCount: 2
  inputs:
    - name: orders
      eventHub:
        name: orders
        consumerGroup: billing
        connectionSecretRef: {name: azure, key: eventhubs}
  checkpoints: {container: abc, connectionSecretRef: {name: azure, key: storage}}
  delivery:
    timeout: 1m30s
---
";

#[test]
fn a_fault_is_named_with_its_file_line_and_field() {
    for (right, wrong, expected) in [
        (
            "consumerGroup",
            "consumergroup",
            "a.yaml:14: PartitionedService a: spec.inputs[0].eventHub.consumergroup: there is no such field; the nearest is consumerGroup",
        ),
        (
            "instanceCount",
            "instances",
            "a.yaml:9: PartitionedService a: spec.instances: there is no such field; the nearest is instanceCount",
        ),
        ("spec", "sepc", "a.yaml:7: PartitionedService a: sepc: there is no such field; the nearest is spec"),
        (
            "  name: a",
            "  nmae: a",
            "a.yaml:6: PartitionedService: metadata.nmae: there is no such field; the nearest is name",
        ),
        (
            "apiVersion",
            "apiversion",
            "a.yaml:3: PartitionedService a: apiversion: there is no such field; the nearest is apiVersion",
        ),
        ("Count: 2", "Count: -1", "a.yaml:9: PartitionedService a: spec.instanceCount: write 0 or more"),
        (
            "instanceCount",
            "replicas",
            "a.yaml:9: PartitionedService a: spec.replicas: there is no such field; write instanceCount",
        ),
        (
            "Count: 2",
            "Count: '2'",
            "a.yaml:9: PartitionedService a: spec.instanceCount: invalid type: string \"2\", expected a whole",
        ),
        ("penstock.dev", "penstok.dev", "a.yaml:3: PartitionedService a: apiVersion: write penstock.dev/v1alpha1"),
        ("  name: a", "  name: A_b", "a.yaml:6: PartitionedService A_b: metadata.name: write up to 253"),
        ("instanceCount", "packageName", "a.yaml:9: duplicate mapping key: packageName (is a --- missing?)"),
        ("1m30s", "30", "a.yaml:18: PartitionedService a: spec.delivery.timeout: \"30\" is not a duration"),
        ("  packageName: p\n", "", "a.yaml:7: PartitionedService a: spec: missing field `packageName`"),
        ("kind: PartitionedService", "kind: PartitionService", "a.yaml:4: PartitionService a: kind: write one of"),
    ] {
        for text in [SERVICE.to_owned(), SERVICE.replace('\n', "\r\n")] {
            let why = refusal(&text.replace(&right.replace('\n', ""), wrong));
            assert!(why.starts_with(expected), "{why}");
        }
    }
}

#[test]
fn a_fault_in_a_list_has_its_line_too() {
    let why = refusal(
        "apiVersion: v1\nkind: List\nitems:\n- apiVersion: v1\n  kind: Secret\n  metadata: {name: s}\n  stringdata: {}\n",
    );
    assert_eq!(why, "a.yaml:7: Secret s: stringdata: there is no such field; the nearest is stringData");
}

#[test]
fn files_are_read_as_people_save_them() {
    let circuit = "apiVersion: penstock.dev/v1alpha1\nkind: Circuit\nmetadata: {name: c}\nspec:\n  stalledFor: 1h30m\n  recovery: {maxAfter: 1d}\n  notices: {linkLifetime: 1d12h}";
    let joined = format!("{SERVICE}---\n\n---\n\u{feff}{circuit}");
    let utf16: Vec<u8> = format!("\u{feff}{joined}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in
        [joined.clone().into_bytes(), format!("\u{feff}{}\r\n\r\n", joined.replace('\n', "\r\n")).into_bytes(), utf16]
    {
        let manifests = load(&text::decode(&bytes)).unwrap();
        assert_eq!(
            (manifests.services.len(), json!(manifests.circuits["c"].spec.recovery.max_after)),
            (1, json!("24h"))
        );
    }
}

#[test]
fn a_large_chart_is_read_and_a_fault_at_its_end_has_its_line() {
    let settings: String = (0..150).map(|n| format!("  key{n}: *shared\n")).collect();
    let first = format!("apiVersion: example.com/v1\nkind: Thing\nanchor: &shared a\nspec:\n{settings}---\n");
    let other = format!("apiVersion: example.com/v1\nkind: Thing\nspec: [{}]\n---\n", "1, ".repeat(230));
    let chart = format!("{first}{}{SERVICE}", other.repeat(1100));
    assert_eq!(load(&chart).unwrap().services.len(), 1);
    let line = chart.lines().position(|line| line.contains("timeout")).unwrap() + 1;
    assert!(refusal(&chart.replace("1m30s", "30")).starts_with(&format!("a.yaml:{line}: ")));
    assert!(refusal(&"---\n1\n".repeat(100_001)).ends_with("over 100000 documents; split them into several files"));
}

#[test]
fn a_key_with_dots_has_its_own_line() {
    let why = refusal("apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  a: b\n  a.json: 1\n");
    assert!(why.starts_with("a.yaml:6: "), "{why}");
}

#[test]
fn no_error_quotes_a_secret() {
    for rest in [
        "data: {k: hunter2!}",
        "stringData: {k: [hunter2]}",
        "stringData: {k: \"hunter2}",
        "stringData: {k: hunter2, k: hunter2}",
    ] {
        let why = refusal(&format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{rest}\n"));
        assert!(!why.contains("hunter2"), "{why}");
    }
}

/// A block is whole manifests, or starts with a comment that names the kind in whose spec it belongs.
#[test]
fn every_manifest_in_the_manual_and_the_examples_is_valid() {
    let (service, mut checked) = (source::parse("", SERVICE).unwrap().remove(0).value["spec"].take(), 0);
    let pages = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path()).chain(["README.md".into()]);
    for page in pages.filter(|path| path.extension().is_some_and(|ending| ending == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let whole = |kind: &str, fragment: Document| {
                let mut spec = if kind == "PartitionedService" { service.clone() } else { json!({}) };
                let fields = spec.as_object_mut().unwrap();
                fields.remove("instanceCount");
                fields.extend(fragment.value.as_object().cloned().unwrap());
                json!({"apiVersion": VERSION, "kind": kind, "metadata": {"name": "a"}, "spec": spec}).to_string()
            };
            let texts = match block.strip_prefix("# In a ").and_then(|rest| rest.split_once("'s spec")) {
                Some((kind, _)) => {
                    source::parse("", block).unwrap().into_iter().map(|fragment| whole(kind, fragment)).collect()
                }
                None => vec![block.to_owned()],
            };
            for text in texts {
                let found = load(&text).unwrap_or_else(|why| panic!("{}: {why}", page.display()));
                checked += found.services.len() + found.packages.len() + found.circuits.len();
            }
        }
    }
    assert!(checked > 10, "{checked}");
    for folder in std::fs::read_dir("examples").unwrap() {
        assert!(!Manifests::load(&[folder.unwrap().path()]).unwrap().services.is_empty());
    }
}

#[test]
fn a_resource_is_a_quantity() {
    let package = |amount: &str| {
        let spec = format!("{{codePackages: [{{name: a, image: i, resources: {{limits: {{cpu: {amount}}}}}}}]}}");
        load(&format!("apiVersion: {VERSION}\nkind: ServicePackage\nmetadata: {{name: p}}\nspec: {spec}"))
    };
    for good in ["2", "500m", "0.5", "'.5'", "1.5Gi", "'1e3'", "128M"] {
        package(good).unwrap();
    }
    for bad in ["512MB", "1gi", "'1 Gi'", "Mi", "''", "-1", "-1Gi"] {
        assert!(package(bad).err().unwrap().contains("limits.cpu: "), "{bad}");
    }
}

#[test]
fn a_command_beside_the_manifests_is_left_out() {
    let command = "{apiVersion: penstock.dev/v1alpha1, kind: Command, metadata: {name: c}, spec: {action: Rewind}}";
    assert_eq!(load(&format!("{SERVICE}{command}")).unwrap().services.len(), 1);
}
