//! Gives a finished file what its readers need to name its addresses, on any machine and any day.
//!
//! It is all worked out from the file itself, after its last record, so draining does none of it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use probeline_analysis::state::{VDSO_PATH, path_of};
use probeline_format::kind::{self, misc};
use probeline_format::write::{BuildId, Features, SyntheticRecords};
use probeline_format::{
    Damage, Identity, Inode, Metadata, Mmap, Names, RawRecording, Record, Sample, SideBand, context,
};
use probeline_symbols::{build_id, jit};
use probeline_sys::mapped_file::MappedFile;
use rustc_hash::FxHashSet;

use super::build_ids::BuildIds;
use super::kernel_addresses::KernelAddresses;
use crate::host::build_id_cache::BuildIdCache;
use crate::host::{kernel, mapped, trust};
use crate::messages::{verbose, warn};

/// How much of the file is in our memory at a time.
const WINDOW: usize = 1 << 20;
/// Linkers put the build id near the start.
const NOTES_WITHIN: u64 = 256 << 10;
const PAGE_BITS: u32 = 12;
/// How many of the processes that mapped a file are asked for it: the first, and the latest.
const MAX_USERS: usize = 4;

pub struct Ending {
    /// These must be the file's last records: a reader looks for them there.
    pub records: Vec<u8>,
    /// For each event, up to the last that has any.
    pub samples: Vec<u64>,
}

/// `file` is all that has been written, up to its last record. Build ids are added to `features`.
pub fn complete(file: &MappedFile, features: &mut Features, build_ids: BuildIds) -> Result<Ending> {
    let ended = SystemTime::now();
    let mut recording = RawRecording::unfinished(file)?;
    let mut survey = Survey::default();
    let (mut fault, mut released) = (None, 0);
    let walked = recording.for_each(|metadata, record, offset| {
        if offset as usize >= released + WINDOW {
            file.release(released..released + WINDOW);
            released += WINDOW;
        }
        if let Err(damage) = survey.take(metadata, record) {
            fault.get_or_insert(damage.at(offset));
        }
        Ok(())
    });
    // The rest of the file is still worth finishing.
    fault
        .or(walked.err())
        .inspect(|fault| warn(format_args!("some names may be missing: {fault}")));

    let mut names = Names { kernel_symbols: survey.kernel.symbols(), ..Names::default() };
    if build_ids >= BuildIds::Identified {
        let identities = survey.identify(ended, build_ids);
        names.files = list(identities, features);
    }
    // Its build id is not listed, since perf would then look for it only in its cache.
    names.vdso = survey.vdso().map(Arc::new);
    let mut records = SyntheticRecords::new(&recording.metadata.events[0].attr);
    if names != Names::default() {
        records.names(&names)?;
    }
    Ok(Ending { records: records.as_bytes().to_vec(), samples: survey.samples })
}

/// What the records refer to.
#[derive(Default)]
struct Survey {
    samples: Vec<u64>,
    /// The earliest and latest times of records.
    times: Option<(u64, u64)>,
    kernel: KernelAddresses,
    /// In any process. Address randomisation keeps processes apart well enough.
    user_pages: FxHashSet<u64>,
    /// Copied stacks are not unwound here, so they may lead into any file.
    has_copied_stacks: bool,
    files: BTreeMap<(Vec<u8>, Inode), Uses>,
    vdso_places: BTreeSet<(u64, u64)>,
}

/// The mappings of one file.
#[derive(Default)]
struct Uses {
    /// The time of the first, or 0 if it was there before the recording.
    since: u64,
    users: Vec<(u32, Range<u64>)>,
    places: BTreeSet<(u64, u64)>,
}

impl Survey {
    #[inline]
    fn take(&mut self, metadata: &Metadata, record: Record<'_>) -> Result<(), Damage> {
        if !record.is_from_kernel() {
            return Ok(());
        }
        let event = metadata.events.index_of(record)?;
        let attr = &metadata.events[event].attr;
        let time = record.time(attr).unwrap_or(0);
        if time != 0 {
            let (first, last) = self.times.unwrap_or((time, time));
            self.times = Some((first.min(time), last.max(time)));
        }
        if record.kind == kind::SAMPLE {
            self.samples.resize(self.samples.len().max(event + 1), 0);
            self.samples[event] += 1;
            self.take_sample(&Sample::parse(record, attr)?);
            return Ok(());
        }
        match SideBand::parse(record)? {
            SideBand::Mmap(mmap) if mmap.kernel => self.kernel.is_mapped = true,
            SideBand::Mmap(mmap) if mmap.executable => self.take_mapping(&mmap, time),
            SideBand::Ksymbol { address, len, .. } => {
                self.kernel.generated.insert((address, address.saturating_add(len.into())));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn take_sample(&mut self, sample: &Sample<'_>) {
        self.has_copied_stacks |= !sample.user_stack.is_empty();
        let chain = sample.callchain.iter().map(|word| word.get()).filter(|&it| it < context::MAX);
        let branches = sample.branches.iter().flat_map(|[from, to, _]| [from.get(), to.get()]);
        let is_own = matches!(sample.cpumode, misc::KERNEL | misc::USER);
        for address in is_own.then_some(sample.ip).into_iter().chain(chain).chain(branches) {
            match address.cast_signed() < 0 {
                true => self.kernel.code.insert(address),
                false => self.user_pages.insert(address >> PAGE_BITS),
            };
        }
        // A print format can ask for the name of any pointer in the payload.
        let words = sample.raw.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        words.chain([sample.addr]).for_each(|word| self.kernel.take_pointer(word));
    }

    fn take_mapping(&mut self, mmap: &Mmap<'_>, time: u64) {
        let place = (mmap.start, mmap.start.saturating_add(mmap.len));
        if mmap.path == VDSO_PATH {
            self.vdso_places.insert(place);
        } else if let Some(inode) = mmap.inode.filter(|inode| inode.number != 0)
            && mmap.path.starts_with(b"/")
            && !jit::is_dump_path(mmap.path)
        {
            let uses = self.files.entry((mmap.path.to_vec(), inode));
            let uses = uses.or_insert_with(|| Uses { since: time, ..Uses::default() });
            uses.since = uses.since.min(time);
            uses.places.insert(place);
            if uses.users.len() == MAX_USERS {
                uses.users.remove(1);
            }
            uses.users.push((mmap.pid.cast_unsigned(), place.0..place.1));
        }
    }

    /// A test of whether any sample lies in any of some mappings.
    fn sampled(&self) -> impl Fn(&BTreeSet<(u64, u64)>) -> bool {
        let pages: BTreeSet<u64> = self.user_pages.iter().copied().collect();
        move |places| {
            let holds_page = |&(start, end): &(u64, u64)| {
                pages.range(start >> PAGE_BITS..).next().is_some_and(|&it| it < end >> PAGE_BITS)
            };
            self.has_copied_stacks && !places.is_empty() || places.iter().any(holds_page)
        }
    }

    fn vdso(&self) -> Option<Vec<u8>> {
        self.sampled()(&self.vdso_places).then(kernel::vdso)?.ok()
    }

    fn identify(
        &self,
        ended: SystemTime,
        build_ids: BuildIds,
    ) -> BTreeMap<(Vec<u8>, Inode), Identity> {
        let keeps = build_ids == BuildIds::Kept && !self.samples.is_empty();
        let cache = keeps.then(BuildIdCache::configured).flatten();
        let is_sampled = self.sampled();
        let identify = |(path, inode): &(Vec<u8>, Inode), uses: &Uses| {
            let path = path_of(path);
            let found = mapped::find(path, inode.number, &uses.users)?;
            // A file can be overwritten, and a new one can be given an old one's number.
            let (first, last) = self.times.unwrap_or_default();
            let mapped_by = ended - Duration::from_nanos(last - uses.since.max(first));
            let status = found.file.metadata().ok()?;
            let modified = status.modified().ok()?;
            // Whoever can shorten a file can make reading its mapping kill us.
            let mut start = Vec::new();
            let contents = match trust::is_safe_from_others(&status) {
                true => &found.contents[..],
                false => (&found.file)
                    .take(NOTES_WITHIN)
                    .read_to_end(&mut start)
                    .map(|_| &start[..])
                    .ok()?,
            };
            let id = build_id::of_elf(contents);
            if (mapped_by..ended).contains(&modified) && contents.starts_with(b"\x7fELF") {
                return None;
            }
            let Some(id) = id else { return Some(Identity::Plain) };
            if let Some(cache) = cache.as_ref().filter(|_| is_sampled(&uses.places))
                && let Err(error) = cache.keep(&found.file, path, id, !found.is_at_path)
            {
                let text =
                    format!("cannot keep {} in {}: {error}", path.display(), cache.0.display());
                if found.is_at_path { verbose(text) } else { warn(text) }
            }
            Some(Identity::BuildId(id.to_vec()))
        };
        let files = self.files.iter();
        files
            .map(|(key, uses)| (key.clone(), identify(key, uses).unwrap_or(Identity::Gone)))
            .collect()
    }
}

/// Lists the build ids by path, and returns the files for which that does not say enough.
fn list(
    mut files: BTreeMap<(Vec<u8>, Inode), Identity>,
    features: &mut Features,
) -> BTreeMap<(Vec<u8>, Inode), Identity> {
    let mut by_path = BTreeMap::<Vec<u8>, BTreeSet<Identity>>::new();
    for ((path, _), identity) in &files {
        by_path.entry(path.clone()).or_default().insert(identity.clone());
    }
    for (path, identities) in &by_path {
        for identity in identities {
            if let Identity::BuildId(id) = identity {
                features.add_build_id(&user_build_id(path, id));
            }
        }
    }
    files.retain(|(path, _), identity| *identity == Identity::Gone || by_path[path].len() > 1);
    files
}

fn user_build_id(path: &[u8], id: &[u8]) -> BuildId {
    BuildId { path: path.to_vec(), id: id.to_vec(), is_kernel: false }
}
