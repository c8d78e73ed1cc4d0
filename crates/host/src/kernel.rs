//! The running kernel.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use probeline_analysis::state::VDSO_PATH;
use probeline_ctypes::btf::{Btf, Kind, TypeId};
use probeline_symbols::{build_id, kallsyms};
use probeline_sys::mapped_file::{MappedFile, open_regular};
use rustix::thread::CapabilitySet;

use super::{private_folder, trust};

/// The kernel's list of symbols.
pub const SYMBOLS: &str = "/proc/kallsyms";
const BTF: &str = "/sys/kernel/btf/vmlinux";
/// The variable that names a file with the types of a kernel that has none of its own.
const BTF_VARIABLE: &str = "PROBELINE_BTF";

/// A number from `/proc/sys/kernel`.
pub fn setting(name: &str) -> Option<i64> {
    super::read_line(format!("/proc/sys/kernel/{name}")).ok()?.parse().ok()
}

/// The most descriptors that any process may be allowed.
pub fn most_descriptors() -> Option<u64> {
    super::read_line("/proc/sys/fs/nr_open").ok()?.parse().ok()
}

/// Whether this process has all of these capabilities.
pub fn has_capabilities(wanted: CapabilitySet) -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(wanted))
}

/// Whether we have the capabilities that tracing with BPF requires.
pub fn may_load_bpf() -> bool {
    has_capabilities(CapabilitySet::SYS_ADMIN)
        || has_capabilities(CapabilitySet::BPF | CapabilitySet::PERFMON)
}

/// The error for the case that [`wants_admin_for_events`] tells of.
pub const NEEDS_ADMIN: &str = "no permission, since kernel.perf_event_paranoid requires CAP_SYS_ADMIN when it is 3 or more\n\
    Run probeline as root, or make CAP_PERFMON enough with: sysctl kernel.perf_event_paranoid=2";

/// Debian's kernels know a level of paranoia at which `CAP_PERFMON` is not enough.
pub fn wants_admin_for_events() -> bool {
    setting("perf_event_paranoid") >= Some(3) && !has_capabilities(CapabilitySet::SYS_ADMIN)
}

/// Whether rings are exempt from the limits on locked memory. In a user namespace they never are.
pub(crate) fn may_lock_memory() -> bool {
    const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;
    has_capabilities(CapabilitySet::IPC_LOCK)
        && rustix::fs::stat("/proc/self/ns/user").is_ok_and(|it| it.st_ino == FIRST_USER_NAMESPACE)
}

/// What rings may lock beyond `kernel.perf_event_mlock_kb`. The lowest paranoia lifts that limit.
pub fn memlock_kib() -> u64 {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
    limit.filter(|_| setting("perf_event_paranoid") != Some(-1)).unwrap_or(u64::MAX) >> 10
}

/// The size of the machine's memory.
pub fn memory_kib() -> u64 {
    let memory = rustix::system::sysinfo();
    memory.totalram * u64::from(memory.mem_unit) / 1024
}

/// The release as `LINUX_VERSION_CODE` has it.
pub fn version_code() -> u32 {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    numbers.chain([0, 0]).take(3).fold(0, |code, part: u32| code << 8 | part.min(255))
}

/// Whether the kernel's own code is known to run until it gives up the CPU.
pub fn is_never_preempted() -> bool {
    let uname = rustix::system::uname();
    let version = uname.version().to_string_lossy();
    if !version.contains("PREEMPT_DYNAMIC") {
        return !version.contains("PREEMPT");
    }
    let modes = super::read_line("/sys/kernel/debug/sched/preempt").unwrap_or_default();
    modes.contains("(none)") || modes.contains("(voluntary)")
}

/// The running kernel's build id.
pub fn build_id() -> Option<Vec<u8>> {
    build_id::of_notes(&fs::read("/sys/kernel/notes").ok()?).map(<[u8]>::to_vec)
}

/// Whether the kernel has its own types, as fentry, fexit, `tp_btf` and iterators require.
pub fn has_btf() -> bool {
    fs::metadata(BTF).is_ok()
}

/// The file that the user has named for the kernel's types, unless it has its own. Only those
/// have the ids that it knows its functions by.
pub fn btf_file() -> Option<PathBuf> {
    env::var_os(BTF_VARIABLE).filter(|path| !path.is_empty() && !has_btf()).map(PathBuf::from)
}

/// The bytes of the kernel's BTF.
pub fn btf() -> Result<&'static [u8]> {
    static BYTES: OnceLock<Vec<u8>> = OnceLock::new();
    if let Some(bytes) = BYTES.get() {
        return Ok(bytes);
    }
    let bytes = match btf_file() {
        Some(path) => read_btf_file(&path).with_context(|| {
            format!("cannot use {}, which {BTF_VARIABLE} names", path.display())
        })?,
        None => fs::read(BTF).ok().with_context(|| {
            format!("this kernel has no {BTF}; name a file with its types in {BTF_VARIABLE}")
        })?,
    };
    Ok(BYTES.get_or_init(|| bytes))
}

fn read_btf_file(path: &Path) -> Result<Vec<u8>> {
    let file = open_regular(path)?;
    ensure!(trust::is_safe_from_others(&file.metadata()?), "another user can write it");
    let bytes = MappedFile::private(&file)?.as_ref().to_vec();
    ensure!(
        Btf::parse(&bytes).is_ok(),
        "it is not a BTF file\nMake one with: pahole --btf_encode_detached=FILE vmlinux"
    );
    Ok(bytes)
}

/// The kernel's types, indexed once.
pub fn types() -> Result<&'static Btf<'static>> {
    static TYPES: OnceLock<Btf> = OnceLock::new();
    if let Some(types) = TYPES.get() {
        return Ok(types);
    }
    let types = Btf::parse(btf()?)?;
    Ok(TYPES.get_or_init(|| types))
}

/// The types that a module adds.
pub fn module_btf(module: &str) -> Option<Vec<u8>> {
    fs::read(Path::new(BTF).with_file_name(module)).ok()
}

/// The id of a function in the kernel's types, or in those that a module adds.
pub fn function_id(name: &str, module: Option<&str>) -> Option<u32> {
    let kernel = types().ok()?;
    // A module's own function comes after any namesake in the kernel.
    let find = |btf: &Btf| {
        btf.named(name).filter(|it| matches!(it.kind, Kind::Function(_))).last().map(|it| it.id)
    };
    match module {
        Some(module) => find(&Btf::parse_split(kernel, &module_btf(module)?).ok()?),
        None => find(kernel),
    }
}

/// How many parameters a function, or a prototype, has.
pub fn parameter_count(types: &Btf, id: TypeId) -> Option<u32> {
    match types.get(id)?.kind {
        Kind::Function(prototype) if prototype != id => parameter_count(types, prototype),
        Kind::Prototype { parameters, .. } => Some(parameters.len() as u32),
        _ => None,
    }
}

/// Where a struct of the kernel's has a member.
pub fn offset_of(structure: &str, member: &str) -> Result<u32> {
    const ABSENT: u32 = u32::MAX;
    let find = || Some(types().ok()?.offset_of(structure, member).unwrap_or(ABSENT));
    match remembered(&format!("{structure}.{member}"), find) {
        Some(ABSENT) => bail!("the kernel's BTF has no {structure}.{member}"),
        Some(offset) => Ok(offset),
        None => Err(types().err().unwrap_or_else(|| anyhow!("cannot read the kernel's BTF"))),
    }
}

/// A fact about this build of the kernel that is slow to find, and so is kept for later runs.
pub(crate) fn remembered(name: &str, find: impl FnOnce() -> Option<u32>) -> Option<u32> {
    // What a file says may be of another kernel.
    let id = build_id().filter(|_| has_btf());
    let path = id.and_then(|id| {
        Some(
            private_folder::cache("kernel-offsets")?
                .join(format!("{}-{name}", build_id::to_hex(&id))),
        )
    });
    let Some(path) = path else { return find() };
    if let Some(entry) = private_folder::read(&path)
        && let Ok(fact) = entry.try_into()
    {
        return Some(u32::from_ne_bytes(fact));
    }
    let fact = find()?;
    // Without the entry, the next run is only slower.
    let _ = private_folder::save(&path, &fact.to_ne_bytes());
    Some(fact)
}

/// The kernel's symbol list, for [`probeline_symbols::kallsyms`].
pub fn symbols() -> String {
    fs::read_to_string(SYMBOLS).unwrap_or_default()
}

/// Whether the name of one of the kernel's functions matches a pattern.
pub fn has_function_like(pattern: &str) -> bool {
    let Ok(glob) = glob::Pattern::new(pattern) else { return false };
    kallsyms::lines(&symbols()).any(|line| line.is_function() && glob.matches(line.name))
}

/// The image of the vDSO, which the kernel maps into every process.
pub fn vdso() -> io::Result<Vec<u8>> {
    let maps = fs::read("/proc/self/maps")?;
    let mapping = super::tasks::mappings(&maps).find(|mapping| mapping.path == VDSO_PATH);
    let mapping = mapping.ok_or(io::ErrorKind::NotFound)?;
    probeline_sys::own_memory::read(mapping.start as usize, mapping.len as usize)
}
