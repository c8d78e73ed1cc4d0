//! perf stores tracepoint formats only at a clean end. After a kill, the kernel may still have them.

use std::collections::BTreeSet;

use probeline_perf_data::attr::pmu;
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::{KERNEL_PATH, Reader, SideBand};

use crate::kernel_image::KernelImage;
use crate::tracefs::Tracefs;

/// The tracing data that `file` lacks, if it was recorded on the running kernel.
pub fn tracing_data(file: &[u8], parts: &[&[u8]]) -> Option<Vec<u8>> {
    let mut reader = Reader::from_folder(file, parts).ok()?.unordered();
    let attrs = reader.metadata().events.iter().map(|event| event.attr);
    let ids: BTreeSet<_> =
        attrs.filter(|it| it.pmu == pmu::TRACEPOINT).map(|it| it.config).collect();
    if ids.is_empty() {
        return None;
    }
    // Each boot puts the kernel somewhere else, and gives out its own ids.
    let start = reader.next_batch().ok()??.entries().find_map(|entry| {
        match SideBand::parse(entry.record) {
            Ok(SideBand::Mmap(mmap)) if mmap.path.starts_with(KERNEL_PATH) => Some(mmap.pgoff),
            _ => None,
        }
    });
    KernelImage::get().filter(|image| Some(image.code.start) == start)?;
    let tracefs = Tracefs::find().ok()?;
    let found = tracefs.with_ids(&ids);
    let formats: Vec<_> = found.iter().map(|it| (it.system.as_str(), it.text.as_str())).collect();
    let page_size = rustix::param::page_size() as u32;
    Some(tracing_data::encode(page_size, &formats, &tracefs.printk_formats()))
}
