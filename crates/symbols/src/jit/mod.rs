//! The two ways in which a JIT compiler describes the code that it generates.

mod dump;
mod dwarf;
mod elf;
mod map;

pub use dump::{DumpError, JitCode, JitDump};
pub use map::{Excerpt, MapLookup, PerfMap, Written};

/// Whether a mapping of this path is how a process announces its jitdump file.
pub fn is_dump_path(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let pid = name.strip_prefix(b"jit-").and_then(|rest| rest.strip_suffix(b".dump"));
    pid.is_some_and(|pid| !pid.is_empty() && pid.iter().all(u8::is_ascii_digit))
}
