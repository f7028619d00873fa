//! A long answer, a piece at a time.

use crate::api::CommandStatus;

/// With JSON's escapes, a piece still fits an object in etcd.
pub const PIECE: usize = 512 << 10;

/// `from` is the `next` of the piece before.
pub fn of(text: &str, from: Option<&str>) -> CommandStatus {
    let start = text.floor_char_boundary(from.and_then(|from| from.parse().ok()).unwrap_or(0));
    let end = text.floor_char_boundary(start + PIECE);
    let next = (end < text.len()).then(|| end.to_string());
    CommandStatus { content: text[start..end].to_owned(), next, ..CommandStatus::default() }
}
