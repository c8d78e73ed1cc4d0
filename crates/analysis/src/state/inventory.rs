//! The files that a recording refers to, with their build ids.

use std::collections::BTreeSet;

use probeline_perf_data::kind::misc;
use probeline_perf_data::{
    Corruption, Entry, Error, Identity, Metadata, Reader, Sample, SideBand, kind,
};
use rustc_hash::FxHashSet;

use super::State;

/// Paths and build ids, in order of path.
pub type Inventory = BTreeSet<(Vec<u8>, Option<Vec<u8>>)>;

/// The files that the recording lists.
pub fn listed(metadata: &Metadata) -> Inventory {
    let by_path = metadata.build_ids.iter();
    let by_inode = metadata.attachments.names.files.iter().filter_map(|((path, _), it)| match it {
        Identity::BuildId(id) => Some((path, id)),
        Identity::Plain | Identity::Gone => None,
    });
    let observed = metadata.attachments.names.observations.iter().flat_map(|it| &it.files);
    let observed = observed
        .flat_map(|((path, _), versions)| versions.iter().map(move |it| (path, &it.build_id)));
    by_path
        .chain(by_inode)
        .chain(observed)
        .map(|(path, id)| (path.clone(), Some(id.clone())))
        .collect()
}

/// The files that samples fall in, and any fault that ended the reading.
pub fn sampled(reader: &mut Reader<'_>) -> (Inventory, Option<Error>) {
    let (mut files, mut damage) = (SampledFiles::default(), None);
    let fault = loop {
        let batch = match reader.next_batch() {
            Ok(Some(batch)) => batch,
            end => break end.err(),
        };
        for entry in batch.entries() {
            let taken = files.take(entry, batch.metadata);
            damage = damage.or(taken.err().map(|damage| damage.at(entry.offset)));
        }
    };
    (files.found, fault.or(damage))
}

#[derive(Default)]
struct SampledFiles {
    state: State,
    /// The addresses of the paths that were found. The state never frees a path, so an address
    /// identifies one.
    seen: FxHashSet<usize>,
    found: Inventory,
}

impl SampledFiles {
    fn take(&mut self, entry: Entry<'_>, metadata: &Metadata) -> Result<(), Corruption> {
        if entry.record.kind != kind::SAMPLE {
            let time = entry.record.time(&metadata.events[entry.event].attr).unwrap_or(0);
            self.state.apply(&SideBand::parse(entry.record)?, time, metadata);
            return Ok(());
        }
        let sample = Sample::parse(entry.record, &metadata.events[entry.event].attr)?;
        while let Some(change) = self.state.kernel.next_module_change(sample.origin.time, metadata)
        {
            self.state.kernel.change_module(change);
        }
        let space = self.state.tasks.view(sample.origin.pid, sample.origin.tid).space;
        let file = match sample.cpumode {
            misc::KERNEL => self.state.kernel.file_at(sample.ip, metadata),
            misc::USER => (space.as_ref().and_then(|space| space.mappings.find(sample.ip)))
                .map(|(object, _)| object.file(metadata)),
            _ => None,
        };
        if let Some((path, id)) = file.filter(|(path, _)| self.seen.insert(path.as_ptr().addr())) {
            self.found.insert((path.to_vec(), id.map(<[u8]>::to_vec)));
        }
        Ok(())
    }
}
