//! The options that choose a recording and its symbols.

use std::path::PathBuf;

use anyhow::Result;
use probeline_host::input::{Recording, SymbolOptions, ThisMachine};

/// The options that choose a recording.
#[derive(clap::Args)]
pub struct RecordingArgs {
    /// The recording, or - for standard input [default: a pipe on standard input, else perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub(super) input: Option<PathBuf>,

    /// Read the file, and JIT maps, even if another user owns them
    #[arg(short, long)]
    pub(super) force: bool,
}

impl RecordingArgs {
    pub fn open(&self) -> Result<Recording> {
        Recording::open(self.input.as_deref(), self.force)
    }
}

/// The options of every command that names addresses.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolArgs {
    /// Look for programs and debug files under this copy of the recorded machine's root
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,

    /// Take kernel symbols from this copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,

    /// Take the kernel's symbols, inlined calls and lines from this unstripped image
    #[arg(short = 'k', long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,

    /// Show C++ and Rust names as in their source [default]
    #[arg(long, overrides_with = "no_demangle")]
    demangle: bool,

    /// Show them as the linker has them
    #[arg(long)]
    no_demangle: bool,
}

impl SymbolArgs {
    /// This machine, as the source of symbols that they ask for.
    pub fn open(&self) -> Result<ThisMachine> {
        ThisMachine::new(&SymbolOptions {
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone(),
            vmlinux: self.vmlinux.clone(),
            no_demangle: self.no_demangle,
        })
    }
}
