//! Big-endian integers. C has no such types, so they are recognized by the names of their typedefs.

use crate::btf::{Btf, TypeId};

/// Whether a typedef is the kernel's `__be16`, `__be32` or `__be64`, or is named after one of them,
/// as `rte_be16_t` is.
pub fn is_big_endian_typedef(name: &str) -> bool {
    let last_word = name.trim_end_matches("_t").rsplit('_').next();
    matches!(last_word, Some("be16" | "be32" | "be64"))
}

impl Btf<'_> {
    /// Whether one of a type's typedefs says that it is big-endian.
    pub fn is_big_endian(&self, id: TypeId) -> bool {
        self.typedefs(id).any(is_big_endian_typedef)
    }
}
