//! Holds the manual to what its source does not show: that its tables render, and its links lead somewhere.

use std::path::{Path, PathBuf};

fn pages() -> Vec<PathBuf> {
    let files = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| is_page(path)).chain(["README.md".into()]).collect()
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "md")
}

/// The page without its blocks of code.
fn prose(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The names that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&it| it.is_alphanumeric() || it == '-' || it == '_').collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_row_is_in_a_table_with_a_head() {
    for page in pages() {
        let prose = prose(&page);
        let lines: Vec<_> = prose.lines().collect();
        for rows in lines.split(|line| !line.starts_with('|')).filter(|rows| !rows.is_empty()) {
            let has_head = rows.get(1).is_some_and(|row| row.starts_with("|---"));
            assert!(has_head, "{}: this row would show as text: {}", page.display(), rows[0]);
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut checked = 0;
    for page in pages() {
        let prose = prose(&page);
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor));
            assert!(is_there, "{}: {link} leads nowhere", page.display());
            checked += 1;
        }
    }
    assert!(checked > 100, "{checked}");
}
