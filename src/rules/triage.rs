//! Choosing and grouping dead letters by what a listing says of them.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::api::{LetterGroup, LetterSummary, Selector};

/// Further errors share one group for each cause.
const MAX_GROUPS: usize = 200;
const OTHER_ERRORS: &str = "(other errors)";

/// An error with `#` for each word that has a digit, as ids and times do. The HTTP status stays.
pub fn pattern(error: &str) -> String {
    let status =
        error.strip_prefix("HTTP ").filter(|rest| rest.bytes().take(3).filter(u8::is_ascii_digit).count() == 3);
    let (head, rest) = error.split_at(if status.is_some() { "HTTP 500".len() } else { 0 });
    let is_in_word = |c: char| c.is_alphanumeric() || "-_".contains(c);
    let mask = |piece: &str| match piece.contains(|c: char| c.is_ascii_digit()) {
        true => format!("#{}", piece.trim_start_matches(is_in_word)),
        false => piece.to_owned(),
    };
    head.to_owned() + &rest.split_inclusive(|c| !is_in_word(c)).map(mask).collect::<String>()
}

/// By all but the key, which a listing does not give. A listing's times are cut to the second.
pub fn selects(selector: &Selector, letter: &LetterSummary) -> bool {
    let second = letter.dead_lettered_time.parse().ok().map(Timestamp::as_second);
    let has = |text: &String| {
        let (text, error) = (text.to_lowercase(), &letter.last_error);
        error.to_lowercase().contains(&text) || pattern(error).to_lowercase().contains(&text)
    };
    selector.since.is_none_or(|since| second >= Some(since.as_second()))
        && selector.until.is_none_or(|until| second <= Some(until.as_second()))
        && selector.cause.as_ref().is_none_or(|cause| cause.eq_ignore_ascii_case(&letter.cause))
        && selector.error.as_ref().is_none_or(has)
}

/// By cause and error.
#[derive(Default)]
pub struct Groups(BTreeMap<(String, String), LetterGroup>);

impl Groups {
    pub fn add_letter(&mut self, input: &str, letter: LetterSummary) {
        self.add(LetterGroup {
            error: pattern(&letter.last_error),
            example: format!("{input}/{}/{}", letter.hub_partition, letter.letter),
            cause: letter.cause,
            count: 1,
            first: letter.dead_lettered_time.clone(),
            last: letter.dead_lettered_time,
        });
    }

    pub fn add(&mut self, mut group: LetterGroup) {
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&(group.cause.clone(), group.error.clone())) {
            OTHER_ERRORS.clone_into(&mut group.error);
        }
        let merge = |known: &mut LetterGroup| {
            known.count += group.count;
            known.first = known.first.clone().min(group.first.clone());
            known.last = known.last.clone().max(group.last.clone());
        };
        self.0.entry((group.cause.clone(), group.error.clone())).and_modify(merge).or_insert(group);
    }

    pub fn largest_first(self) -> Vec<LetterGroup> {
        let mut groups: Vec<_> = self.0.into_values().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        groups
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn letter(second: u32, cause: &str, error: &str) -> LetterSummary {
        LetterSummary {
            hub_partition: "0".into(),
            letter: format!("{second}-1"),
            dead_lettered_time: format!("2026-01-01T00:00:{second:02}Z"),
            cause: cause.into(),
            attempts: 1,
            last_error: error.into(),
        }
    }

    #[test]
    fn ids_are_masked_and_the_status_is_not() {
        assert_eq!(pattern("HTTP 404: no user 7f3a-bc (größe 12)."), "HTTP 404: no user # (größe #).");
        assert_eq!(pattern("HTTP 50"), "HTTP #");
        assert_eq!(pattern("HTTP 日本"), "HTTP 日本");
    }

    #[test]
    fn every_part_of_a_selector_must_hold() {
        let letter = letter(30, "Rejected", "HTTP 400: no User 17");
        let holds = |selector| selects(&from_value(selector).unwrap(), &letter);
        assert!(holds(
            json!({"since": "2026-01-01T00:00:30.5Z", "until": "2026-01-01T00:00:30Z", "cause": "rejected"})
        ));
        assert!(holds(json!({"error": "user 17"})) && holds(json!({"error": "HTTP 400: no User #"})));
        for miss in [
            json!({"since": "2026-01-01T00:00:31Z"}),
            json!({"until": "2026-01-01T00:00:29Z"}),
            json!({"cause": "Convicted", "error": "user"}),
            json!({"cause": "Rejected", "error": "user 18"}),
        ] {
            assert!(!holds(miss.clone()), "{miss}");
        }
    }

    #[test]
    fn groups_are_bounded_and_count_every_letter() {
        let mut groups = Groups::default();
        [9, 3, 5].into_iter().for_each(|n| groups.add_letter("in", letter(n, "Rejected", &format!("no user {n}"))));
        (1..1000).for_each(|n| groups.add_letter("in", letter(0, "Convicted", &"x".repeat(n))));
        let groups = groups.largest_first();
        assert_eq!((groups.len(), groups.iter().map(|it| it.count).sum::<u64>()), (MAX_GROUPS + 1, 1002));
        let LetterGroup { error, count, first, last, example, .. } = &groups[1];
        assert_eq!(
            format!("{error} {count} {first} {last} {example}"),
            "no user # 3 2026-01-01T00:00:03Z 2026-01-01T00:00:09Z in/0/9-1"
        );
    }
}
