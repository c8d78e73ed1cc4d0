//! A case's own process, and what a case can call. Everything here panics when it fails.

pub mod background;
pub mod command;

use std::fs;
use std::path::Path;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};

use crate::Case;
use crate::layout::{self, state};

pub(crate) fn run(name: &str, cases: &[&Case]) -> Result<ExitCode> {
    let case = cases.iter().find(|case| case.name() == name).context("no such case")?;
    fs::write(Path::new(layout::CGROUP).join("cgroup.procs"), "0").context("joining the cgroup")?;
    copy_files(layout::PROGRAMS, layout::WORK);
    (case.body)();
    Ok(ExitCode::SUCCESS)
}

fn copy_files(from: &str, to: &str) {
    for entry in fs::read_dir(from).expect(from) {
        let entry = entry.expect(from);
        fs::copy(entry.path(), Path::new(to).join(entry.file_name())).expect(to);
    }
}

/// Ends the case as skipped.
pub fn skip(reason: &str) -> ! {
    write(state::SKIP_REASON, reason);
    process::exit(0)
}

/// Whether the run was given programs from outside the repository. Host and guest agree on it.
pub fn has_extra_programs() -> bool {
    std::env::var_os(layout::EXTRA_PROGRAMS_VARIABLE).is_some()
        || Path::new(layout::EXTRA_PROGRAMS).exists()
}

/// Whether the guest is an arm64 one. Host and guest agree on it.
pub fn is_arm64() -> bool {
    cfg!(target_arch = "aarch64") || std::env::var_os(layout::ARM64_VARIABLE).is_some()
}

/// Copies those programs and their objects to the working directory.
pub fn copy_extra_programs() {
    copy_files(layout::EXTRA_PROGRAMS, layout::WORK);
}

/// Loads `binfmt_misc`, the guest's only module, unless an earlier case has.
pub fn load_module() {
    if !Path::new("/sys/module/binfmt_misc").exists() {
        let image = fs::read("/usr/lib/modules/binfmt_misc.ko").expect("the module");
        rustix::system::init_module(&image, c"").expect("loading the module");
    }
}

/// The running kernel's series, such as `(6, 12)`.
pub fn kernel() -> (u32, u32) {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let mut numbers = release.split('.').map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next()).expect("a release starts with two numbers")
}

/// Writes a file, and the directories above it. `~/` stands for root's `HOME`.
#[track_caller]
pub fn write(path: &str, contents: impl AsRef<[u8]>) {
    let path = match path.strip_prefix("~/") {
        Some(rest) => Path::new(layout::HOME).join(rest),
        None => path.into(),
    };
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    if let Err(error) = made.and_then(|()| fs::write(&path, contents)) {
        panic!("cannot write {}: {error}", path.display());
    }
}

/// Sets a sysctl, such as `kernel.perf_event_paranoid`, until the case ends, however it ends.
#[track_caller]
pub fn sysctl(name: &str, value: impl ToString) {
    let path = layout::sysctl(name);
    let saved = format!("{}/{name}", state::SYSCTLS);
    if !Path::new(&saved).exists() {
        write(&saved, fs::read(&path).expect(name));
    }
    write(&path, value.to_string());
}
