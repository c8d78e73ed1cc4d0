//! C types, and values of them.
//!
//! The [`Type`]s of a program's output are stored in a recording as a [`Payload`], and those of its
//! maps in a [`SavedMap`]. Bytes of a type are read as a [`Value`] and printed by a [`Printer`].
//! Nothing here makes a system call.

mod field_ref;
mod int_type;
mod kernel_types;
mod printer;
mod saved;
pub mod text;
mod types;
mod value;
mod variants;
mod wire;

pub use field_ref::{FieldRef, PathError, little_endian};
pub use int_type::IntType;
pub use kernel_types::KernelTypes;
pub use printer::Printer;
pub use saved::{MapKind, NotAHistogram, SavedMap, Style, write_bars};
pub use types::{Budget, Field, MAX_PARTS, Shape, Type, from_btf};
pub use value::{Elements, Fields, Value};
pub use variants::{MAX_VARIANTS, Payload, PayloadPrinter, Variant, padded};
pub use wire::{Malformed, can_be_stored};
