//! The manifests in a release's manual and examples, and what the API server makes of them.

use std::path::{Path, PathBuf};

use crate::support::{
    Value,
    cluster::{Site, kubectl},
    json,
    manifests::object,
};

fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| if path.is_dir() { files(&path, ending) } else { vec![path] };
    paths.flat_map(within).filter(|path| path.extension().is_some_and(|found| found == ending)).collect()
}

/// A block that starts with `# In a Circuit's spec`, or the like, is made a whole object.
pub fn of_release(release: &Path, site: &Site) -> Vec<Value> {
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap();
    let mut texts: Vec<_> = files(&release.join("examples"), "yaml").into_iter().map(read).collect();
    for page in files(&release.join("docs"), "md").into_iter().chain([release.join("README.md")]).map(read) {
        texts.extend(page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()));
    }
    let mut manifests = Vec::new();
    for text in texts {
        let kind = text.strip_prefix("# In a ").and_then(|rest| rest.split_once("'s spec")).map(|(kind, _)| kind);
        for document in serde_saphyr::from_multiple::<Value>(&text).unwrap() {
            let Some(kind) = kind else {
                manifests.extend((document["apiVersion"] == "penstock.dev/v1alpha1").then_some(document));
                continue;
            };
            let mut whole =
                if kind == "PartitionedService" { site.service("a", json!({})) } else { object(kind, "a", json!({})) };
            document.as_object().unwrap().iter().for_each(|(name, value)| whole["spec"][name] = value.clone());
            manifests.push(whole);
        }
    }
    manifests
}

/// Each one's spec with its defaults. Nothing is stored, and an unknown field is refused.
pub fn admitted(manifests: &[Value]) -> Vec<Value> {
    let admit = |manifest: &Value| {
        let args = ["apply", "--dry-run=server", "--validate=strict", "-o", "json", "-f", "-"];
        let answer = kubectl("default", &args, &manifest.to_string()).unwrap_or_else(|why| panic!("{why}: {manifest}"));
        serde_json::from_str::<Value>(&answer).unwrap()["spec"].take()
    };
    manifests.iter().map(admit).collect()
}

/// A later release may add fields, with their defaults.
pub fn means_the_same(before: &Value, after: &Value) -> bool {
    match (before, after) {
        (Value::Object(fields), _) => fields.iter().all(|(name, field)| means_the_same(field, &after[name])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| means_the_same(old, new))
        }
        _ => before == after,
    }
}
