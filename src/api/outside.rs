//! Times, text and errors from outside, made fit for a status.

use jiff::Timestamp;

pub fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Outside text made fit for a status, a log line or a terminal: one line of bounded length.
pub fn one_line(text: &str) -> String {
    const LIMIT: usize = 300;
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut line = words.collect::<Vec<_>>().join(" ");
    if line.len() > LIMIT {
        line.truncate(line.floor_char_boundary(LIMIT));
        line.push_str("...");
    }
    line
}

/// The innermost cause, which says what happened and, unlike the outer ones, not to which URL.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    one_line(&error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_becomes_one_short_line() {
        assert_eq!(one_line(" db\r\n\x1b[31mdown\0 "), "db [31mdown");
        assert_eq!(one_line(&format!("x{}", "é".repeat(400))).len(), 302);
    }
}
