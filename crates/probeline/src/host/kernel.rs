//! The running kernel.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use probeline_symbols::{build_id, kallsyms};
use probeline_syntax::number;
use rustix::thread::CapabilitySet;

const SYMBOLS: &str = "/proc/kallsyms";

/// A number from `/proc/sys/kernel`.
pub fn setting(name: &str) -> Option<i64> {
    super::read_line(format!("/proc/sys/kernel/{name}")).ok()?.parse().ok()
}

/// Whether we have the capabilities that tracing with BPF takes.
pub fn may_load_bpf() -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| {
        sets.effective.contains(CapabilitySet::SYS_ADMIN)
            || sets.effective.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    })
}

/// The release as `LINUX_VERSION_CODE` has it.
pub fn version_code() -> u32 {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    numbers.chain([0, 0]).take(3).fold(0, |code, part: u32| code << 8 | part.min(255))
}

pub fn build_id() -> Option<Vec<u8>> {
    build_id::of_notes(&fs::read("/sys/kernel/notes").ok()?).map(<[u8]>::to_vec)
}

/// The kernel's types.
pub fn btf() -> Result<&'static [u8]> {
    const PATH: &str = "/sys/kernel/btf/vmlinux";
    static BYTES: OnceLock<Vec<u8>> = OnceLock::new();
    if let Some(bytes) = BYTES.get() {
        return Ok(bytes);
    }
    let bytes = fs::read(PATH).with_context(|| {
        format!("cannot read {PATH}, which takes a kernel with CONFIG_DEBUG_INFO_BTF")
    })?;
    Ok(BYTES.get_or_init(|| bytes))
}

/// The kernel's symbol list, for [`kallsyms::lines`].
pub fn symbols() -> String {
    fs::read_to_string(SYMBOLS).unwrap_or_default()
}

/// The addresses of the kernel's own code and the symbol at their start, unless they are hidden.
pub fn text() -> Option<(String, Range<u64>)> {
    let mut start = None;
    for line in BufReader::new(File::open(SYMBOLS).ok()?).lines() {
        let line = line.ok()?;
        let Some(symbol) = kallsyms::lines(&line).next() else { continue };
        match symbol.name {
            "_text" | "_stext" if symbol.address == 0 => return None,
            "_text" => start = Some((symbol.name.to_owned(), symbol.address)),
            "_stext" => start = start.or(Some((symbol.name.to_owned(), symbol.address))),
            "_etext" => return start.map(|(name, start)| (name, start..symbol.address)),
            _ => {}
        }
    }
    None
}

/// The loaded modules whose addresses we may see.
pub fn modules() -> Vec<(String, Range<u64>)> {
    let module = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let (size, start) = (number::unsigned(fields.get(1)?)?, number::unsigned(fields.get(5)?)?);
        (start != 0).then(|| (fields[0].to_owned(), start..start.saturating_add(size)))
    };
    fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(module).collect()
}

pub fn is_at_least(major: u32, minor: u32) -> bool {
    version_code() >= major << 16 | minor << 8
}
