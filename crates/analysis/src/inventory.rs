//! The files that a recording refers to, with their build ids.

use std::collections::BTreeSet;

use probeline_perf_data::{Identity, Metadata};
use rustc_hash::FxHashSet;

use crate::walk::{Consumer, ResolvedSample, Walk};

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

/// The consumer that collects the files that samples fall in.
pub struct SampledFiles;

/// The files that one core has seen.
#[derive(Default)]
pub struct Worker {
    /// The addresses of their paths. No path is freed during this walk, so an address identifies one.
    seen: FxHashSet<usize>,
    files: Inventory,
}

impl Consumer for SampledFiles {
    type Worker = Worker;
    type Chunk = ();

    fn sample(&self, worker: &mut Worker, (): &mut (), sample: &ResolvedSample<'_>) {
        if let Some(file) = sample.resolver.file_at(sample.cpumode, sample.ip)
            && worker.seen.insert(file.path.as_ptr().addr())
        {
            worker.files.insert((file.path.to_vec(), file.build_id.map(<[u8]>::to_vec)));
        }
    }

    fn splits_groups(&self) -> bool {
        false
    }
}

/// The files that the samples of a finished walk fell in.
pub fn sampled(walk: &mut Walk<'_, SampledFiles>) -> Inventory {
    walk.take_workers().into_iter().flat_map(|worker| worker.files).collect()
}
