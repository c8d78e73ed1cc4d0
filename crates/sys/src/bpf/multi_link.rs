//! Links that attach a program to many places in one system call.

use std::ffi::CStr;
use std::io;
use std::os::fd::AsRawFd;

use super::{Link, Program, ProgramType, ffi, new_descriptor, trial};

impl Program {
    /// Attaches a [`ProgramType::KprobeMulti`] to the functions at some addresses, each with a cookie.
    pub fn attach_to_functions(&self, places: &[(u64, u64)]) -> io::Result<Link> {
        let (addresses, cookies): (Vec<_>, Vec<_>) = places.iter().copied().unzip();
        let mut options = ffi::bpf_link_create_opts::default();
        options.__bindgen_anon_1.kprobe_multi.cnt = places.len() as u32;
        options.__bindgen_anon_1.kprobe_multi.addrs = addresses.as_ptr();
        options.__bindgen_anon_1.kprobe_multi.cookies = cookies.as_ptr();
        self.link(options)
    }

    /// The same for the entry of one function, whose address the kernel looks up.
    pub fn attach_to_function(&self, name: &CStr, cookie: u64) -> io::Result<Link> {
        let mut names = [name.as_ptr()];
        let mut options = ffi::bpf_link_create_opts::default();
        options.__bindgen_anon_1.kprobe_multi.cnt = 1;
        options.__bindgen_anon_1.kprobe_multi.syms = names.as_mut_ptr();
        options.__bindgen_anon_1.kprobe_multi.cookies = &cookie;
        self.link(options)
    }

    /// Attaches a [`ProgramType::UprobeMulti`] to offsets in a file, each with a cookie, in every process.
    pub fn attach_to_offsets(&self, file: &CStr, places: &[(u64, u64)]) -> io::Result<Link> {
        let (offsets, cookies): (Vec<_>, Vec<_>) = places.iter().copied().unzip();
        let mut options = ffi::bpf_link_create_opts::default();
        options.__bindgen_anon_1.uprobe_multi.path = file.as_ptr();
        options.__bindgen_anon_1.uprobe_multi.cnt = places.len() as u32;
        options.__bindgen_anon_1.uprobe_multi.offsets = offsets.as_ptr();
        options.__bindgen_anon_1.uprobe_multi.cookies = cookies.as_ptr();
        self.link(options)
    }

    fn link(&self, mut options: ffi::bpf_link_create_opts) -> io::Result<Link> {
        options.sz = size_of_val(&options) as _;
        // SAFETY: libbpf passes the options' pointers on without reading through them, and the kernel
        // checks them. The call returns a new descriptor.
        let link = unsafe {
            new_descriptor(ffi::bpf_link_create(self.fd.as_raw_fd(), 0, self.attach_type, &options))
        };
        link.map(Some).map(Link)
    }
}

/// Whether the kernel has the link for this type of program. One that has gets as far as the mistake
/// in a request that attaches nothing.
pub fn has_multi_link(program_type: ProgramType) -> bool {
    let Ok(Some(program)) = trial::empty_program(program_type) else { return false };
    let (attempt, expected) = if program_type == ProgramType::KprobeMulti {
        let mut options = ffi::bpf_link_create_opts::default();
        options.__bindgen_anon_1.kprobe_multi.cnt = 1;
        options.__bindgen_anon_1.kprobe_multi.addrs = std::ptr::dangling();
        (program.link(options), libc::EFAULT)
    } else {
        (program.attach_to_offsets(c"/", &[(0, 0)]), libc::EBADF)
    };
    attempt.is_err_and(|error| error.raw_os_error() == Some(expected))
}
