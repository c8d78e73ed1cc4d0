//! Running processes. Any of them may exit while it is being read, so absence is no error.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use probeline_perf_data::write::Mapping;

/// The most bytes of a thread's name that a record holds. Kernel workers show more in `/proc`.
pub(crate) const LONGEST_NAME: usize = 15;

/// A thread, by its ids in our pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread {
    /// Its process.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
}

/// Whether the ids in `/proc` are those of our pid namespace, which are the ones in our records.
pub fn are_numbered_as_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|id| *id == *std::process::id().to_string())
}

/// The ids of all processes.
pub fn processes() -> Vec<u32> {
    numbers_in("/proc")
}

/// A process's threads, the main one first.
pub fn threads(pid: u32) -> Vec<Thread> {
    let mut tids = numbers_in(&format!("/proc/{pid}/task"));
    tids.sort_by_key(|&tid| tid != pid);
    tids.into_iter().map(|tid| Thread { pid, tid }).collect()
}

fn numbers_in(folder: &str) -> Vec<u32> {
    super::names_in(folder).iter().filter_map(|name| name.parse().ok()).collect()
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    status_field(tid, "Tgid:")
}

/// A process's parent.
pub fn parent_of(pid: u32) -> Option<u32> {
    status_field(pid, "PPid:")
}

/// The id that a process has in its own pid namespace.
pub fn own_pid(pid: u32) -> Option<u32> {
    status_numbers(pid, "NSpid:").pop()
}

/// Whether a process is in a pid namespace below ours.
pub fn is_in_nested_namespace(pid: u32) -> bool {
    status_numbers(pid, "NSpid:").len() > 1
}

/// Whether it has mappings that we may not see.
pub fn is_hidden(pid: u32) -> bool {
    let maps = fs::File::open(format!("/proc/{pid}/maps"));
    maps.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

/// The real, effective, saved and file system users of a process.
pub fn users_of(pid: u32) -> Vec<u32> {
    status_numbers(pid, "Uid:")
}

/// Whether anything is mapped at this address of a process.
pub fn has_mapped(pid: u32, address: u64) -> bool {
    let maps = threads(pid).iter().find_map(|thread| thread.maps()).unwrap_or_default();
    mappings(&maps).any(|mapping| address.wrapping_sub(mapping.start) < mapping.len)
}

/// When a process started, in clock ticks since the boot.
pub fn start_of(pid: u32) -> Option<u64> {
    Thread { pid, tid: pid }.stat()?.get(19)?.parse().ok()
}

fn status_field(tid: u32, name: &str) -> Option<u32> {
    status_numbers(tid, name).first().copied()
}

fn status_numbers(tid: u32, name: &str) -> Vec<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let numbers = status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    numbers.split_whitespace().map_while(|number| number.parse().ok()).collect()
}

impl Thread {
    fn read(self, file: &str) -> Option<Vec<u8>> {
        fs::read(format!("/proc/{}/task/{}/{file}", self.pid, self.tid)).ok()
    }

    /// The fields of its `stat` file that follow its name, from its state on.
    fn stat(self) -> Option<Vec<String>> {
        let text = self.read("stat")?;
        let after_name = text.rsplit(|&byte| byte == b')').next()?;
        Some(str::from_utf8(after_name).ok()?.split_whitespace().map(Into::into).collect())
    }

    /// The letter that `ps` shows, such as `R` for running and `S` for sleeping.
    pub fn state(self) -> Option<char> {
        self.stat()?.first()?.chars().next()
    }

    /// Whether it exists, and has not begun to exit.
    pub fn is_alive(self) -> bool {
        const PF_EXITING: u64 = 4;
        let flags = self.stat().and_then(|fields| fields.get(6)?.parse::<u64>().ok());
        flags.is_some_and(|flags| flags & PF_EXITING == 0)
    }

    /// Whether it has been on a CPU. `None` if it is gone.
    pub fn has_run(self) -> Option<bool> {
        let has_cpu_time = self.stat()?.get(11..13)?.iter().any(|ticks| ticks != "0");
        let switches = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"];
        Some(has_cpu_time || switches.iter().any(|name| status_field(self.tid, name) > Some(0)))
    }

    /// The processes that it has started.
    pub fn children(self) -> Vec<u32> {
        let text = self.read("children").unwrap_or_default();
        String::from_utf8_lossy(&text).split_whitespace().flat_map(str::parse).collect()
    }

    /// Its name, not yet escaped.
    pub fn name(self) -> Option<Vec<u8>> {
        let mut name = self.read("comm")?;
        name.truncate(name.len().saturating_sub(1).min(LONGEST_NAME));
        Some(name)
    }

    /// Its memory, as a file in which an offset is an address.
    pub fn memory(self) -> Option<fs::File> {
        fs::File::open(format!("/proc/{}/task/{}/mem", self.pid, self.tid)).ok()
    }

    /// The text for [`mappings`]. A thread that has exited, even the main one, has none.
    pub fn maps(self) -> Option<Vec<u8>> {
        self.read("maps").filter(|text| !text.is_empty())
    }
}

/// Reads lines such as `55d0-55e0 r-xp 00002000 fe:01 1234    /bin/ls`.
pub fn mappings(maps: &[u8]) -> impl Iterator<Item = Mapping<'_>> {
    const SHARED: u32 = 1;
    const PRIVATE: u32 = 2;
    maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let pair = |text: &'_ str, mark| {
            let (first, second) = text.split_once(mark)?;
            Some([u64::from_str_radix(first, 16).ok()?, u64::from_str_radix(second, 16).ok()?])
        };
        let ([start, end], access, pgoff) = (pair(field()?, '-')?, field()?, hex(field()?)?);
        let (device, inode) = (pair(field()?, ':')?, field()?.parse().ok()?);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Mapping {
            start,
            len: end.checked_sub(start)?,
            pgoff,
            device: device.map(|number| number as u32),
            inode,
            prot: (0..)
                .zip("rwx".chars())
                .map(|(bit, c)| u32::from(access.contains(c)) << bit)
                .sum(),
            flags: if access.contains('s') { SHARED } else { PRIVATE },
            path: if path.is_empty() { b"//anon" } else { path },
        })
    })
}

/// A pid namespace, by its file in `/proc/PID/ns`.
pub struct PidNamespace {
    /// The file's device.
    pub device: u64,
    /// Its inode.
    pub inode: u64,
}

/// The namespace in which we see process ids.
pub fn pid_namespace() -> Result<PidNamespace> {
    pid_namespace_of("self")
}

/// The namespace in which a process sees them.
pub fn pid_namespace_of(process: impl std::fmt::Display) -> Result<PidNamespace> {
    let path = format!("/proc/{process}/ns/pid");
    let file = fs::metadata(&path).with_context(|| format!("cannot read {path}"))?;
    // The kernel packs a device's two numbers differently inside than it does for `stat`.
    let device = u64::from(rustix::fs::major(file.dev()) << 20 | rustix::fs::minor(file.dev()));
    Ok(PidNamespace { device, inode: file.ino() })
}

/// Our pid namespace, unless it is the first.
pub fn nested_pid_namespace() -> Result<Option<PidNamespace>> {
    const FIRST: u64 = 0xefff_fffc;
    Ok(Some(pid_namespace()?).filter(|own| own.inode != FIRST))
}

/// Whether the ids that we see are the kernel's own.
pub fn in_first_pid_namespace() -> Result<bool> {
    Ok(nested_pid_namespace()?.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_their_spaces_and_bytes() {
        let maps = b"1000-3000 r-xp 00002000 fe:01 77    /my dir/\xff.so (deleted)\n\
                     4000-5000 rw-s 00000000 00:00 0 \n";
        let found: Vec<_> =
            mappings(maps).map(|m| (m.len, m.pgoff, m.prot, m.flags, m.path)).collect();
        let path = &b"/my dir/\xff.so (deleted)"[..];
        assert_eq!(found, [(0x2000, 0x2000, 5, 2, path), (0x1000, 0, 3, 1, b"//anon")]);
    }
}
