//! Turning a body or a blob into records, as a stream. `docs/decode.md` states the rules for users.

mod avro;
mod capture;
mod csv;
mod datum;
mod documents;
mod events;
mod lines;
mod record;
mod records;
mod source;
#[cfg(test)]
mod tests;
mod text;

pub use events::events_of;
pub use record::{Record, Stop};
pub use records::{Bookmark, Records};
