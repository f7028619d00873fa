//! Checkpoints in a store.

mod read;
mod skipping;
mod snapshots;
#[cfg(test)]
mod tests;
mod writer;

pub use read::{find, find_all, get, list};
pub use skipping::{nothing_to_skip, skip_until_success};
pub use snapshots::read_state;
pub use writer::CheckpointWriter;
