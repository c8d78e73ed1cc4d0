//! Opens perf maps and jitdump files, which lie where any user can put one.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use probeline_analysis::{Appended, JitContents, JitFile, Process};
use probeline_sys::mapped_file::open_regular;

use super::files::{nanoseconds, under};
use super::process_root::ProcessRoot;
use super::tasks;

/// Far above what a busy JVM writes in a day.
const MAX_SIZE: u64 = 2 << 30;
/// A short line takes many times its size in memory.
const MAX_MAP_LINES: usize = 16 << 20;

/// Where to look for a process's files, and whose files to trust.
pub struct JitFileSearch<'a> {
    /// The process whose files are wanted.
    pub pid: u32,
    /// The root of the process, if it is still running.
    pub root: Option<ProcessRoot>,
    /// A copy of the recorded machine's root, to look in instead.
    pub symfs: Option<&'a Path>,
    /// Whether to trust a file whoever owns it.
    pub force: bool,
    /// The users that the process was seen to run as earlier.
    pub users: &'a [u32],
}

impl JitFileSearch<'_> {
    /// Looks on this machine, and believes only what is safe to.
    pub fn of(process: Process) -> Self {
        let (pid, root) = (process.pid.cast_unsigned(), ProcessRoot::if_running(process));
        Self { pid, root, symfs: None, force: false, users: &[] }
    }

    /// Opens the file, if it can be trusted.
    pub fn open(&self, wanted: JitFile<'_>) -> io::Result<File> {
        let path = |pid| match wanted {
            JitFile::Map => PathBuf::from(format!("/tmp/perf-{pid}.map")),
            JitFile::Dump(path) => path.to_owned(),
        };
        let outside = path(self.pid);
        let local = |path: &Path| self.checked(&fs::symlink_metadata(path)?, || open_regular(path));
        let copied = self.symfs.map(|symfs| local(&under(symfs, &outside)));
        // In a container the process knows itself by another id.
        let own = self.root.iter().map(|root| {
            let path = path(tasks::own_pid(self.pid).unwrap_or(self.pid));
            self.checked(&root.entry(&path)?.metadata()?, || root.open(&path))
        });
        let is_there = |file: &io::Result<File>| {
            !file.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound)
        };
        copied.into_iter().chain(own).find(is_there).unwrap_or_else(|| local(&outside))
    }

    /// If `follow` is set, the file stays open for what its writer adds.
    pub fn read(&self, wanted: JitFile<'_>, follow: bool) -> io::Result<JitContents> {
        let file = self.open(wanted)?;
        // It is read and not mapped, since its writer may yet cut it short.
        let status = file.metadata()?;
        let size = status.len();
        if size > MAX_SIZE {
            return Err(io::Error::other(format!("it is larger than {} GiB", MAX_SIZE >> 30)));
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size as usize).map_err(|_| {
            io::Error::other(format!("there is not enough memory for its {} MiB", size >> 20))
        })?;
        (&file).take(size).read_to_end(&mut bytes)?;
        let lines = || bytes.iter().filter(|&&byte| byte == b'\n').count();
        if matches!(wanted, JitFile::Map) && lines() > MAX_MAP_LINES {
            return Err(io::Error::other(format!("it has more than {MAX_MAP_LINES} lines")));
        }
        Ok(JitContents {
            bytes,
            modified: nanoseconds(status.mtime(), status.mtime_nsec()),
            is_process_running: self.root.is_some(),
            appended: if follow {
                Appended::new(file.take(MAX_SIZE - size))
            } else {
                Appended::default()
            },
        })
    }

    /// `entry` is what has the path, which may be a link to the file.
    fn checked(&self, entry: &Metadata, open: impl Fn() -> io::Result<File>) -> io::Result<File> {
        self.check(entry)?;
        let file = open()?;
        self.check(&file.metadata()?).map(|()| file)
    }

    fn check(&self, status: &Metadata) -> io::Result<()> {
        let mut trusted = vec![0, rustix::process::geteuid().as_raw()];
        trusted.extend(self.root.iter().flat_map(|_| tasks::users_of(self.pid)));
        trusted.extend(self.users);
        let reason = match status.uid() {
            _ if self.force => return Ok(()),
            uid if !trusted.contains(&uid) => {
                format!("it belongs to user {uid}, who is not known to have run the process")
            }
            _ if status.is_file() && status.mode() & 0o002 != 0 => "any user can write it".into(),
            // A group of the owner's own number is taken to be private.
            uid if status.is_file() && status.mode() & 0o020 != 0 && status.gid() != uid => {
                format!("group {} can write it", status.gid())
            }
            _ => return Ok(()),
        };
        Err(io::Error::new(ErrorKind::PermissionDenied, format!("{reason} (use -f to override)")))
    }
}
