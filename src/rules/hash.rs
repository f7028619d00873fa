//! The hash that checkpoints store, which must therefore never change.

use std::hash::Hasher;

/// 64-bit FNV-1a.
pub fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
