//! The `pid` key: one row for a thread, under the last name that it was sampled with.

use probeline_analysis::walk::ResolvedSample;
use rustc_hash::FxHashMap;

use super::cells::Cell;

/// By thread id, the time of the latest sample and the name then.
#[derive(Default)]
pub(super) struct LastNames(FxHashMap<i32, (u64, String)>);

impl LastNames {
    #[inline]
    pub fn note(&mut self, sample: &ResolvedSample<'_>) {
        let origin = &sample.origin;
        let (time, name) = self.0.entry(origin.tid).or_default();
        if origin.time >= *time {
            *time = origin.time;
            name.replace_range(.., &sample.shown_thread_name());
        }
    }

    /// Gives its text to a cell whose number is a thread id.
    pub fn label<'a>(cores: impl Iterator<Item = &'a Self>, cell: &mut Cell) {
        let tid = cell.number as i32;
        if let Some((_, name)) = cores.filter_map(|names| names.0.get(&tid)).max() {
            cell.text = format!("{tid:7}:{name}");
        }
    }
}
