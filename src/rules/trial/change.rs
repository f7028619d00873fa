//! Naming the difference between two revisions.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::api::{ServicePackageSpec, one_line};

const NAMED: usize = 3;

/// Only images are quoted: any other value may be a secret.
pub fn describe_change(old: &ServicePackageSpec, new: &ServicePackageSpec) -> String {
    let mut found = Vec::new();
    differences("", &json!(old), &json!(new), &mut found);
    found.retain(|difference| !difference.starts_with("startDeadline"));
    found.sort_by_key(|difference| !difference.contains(".image is now "));
    let more = if found.len() > NAMED { format!(" and {} more", found.len() - NAMED) } else { String::new() };
    found.truncate(NAMED);
    one_line(&found.join(", ")) + &more
}

fn differences(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    match (old, new) {
        _ if old == new => {}
        (_, Value::String(image)) if path.ends_with("].image") => found.push(format!("{path} is now {image}")),
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null)
            if !path.ends_with(']') || is_both(old, new) =>
        {
            let keys: BTreeSet<_> =
                [old, new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
            let dot = if path.is_empty() { "" } else { "." };
            keys.into_iter().for_each(|key| differences(&format!("{path}{dot}{key}"), &old[key], &new[key], found));
        }
        _ if items(old).chain(items(new)).any(|item| item["name"].is_string()) => {
            let names: BTreeSet<_> = items(old).chain(items(new)).filter_map(|item| item["name"].as_str()).collect();
            let before = found.len();
            for name in names {
                let [old, new] =
                    [old, new].map(|list| items(list).find(|it| it["name"] == name).unwrap_or(&Value::Null));
                differences(&format!("{path}[{name}]"), old, new, found);
            }
            found.extend((found.len() == before).then(|| format!("{path} changed")));
        }
        (Value::Null, _) => found.push(format!("{path} added")),
        (_, Value::Null) => found.push(format!("{path} removed")),
        _ => found.push(format!("{path} changed")),
    }
}

fn is_both(old: &Value, new: &Value) -> bool {
    !old.is_null() && !new.is_null()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
