//! Loaded programs, and their attachments.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use super::instruction::Instruction;
use super::{check, ffi, kernel_name, new_descriptor};
use crate::perf_event::PerfEvent;

/// What a program can be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProgramType {
    /// Kprobes and uprobes.
    Probe,
    /// Many kernel functions at once, through [`Program::attach_to_functions`].
    KprobeMulti,
    /// Many places in a file at once, through [`Program::attach_to_offsets`].
    UprobeMulti,
    /// Tracepoints, seeing their records.
    Tracepoint,
    /// Tracepoints, seeing their arguments.
    RawTracepoint,
    /// One tracepoint, seeing its arguments with their types.
    BtfTracepoint,
    /// One function's entry.
    Fentry,
    /// One function's return.
    Fexit,
    /// Hardware and software events.
    Sample,
    /// Each of the kernel's objects of one kind, as [`IteratorLink::iterate`] asks.
    Iterator,
    /// Nothing: a process runs it with [`Program::call`].
    Call,
}

impl ProgramType {
    /// The kernel's program type and attach type.
    pub(super) fn numbers(self) -> (u32, u32) {
        match self {
            Self::Probe => (ffi::BPF_PROG_TYPE_KPROBE, 0),
            Self::KprobeMulti => (ffi::BPF_PROG_TYPE_KPROBE, ffi::BPF_TRACE_KPROBE_MULTI),
            Self::UprobeMulti => (ffi::BPF_PROG_TYPE_KPROBE, ffi::BPF_TRACE_UPROBE_MULTI),
            Self::Tracepoint => (ffi::BPF_PROG_TYPE_TRACEPOINT, 0),
            Self::RawTracepoint => (ffi::BPF_PROG_TYPE_RAW_TRACEPOINT, 0),
            Self::BtfTracepoint => (ffi::BPF_PROG_TYPE_TRACING, ffi::BPF_TRACE_RAW_TP),
            Self::Fentry => (ffi::BPF_PROG_TYPE_TRACING, ffi::BPF_TRACE_FENTRY),
            Self::Fexit => (ffi::BPF_PROG_TYPE_TRACING, ffi::BPF_TRACE_FEXIT),
            Self::Sample => (ffi::BPF_PROG_TYPE_PERF_EVENT, 0),
            Self::Iterator => (ffi::BPF_PROG_TYPE_TRACING, ffi::BPF_TRACE_ITER),
            Self::Call => (ffi::BPF_PROG_TYPE_SYSCALL, 0),
        }
    }
}

/// A program in the kernel.
pub struct Program {
    pub(super) fd: OwnedFd,
    pub(super) attach_type: u32,
    /// The id in the kernel's BTF of what it was loaded for, or 0.
    pub target_id: u32,
}

/// An attachment, which ends when this is dropped or the process dies. On a kernel without links to
/// perf events, one to an event ends only when that is closed.
pub struct Link(pub(super) Option<OwnedFd>);

/// The link through which a [`ProgramType::Iterator`] is run.
pub struct IteratorLink(OwnedFd);

impl Program {
    /// Loads generated code.
    pub fn load(name: &str, program_type: ProgramType, code: &[Instruction]) -> io::Result<Self> {
        Self::load_as(name, program_type, code, program_type == ProgramType::Call)
    }

    /// Loads generated code that may sleep, as it does when it takes a page fault.
    pub fn load_sleepable(
        name: &str,
        program_type: ProgramType,
        code: &[Instruction],
    ) -> io::Result<Self> {
        Self::load_as(name, program_type, code, true)
    }

    fn load_as(
        name: &str,
        program_type: ProgramType,
        code: &[Instruction],
        sleeps: bool,
    ) -> io::Result<Self> {
        let (number, expected_attach_type) = program_type.numbers();
        let prog_flags = if sleeps { ffi::BPF_F_SLEEPABLE } else { 0 };
        let options =
            ffi::bpf_prog_load_opts { expected_attach_type, prog_flags, ..Default::default() };
        load(name, number, code, options)
    }

    /// Loads code for the entry or the return of the function with this id in the kernel's BTF, or
    /// in that of a module.
    pub fn load_for_function(
        name: &str,
        program_type: ProgramType,
        code: &[Instruction],
        function: u32,
        module: Option<&str>,
    ) -> io::Result<Self> {
        let (number, expected_attach_type) = program_type.numbers();
        let open_btf = |module| {
            let mut loaded = libbpf_rs::query::BtfInfoIter::default();
            let id = loaded.find(|btf| btf.name == module).ok_or(io::ErrorKind::NotFound)?.id;
            // SAFETY: the call returns a new descriptor.
            unsafe { new_descriptor(ffi::bpf_btf_get_fd_by_id(id)) }
        };
        let btf = module.map(open_btf).transpose()?;
        let options = ffi::bpf_prog_load_opts {
            expected_attach_type,
            attach_btf_id: function,
            attach_btf_obj_fd: btf.as_ref().map_or(0, |btf| btf.as_raw_fd() as u32),
            ..Default::default()
        };
        load(name, number, code, options)
    }

    /// Gives the program a name in a folder of a BPF filesystem, which then keeps it alive.
    pub fn pin(&self, folder: impl AsFd, name: &str) -> io::Result<()> {
        let path = path_in(folder.as_fd(), name)?;
        // SAFETY: the path outlives the call.
        check(unsafe { ffi::bpf_obj_pin(self.fd.as_raw_fd(), path.as_ptr()) }).map(drop)
    }

    /// Opens what [`Self::pin`] named. Permission to read is enough for every use.
    pub fn open_pin(folder: impl AsFd, name: &str) -> io::Result<Self> {
        let path = path_in(folder.as_fd(), name)?;
        let options = ffi::bpf_obj_get_opts {
            sz: size_of::<ffi::bpf_obj_get_opts>() as _,
            file_flags: ffi::BPF_F_RDONLY,
            ..Default::default()
        };
        // SAFETY: both outlive the call, which returns a new descriptor.
        let fd = unsafe { new_descriptor(ffi::bpf_obj_get_opts(path.as_ptr(), &options)) }?;
        Ok(Self { fd, attach_type: 0, target_id: 0 })
    }

    /// Runs a [`ProgramType::Call`] program, which may change its `context`, and gives its result.
    pub fn call(&self, context: &mut [u8]) -> io::Result<u32> {
        let mut options = ffi::bpf_test_run_opts {
            sz: size_of::<ffi::bpf_test_run_opts>() as _,
            ctx_size_in: context.len() as u32,
            ctx_in: context.as_mut_ptr().cast(),
            ..Default::default()
        };
        // SAFETY: the kernel reads and writes no more of `context` than its size.
        check(unsafe { ffi::bpf_prog_test_run_opts(self.fd.as_raw_fd(), &mut options) })?;
        Ok(options.retval)
    }

    /// Whether the kernel tells what it was loaded for. If not, [`Self::load_sibling`] requires
    /// [`Self::target_id`] to be set.
    pub fn knows_target(&self) -> io::Result<bool> {
        Ok(self.info()?.attach_btf_id != 0)
    }

    /// Loads generated code that this program can reach by a tail call.
    pub fn load_sibling(&self, name: &str, code: &[Instruction]) -> io::Result<Self> {
        let info = self.info()?;
        // Only a module's BTF must be named, and opening any takes CAP_SYS_ADMIN.
        // SAFETY: the call returns a new descriptor.
        let btf = unsafe { new_descriptor(ffi::bpf_btf_get_fd_by_id(info.attach_btf_obj_id)) };
        let options = ffi::bpf_prog_load_opts {
            expected_attach_type: self.attach_type,
            attach_btf_id: if info.attach_btf_id == 0 {
                self.target_id
            } else {
                info.attach_btf_id
            },
            attach_btf_obj_fd: btf.as_ref().map_or(0, |btf| btf.as_raw_fd() as u32),
            ..Default::default()
        };
        load(name, info.type_, code, options)
    }

    /// Attaches to an event, or to its tracepoint or probe. The program can read `cookie`.
    pub fn attach(&self, hook: &PerfEvent, cookie: u64) -> io::Result<Link> {
        let size = size_of::<ffi::bpf_link_create_opts>();
        let mut options = ffi::bpf_link_create_opts { sz: size as _, ..Default::default() };
        options.__bindgen_anon_1.perf_event.bpf_cookie = cookie;
        let (program, event) = (self.fd.as_raw_fd(), hook.as_fd().as_raw_fd());
        // SAFETY: `options` outlives the call, which returns a new descriptor.
        let link = unsafe {
            new_descriptor(ffi::bpf_link_create(program, event, ffi::BPF_PERF_EVENT, &options))
        };
        match link {
            // The older way knows no cookies.
            Err(error) if cookie == 0 && error.kind() == io::ErrorKind::InvalidInput => {
                hook.set_program(self.fd.as_fd()).map(|()| Link(None))
            }
            link => link.map(Some).map(Link),
        }
    }

    /// Attaches to a raw tracepoint, or with no name to what the program was loaded for.
    pub fn attach_raw(&self, tracepoint: Option<&CStr>) -> io::Result<Link> {
        let name = tracepoint.map_or(std::ptr::null(), CStr::as_ptr);
        // SAFETY: the name is null or outlives the call, which returns a new descriptor.
        unsafe { new_descriptor(ffi::bpf_raw_tracepoint_open(name, self.fd.as_raw_fd())) }
            .map(Some)
            .map(Link)
    }

    /// Makes the link through which a [`ProgramType::Iterator`] is run.
    pub fn attach_iterator(&self) -> io::Result<IteratorLink> {
        let (program, options) = (self.fd.as_raw_fd(), std::ptr::null());
        // SAFETY: the options may be null, and the call returns a new descriptor.
        unsafe { new_descriptor(ffi::bpf_link_create(program, 0, ffi::BPF_TRACE_ITER, options)) }
            .map(IteratorLink)
    }

    /// How often the kernel skipped the program because another was running on the same CPU.
    pub fn skipped_runs(&self) -> io::Result<u64> {
        Ok(self.info()?.recursion_misses)
    }

    fn info(&self) -> io::Result<ffi::bpf_prog_info> {
        let mut info = ffi::bpf_prog_info::default();
        let mut size = size_of_val(&info) as u32;
        // SAFETY: `info` has the size given, and its own pointers are null.
        check(unsafe { ffi::bpf_prog_get_info_by_fd(self.fd.as_raw_fd(), &mut info, &mut size) })?;
        Ok(info)
    }
}

/// Before Linux 6.5, pins are reached only by whole paths.
fn path_in(folder: BorrowedFd, name: &str) -> io::Result<CString> {
    Ok(CString::new(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))?)
}

/// If the kernel refuses the program, the error ends with the verifier's reason.
fn load(
    name: &str,
    number: u32,
    code: &[Instruction],
    mut options: ffi::bpf_prog_load_opts,
) -> io::Result<Program> {
    let (name, licence) = (kernel_name(name), c"Dual MIT/GPL");
    let mut log = vec![0_u8; 1 << 20];
    options.sz = size_of_val(&options) as _;
    // With no log level, libbpf asks for a log only after a failure.
    (options.log_buf, options.log_size) = (log.as_mut_ptr().cast(), log.len() as u32);
    // SAFETY: `Instruction` is laid out as `bpf_insn`, and the log is as long as it says. All
    // outlive the call, which returns a new descriptor.
    let loaded = unsafe {
        let (name, licence, start) = (name.as_ptr(), licence.as_ptr(), code.as_ptr().cast());
        new_descriptor(ffi::bpf_prog_load(
            number,
            name,
            licence,
            start,
            code.len() as _,
            &mut options,
        ))
    };
    let explain = |error: io::Error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let reason = super::verifier::Rejection::find(&log, Some).reason;
        io::Error::new(error.kind(), format!("{error} {reason}").trim_end().to_owned())
    };
    Ok(Program {
        fd: loaded.map_err(explain)?,
        attach_type: options.expected_attach_type,
        target_id: options.attach_btf_id,
    })
}

impl IteratorLink {
    /// Runs an iterator once for each object, and gives what it wrote.
    pub fn iterate(&self) -> io::Result<Vec<u8>> {
        // The kernel runs the program again for an object whose output overflows its buffer, which
        // can be as small as 4 KiB. With reads this small, none does.
        const READ_SIZE: usize = 2 << 10;
        // SAFETY: the call returns a new descriptor.
        let output = unsafe { new_descriptor(ffi::bpf_iter_create(self.0.as_raw_fd())) }?;
        let (mut all, mut piece) = (Vec::new(), [0; READ_SIZE]);
        loop {
            match rustix::io::read(&output, &mut piece) {
                Ok(0) => return Ok(all),
                Ok(length) => all.extend_from_slice(&piece[..length]),
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Link {
    /// How many hits its kprobe could not handle, which is zero for other hooks. `None` on a kernel
    /// that counts neither those nor the hits of tracepoints that a program has missed.
    pub fn missed_hits(&self) -> io::Result<Option<u64>> {
        let Some(link) = &self.0 else { return Ok(None) };
        let mut info = ffi::bpf_link_info::default();
        let mut size = size_of_val(&info) as u32;
        // SAFETY: `info` has the size given, and its own pointers are null. Its unions hold only
        // integers, so any member can be read.
        unsafe {
            check(ffi::bpf_link_get_info_by_fd(link.as_raw_fd(), &mut info, &mut size))?;
            // The kernel gives the size of its own struct, which has grown to hold these members.
            let start = (&raw const info).addr();
            let known = |count: &u64| {
                (std::ptr::from_ref(count).addr() - start < size as usize).then_some(*count)
            };
            if info.type_ == ffi::BPF_LINK_TYPE_KPROBE_MULTI {
                return Ok(known(&info.__bindgen_anon_1.kprobe_multi.missed));
            }
            let event = &info.__bindgen_anon_1.perf_event;
            let is_kprobe = info.type_ == ffi::BPF_LINK_TYPE_PERF_EVENT
                && [ffi::BPF_PERF_EVENT_KPROBE, ffi::BPF_PERF_EVENT_KRETPROBE]
                    .contains(&event.type_);
            let missed = known(&event.__bindgen_anon_1.kprobe.missed);
            Ok(missed.map(|missed| if is_kprobe { missed } else { 0 }))
        }
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
