//! C headers for BPF programs: libbpf's own, and declarations made from BTF.

use std::ffi::{c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::{check, ffi};

/// The name and text of each header in `<bpf/…>`.
pub const LIBBPF_HEADERS: &[(&str, &str)] = &ffi::API_HEADERS;

unsafe extern "C" {
    // A `va_list` is passed as one pointer on both x86-64 and arm64.
    fn vfprintf(stream: *mut libc::FILE, format: *const c_char, arguments: *mut c_void) -> c_int;
}

/// Appends to `file` the C for `types` of `btf`, and for every type that they depend on.
pub fn c_declarations(btf: &[u8], types: impl Iterator<Item = u32>, file: &File) -> io::Result<()> {
    type Print = unsafe extern "C" fn(*mut libc::FILE, *const c_char, *mut c_void) -> c_int;
    fn made<T>(pointer: *mut T) -> io::Result<*mut T> {
        if pointer.is_null() { Err(io::Error::last_os_error()) } else { Ok(pointer) }
    }

    // SAFETY: each pointer is checked before it is used and freed once, the dumper before what it
    // refers to. libbpf calls its printer with our stream, a format and a `va_list`, and ignores
    // any result, so `vfprintf` serves as one.
    unsafe {
        let stream = made(libc::fdopen(libc::dup(file.as_raw_fd()), c"a".as_ptr()))?;
        let dumped = made(ffi::btf__new(btf.as_ptr().cast(), btf.len() as u32)).and_then(|btf| {
            let print = std::mem::transmute::<Print, ffi::btf_dump_printf_fn_t>(vfprintf);
            let dumper = ffi::btf_dump__new(btf, print, stream.cast(), std::ptr::null());
            let dumped = made(dumper).and_then(|dumper| {
                types
                    .map(|id| check(ffi::btf_dump__dump_type(dumper, id)))
                    .try_for_each(|r| r.map(drop))
            });
            ffi::btf_dump__free(dumper);
            ffi::btf__free(btf);
            dumped
        });
        let failed = libc::ferror(stream) != 0;
        if libc::fclose(stream) != 0 || failed { Err(io::Error::last_os_error()) } else { dumped }
    }
}
