//! The processes that our output passes through. To trace them would give more output, without end.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::tasks;

/// What one process writes and another reads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Channel {
    /// A pipe, by its device and inode.
    Pipe(u64, u64),
    /// A terminal, by its number in `/dev/pts`.
    Terminal(u32),
}

/// One process's ends of channels.
#[derive(Default)]
struct Ends {
    read: BTreeSet<Channel>,
    /// Where it would pass text on to: its stdout, and any terminal.
    written: BTreeSet<Channel>,
}

/// The readers of `output`, theirs in turn, and so on: `grep`, `tmux` and `sshd`, say.
pub fn readers_of(output: &File) -> BTreeSet<u32> {
    let own = PathBuf::from(format!("/proc/self/fd/{}", output.as_raw_fd()));
    let Some(first) = channel(&own) else { return BTreeSet::new() };
    let others = tasks::processes().into_iter().filter(|&pid| pid != std::process::id());
    let all: Vec<_> = others.map(|pid| (pid, ends(pid))).collect();
    let (mut readers, mut channels) = (BTreeSet::new(), vec![first]);
    while let Some(channel) = channels.pop() {
        for (pid, ends) in &all {
            if ends.read.contains(&channel) && readers.insert(*pid) {
                channels.extend(&ends.written);
            }
        }
    }
    readers
}

/// `link` is in `/proc/PID/fd`. Only what may be a pipe is examined, since a file's server can hang.
fn channel(link: &Path) -> Option<Channel> {
    let target = fs::read_link(link).ok()?;
    let target = target.to_str()?;
    if let Some(number) = target.strip_prefix("/dev/pts/") {
        return number.parse().ok().map(Channel::Terminal);
    }
    let is_standard = link.ends_with("0") || link.ends_with("1") || link.starts_with("/proc/self");
    let status = (is_standard || target.starts_with("pipe:")).then(|| fs::metadata(link))?.ok()?;
    status.file_type().is_fifo().then(|| Channel::Pipe(status.dev(), status.ino()))
}

fn ends(pid: u32) -> Ends {
    let mut ends = Ends::default();
    for entry in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
        let (link, number) = (entry.path(), entry.file_name());
        // The link's own mode tells how the descriptor was opened.
        let is_readable = || entry.metadata().is_ok_and(|status| status.mode() & 0o400 != 0);
        match channel(&link) {
            Some(pipe @ Channel::Pipe(..)) if is_readable() => ends.read.extend([pipe]),
            Some(pipe @ Channel::Pipe(..)) => ends.written.extend((number == "1").then_some(pipe)),
            Some(terminal) => ends.written.extend([terminal]),
            None if fs::read_link(&link).is_ok_and(|target| target.ends_with("ptmx")) => {
                let about = fs::read_to_string(format!("/proc/{pid}/fdinfo/{}", number.display()));
                let about = about.unwrap_or_default();
                let index = about.lines().find_map(|line| line.strip_prefix("tty-index:"));
                ends.read
                    .extend(index.and_then(|it| it.trim().parse().ok()).map(Channel::Terminal));
            }
            None => {}
        }
    }
    ends
}
