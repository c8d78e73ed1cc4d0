//! The machine's CPUs.

use std::path::Path;

use anyhow::{Context, Result};
use probeline_syntax::number;
use rustix::thread::{CpuSet, MembarrierCommand, membarrier, sched_getaffinity, sched_setaffinity};

/// The CPUs that are running, in order.
pub fn online() -> Result<Vec<u32>> {
    read_list(Path::new("/sys/devices/system/cpu/online"))
}

/// How many CPUs are running, or 1 if that cannot be told.
pub fn online_count() -> usize {
    online().map_or(1, |online| online.len().max(1))
}

/// The CPUs that the machine has, but that are not running.
pub fn offline() -> Result<Vec<u32>> {
    let online = online()?;
    let mut present = read_list(Path::new("/sys/devices/system/cpu/present"))?;
    present.retain(|cpu| !online.contains(cpu));
    Ok(present)
}

/// One more than the highest number that a CPU can ever have here.
pub fn possible() -> Result<u32> {
    Ok(read_list(Path::new("/sys/devices/system/cpu/possible"))?.last().map_or(1, |last| last + 1))
}

/// Returns once every write to a ring, and every BPF program, that is under way has ended.
pub fn wait_for_writers() {
    if membarrier(MembarrierCommand::Global).is_ok() {
        return;
    }
    // Tickless kernels refuse that. There, a CPU that runs us has finished what it was writing.
    let Ok(allowed) = sched_getaffinity(None) else { return };
    for cpu in
        online().into_iter().flatten().map(|cpu| cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU)
    {
        let mut only = CpuSet::new();
        only.set(cpu);
        let _ = sched_setaffinity(None, &only);
    }
    let _ = sched_setaffinity(None, &allowed);
}

pub(super) fn read_list(path: &Path) -> Result<Vec<u32>> {
    let ranges = number::ranges(&super::read_line(path)?);
    Ok(ranges
        .with_context(|| format!("{} lists no CPUs", path.display()))?
        .into_iter()
        .flatten()
        .collect())
}
