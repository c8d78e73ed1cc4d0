//! The machine's CPUs.

use std::path::Path;

use anyhow::{Context, Result};
use probeline_syntax::number;

/// The CPUs that are running, in order.
pub fn online() -> Result<Vec<u32>> {
    read_list(Path::new("/sys/devices/system/cpu/online"))
}

/// One more than the highest number that a CPU can ever have here.
pub fn possible() -> Result<u32> {
    Ok(read_list(Path::new("/sys/devices/system/cpu/possible"))?.last().map_or(1, |last| last + 1))
}

pub(super) fn read_list(path: &Path) -> Result<Vec<u32>> {
    let ranges = number::ranges(&super::read_line(path)?);
    Ok(ranges
        .with_context(|| format!("{} lists no CPUs", path.display()))?
        .into_iter()
        .flatten()
        .collect())
}
