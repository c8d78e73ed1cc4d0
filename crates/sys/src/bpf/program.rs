//! Loaded programs, and their attachments.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use probeline_bpf::instruction::Instruction;

use super::{check, ffi, kernel_name, new_descriptor};
use crate::perf_event::PerfEvent;

/// What a program can be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum ProgramType {
    /// Kprobes and uprobes.
    Probe = ffi::BPF_PROG_TYPE_KPROBE,
    /// Tracepoints, seeing their records.
    Tracepoint = ffi::BPF_PROG_TYPE_TRACEPOINT,
    /// Tracepoints, seeing their arguments.
    RawTracepoint = ffi::BPF_PROG_TYPE_RAW_TRACEPOINT,
}

/// A program in the kernel.
pub struct Program(pub(super) OwnedFd);

/// An attachment, which ends when this is dropped or the process dies.
pub struct Link(#[expect(dead_code, reason = "held for its lifetime")] OwnedFd);

impl Program {
    /// Loads generated code.
    pub fn load(name: &str, program_type: ProgramType, code: &[Instruction]) -> io::Result<Self> {
        let (name, licence) = (kernel_name(name), c"Dual MIT/GPL");
        // SAFETY: `Instruction` is laid out as `bpf_insn`, and libbpf only passes the address on.
        // Null options are allowed. The descriptor is new.
        unsafe {
            new_descriptor(ffi::bpf_prog_load(
                program_type as u32,
                name.as_ptr(),
                licence.as_ptr(),
                code.as_ptr().cast(),
                code.len() as _,
                std::ptr::null_mut(),
            ))
        }
        .map(Self)
    }

    /// Attaches to an event's tracepoint or probe. The program can read `cookie`.
    pub fn attach(&self, hook: &PerfEvent, cookie: u64) -> io::Result<Link> {
        let size = size_of::<ffi::bpf_link_create_opts>();
        let mut options = ffi::bpf_link_create_opts { sz: size as _, ..Default::default() };
        options.__bindgen_anon_1.perf_event.bpf_cookie = cookie;
        let (program, hook) = (self.0.as_raw_fd(), hook.as_fd().as_raw_fd());
        // SAFETY: `options` outlives the call, which returns a new descriptor.
        unsafe {
            new_descriptor(ffi::bpf_link_create(program, hook, ffi::BPF_PERF_EVENT, &options))
        }
        .map(Link)
    }

    /// Attaches to a raw tracepoint.
    pub fn attach_raw(&self, tracepoint: &CStr) -> io::Result<Link> {
        // SAFETY: the name outlives the call, which returns a new descriptor.
        unsafe {
            new_descriptor(ffi::bpf_raw_tracepoint_open(tracepoint.as_ptr(), self.0.as_raw_fd()))
        }
        .map(Link)
    }

    /// How often the kernel skipped the program because another was running on the same CPU.
    pub fn skipped_runs(&self) -> io::Result<u64> {
        let mut info = ffi::bpf_prog_info::default();
        let mut size = size_of_val(&info) as u32;
        // SAFETY: `info` has the size given, and its own pointers are null.
        check(unsafe { ffi::bpf_prog_get_info_by_fd(self.0.as_raw_fd(), &mut info, &mut size) })?;
        Ok(info.recursion_misses)
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
