//! The parts of perf maps and jitdumps that samples need. Such a file goes with its container, and
//! another process of the same id overwrites it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use probeline_analysis::state::path_of;
use probeline_analysis::{JitFile, Process};
use probeline_host::jit_files::JitFileSearch;
use probeline_host::process_root::ProcessRoot;
use probeline_host::tasks;
use probeline_perf_data::{MapExcerpt, MapSize, Mmap, Names};
use probeline_symbols::jit::{JitDump, PerfMap};

/// Addresses are noted by blocks of 256 bytes, which is about the size of a function.
const BLOCK_BITS: u32 = 8;
/// The most that a file carries of them. Readers find the rest in the files themselves.
const MAX_EXCERPTS_SIZE: usize = 64 << 20;
/// An excerpt is stored whole each time, so each byte of it puts the next one off for this long.
const REST_FOR_A_BYTE: Duration = Duration::from_micros(20);
/// Reading the files takes no more than one part in this many of the time.
const REST_FACTOR: u32 = 20;

#[derive(Default)]
pub struct GeneratedNames {
    /// The blocks that samples lie in, in any process. Address randomisation keeps processes apart well
    /// enough, and a mistake only keeps more than is needed.
    blocks: BTreeSet<u64>,
    /// The processes whose code has been sampled, each with an address of that.
    compilers: BTreeMap<i32, u64>,
    /// The users that they ran as. Java writes its map only as it exits.
    users: BTreeMap<i32, Vec<u32>>,
    /// The jitdumps that processes have announced, each with the address that it is mapped at.
    dumps: BTreeMap<(i32, Vec<u8>), u64>,
    /// The latest excerpts.
    names: Names,
    has_new_blocks: bool,
    rests_until: Option<Instant>,
}

impl GeneratedNames {
    /// Notes a sampled address, and the processes whose files may describe it.
    pub fn note(&mut self, address: u64, pids: [i32; 2]) {
        for block in [address, address.saturating_sub(1)].map(|it| it >> BLOCK_BITS) {
            self.has_new_blocks |= self.blocks.insert(block);
        }
        for pid in pids {
            if self.compilers.insert(pid, address).is_none() {
                self.has_new_blocks = true;
                let is_running = ProcessRoot::if_running(Process { pid, address }).is_some();
                let users = is_running.then(|| tasks::users_of(pid.cast_unsigned()));
                self.users.insert(pid, users.into_iter().flatten().collect());
            }
        }
    }

    pub fn note_dump(&mut self, mmap: &Mmap<'_>) {
        self.dumps.insert((mmap.pid, mmap.path.to_vec()), mmap.start);
    }

    /// The processes whose code has been sampled, and that have described none of it.
    pub fn undescribed(&self) -> impl Iterator<Item = i32> {
        let has_dump = |pid| self.names.jit_dumps.keys().any(|(own, _)| *own == pid);
        self.compilers
            .keys()
            .copied()
            .filter(move |pid| !self.names.perf_maps.contains_key(pid) && !has_dump(*pid))
    }

    /// The excerpts that have changed, unless the last ones were made too recently.
    pub fn new_excerpts(&mut self, sizes: &BTreeMap<i32, Vec<MapSize>>) -> Names {
        let start = Instant::now();
        if !self.has_new_blocks || self.rests_until.is_some_and(|end| start < end) {
            return Names::default();
        }
        let (changed, size) = self.refresh(sizes);
        self.rests_until =
            Some(start + (start.elapsed() * REST_FACTOR).max(REST_FOR_A_BYTE * size as u32));
        changed
    }

    /// All excerpts, as the files are now or as they were last seen.
    pub fn all_excerpts(&mut self, sizes: &BTreeMap<i32, Vec<MapSize>>) -> Names {
        self.refresh(sizes);
        self.names.clone()
    }

    /// Returns the excerpts that have changed, and their size.
    fn refresh(&mut self, sizes: &BTreeMap<i32, Vec<MapSize>>) -> (Names, usize) {
        let (mut changed, mut total, mut new) = (Names::default(), 0, 0);
        let mut fits = |size: usize, is_new: bool| {
            total += size;
            new += if is_new { size } else { 0 };
            is_new && total <= MAX_EXCERPTS_SIZE
        };
        for (&pid, &address) in &self.compilers {
            let sizes = sizes.get(&pid).map_or(&[][..], Vec::as_slice);
            if let Ok(excerpt) = self.of_map(Process { pid, address }, sizes)
                // A later file of that name must not replace what was read from the process's own.
                && !(self.names.perf_maps.contains_key(&pid)
                    && excerpt.sizes.iter().any(|it| it.size == u64::MAX))
                && fits(
                    excerpt.text.len() + size_of_val(sizes),
                    self.names.perf_maps.get(&pid) != Some(&excerpt),
                )
            {
                changed.perf_maps.insert(pid, excerpt);
            }
        }
        for (key @ (pid, path), &address) in
            self.dumps.iter().filter(|((pid, _), _)| self.compilers.contains_key(pid))
        {
            if let Some(excerpt) = self.of_dump(Process { pid: *pid, address }, path)
                && fits(excerpt.len(), self.names.jit_dumps.get(key) != Some(&excerpt))
            {
                changed.jit_dumps.insert(key.clone(), excerpt);
            }
        }
        self.names.perf_maps.extend(changed.perf_maps.clone());
        self.names.jit_dumps.extend(changed.jit_dumps.clone());
        self.has_new_blocks = false;
        (changed, new.min(MAX_EXCERPTS_SIZE))
    }

    fn is_sampled(&self, addresses: &Range<u64>) -> bool {
        let first = self.blocks.range(addresses.start >> BLOCK_BITS..).next();
        first.is_some_and(|&block| block << BLOCK_BITS < addresses.end)
    }

    fn search(&self, process: Process) -> JitFileSearch<'_> {
        let users = self.users.get(&process.pid).map_or(&[][..], Vec::as_slice);
        JitFileSearch { users, ..JitFileSearch::of(process) }
    }

    fn of_dump(&self, process: Process, path: &[u8]) -> Option<Vec<u8>> {
        let contents = self.search(process).read(JitFile::Dump(path_of(path)), false).ok()?;
        Some(JitDump::parse(contents.bytes).ok()?.excerpt(|addresses| self.is_sampled(addresses)))
    }

    fn of_map(&self, process: Process, sizes: &[MapSize]) -> io::Result<MapExcerpt> {
        let contents = self.search(process).read(JitFile::Map, false)?;
        let whole = PerfMap::parse(&contents.bytes);
        let excerpt = whole.excerpt(|addresses| self.is_sampled(addresses));
        let sizes = sizes.iter().filter_map(|seen| {
            if whole.checksum_at(seen.size) == Some(seen.checksum) {
                let size = excerpt.size_at(seen.size);
                return Some(MapSize { size, checksum: excerpt.map.checksum_at(size)?, ..*seen });
            }
            // The map was written anew. Unless that was by the same process, no reader may take it for
            // the one of that time, so it gets a size that it never had.
            (!contents.is_process_running).then_some(MapSize { size: u64::MAX, ..*seen })
        });
        let (sizes, text) = (sizes.collect(), excerpt.map.text().to_vec());
        Ok(MapExcerpt { text, modified: contents.modified, sizes })
    }
}
