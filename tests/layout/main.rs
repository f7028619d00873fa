//! Holds `src` to the shape that `docs/architecture.md` describes.

mod tree;

use std::collections::{BTreeMap, BTreeSet};

use tree::Uses;

/// Each may use only those before it.
const FOLDERS: [&str; 7] = ["api", "rules", "worker", "adapters", "operator", "devhub", "cli"];

/// What reaches outside the process, or reads a clock or chance that a simulation cannot set.
const OUTSIDE: [&str; 24] = [
    "std::fs",
    "std::net",
    "std::env",
    "std::process",
    "std::thread",
    "std::io::std",
    "std::time::Instant::now",
    "std::time::SystemTime",
    "jiff::Timestamp::now",
    "jiff::Zoned::now",
    "uuid::Uuid::new",
    "fastrand",
    "tempfile",
    "tokio::net",
    "tokio::fs",
    "tokio::process",
    "tokio::spawn",
    "tokio::task",
    "azure",
    "hyper",
    "reqwest",
    "axum",
    "kube::Client",
    "kube::Api",
];
const WAITING: [&str; 3] = ["tokio", "futures", "elapsed"];

fn folder(file: &str) -> &str {
    file.split('/').next().unwrap()
}

fn faults(sources: &BTreeMap<String, String>) -> Vec<String> {
    let (all, mut faults) = (tree::uses(sources), Vec::new());
    let rank = |file: &str| FOLDERS.iter().position(|name| *name == folder(file));
    for (file, uses) in &all {
        if rank(file).is_none() {
            faults.push(format!("{file} is in none of the folders"));
        }
        let backward = uses.files.iter().filter(|used| rank(used) > rank(file));
        let banned = match folder(file) {
            "rules" => [&OUTSIDE[..], &WAITING].concat(),
            "worker" => [&OUTSIDE[..], &["kube", "k8s"]].concat(),
            _ => Vec::new(),
        };
        let impure = uses.foreign.iter().filter(|name| banned.iter().any(|start| name.starts_with(start)));
        faults.extend(backward.chain(impure).map(|used| format!("{file} must not use {used}")));
        faults.extend(circle_from(file, &all).map(|circle| format!("a circle: {}", circle.join(" > "))));
    }
    faults
}

/// The shortest one in which `start` is the first file by name.
fn circle_from<'a>(start: &'a str, all: &'a BTreeMap<String, Uses>) -> Option<Vec<&'a str>> {
    let (mut ways, mut seen) = (std::collections::VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(way) = ways.pop_front() {
        for next in all[way[way.len() - 1]].files.iter().map(String::as_str) {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            } else if next > start && seen.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}

#[test]
fn imports_run_one_way_and_the_rules_and_the_worker_reach_nothing_outside() {
    let faults = faults(&tree::sources());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_kind_of_fault_is_found() {
    let base = [
        ("rules/mod.rs", "mod a; mod b; pub use a::*;"),
        ("rules/a.rs", "use super::b; pub struct A;"),
        ("rules/b.rs", ""),
        ("worker/mod.rs", "pub fn work() {}"),
    ];
    for (file, text, expected) in [
        ("rules/b.rs", "mod tests { use crate::worker; }", None),
        ("rules/b.rs", "fn f() { crate::worker::work() }", Some("rules/b.rs must not use worker/mod.rs")),
        ("rules/b.rs", "use crate::rules::A;", Some("a circle: rules/a.rs > rules/b.rs > rules/a.rs")),
        (
            "rules/b.rs",
            "use jiff::Timestamp as T; fn f() { dbg!(T::now()); }",
            Some("rules/b.rs must not use jiff::Timestamp::now"),
        ),
        ("rules/b.rs", "use tokio::sync::Notify;", Some("rules/b.rs must not use tokio::sync::Notify")),
        ("worker/mod.rs", "use std::{net::TcpStream};", Some("worker/mod.rs must not use std::net::TcpStream")),
        ("other/mod.rs", "", Some("other/mod.rs is in none of the folders")),
    ] {
        let sources = base.into_iter().chain([(file, text)]).map(|(file, text)| (file.to_owned(), text.to_owned()));
        assert_eq!(faults(&sources.collect()), Vec::from_iter(expected), "{text}");
    }
}
