//! The names of flags and other constants.

use std::fmt::Write;

/// The constants that one argument accepts: a choice in some bits, and flags in the others.
#[derive(Debug, PartialEq)]
pub struct ConstantSet {
    name: &'static str,
    /// What perf leaves off each name.
    prefix: &'static str,
    choice_bits: u32,
    choices: &'static [(&'static str, u32)],
    /// A flag that has several bits is listed before the flags that it is made of.
    flags: &'static [(&'static str, u32)],
}

/// Each name's value is libc's, unless it is given.
macro_rules! named {
    (@value $name:ident) => { libc::$name as u32 };
    (@value $name:ident $value:tt) => { $value };
    ($($name:ident $(= $value:tt)?)*) => {
        &[$((stringify!($name), named!(@value $name $($value)?))),*]
    };
}

const fn choice(
    name: &'static str,
    prefix: &'static str,
    choices: &'static [(&str, u32)],
) -> ConstantSet {
    ConstantSet { name, prefix, choice_bits: u32::MAX, choices, flags: &[] }
}

const fn flags(
    name: &'static str,
    prefix: &'static str,
    flags: &'static [(&str, u32)],
) -> ConstantSet {
    ConstantSet { name, prefix, choice_bits: 0, choices: &[], flags }
}

impl ConstantSet {
    const fn with(self, choice_bits: u32, choices: &'static [(&str, u32)]) -> Self {
        Self { choice_bits, choices, ..self }
    }

    /// Whether its values differ between x86-64 and arm64.
    pub fn is_architectures_own(&self) -> bool {
        self.name == "open"
    }

    /// The value as text, such as `RDONLY|CLOEXEC`. Bits that have no name stay a number.
    pub fn describe(&self, value: u64) -> String {
        let chosen = value & u64::from(self.choice_bits);
        let choice = self.choices.iter().find(|choice| u64::from(choice.1) == chosen);
        let is_exclusive = self.choice_bits == u32::MAX;
        if choice.is_none() && is_exclusive && (value as i32).unsigned_abs() < 1024 {
            return (value as i32).to_string();
        }
        let short = |name: &'static str| name.strip_prefix(self.prefix).unwrap_or(name);
        let flags = self.flags.iter().map(|&(name, bits)| (short(name), bits.into()));
        match choice {
            Some(choice) => join(short(choice.0), value - chosen, flags),
            None => join("", value, flags),
        }
    }
}

/// `first`, the names of the flags in `value`, and any other bits, with `|` between them.
pub fn join<'a>(
    first: &str,
    mut value: u64,
    flags: impl Iterator<Item = (&'a str, u64)>,
) -> String {
    let mut text = first.to_owned();
    for (name, bits) in flags {
        if bits != 0 && value & bits == bits {
            value -= bits;
            text.extend([if text.is_empty() { "" } else { "|" }, name]);
        }
    }
    let _ = match (value, text.is_empty()) {
        (0, true) => write!(text, "0"),
        (0, false) => Ok(()),
        (_, true) => write!(text, "{value:#x}"),
        (_, false) => write!(text, "|{value:#x}"),
    };
    text
}

pub fn set(name: &str) -> Option<&'static ConstantSet> {
    SETS.iter().chain([&SIGNALS, &FAMILIES]).find(|set| set.name == name)
}

pub fn errno(number: u32) -> Option<&'static str> {
    ERRORS.iter().find(|error| error.1 == number).map(|error| error.0)
}

const SIGNAL_NAMES: &[(&str, u32)] = named![
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
    SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU
    SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS
];
pub static SIGNALS: ConstantSet = choice("signal", "SIG", SIGNAL_NAMES);

#[rustfmt::skip]
pub static FAMILIES: ConstantSet = choice("family", "AF_", named![
    AF_UNSPEC AF_LOCAL AF_INET AF_INET6 AF_KEY AF_NETLINK AF_PACKET AF_RDS AF_CAN AF_TIPC
    AF_BLUETOOTH AF_ALG AF_VSOCK AF_XDP=44
]);

/// 32-bit programs pass this flag. For 64-bit programs, libc defines it as zero.
const LARGE_FILE: u32 = if cfg!(target_arch = "aarch64") { 0o400_000 } else { 0o100_000 };

#[rustfmt::skip]
#[allow(clippy::unnecessary_cast, reason = "libc's constants have many types")]
static SETS: &[ConstantSet] = &[
    flags("open", "O_", named![
        O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC O_DSYNC O_ASYNC O_DIRECT
        O_TMPFILE O_DIRECTORY O_NOFOLLOW O_NOATIME O_CLOEXEC O_PATH O_LARGEFILE=LARGE_FILE
    ]).with(3, named![O_RDONLY O_WRONLY O_RDWR]),
    flags("descriptor", "O_", named![O_NONBLOCK O_CLOEXEC]),
    flags("at", "AT_", named![
        AT_SYMLINK_NOFOLLOW AT_REMOVEDIR AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT AT_EMPTY_PATH
        AT_STATX_FORCE_SYNC AT_STATX_DONT_SYNC AT_RECURSIVE
    ]),
    flags("access_at", "AT_", named![AT_SYMLINK_NOFOLLOW AT_EACCESS AT_EMPTY_PATH]),
    flags("access", "", named![R_OK W_OK X_OK]),
    flags("rename", "RENAME_", named![RENAME_NOREPLACE RENAME_EXCHANGE RENAME_WHITEOUT]),
    flags("lock", "LOCK_", named![LOCK_SH LOCK_EX LOCK_NB LOCK_UN]),
    flags("memfd", "MFD_", named![MFD_CLOEXEC MFD_ALLOW_SEALING MFD_HUGETLB]),
    choice("whence", "SEEK_", named![SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE]),
    choice("fcntl", "F_", named![
        F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN
        F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_SETLEASE F_GETLEASE F_NOTIFY F_DUPFD_CLOEXEC
        F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS F_GET_SEALS
    ]),
    choice("ioctl", "", named![
        TCGETS TCSETS TCSETSW TCSETSF TCFLSH TIOCSCTTY TIOCGPGRP TIOCSPGRP TIOCGWINSZ TIOCSWINSZ
        TIOCNOTTY TIOCGPTN TIOCSPTLCK FIONREAD FIONBIO FIOCLEX FIONCLEX FICLONE SIOCGIFCONF
        SIOCGIFFLAGS SIOCSIFFLAGS SIOCGIFINDEX PERF_EVENT_IOC_ENABLE=0x2400
        PERF_EVENT_IOC_DISABLE=0x2401 PERF_EVENT_IOC_RESET=0x2403 PERF_EVENT_IOC_SET_OUTPUT=0x2405
        PERF_EVENT_IOC_SET_FILTER=0x4008_2406 PERF_EVENT_IOC_ID=0x8008_2407
        PERF_EVENT_IOC_SET_BPF=0x4004_2408 PERF_EVENT_IOC_PAUSE_OUTPUT=0x4004_2409
    ]),
    flags("mount", "MS_", named![
        MS_RDONLY MS_NOSUID MS_NODEV MS_NOEXEC MS_SYNCHRONOUS MS_REMOUNT MS_NOATIME MS_NODIRATIME
        MS_BIND MS_MOVE MS_REC MS_SILENT MS_UNBINDABLE MS_PRIVATE MS_SLAVE MS_SHARED MS_RELATIME
    ]),
    flags("protection", "PROT_", named![PROT_READ PROT_WRITE PROT_EXEC PROT_GROWSDOWN]),
    flags("map", "MAP_", named![
        MAP_FIXED MAP_ANONYMOUS MAP_GROWSDOWN MAP_DENYWRITE MAP_LOCKED MAP_NORESERVE MAP_POPULATE
        MAP_NONBLOCK MAP_STACK MAP_HUGETLB MAP_SYNC MAP_FIXED_NOREPLACE
    ]).with(15, named![MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE]),
    flags("remap", "MREMAP_", named![MREMAP_MAYMOVE MREMAP_FIXED MREMAP_DONTUNMAP]),
    choice("advice", "MADV_", named![
        MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE MADV_REMOVE
        MADV_DONTFORK MADV_DOFORK MADV_MERGEABLE MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP
        MADV_DODUMP MADV_WIPEONFORK MADV_COLD MADV_PAGEOUT MADV_POPULATE_READ MADV_POPULATE_WRITE
    ]),
    flags("socket", "SOCK_", named![SOCK_CLOEXEC SOCK_NONBLOCK])
        .with(15, named![SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_RDM SOCK_SEQPACKET]),
    flags("message", "MSG_", named![
        MSG_OOB MSG_PEEK MSG_DONTROUTE MSG_CTRUNC MSG_TRUNC MSG_DONTWAIT MSG_EOR MSG_WAITALL
        MSG_CONFIRM MSG_ERRQUEUE MSG_NOSIGNAL MSG_MORE MSG_WAITFORONE MSG_FASTOPEN MSG_CMSG_CLOEXEC
    ]),
    choice("shutdown", "SHUT_", named![SHUT_RD SHUT_WR SHUT_RDWR]),
    choice("level", "SOL_", named![SOL_IP SOL_SOCKET SOL_TCP SOL_UDP SOL_IPV6 SOL_NETLINK]),
    flags("poll", "POLL", named![POLLIN POLLPRI POLLOUT POLLERR POLLHUP POLLNVAL POLLRDHUP]),
    flags("epoll", "EPOLL", named![
        EPOLLIN EPOLLPRI EPOLLOUT EPOLLERR EPOLLHUP EPOLLRDHUP EPOLLEXCLUSIVE EPOLLONESHOT EPOLLET
    ]),
    choice("epoll_op", "EPOLL_CTL_", named![EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD]),
    flags("futex", "FUTEX_", named![FUTEX_PRIVATE_FLAG FUTEX_CLOCK_REALTIME]).with(127, named![
        FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI
        FUTEX_UNLOCK_PI FUTEX_TRYLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET FUTEX_WAIT_REQUEUE_PI
        FUTEX_CMP_REQUEUE_PI
    ]),
    flags("clone", "CLONE_", named![
        CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_PTRACE CLONE_VFORK
        CLONE_PARENT CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID
        CLONE_CHILD_CLEARTID CLONE_UNTRACED CLONE_CHILD_SETTID CLONE_NEWCGROUP CLONE_NEWUTS
        CLONE_NEWIPC CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET CLONE_IO
    ]).with(255, SIGNAL_NAMES),
    flags("wait", "", named![WNOHANG WUNTRACED WEXITED WCONTINUED WNOWAIT __WALL __WCLONE]),
    choice("prctl", "PR_", named![
        PR_SET_PDEATHSIG PR_GET_DUMPABLE PR_SET_DUMPABLE PR_SET_KEEPCAPS PR_SET_NAME PR_GET_NAME
        PR_SET_SECCOMP PR_CAPBSET_READ PR_CAPBSET_DROP PR_SET_TIMERSLACK PR_SET_MM
        PR_SET_CHILD_SUBREAPER PR_SET_NO_NEW_PRIVS PR_CAP_AMBIENT PR_SET_VMA
    ]),
    choice("resource", "RLIMIT_", named![
        RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE RLIMIT_RSS RLIMIT_NPROC
        RLIMIT_NOFILE RLIMIT_MEMLOCK RLIMIT_AS RLIMIT_LOCKS RLIMIT_SIGPENDING RLIMIT_MSGQUEUE
        RLIMIT_NICE RLIMIT_RTPRIO RLIMIT_RTTIME
    ]),
    flags("policy", "SCHED_", named![SCHED_RESET_ON_FORK])
        .with(255, named![SCHED_OTHER SCHED_FIFO SCHED_RR SCHED_BATCH SCHED_IDLE]),
    choice("mask_op", "SIG_", named![SIG_BLOCK SIG_UNBLOCK SIG_SETMASK]),
    flags("action", "SA_", named![
        SA_NOCLDSTOP SA_NOCLDWAIT SA_SIGINFO SA_RESTORER=0x400_0000 SA_ONSTACK SA_RESTART SA_NODEFER
        SA_RESETHAND
    ]),
    choice("clock", "CLOCK_", named![
        CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID
        CLOCK_MONOTONIC_RAW CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_TAI
    ]),
    flags("ipc", "", named![VERSION_1=0x1_0000]).with(0xffff, named![
        SEMOP=1 SEMGET=2 SEMCTL=3 SEMTIMEDOP=4 MSGSND=11 MSGRCV=12 MSGGET=13 MSGCTL=14 SHMAT=21
        SHMDT=22 SHMGET=23 SHMCTL=24
    ]),
    flags("perf", "", named![FD_NO_GROUP=1 FD_OUTPUT=2 PID_CGROUP=4 FD_CLOEXEC=8]),
    flags("random", "GRND_", named![GRND_NONBLOCK GRND_RANDOM GRND_INSECURE]),
];

const ERRORS: &[(&str, u32)] = named![
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT
    ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG
    ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP
    ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT EBADE EBADR EXFULL
    ENOANO EBADRQC EBADSLT EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE ENOLINK EADV
    ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG ELIBACC ELIBBAD
    ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE
    EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT
    EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN
    ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY
    EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE
    ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL
    EHWPOISON ERESTARTSYS=512 ERESTARTNOINTR=513 ERESTARTNOHAND=514 ERESTART_RESTARTBLOCK=516
    ENOTSUPP=524
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bit_is_left_out() {
        let cases = [
            ("open", 0o2001101, "WRONLY|CREAT|TRUNC|CLOEXEC"),
            ("open", 0o4010000, "RDONLY|SYNC"),
            ("open", 1 << 30 | 3, "0x40000003"),
            ("clone", 0x111, "SIGCHLD|VM"),
            ("protection", 0, "0"),
            ("protection", 0x101, "READ|0x100"),
            ("signal", 40, "40"),
            ("ioctl", 0xc010_aa00, "0xc010aa00"),
        ];
        for (name, value, expected) in cases {
            assert_eq!(set(name).unwrap().describe(value), expected);
        }
    }
}
