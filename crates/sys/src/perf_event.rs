//! `perf_event_open` and what is done with its descriptors.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{self, PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP};
use probeline_perf_data::attr::{Attr, Flags, ReadFormat, pmu};
use zerocopy::IntoBytes;

/// Used in place of a CPU's number, it means whichever CPU the thread runs on.
pub const ANY_CPU: u32 = u32::MAX;

/// An event, open on one CPU or for one thread.
#[derive(Debug)]
pub struct PerfEvent(OwnedFd);

/// What the kernel has counted for an event, and for those that inherited it.
#[derive(Clone, Copy, Debug, Default)]
pub struct CounterValues {
    /// Its value: for most events, how often it happened.
    pub hits: u64,
    /// How many of its records found the ring full or paused, if its read format has `LOST`.
    pub lost: u64,
    /// The nanoseconds for which it was enabled, if its read format includes the times.
    pub enabled: u64,
    /// The nanoseconds for which it was scheduled on a counter.
    pub running: u64,
    /// Whether it is pinned and found no counter. It has then stopped, and its counts are unknown.
    pub is_evicted: bool,
}

impl CounterValues {
    /// Of a group's values, it takes those of the member with this `id`.
    fn parse(words: &[u64], format: ReadFormat, id: u64) -> Option<Self> {
        let has_lost = format.contains(ReadFormat::LOST);
        let own = if format.contains(ReadFormat::GROUP) {
            words.rchunks_exact(2 + usize::from(has_lost)).find(|member| member[1] == id)?
        } else {
            words
        };
        let (&lost, own) = if has_lost { own.split_last()? } else { (&0, own) };
        let (hits, enabled, running) = match *own {
            [hits, enabled, running, _] => (hits, enabled, running),
            [hits, _] => (hits, 0, 0),
            _ => return None,
        };
        Some(Self { hits, lost, enabled, running, is_evicted: false })
    }
}

impl std::ops::AddAssign for CounterValues {
    fn add_assign(&mut self, other: Self) {
        self.hits = self.hits.wrapping_add(other.hits);
        self.lost += other.lost;
        self.enabled += other.enabled;
        self.running += other.running;
        self.is_evicted |= other.is_evicted;
    }
}

impl PerfEvent {
    /// Opens an event for a thread, or for every task.
    pub fn open(
        attr: &Attr,
        tid: Option<u32>,
        cpu: u32,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        Self::open_for(attr, tid.map_or(-1, |tid| tid as libc::pid_t), cpu, leader, 0)
    }

    /// Opens an event for the tasks in a cgroup's folder and below it.
    pub fn open_in_cgroup(
        attr: &Attr,
        folder: BorrowedFd,
        cpu: u32,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        Self::open_for(attr, folder.as_raw_fd(), cpu, leader, PERF_FLAG_PID_CGROUP)
    }

    fn open_for(
        attr: &Attr,
        subject: libc::c_int,
        cpu: u32,
        leader: Option<&Self>,
        flags: u32,
    ) -> io::Result<Self> {
        // The attr is copied, because the kernel writes to one whose size it does not accept.
        let mut attr = Attr { size: size_of::<Attr>() as u32, ..*attr };
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let flags = libc::c_ulong::from(flags | PERF_FLAG_FD_CLOEXEC);
        // SAFETY: `attr` is as large as it says. Pointers inside it are only read, and checked.
        let fd = unsafe {
            libc::syscall(libc::SYS_perf_event_open, &raw mut attr, subject, cpu, leader, flags)
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as libc::c_int) }))
    }

    /// Opens an event that records nothing, as a place to attach a program to a tracepoint.
    /// The program then runs on every CPU.
    pub fn tracepoint_hook(id: u64, any_cpu: u32) -> io::Result<Self> {
        let attr = Attr { flags: Flags::DISABLED, ..Attr::new(pmu::TRACEPOINT, id) };
        Self::open(&attr, None, any_cpu, None)
    }

    /// Creates a kprobe or uprobe to attach a program to. It is private to this descriptor, and is
    /// removed with it.
    ///
    /// It is at `offset` in a kernel function or a file, or with no `name` at that kernel address.
    /// While a uprobe is in place, the kernel raises the USDT `semaphore` at that file offset.
    pub fn probe_hook(
        probe_pmu: u32,
        name: Option<&CStr>,
        offset: u64,
        is_return: bool,
        semaphore: Option<u64>,
        any_cpu: u32,
    ) -> io::Result<Self> {
        let attr = Attr {
            flags: Flags::DISABLED,
            config1: name.map_or(0, |name| name.as_ptr().expose_provenance() as u64),
            config2: offset,
            ..Attr::new(probe_pmu, semaphore.unwrap_or(0) << 32 | u64::from(is_return))
        };
        Self::open(&attr, None, any_cpu, None)
    }

    fn control(&self, request: bindings::perf_event_ioctls, value: libc::c_int) -> io::Result<()> {
        // SAFETY: the requests that come here take a plain number.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, value as libc::c_ulong) })
    }

    /// Starts or stops the event, in every task that inherited it.
    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        self.control(if enabled { bindings::ENABLE } else { bindings::DISABLE }, 0)
    }

    /// Sends the event's records to the ring of `owner`.
    pub fn share_ring(&self, owner: &Self) -> io::Result<()> {
        self.control(bindings::SET_OUTPUT, owner.0.as_raw_fd())
    }

    /// Makes a tracepoint's event, and those that inherit it, skip the hits that fail `expression`.
    pub fn set_filter(&self, expression: &CStr) -> io::Result<()> {
        // SAFETY: this request reads one C string.
        check(unsafe {
            libc::ioctl(self.0.as_raw_fd(), bindings::SET_FILTER as _, expression.as_ptr())
        })
    }

    /// Attaches a program until the event is closed.
    pub(crate) fn set_program(&self, program: BorrowedFd) -> io::Result<()> {
        self.control(bindings::SET_BPF, program.as_raw_fd())
    }

    /// The number that marks the event's records.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: this request writes one u64.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), bindings::ID as _, &raw mut id) })
            .map(|()| id)
    }

    /// Another descriptor for the same event.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Pauses the event's ring, which then drops every record, or resumes it.
    pub fn pause_ring(&self, paused: bool) -> io::Result<()> {
        self.control(bindings::PAUSE_OUTPUT, paused.into())
    }

    /// Reads the event. It must have been opened with `format`, which must have `ID`, and either
    /// both times or neither.
    pub fn counts(&self, format: ReadFormat) -> io::Result<CounterValues> {
        const LARGEST_READ: usize = 16 << 10;
        let mut words = [0_u64; LARGEST_READ / 8];
        let length = rustix::io::read(&self.0, words.as_mut_bytes())? / 8;
        if length == 0 {
            return Ok(CounterValues { is_evicted: true, ..CounterValues::default() });
        }
        let id = if format.contains(ReadFormat::GROUP) { self.id()? } else { 0 };
        CounterValues::parse(&words[..length], format, id)
            .ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::bindings::perf_event_attr;
    use super::*;

    #[test]
    fn attr_is_laid_out_as_the_kernels() {
        macro_rules! same_offsets {
            ($($ours:ident = $theirs:ident),* ; $($both:ident),*) => {
                $(assert_eq!(offset_of!(Attr, $ours), offset_of!(perf_event_attr, $theirs));)*
                $(assert_eq!(offset_of!(Attr, $both), offset_of!(perf_event_attr, $both));)*
            };
        }
        same_offsets!(
            pmu = type_, sample_period = __bindgen_anon_1, flags = _bitfield_1,
            wakeup_events = __bindgen_anon_2, config1 = __bindgen_anon_3, config2 = __bindgen_anon_4;
            size, config, sample_type, read_format, bp_type, branch_sample_type, sample_regs_user,
            sample_stack_user, clockid, sample_regs_intr, aux_watermark, sample_max_stack,
            aux_sample_size, sig_data, config3
        );
        // The bindings end before it.
        assert_eq!(offset_of!(Attr, config4), bindings::PERF_ATTR_SIZE_VER8 as usize);
        assert_eq!(size_of::<Attr>(), 144);
    }

    #[test]
    fn counts_are_read_with_and_without_losses() {
        use ReadFormat as F;
        let times = F::TOTAL_TIME_ENABLED | F::TOTAL_TIME_RUNNING;
        for (format, words, expected) in [
            (F::ID, &[5, 9][..], [5, 0, 0, 0]),
            (F::ID | F::LOST, &[5, 9, 2], [5, 2, 0, 0]),
            (F::ID | times, &[5, 40, 30, 9], [5, 0, 40, 30]),
            (F::ID | F::LOST | times, &[5, 40, 30, 9, 2], [5, 2, 40, 30]),
            (F::ID | F::GROUP, &[3, 9, 8, 5, 9, 9, 10], [5, 0, 0, 0]),
            (F::ID | F::GROUP | F::LOST, &[2, 9, 8, 9, 5, 9, 2], [5, 2, 0, 0]),
        ] {
            let read = CounterValues::parse(words, format, 9).unwrap();
            assert_eq!([read.hits, read.lost, read.enabled, read.running], expected, "{format:?}");
        }
    }
}
