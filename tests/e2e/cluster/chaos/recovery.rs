//! How long the flow takes to come back after each fault, and what the cluster shows when that is long.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{Fault, Record, Stage};
use crate::support::{
    Value,
    cluster::{condition, containers, kubectl, name},
    items, median, text, until,
};

const SLOW: Duration = Duration::from_secs(10);
/// Looking at the cluster takes CPU from it.
const BETWEEN_LOOKS: Duration = Duration::from_secs(3);

/// In seconds from the fault's end.
#[derive(Clone, Copy)]
pub struct Recovery {
    /// Every hub partition has handled an event.
    pub resumed: f64,
    /// Every one has handled an event that was sent after the fault.
    pub caught_up: f64,
}

/// Waits for the flow. If that is slow, it prints what was seen meanwhile, and the logs from the fault's `start`.
pub fn wait(stage: &Stage, record: &mut Record, fault: Fault, start: Instant) -> Recovery {
    let (cured, mut seen) = (Instant::now(), Vec::new());
    let mut looked = cured;
    let still = || {
        let still = record.still_since(stage, cured);
        if !still.is_empty() && looked.elapsed() > BETWEEN_LOOKS {
            seen.push(format!("at {:.0?}, hub partitions {still:?} are behind{}", cured.elapsed(), picture(stage)));
            looked = Instant::now();
        }
        still
    };
    until(&format!("flow after {fault:?}"), still, Vec::is_empty);
    let recovery =
        Recovery { resumed: record.resumed_after(cured).as_secs_f64(), caught_up: cured.elapsed().as_secs_f64() };
    if cured.elapsed() > SLOW {
        seen.push(format!("the fault ended at {}", jiff::Timestamp::now() - cured.elapsed()));
        let since = format!("--since={}s", start.elapsed().as_secs() + 1);
        let logs = [
            "logs",
            "-l",
            "penstock.dev/package=shop",
            "-c",
            "penstock",
            "--prefix",
            "--ignore-errors",
            "--tail=60",
            &since,
        ];
        seen.push(kubectl(&stage.site.namespace, &logs, "").unwrap_or_else(|error| error));
        let logs =
            ["logs", "-l", "app.kubernetes.io/name=penstock", "--prefix", "--ignore-errors", "--tail=30", &since];
        seen.push(kubectl("penstock", &logs, "").unwrap_or_else(|error| error));
        seen.iter().flat_map(|part| part.lines()).for_each(|line| println!("     | {line}"));
    }
    recovery
}

/// A line for the first service, its circuit, and each of its pods.
fn picture(stage: &Stage) -> String {
    let all = kubectl(&stage.site.namespace, &["get", "psvc,circuits,pods", "-o", "json"], "").unwrap_or_default();
    let all: Value = serde_json::from_str(&all).unwrap_or_default();
    let line = |object: &Value| {
        let state = match text(&object["kind"]).as_str() {
            "Pod" => pod(object),
            "Circuit" => text(&object["status"]["state"]),
            _ => ["reason", "message"].map(|field| text(&condition(object, "Ready")[field])).join(": "),
        };
        format!("\n  {} {}: {state}", text(&object["kind"]), name(object))
    };
    items(&all["items"]).iter().filter(|object| !name(object).starts_with("ledger")).map(line).collect()
}

fn pod(pod: &Value) -> String {
    let node = pod["spec"]["nodeName"].as_str().unwrap_or("no node");
    format!("on {node}; {}", containers(pod).map(container).collect::<Vec<_>>().join(", "))
}

fn container(status: &Value) -> String {
    let (state, details) = status["state"].as_object().and_then(|state| state.iter().next()).unwrap();
    format!("{} {state} {} ({} restarts)", text(&status["name"]), text(&details["reason"]), status["restartCount"])
}

pub fn print_table(recoveries: &BTreeMap<Fault, Vec<Recovery>>) {
    println!("{:20}{:>6}{:>24}{:>24}", "fault", "times", "resumed: median, worst", "caught up");
    for (fault, all) in recoveries {
        let figures = |of: fn(&Recovery) -> f64| {
            format!("{:.1}, {:.1}", median(all.iter().map(of)), all.iter().map(of).fold(0.0, f64::max))
        };
        let [resumed, caught_up] = [figures(|it| it.resumed), figures(|it| it.caught_up)];
        println!("{:20}{:6}{resumed:>24}{caught_up:>24}", format!("{fault:?}"), all.len());
    }
}
