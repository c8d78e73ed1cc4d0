//! What the analysis needs from the machine that it runs on.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use probeline_symbols::{Binary, Bytes, Files, Spelling, build_id};

/// The machine that reads the recording. By default it has no running processes, and its user gave
/// no options.
pub trait Host: Files {
    /// The running kernel.
    fn kernel(&self) -> KernelIdentity;

    /// The running kernel's modules, if they are known.
    fn modules(&self) -> Option<Vec<LoadedModule>> {
        None
    }

    /// Whether the machine has this name, as `uname -n` gives it.
    fn is_named(&self, _name: &[u8]) -> bool {
        true
    }

    /// Whether the recording may still be going on, so that files can grow or change as it is read.
    fn is_live(&self) -> bool {
        false
    }

    /// The text of the symbol list that the user gave with `--kallsyms`. It is trusted whatever
    /// kernel is running.
    fn chosen_kallsyms(&self) -> Option<&str>;

    /// The name and contents of a kernel image that the user wants used.
    fn chosen_vmlinux(&self) -> Option<(&str, &Bytes)> {
        None
    }

    /// Whether the user gave a copy of the recorded machine's files with `--symfs`, which are then
    /// trusted.
    fn has_chosen_files(&self) -> bool {
        false
    }

    /// How the user wants names shown.
    fn spelling(&self) -> Spelling {
        Spelling::default()
    }

    /// The text of the running kernel's symbol list.
    fn running_kallsyms(&self) -> io::Result<String>;

    /// The image of the running kernel's vDSO.
    fn vdso(&self) -> io::Result<Bytes>;

    /// The files that a process sees, if it is still running.
    fn files_of(&self, _process: Process) -> Option<Box<dyn Files + '_>> {
        None
    }

    /// A file in which a process described the code that it generated. Other users can write where
    /// these lie, so one that is not known to be the process's own is `PermissionDenied`.
    fn jit_file(&self, _process: Process, _file: JitFile<'_>) -> io::Result<JitContents> {
        Err(ErrorKind::NotFound.into())
    }

    /// A source file of `program`, unless it may differ from what that was built from. `ran` is a
    /// time at which it had been built, in nanoseconds since 1970.
    fn source_file(
        &self,
        _path: &Path,
        _program: &Binary,
        _ran: Option<u64>,
    ) -> io::Result<Vec<u8>> {
        Err(ErrorKind::NotFound.into())
    }
}

/// A recorded process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// Its id, which another process may have by now.
    pub pid: i32,
    /// An address at which it had code. This tells it apart from a later process with the same id.
    pub address: u64,
}

/// A file in which a JIT compiler describes its code.
#[derive(Clone, Copy, Debug)]
pub enum JitFile<'a> {
    /// `/tmp/perf-PID.map`.
    Map,
    /// A jitdump file, by the path that the process knew.
    Dump(&'a Path),
}

/// The contents of a [`JitFile`], as far as it has been written.
pub struct JitContents {
    /// The bytes that have been written so far.
    pub bytes: Vec<u8>,
    /// When it was last written, in nanoseconds since 1970.
    pub modified: u64,
    /// Whether the recorded process still runs.
    pub is_process_running: bool,
    /// Reads what is appended to the file later.
    pub appended: Appended,
}

/// The end of a file that may grow. By default nothing is ever added.
#[derive(Default)]
pub struct Appended(Option<Box<dyn Read + Send + Sync>>);

impl Appended {
    /// Follows a file from where `reader` is.
    pub fn new(reader: impl Read + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(reader)))
    }

    /// What has been added since the last call, if anything.
    pub(crate) fn read(&mut self) -> Option<Vec<u8>> {
        let mut more = Vec::new();
        // The bytes that were read before an error are still valid.
        let _ = self.0.as_mut()?.read_to_end(&mut more);
        (!more.is_empty()).then_some(more)
    }
}

/// A module in a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedModule {
    /// The module's name, without brackets.
    pub name: String,
    /// The address of its code.
    pub start: u64,
    /// The size of its code and data.
    pub size: u64,
    /// Its GNU build id, which is empty if it has none.
    pub build_id: Vec<u8>,
}

impl LoadedModule {
    /// The name of the marker by which a symbol table says that it includes this module's symbols.
    pub fn mark(&self) -> String {
        format!("{} {}", self.name, build_id::to_hex(&self.build_id))
    }
}

/// What tells one kernel from another.
#[derive(Clone, Debug, Default)]
pub struct KernelIdentity {
    /// Its GNU build id.
    pub build_id: Option<Vec<u8>>,
    /// Its release, as `uname -r` gives it.
    pub release: Option<Vec<u8>>,
}

impl KernelIdentity {
    /// Whether this recorded kernel is known to be the `running` one.
    pub(crate) fn is(&self, running: &Self) -> bool {
        match (&self.build_id, &running.build_id) {
            (Some(recorded), Some(running)) => build_id::matches(recorded, running),
            _ => self.release.is_some() && self.release == running.release,
        }
    }
}
