//! Reading and writing the formats of [`crate::rules::stored`] in any store.

pub mod checkpoint;
pub mod dead_letter;
pub mod origin;
