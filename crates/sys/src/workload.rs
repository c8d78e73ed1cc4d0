//! The command that is recorded: forked first, so that events can be opened on it, and run later.

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions};

/// A child that waits to call exec. If it is dropped, or if we die, it never does.
pub struct HeldWorkload {
    pid: Pid,
    release: Option<PipeWriter>,
    exec_error: PipeReader,
}

/// A child that has called exec.
pub struct Workload {
    pid: Pid,
    status: Option<ExitStatus>,
}

impl HeldWorkload {
    /// Forks. `stdout_to_stderr` keeps the command's output out of a recording that goes to our
    /// stdout. `variables` are set in its environment.
    pub fn fork(
        command: &[OsString],
        variables: &[(&str, OsString)],
        stdout_to_stderr: bool,
    ) -> io::Result<Self> {
        let words = command.iter().map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let kept =
            std::env::vars_os().filter(|(name, _)| variables.iter().all(|(own, _)| name != own));
        let all = kept.chain(variables.iter().map(|(name, value)| (name.into(), value.clone())));
        let settings =
            all.map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')));
        let settings = settings.collect::<Result<Vec<_>, _>>()?;
        let [argv, envp] = [&words, &settings].map(|list| {
            Vec::from_iter(list.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]))
        });
        if words.is_empty() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let (released, release) = io::pipe()?;
        let (exec_error, report) = io::pipe()?;

        // SAFETY: the child only makes calls that are safe after a fork, on memory prepared above.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            drop(release);
            // SAFETY: `argv` holds a program, both lists end with a null, and their strings are alive.
            unsafe {
                run_child(
                    [&argv, &envp],
                    released.as_raw_fd(),
                    report.as_raw_fd(),
                    stdout_to_stderr,
                )
            }
        }
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pid, release: Some(release), exec_error })
    }

    /// The child's id.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Lets the child call exec, and returns once that has succeeded or failed.
    pub fn start(mut self) -> io::Result<Workload> {
        if let Some(release) = &mut self.release {
            release.write_all(&[1])?;
        }
        let mut errno = Vec::new();
        self.exec_error.read_to_end(&mut errno)?;
        if let Some(&errno) = errno.first_chunk() {
            return Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)));
        }
        self.release = None;
        Ok(Workload { pid: self.pid, status: None })
    }
}

impl Drop for HeldWorkload {
    fn drop(&mut self) {
        if self.release.take().is_some() {
            let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}

/// # Safety
/// Both lists must be null-terminated arrays of C strings, and `argv` must have one at least.
unsafe fn run_child(
    [argv, envp]: [&[*const libc::c_char]; 2],
    released: RawFd,
    report: RawFd,
    redirect: bool,
) -> ! {
    // SAFETY: every pointer is to a live local of the size given, or is promised by the caller.
    unsafe {
        // Rust ignores SIGPIPE, and exec would pass that on. Our handlers would hide a Ctrl-C.
        for signal in [libc::SIGPIPE, libc::SIGINT, libc::SIGTERM] {
            libc::signal(signal, libc::SIG_DFL);
        }
        if redirect {
            libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        }
        let mut byte = 0_u8;
        if libc::read(released, (&raw mut byte).cast(), 1) == 1 {
            libc::execvpe(argv[0], argv.as_ptr(), envp.as_ptr());
            libc::write(report, libc::__errno_location().cast(), size_of::<libc::c_int>());
        }
        libc::_exit(127)
    }
}

impl Workload {
    /// How the command ended, if it has.
    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        if self.status.is_none() {
            let ended = rustix::process::waitpid(Some(self.pid), WaitOptions::NOHANG)?;
            self.status = ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw()));
        }
        Ok(self.status)
    }

    /// Asks the command to end, if it has not.
    pub fn terminate(&mut self) -> io::Result<()> {
        if self.status()?.is_none() {
            rustix::process::kill_process(self.pid, Signal::TERM)?;
        }
        Ok(())
    }
}

/// The user and system time of all the children that have been waited for.
pub fn children_times() -> [Duration; 2] {
    // SAFETY: the struct is plain numbers, which the call only fills.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
}
