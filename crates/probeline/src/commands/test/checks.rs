//! What probeline needs of a machine. Each check says what it has found, or how to mend what is missing.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use probeline_engine::compile::{CompileOptions, Compiler};
use probeline_engine::{Pinned, Program, ProgramPlanner};
use probeline_host::capabilities::Capabilities;
use probeline_host::features::Feature;
use probeline_host::kernel::has_capabilities;
use probeline_host::pmu::Pmu;
use probeline_host::tracefs::Tracefs;
use probeline_host::{cpus, kernel};
use probeline_sys::perf_features::PerfFeature;
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

pub struct Check {
    pub name: String,
    /// Whether its failure counts as one. The others are for things that have a fallback.
    pub is_needed: bool,
    pub run: Box<dyn Fn() -> Result<String>>,
}

fn needed(name: &str, run: fn() -> Result<String>) -> Check {
    Check { is_needed: true, ..optional(name, run) }
}

fn optional(name: &str, run: impl Fn() -> Result<String> + 'static) -> Check {
    Check { name: name.into(), is_needed: false, run: Box::new(run) }
}

pub fn all() -> Vec<Check> {
    let mut checks = vec![
        needed("LLVM: clang is found", clang),
        needed("LLVM: a program compiles", compiling),
        needed("BPF: the kernel can run programs", programs),
        optional("BPF: the kernel has BTF", btf),
        needed("BPF: privileges", privileges),
        needed("BPF: a program selects exactly what it should", selecting),
        needed("Events: tracefs is readable", tracefs),
        optional("Events: kprobes", kprobes),
        needed("Events: uprobes", uprobes),
        needed("Events: permission to open them", permission),
        needed("Events: kernel addresses are visible", addresses),
        needed("Limits: locked memory", locked_memory),
        needed("Limits: open files", open_files),
        optional("Filters: the pinned filter", pinned_filter),
    ];
    checks.extend(Feature::ALL.map(|(wanted, name, otherwise)| {
        optional(&format!("Feature: {name}"), move || feature(wanted, otherwise))
    }));
    checks.extend(PerfFeature::ALL.map(|wanted| {
        optional(&format!("Feature: {}", wanted.name()), move || attr_feature(wanted))
    }));
    checks
}

fn clang() -> Result<String> {
    Ok(Compiler::new(&CompileOptions::default())?.clang().display().to_string())
}

fn compiling() -> Result<String> {
    const SOURCE: &str =
        "#include <bpf.h>\nint syscall_enter(write)(void *args) { return 1; }\nlicense(GPL);\n";
    let folder = tempfile::tempdir().context("cannot make a folder; set TMPDIR")?;
    let path = folder.path().join("check.c");
    fs::write(&path, SOURCE)?;
    let outline = ProgramPlanner::new(&CompileOptions::default(), Capabilities::detect(), false)
        .outline(Program::Source(&path.to_string_lossy()));
    let advice =
        "Use a clang that has the bpf target, and look at the [llvm] keys in 'probeline config'.";
    match outline {
        Ok(outline) if outline.programs.len() == 1 => Ok("the object has its program".into()),
        Ok(_) => bail!("the object lacks its program\n{advice}"),
        Err(error) => bail!("{}\n{advice}", format!("{error:#}").trim_end()),
    }
}

fn programs() -> Result<String> {
    // Whoever may not load one cannot ask, and the check of privileges says so.
    let is_known = kernel::may_load_bpf();
    ensure!(
        !is_known || probeline_host::features::runs_programs(),
        "it lacks helpers that every kernel since Linux 5.10 has\n\
         Use a newer kernel, with CONFIG_BPF_EVENTS."
    );
    Ok(if is_known { "it has the helpers that they require" } else { "only root can tell" }.into())
}

fn btf() -> Result<String> {
    let types = kernel::types().map(|types| types.ids().count());
    ensure!(
        kernel::has_btf(),
        "it has none, so there is no fentry, fexit or tp_btf, and unfinished waits are not recorded\n{}",
        types.map_or_else(
            |error| format!("{error:#}"),
            |count| format!("The named file has {count} types.")
        )
    );
    Ok(format!("{} types", types?))
}

/// Whether the kernel has a feature. Without it something else is done, which the error says.
fn feature(feature: Feature, otherwise: &str) -> Result<String> {
    ensure!(kernel::may_load_bpf(), "only root can tell");
    ensure!(!feature.is_hidden_without_btf(), "without BTF this counts as missing\n{otherwise}.");
    ensure!(feature.is_present(), "the kernel lacks this\n{otherwise}.");
    Ok("the kernel has this".into())
}

fn attr_feature(feature: PerfFeature) -> Result<String> {
    let otherwise = match feature {
        PerfFeature::LostCounts => "Losses are taken from the rings, and may be an unknown number",
        _ => "An option or term that requires it is refused",
    };
    ensure!(kernel::may_load_bpf(), "only root can tell");
    ensure!(!feature.is_missing(), "the kernel lacks this\n{otherwise}.");
    Ok("the kernel has this".into())
}

fn privileges() -> Result<String> {
    ensure!(
        kernel::may_load_bpf(),
        "no permission to load BPF programs\nRun probeline as root, or with CAP_BPF and CAP_PERFMON."
    );
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    ensure!(
        !lockdown.contains("[confidentiality]"),
        "the kernel is locked down, so programs cannot read its memory\nBoot with lockdown=integrity."
    );
    Ok("programs may be loaded".into())
}

/// Every process makes that call once, so this tries loading, the target and the way out of the kernel.
fn selecting() -> Result<String> {
    let own = env::current_exe()?;
    let mut stat = Command::new(&own);
    stat.args(["stat", "-x,", "-e", "check=sys_exit_group", "--"]).arg(&own).arg("--version");
    let text = String::from_utf8_lossy(&stat.output()?.stderr).into_owned();
    ensure!(
        text.lines().any(|line| line.starts_with("1,,probe:check,")),
        "one call was not counted as one:\n{text}"
    );
    Ok("one call was counted as one".into())
}

fn tracefs() -> Result<String> {
    let count = Tracefs::find()?.names()?.len();
    ensure!(count > 0, "it lists no tracepoints\nRun as root, on a kernel with CONFIG_FTRACE.");
    Ok(format!("{count} tracepoints"))
}

fn kprobes() -> Result<String> {
    ensure!(
        Capabilities::detect().has_kprobes,
        "the kernel has none, so only whole functions can be probed, through fentry and fexit\nUse a kernel with CONFIG_KPROBE_EVENTS."
    );
    Ok("the kernel has them".into())
}

fn uprobes() -> Result<String> {
    Pmu::named("uprobe").context("the kernel has none\nUse a kernel with CONFIG_UPROBE_EVENTS.")?;
    Ok("the kernel has them".into())
}

fn permission() -> Result<String> {
    let level = kernel::setting("perf_event_paranoid")
        .context("the kernel has no perf events\nUse one with CONFIG_PERF_EVENTS.")?;
    let found = format!("kernel.perf_event_paranoid is {level}");
    let reach = match level {
        _ if has_capabilities(CapabilitySet::SYS_ADMIN)
            || (level < 3 && has_capabilities(CapabilitySet::PERFMON)) =>
        {
            return Ok(found);
        }
        ..0 => return Ok(found),
        0 => "tracepoints cannot be sampled",
        1 => "only your own tasks can be recorded",
        2 => "only your own tasks can be recorded, and only in user space",
        _ => "no event can be opened",
    };
    bail!(
        "{found}, so {reach}\nRun probeline as root, or lower it with sysctl: -1 allows everything."
    )
}

fn addresses() -> Result<String> {
    ensure!(
        probeline_symbols::kallsyms::lines(&kernel::symbols()).any(|line| line.address != 0),
        "{} hides them, so kernel functions get no names\nRun probeline as root, with kernel.kptr_restrict below 2.",
        kernel::SYMBOLS
    );
    Ok(format!("{} shows them", kernel::SYMBOLS))
}

fn locked_memory() -> Result<String> {
    const RING_KIB: i64 = 516;
    let allowed = kernel::setting("perf_event_mlock_kb").unwrap_or(0);
    let found = format!("kernel.perf_event_mlock_kb is {allowed}");
    ensure!(
        allowed >= RING_KIB,
        "{found}, so rings are small, and may lose samples\nRun: sysctl kernel.perf_event_mlock_kb={RING_KIB}"
    );
    Ok(found)
}

/// Each event takes a descriptor for each CPU and thread.
fn open_files() -> Result<String> {
    let wanted = (64 * cpus::online()?.len() as u64).max(1024);
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    ensure!(
        limit >= wanted,
        "the hard limit is {limit}, which few events or threads exhaust\nRaise ulimit -Hn to {wanted} or more."
    );
    Ok(format!("the hard limit is {limit}"))
}

fn pinned_filter() -> Result<String> {
    ensure!(
        !kernel::may_load_bpf() || Feature::SyscallPrograms.is_present(),
        "ordinary users filter in user space, since this kernel lacks system call programs"
    );
    Pinned::open().context("ordinary users filter in user space")?;
    Ok("every user can filter in the kernel".into())
}
