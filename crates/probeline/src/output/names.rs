//! Gives a finished file what its readers need to name its addresses, on any machine and any day.
//!
//! It is all worked out from the file itself, after its last record, so draining does none of it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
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
use probeline_symbols::{KernelTable, build_id, jit, kallsyms};
use probeline_sys::mapped_file::MappedFile;
use rustc_hash::FxHashSet;

use crate::host::build_id_cache::BuildIdCache;
use crate::host::kernel_image::KernelImage;
use crate::host::{kernel, mapped};
use crate::messages::{verbose, warn};

/// How far past its code the kernel's data can reach.
const DATA_REACH: u64 = 256 << 20;
/// How much of the file is in our memory at a time.
const WINDOW: usize = 1 << 20;
const PAGE_BITS: u32 = 12;
/// How many of the processes that mapped a file are asked for it: the first, and the latest.
const MAX_USERS: usize = 4;

#[derive(clap::Args)]
pub struct ProgramArgs {
    /// Leave out the build ids of user programs; the default when files are switched
    #[arg(short = 'B', long)]
    no_buildid: bool,

    /// Keep no sampled program in the build-id cache, ~/.debug
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,

    /// List the build id of every mapped program, even when files are switched
    #[arg(long, visible_alias = "no-no-buildid", overrides_with = "no_buildid")]
    buildid_all: bool,

    /// Also keep the sampled programs in the cache, even when files are switched
    #[arg(long, overrides_with = "no_buildid_cache", conflicts_with = "no_buildid")]
    no_no_buildid_cache: bool,

    /// Have the kernel put a build id in the record of each new mapping
    #[arg(long)]
    pub buildid_mmap: bool,
}

impl ProgramArgs {
    pub fn choice(&self, switches_files: bool) -> Programs {
        match self {
            Self { no_buildid: true, .. } => Programs::Ignored,
            Self { no_no_buildid_cache: true, .. } => Programs::Kept,
            Self { buildid_all: false, .. } if switches_files => Programs::Ignored,
            _ if switches_files || self.no_buildid_cache => Programs::Identified,
            _ => Programs::Kept,
        }
    }
}

/// What is done about programs and libraries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Programs {
    Ignored,
    /// Their build ids are listed.
    Identified,
    /// And those that were sampled are kept in the build-id cache.
    Kept,
}

pub struct Ending {
    /// These must be the file's last records: a reader looks for them there.
    pub records: Vec<u8>,
    /// For each event, up to the last that has any.
    pub samples: Vec<u64>,
}

/// `file` is all that has been written, up to its last record. Build ids are added to `features`.
pub fn complete(file: &MappedFile, features: &mut Features, programs: Programs) -> Result<Ending> {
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
    if programs >= Programs::Identified {
        let identities = survey.identify(ended, programs);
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
        programs: Programs,
    ) -> BTreeMap<(Vec<u8>, Inode), Identity> {
        let keeps = programs == Programs::Kept && !self.samples.is_empty();
        let cache = keeps.then(BuildIdCache::configured).flatten();
        let is_sampled = self.sampled();
        let identify = |(path, inode): &(Vec<u8>, Inode), uses: &Uses| {
            let path = path_of(path);
            let found = mapped::find(path, inode.number, &uses.users)?;
            // A file can be overwritten, and a new one can be given an old one's number.
            let (first, last) = self.times.unwrap_or_default();
            let mapped_by = ended - Duration::from_nanos(last - uses.since.max(first));
            let modified = found.file.metadata().and_then(|status| status.modified()).ok()?;
            let id = build_id::of_elf(&found.contents);
            if (mapped_by..ended).contains(&modified) && found.contents.starts_with(b"\x7fELF") {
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

/// The kernel addresses in the records.
#[derive(Default)]
struct KernelAddresses {
    /// Whether the recording says where the kernel lies.
    is_mapped: bool,
    /// From the lowest of the kernel and its modules to past the highest.
    span: OnceCell<Range<u64>>,
    /// Code that the records themselves name.
    generated: BTreeSet<(u64, u64)>,
    code: FxHashSet<u64>,
    /// Values that may be addresses of code or data.
    pointers: FxHashSet<u64>,
}

impl KernelAddresses {
    #[inline]
    fn take_pointer(&mut self, word: u64) {
        let span = || {
            let modules = kernel::modules().into_iter().map(|(_, range)| range);
            let parts = modules.chain(KernelImage::get().map(|image| image.code.clone()));
            let whole = parts.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            whole.map_or(0..0, |whole| whole.start..whole.end.saturating_add(DATA_REACH))
        };
        if word.cast_signed() < 0 && self.span.get_or_init(span).contains(&word) {
            self.pointers.insert(word);
        }
    }

    /// The encoded table of the symbols that hold any of them.
    fn symbols(&self) -> Option<Arc<Vec<u8>>> {
        if !self.is_mapped || self.code.is_empty() && self.pointers.is_empty() {
            return None;
        }
        let image = KernelImage::get()?;
        let (mut symbols, mut outside) = (Vec::new(), Vec::new());
        for &address in self.code.union(&self.pointers) {
            match image.lookup(address) {
                Some(symbol) => symbols.push(symbol),
                None if self.is_generated(address) => {}
                None => outside.push(address),
            }
        }
        // Only the whole list, which is slow to read, has the symbols of modules.
        let modules = if outside.is_empty() { Vec::new() } else { kernel::modules() };
        let needs_list = outside.iter().any(|address| {
            self.code.contains(address) || modules.iter().any(|(_, range)| range.contains(address))
        });
        let whole = needs_list.then(|| kallsyms::parse(&kernel::symbols())).flatten();
        symbols.extend(outside.iter().filter_map(|&address| whole.as_ref()?.lookup(address)));
        symbols.sort_by_key(|symbol| symbol.addresses.start);
        symbols.dedup();
        Some(Arc::new(KernelTable::new(symbols, []).as_bytes().to_vec()))
    }

    fn is_generated(&self, address: u64) -> bool {
        let before = self.generated.range(..=(address, u64::MAX)).next_back();
        before.is_some_and(|&(_, end)| address < end)
    }
}
