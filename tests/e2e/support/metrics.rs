//! Scraping, as Prometheus would.

use std::process::Command;

use super::{
    http,
    process::{Daemon, attempt},
    until,
};

pub fn metrics_url(run: &Daemon) -> String {
    format!("http://{}", run.says("/metrics").split("http://").nth(1).unwrap())
}

/// Waits for all of `lines`, and holds the page to promtool.
#[track_caller]
pub fn scrape_until(url: &str, lines: &[&str]) -> String {
    let page =
        until("the metrics", || http("GET", url, "").unwrap().1, |page| lines.iter().all(|it| page.contains(it)));
    attempt(Command::new("promtool").args(["check", "metrics"]), &page).unwrap();
    page
}
