//! The recorded machine at one moment: its threads, their mappings and its kernel.

mod address_space;
mod code_file;
mod generated;
mod jit_dump;
mod kernel;
mod kernel_symbols;
mod modules;
mod object;
mod perf_map;
mod tasks;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use probeline_perf_data::{Metadata, Mmap, SideBand, Task};
use probeline_symbols::jit;

pub use self::address_space::AddressSpace;
pub(crate) use self::code_file::CodeFile;
use self::generated::JitFiles;
pub use self::jit_dump::{load_dump, shares_clock};
pub(crate) use self::kernel::Kernel;
use self::object::Objects;
pub(crate) use self::object::{Code, Object, RecordedFile};
pub use self::object::{VDSO_PATH, is_code_in_file, is_generated_code};
pub(crate) use self::tasks::{ProcessMemory, TaskView, Tasks};
use crate::{Host, Process, Warning};

/// The sources that an object's symbols can be loaded from.
#[derive(Clone, Copy)]
pub(crate) struct SymbolSources<'a> {
    pub kernel: &'a Kernel,
    pub metadata: &'a Metadata,
    pub host: &'a dyn Host,
}

/// Everything that the records so far have said about the machine.
#[derive(Default)]
pub(crate) struct State {
    pub tasks: Tasks,
    pub kernel: Kernel,
    objects: Objects,
    jit_files: JitFiles,
}

impl State {
    /// Applies one record. `time` is 0 if the record has none. Records must come in time order.
    pub fn apply(&mut self, record: &SideBand<'_>, time: u64, metadata: &Metadata) {
        match *record {
            SideBand::Mmap(mmap) if mmap.kernel => self.kernel.map(&mmap, metadata),
            SideBand::Mmap(mmap) => self.map(&mmap, time, metadata),
            SideBand::Comm { pid, tid, name, exec } => {
                self.tasks.rename(pid, tid, name);
                if exec {
                    self.tasks.exec(pid, time);
                }
            }
            SideBand::Fork(task) => self.fork(task, time),
            SideBand::Ksymbol { address, len, name, removed, .. } => {
                self.kernel.set_generated(address, len, (!removed).then_some(name));
            }
            SideBand::Exit(task) => self.tasks.exit(task.tid),
            _ => {}
        }
    }

    fn map(&mut self, mmap: &Mmap<'_>, time: u64, metadata: &Metadata) {
        let (object, offset) = self.objects.mapped_by(mmap, time, metadata);
        let started = self.tasks.start_time(mmap.pid);
        let space = self.tasks.space_mut(mmap.pid);
        let process = Process { pid: mmap.pid, address: mmap.start };
        if jit::is_dump_path(mmap.path) {
            self.jit_files.add_dump(&mut space.jit_sources, process, mmap.path);
        } else if object.is_generated() && !space.jit_sources.has_map() {
            self.jit_files.add_map(&mut space.jit_sources, process, started);
        } else if is_code_in_file(mmap) && space.program.is_none() {
            let bias = offset.wrapping_sub(mmap.start);
            space.program = Some(tasks::Program { object: Arc::clone(&object), bias });
        }
        space.mappings.map(mmap.start, mmap.len, offset, object);
    }

    fn fork(&mut self, task: Task, time: u64) {
        let is_new_process = self.tasks.fork(task, time);
        if is_new_process && self.tasks.has_generated_code(task.pid) {
            self.jit_files.inherit(&mut self.tasks.space_mut(task.pid).jit_sources, task.pid, time);
        }
    }

    /// The object at an address of a process, and the offset in it.
    #[inline]
    pub fn mapped_at<'a>(
        &self,
        space: &'a ProcessMemory,
        address: u64,
        sources: SymbolSources<'_>,
    ) -> Option<(&'a Arc<Object>, u64)> {
        let (object, offset) = space.mappings.find(address)?;
        // To put its code on huge pages, a program moves it to anonymous memory at the same address.
        if object.is_generated()
            && let Some(program) = &space.program
            && let in_program = address.wrapping_add(program.bias)
            && in_program <= u32::MAX.into()
            && let Some(binary) = self.objects.binary(&program.object, sources)
            && binary.is_code_of_program(in_program)
        {
            return Some((&program.object, in_program));
        }
        Some((object, offset))
    }

    /// The file that holds an address of a process, and the offset in it.
    pub fn code_file(
        &self,
        space: &ProcessMemory,
        address: u64,
        sources: SymbolSources<'_>,
    ) -> Option<(CodeFile, u64)> {
        let (object, offset) = self.mapped_at(space, address, sources)?;
        Some((self.objects.code_file(object, sources)?, offset))
    }

    /// What lay at an address of a process at this time.
    #[inline]
    pub fn code<'a>(
        &'a self,
        space: &'a ProcessMemory,
        address: u64,
        time: u64,
        sources: SymbolSources<'_>,
    ) -> Option<Code<'a>> {
        let (mapped, offset) = self.mapped_at(space, address, sources)?;
        let object = &*mapped.name;
        if mapped.is_generated() {
            return Some(self.jit_files.code(&space.jit_sources, object, address, time, sources));
        }
        Some(match self.objects.binary(mapped, sources) {
            Some(binary) => Code::InFile { object, binary, offset },
            None => Code::Unnamed { object },
        })
    }

    /// A number that grows whenever the process's generated code may have changed.
    #[inline]
    pub fn generation(&self, space: &ProcessMemory, time: u64, sources: SymbolSources<'_>) -> u64 {
        if space.jit_sources.is_empty() {
            return 0;
        }
        self.jit_files.generation(&space.jit_sources, time, sources)
    }

    /// While the recording goes on, reads what these processes have added to their JIT files.
    pub fn refresh<'a>(
        &mut self,
        spaces: impl Iterator<Item = &'a ProcessMemory>,
        metadata: &Metadata,
    ) {
        self.jit_files.refresh(spaces.map(|space| &space.jit_sources), metadata);
    }

    /// While the recording goes on, checks whether a file that is mapped again has changed.
    pub fn check_again(&mut self, mmap: &Mmap<'_>) {
        self.objects.forget_if_changed(mmap);
    }

    /// Frees the objects and the JIT files that no process has any more.
    pub fn forget_unused(&mut self) {
        self.objects.forget_unused();
        self.jit_files.keep_only(self.tasks.spaces().map(|space| &space.jit_sources));
    }

    /// Explains why some addresses could not be named. No warning is repeated.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let mut seen = BTreeSet::new();
        let all = self.kernel.warnings().chain(self.objects.warnings());
        all.chain(self.jit_files.warnings()).filter(move |warning| seen.insert(warning.to_string()))
    }
}

/// Converts a recorded path to a [`Path`].
pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Sets a flag that all cores share, without taking its cache line from them each time.
fn set_flag(flag: &AtomicBool) {
    if !flag.load(Ordering::Relaxed) {
        flag.store(true, Ordering::Relaxed);
    }
}
