//! Flame graphs, and recordings in other tools' formats.
//!
//! [`json`] and [`ctf`] turn each sample into bytes as a walk passes it. [`flame`], [`pprof`] and
//! [`firefox`] are written at the end, from the profile that [`stacks`] gathers.

pub mod ctf;
pub mod fields;
pub mod firefox;
pub mod flame;
pub mod json;
pub mod pprof;
pub mod stacks;

use probeline_analysis::escaped;
use probeline_format::Metadata;
use rustc_hash::FxBuildHasher;

type IndexSet<T> = indexmap::IndexSet<T, FxBuildHasher>;
type IndexMap<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;

/// Unions of arrays can repeat a few bytes any number of times. A sample whose fields take more
/// than this is written with its raw data in their place.
const MAX_FIELDS_SIZE: usize = 1 << 20;

/// The command that made the recording, escaped. Empty if it does not say.
fn command_line(metadata: &Metadata) -> String {
    escaped(metadata.header.command_line.join(&b' '))
}
