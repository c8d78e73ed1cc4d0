//! The places in the kernel where programs run.

use std::ffi::CString;
use std::io;

use anyhow::{Context, Result, anyhow, bail};
use probeline_bpf::code::emitter::Origin;
use probeline_symbols::kallsyms;
use probeline_syntax::section::PROBE_GROUP;
use probeline_sys::perf_event::PerfEvent;
use rustix::io::Errno;

use crate::host::kernel;
use crate::host::pmu::Pmu;
use crate::host::tracefs::Tracepoint;
use crate::messages::{note, suggestion};

/// The names that one function has had, oldest first.
const FORK_NAMES: [&str; 3] = ["do_fork", "_do_fork", "kernel_clone"];
const SYSCALL_PREFIX: &str =
    if cfg!(target_arch = "aarch64") { "__arm64_sys_" } else { "__x64_sys_" };

/// One program at one place.
pub struct Hook {
    /// The program's index in its object.
    pub program: usize,
    pub point: Point,
    /// The index of the event that gets the hits it selects.
    pub event: usize,
}

pub enum Point {
    /// By its id.
    Tracepoint(u64),
    /// The entry of a kernel function, by the name that the section gives it.
    Function(String),
}

impl Point {
    pub fn origin(&self) -> Origin {
        match self {
            Self::Tracepoint(_) => Origin::Tracepoint,
            Self::Function(_) => Origin::FunctionEntry,
        }
    }

    /// Opens the event that a program is attached to. `cpu` is any that is online.
    pub fn open(&self, cpu: u32) -> Result<PerfEvent> {
        match self {
            &Self::Tracepoint(id) => {
                PerfEvent::tracepoint_hook(id, cpu).context("cannot open the tracepoint")
            }
            Self::Function(name) => open_function(name, cpu),
        }
    }
}

fn open_function(name: &str, cpu: u32) -> Result<PerfEvent> {
    let pmu = Pmu::named("kprobe").with_context(|| {
        format!("cannot probe '{name}': this kernel has no kprobes\nUse a tracepoint, or a kernel with CONFIG_KPROBE_EVENTS.")
    })?;
    let names = later_names(name);
    for candidate in &names {
        match PerfEvent::kprobe_hook(pmu.number, &CString::new(candidate.as_str())?, cpu) {
            Ok(probe) if candidate == name => return Ok(probe),
            Ok(probe) => {
                note(format_args!(
                    "this kernel has no {name}; probing {candidate}, which took its place"
                ));
                return Ok(probe);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(refusal(candidate, &error)),
        }
    }

    let symbols = kernel::symbols();
    let functions = || {
        let is_code =
            |line: &kallsyms::Line| line.is_function() && !line.name.starts_with("__pfx_");
        kallsyms::lines(&symbols).filter(is_code).map(|line| line.name)
    };
    let advice = names.iter().rev().find_map(|name| suggestion(name, functions()));
    let advice = advice
        .as_deref()
        .unwrap_or("It may be inlined, or in a module that is not loaded: see /proc/kallsyms.");
    bail!("kernel function '{name}' not found\n{advice}")
}

/// `name`, and then what newer kernels call the function.
fn later_names(name: &str) -> Vec<String> {
    if let Some(age) = FORK_NAMES.iter().position(|&old| old == name) {
        return FORK_NAMES[age..].iter().map(ToString::to_string).collect();
    }
    let call = name.strip_prefix("sys_").or_else(|| name.strip_prefix("SyS_"));
    [name.to_owned()]
        .into_iter()
        .chain(call.map(|call| format!("{SYSCALL_PREFIX}{call}")))
        .collect()
}

fn refusal(function: &str, error: &io::Error) -> anyhow::Error {
    let reason = match Errno::from_io_error(error) {
        Some(Errno::ADDRNOTAVAIL) => {
            "several functions have that name\nProbe one of its callers.".into()
        }
        Some(Errno::INVAL) => "the kernel allows no kprobe there\nProbe one of its callers.".into(),
        Some(Errno::PERM | Errno::ACCESS) => {
            "permission denied\nIt takes root or CAP_PERFMON, and a kernel that is not locked down."
                .into()
        }
        _ => error.to_string(),
    };
    anyhow!("cannot probe '{function}': {reason}")
}

/// The format that tracefs would give a probe, for the event with this index.
///
/// A probe that lives only in a descriptor has no format of its own, and readers need one. The id
/// only has to be unique in the recording, and the kernel hands out its own from the other end.
pub fn probe_format(name: &str, event: usize) -> Result<Tracepoint> {
    let id = usize::from(u16::MAX).checked_sub(event).context("there are too many events")?;
    let fields = [
        ("unsigned short common_type", 0, 2, 0),
        ("unsigned char common_flags", 2, 1, 0),
        ("unsigned char common_preempt_count", 3, 1, 0),
        ("int common_pid", 4, 4, 1),
        ("unsigned long __probe_ip", 8, 8, 0),
    ];
    let [common @ .., own] = fields.map(|(declaration, offset, size, signed)| {
        format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
    });
    let common = common.concat();
    let text = format!(
        "name: {name}\nID: {id}\nformat:\n{common}\n{own}\nprint fmt: \"(%lx)\", REC->__probe_ip\n"
    );
    Tracepoint::parse(PROBE_GROUP, text)
}
