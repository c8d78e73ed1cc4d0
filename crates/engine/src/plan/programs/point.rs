//! The places in the kernel where programs run.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use probeline_bpf::code::Cookie;
use probeline_host::cpus;
use probeline_host::pmu::Pmu;
use probeline_symbols::probes::{Guard, ProbeAddress, Site};
use probeline_sys::bpf::NOT_SUPPORTED;
use probeline_sys::perf_event::PerfEvent;
use rustix::io::Errno;

use crate::event::EventId;

pub enum Point {
    /// A tracepoint, by its id and its name.
    Tracepoint(u64, String),
    Probe(Box<ProbePoint>),
    /// A raw tracepoint, by its name.
    RawTracepoint(CString),
    /// The function or tracepoint with this name in the kernel's BTF.
    Typed(CString),
    /// The sampling event with this name, or the only one. Its id, once that is known.
    Sample(Option<String>, EventId),
}

pub struct ProbePoint {
    pub site: Site,
    /// The program or library, for a uprobe.
    pub file: Option<PathBuf>,
    pub is_return: bool,
    /// The file offset of a USDT probe's semaphore.
    pub semaphore: Option<u64>,
    /// What decides whether a hit counts.
    pub guard: Guard,
    /// What to add to its address to get its function's.
    pub to_function: i32,
    /// The index of its function among those of its event, if that is totalled by function.
    pub function: u16,
    /// The probe, if it was made to find out whether it can be. Closing one is slow.
    pub opened: Option<PerfEvent>,
}

/// Any CPU serves for an event that only holds a program.
pub fn any_cpu() -> u32 {
    cpus::online().ok().and_then(|online| online.first().copied()).unwrap_or(0)
}

impl Point {
    /// The cookie of a program's attachment here, if its route has this slot among the emitters.
    pub fn cookie(&self, slot: u32) -> u64 {
        let Self::Probe(probe) = self else { return slot.into() };
        let is_after_return = probe.is_return && probe.file.is_some();
        let ProbePoint { guard, to_function, function, .. } = **probe;
        Cookie { slot, guard, is_after_return, to_function, function }.into()
    }
}

impl ProbePoint {
    /// A plain probe, each hit of which counts.
    pub fn new(site: Site, file: Option<PathBuf>) -> Self {
        let (guard, to_function) = (Guard::None, 0);
        Self {
            site,
            file,
            is_return: false,
            semaphore: None,
            guard,
            to_function,
            function: 0,
            opened: None,
        }
    }

    /// The place that it stands for. The breakpoints that stand for one function share one.
    pub fn place(&self) -> ProbeAddress {
        match self.site.place {
            ProbeAddress::FileOffset(at) => {
                ProbeAddress::FileOffset(at.wrapping_add_signed(self.to_function.into()))
            }
            ref other => other.clone(),
        }
    }

    /// Opens it for every task.
    pub fn open(&self) -> io::Result<PerfEvent> {
        let pmu = Pmu::named(if self.file.is_some() { "uprobe" } else { "kprobe" })
            .ok_or(Errno::NODEV)?;
        let (name, offset) = match &self.site.place {
            ProbeAddress::KernelSymbol { module: None, name, offset } => {
                (Some(name.clone().into_bytes()), *offset)
            }
            ProbeAddress::KernelSymbol { module: Some(module), name, offset } => {
                (Some(format!("{module}:{name}").into()), *offset)
            }
            &ProbeAddress::KernelAddress(address) => (None, address),
            &ProbeAddress::FileOffset(offset) => {
                (self.file.as_ref().map(|file| file.as_os_str().as_bytes().into()), offset)
            }
        };
        let name = name.map(CString::new).transpose()?;
        PerfEvent::probe_hook(
            pmu.number,
            name.as_deref(),
            offset,
            self.is_return,
            self.semaphore,
            any_cpu(),
        )
    }

    pub fn explain(&self, error: &io::Error) -> anyhow::Error {
        let reason = match (Errno::from_io_error(error), self.file.is_some()) {
            (Some(Errno::NODEV), _) => {
                "this kernel has no uprobes\nThey require CONFIG_UPROBE_EVENTS."
            }
            (Some(Errno::ADDRNOTAVAIL), _) => {
                "several functions have that name\nProbe one of its callers."
            }
            (Some(Errno::ILSEQ), _) => {
                "the offset is not at the start of an instruction\nTake one from a disassembly."
            }
            (Some(Errno::INVAL), false) => {
                "the kernel allows no kprobe there\nProbe one of its callers."
            }
            (Some(Errno::PERM | Errno::ACCESS), false)
                if probeline_host::kernel::wants_admin_for_events() =>
            {
                probeline_host::kernel::NEEDS_ADMIN
            }
            (Some(Errno::PERM | Errno::ACCESS), false) => {
                "permission denied\nIt requires root or CAP_PERFMON, and a kernel that is not locked down."
            }
            (Some(Errno::PERM | Errno::ACCESS), true) => {
                "permission denied\nUprobes require root or CAP_SYS_ADMIN."
            }
            _ if error.raw_os_error() == Some(NOT_SUPPORTED) => {
                "the kernel cannot step over that instruction\nProbe the next one, with an offset."
            }
            _ => &error.to_string(),
        };
        anyhow!("cannot probe '{}': {reason}", self.site.function)
    }
}

pub fn c_string(text: impl AsRef<Path>) -> Result<CString> {
    CString::new(text.as_ref().as_os_str().as_bytes()).context("a name holds a NUL")
}
