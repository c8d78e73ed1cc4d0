//! What a blocked thread was waiting for, from its system call, its stack and its waker.

use super::schedule::{Block, WokenBy};
use crate::calls::CallStack;
use crate::locks::Purpose;

/// The kinds of thing that threads wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Awaited {
    /// A lock of the program's or of the kernel's.
    Lock,
    /// The lock that lets one thread at a time run Python.
    InterpreterLock,
    /// A condition variable, a semaphore or a thread's end.
    Condition,
    /// One of those, in a wait that was too short for a stack or whose stack has no names.
    Futex,
    /// A disk.
    Disk,
    /// A socket.
    Network,
    /// A pipe.
    Pipe,
    /// The end of a sleep or a timeout.
    Timer,
    /// A page that was not in memory.
    PageFault,
    /// A child process.
    Child,
    /// A signal to go on, or a debugger.
    Continuation,
    /// Anything else.
    Other,
}

/// Each has the starts of the names of kernel functions and of system calls.
const PAGE_FAULT: &[&str] = &["handle_mm_fault", "do_user_addr_fault", "do_page_fault"];
const DISK: &[&str] =
    &["io_schedule", "blk_io_schedule", "submit_bio_wait", "jbd2_log_wait", "xlog_wait"];
const FUTEX: &[&str] = &["futex", "do_futex"];
const KERNEL_LOCK: &[&str] = &[
    "__mutex_lock",
    "rwsem_down",
    "rt_mutex",
    "percpu_rwsem_wait",
    "locks_lock",
    "fcntl_setlk",
    "flock",
];
const PIPE: &[&str] = &["pipe_", "anon_pipe_", "fifo_open"];
const SOCKET: &[&str] = &[
    "sock_", "sk_wait", "tcp_", "udp_", "inet_", "unix_", "recv", "sendm", "sendto", "accept",
    "connect",
];
const SLEEP: &[&str] = &["do_nanosleep", "nanosleep", "clock_nanosleep", "msleep"];
const CHILD: &[&str] = &["do_wait", "wait4", "waitid", "vfork", "kernel_clone"];

fn passes(stack: Option<&CallStack>, syscall: Option<&str>, starts: &[&str]) -> bool {
    let mut names = stack.into_iter().flat_map(CallStack::in_kernel).chain(syscall);
    names.any(|name| starts.iter().any(|start| name.starts_with(start)))
}

impl Awaited {
    pub(super) fn of(block: &Block) -> Self {
        let is_in = |starts| passes(block.stack.as_ref(), block.syscall.as_deref(), starts);
        let waker_is_in = |starts| passes(block.waker_stack.as_ref(), None, starts);
        let purpose = || block.stack.as_ref().map_or(Purpose::Unknown, CallStack::purpose);
        match block.woken_by {
            _ if block.is_stopped => Self::Continuation,
            _ if is_in(PAGE_FAULT) => Self::PageFault,
            _ if block.in_iowait || is_in(DISK) => Self::Disk,
            _ if block.lock != 0 || is_in(FUTEX) => match purpose() {
                Purpose::Lock => Self::Lock,
                Purpose::InterpreterLock => Self::InterpreterLock,
                _ if block.woken_by == WokenBy::Timer => Self::Timer,
                Purpose::Idle => Self::Condition,
                Purpose::Unknown => Self::Futex,
            },
            _ if is_in(KERNEL_LOCK) => Self::Lock,
            _ if is_in(PIPE) => Self::Pipe,
            _ if is_in(SOCKET) => Self::Network,
            _ if is_in(SLEEP) => Self::Timer,
            _ if is_in(CHILD) => Self::Child,
            // What is left is mostly poll and its kin, where only the waker tells what came.
            WokenBy::Disk => Self::Disk,
            WokenBy::Network => Self::Network,
            _ if waker_is_in(SOCKET) => Self::Network,
            // A database's own locks are waited for there too.
            _ if block
                .stack
                .iter()
                .flat_map(CallStack::in_program)
                .take(6)
                .any(|it| it.locks()) =>
            {
                Self::Lock
            }
            WokenBy::Timer => Self::Timer,
            _ if waker_is_in(PIPE) => Self::Pipe,
            _ => Self::Other,
        }
    }
}
