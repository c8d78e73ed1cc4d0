//! Root's side of the pinned filter: `--setup-filter pin` and `unpin`.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use probeline_bpf::code::filter::{KernelFacts, pinned, registration};
use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::{say, warn};
use probeline_host::features::Feature;
use probeline_host::kernel;
use probeline_sys::bpf::{Map, MapDefinition, Program, ProgramType, map_type};
use rustix::fs::{AtFlags, CWD, Mode, chmodat, statfs};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, UnmountFlags,
};
use rustix::thread::CapabilitySet;

use super::pinned::{FILTER, FOLDER, REGISTRATION};
use crate::facts::with_kernel;

const BPF_FILESYSTEM: u32 = 0xcafe_4a11;
/// An entry takes memory only once it has been used.
const MOST_ENTRIES: u32 = 1024 * registration::SLOTS_PER_USER;
const BPF_F_NO_PREALLOC: u32 = 1;

/// Lets every user filter in the kernel. Recordings hold the programs that they use, so neither this
/// nor [`unpin`] disturbs them.
pub fn pin() -> Result<()> {
    require_root()?;
    for feature in [Feature::SyscallPrograms, Feature::Cookies, Feature::FetchingAtomics] {
        ensure!(
            feature.is_present(),
            "the pinned filter requires {}, which this kernel lacks\n\
             Without it, ordinary users' filters work in user space.",
            feature.name()
        );
    }
    kernel::types().context("the pinned filter requires the kernel's types")?;
    mount_programs().with_context(|| format!("cannot pin the filter in {FOLDER}"))
}

/// Undoes [`pin`].
pub fn unpin() -> Result<()> {
    require_root()?;
    remove_programs().with_context(|| format!("cannot remove {FOLDER}"))
}

fn require_root() -> Result<()> {
    ensure!(
        kernel::has_capabilities(CapabilitySet::SYS_ADMIN),
        "--setup-filter requires root\nRun it with sudo. Until then, filters work in user space."
    );
    Ok(())
}

fn mount_programs() -> Result<()> {
    // The filesystem is filled before it is mounted, so a failure changes nothing.
    let filesystem = new_filesystem().context("cannot make a BPF filesystem")?;
    for (name, program) in with_kernel(Capabilities::detect(), load)? {
        program.pin(&filesystem, name)?;
        chmodat(&filesystem, name, Mode::from(0o444), AtFlags::empty())?;
    }
    fs::create_dir_all(FOLDER)?;
    unmount()?;
    mount::move_mount(&filesystem, "", CWD, FOLDER, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    say(format_args!("Pinned in {FOLDER}: every user's filters now run in the kernel."));
    if let Some(level @ 3..) = kernel::setting("perf_event_paranoid") {
        warn(format_args!(
            "kernel.perf_event_paranoid is {level}, so ordinary users cannot record at all; allow it with: sysctl kernel.perf_event_paranoid=2"
        ));
    }
    Ok(())
}

fn remove_programs() -> io::Result<()> {
    unmount()?;
    match fs::remove_dir(FOLDER) {
        Err(error) if error.kind() == ErrorKind::NotFound => say("Nothing was pinned."),
        removed => removed.map(|()| say("Unpinned."))?,
    }
    Ok(())
}

fn new_filesystem() -> io::Result<OwnedFd> {
    let setup = mount::fsopen("bpf", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&setup, "mode", "0755")?;
    mount::fsconfig_create(&setup)?;
    Ok(mount::fsmount(&setup, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

/// Two `pin`s at once may have left one mount on another.
fn unmount() -> io::Result<()> {
    while statfs(FOLDER).is_ok_and(|found| found.f_type as u32 == BPF_FILESYSTEM) {
        mount::unmount(FOLDER, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
    }
    Ok(())
}

fn load(kernel: &KernelFacts) -> Result<[(&'static str, Program); 2]> {
    let entries = Map::create(MapDefinition {
        name: "probeline_users".into(),
        map_type: map_type::HASH,
        key_size: 8,
        value_size: pinned::ENTRY_SIZE,
        max_entries: MOST_ENTRIES,
        flags: BPF_F_NO_PREALLOC,
    })?;
    let blank = Map::array("probeline_blank", map_type::ARRAY, pinned::ENTRY_SIZE, 1)?;
    let barred = subordinate_uids(&fs::read("/etc/subuid").unwrap_or_default());
    let filter = pinned::assemble(kernel, entries.as_raw_fd())?;
    let registration =
        registration::assemble(kernel, entries.as_raw_fd(), blank.as_raw_fd(), &barred)?;
    Ok([
        (FILTER, Program::load("probeline_keep", ProgramType::Sample, &filter)?),
        (REGISTRATION, Program::load("probeline_store", ProgramType::Call, &registration)?),
    ])
}

/// With thousands of these uids, and places for each, one user could fill the map.
fn subordinate_uids(file: &[u8]) -> Vec<RangeInclusive<u32>> {
    let range = |line: &str| {
        let mut numbers = line.split(':').skip(1).map(|number| number.trim().parse::<u32>().ok());
        let (first, count) = (numbers.next()??, numbers.next()??);
        Some((first, first.saturating_add(count.checked_sub(1)?)))
    };
    let mut listed: Vec<_> = String::from_utf8_lossy(file).lines().filter_map(range).collect();
    listed.sort_unstable();
    let mut merged: Vec<RangeInclusive<u32>> = Vec::new();
    for (first, last) in listed {
        let joined = merged.pop_if(|previous| first <= previous.end().saturating_add(1));
        merged
            .push(joined.map_or(first..=last, |joined| *joined.start()..=last.max(*joined.end())));
    }
    merged
}

#[cfg(test)]
mod tests {
    #[test]
    fn subordinate_ranges_are_merged() {
        let file = b"\xef\xbb\xbfb:200:100\r\na:100:100\n# no\nc:150:1\nd:7:0\ne:4294967295:9\n";
        assert_eq!(super::subordinate_uids(file), [100..=299, u32::MAX..=u32::MAX]);
    }
}
