//! Everything that writes a recording or its counts as text, or in another tool's format.
//!
//! [`script`], [`trace`], [`json`], [`ctf`], [`perfetto`] and [`mod@parquet`] turn each sample into
//! bytes as a walk passes it. [`report`], [`annotate`], [`diff`], [`flame`], [`pprof`] and
//! [`firefox`] are written from profiles. [`evlist`] and [`header`] describe a recording, [`explain`]
//! says why calls were slow, and [`stat`] and [`totals`] lay out counts. Nothing here makes a
//! system call.

pub mod annotate;
pub mod ctf;
pub mod diff;
pub mod evlist;
pub mod explain;
pub mod firefox;
pub mod flame;
pub mod header;
pub mod json;
pub mod parquet;
pub mod perfetto;
pub mod pprof;
pub mod report;
pub mod script;
mod stack_cache;
pub mod stat;
mod text;
mod thread;
pub mod totals;
pub mod trace;

use probeline_analysis::escaped;
use probeline_perf_data::Metadata;
use rustc_hash::FxBuildHasher;

type IndexSet<T> = indexmap::IndexSet<T, FxBuildHasher>;
type IndexMap<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;

/// Unions of arrays can repeat a few bytes any number of times. A sample whose fields take more
/// than this is written with its raw data in their place.
const MAX_FIELDS_SIZE: usize = 1 << 20;

/// The distinct items in order, and the position in that order of each of the given items.
fn rank<'a, T: Ord>(items: impl IntoIterator<Item = &'a T> + Copy) -> (Vec<&'a T>, Vec<u32>) {
    let mut sorted = Vec::from_iter(items);
    sorted.sort_unstable();
    sorted.dedup();
    let ranks = items.into_iter().map(|item| sorted.partition_point(|&it| it < item) as u32);
    let ranks = ranks.collect();
    (sorted, ranks)
}

/// The command that made the recording, escaped. Empty if it does not say.
fn command_line(metadata: &Metadata) -> String {
    escaped(metadata.header.command_line.join(&b' '))
}
