//! Maps, programs and objects, through libbpf.

mod c_header;
pub mod instruction;
mod map;
mod multi_link;
mod object;
mod program;
mod ring_buffer;
mod running_code;
pub mod trial;
pub mod verifier;

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

pub use c_header::{LIBBPF_HEADERS, c_declarations};
use libbpf_rs::libbpf_sys as ffi;
pub use map::{Map, MapDefinition, map_type};
pub use multi_link::has_multi_link;
pub use object::{
    Function, LibbpfError, LoadedObject, OpenObject, PreparedObject, ProgramInfo, SourceLine,
};
pub use program::{IteratorLink, Link, Program, ProgramType};
pub use ring_buffer::RingBuffer;
pub use running_code::{CompiledFunction, compiled_functions};

/// The kernel's own `ENOTSUPP`, which is not meant to reach user space and has no text there.
pub const NOT_SUPPORTED: i32 = 524;

/// libbpf returns a negated errno.
fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

/// # Safety
/// `result` must be an error, or a descriptor that nothing else owns.
unsafe fn new_descriptor(result: c_int) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The kernel accepts a name of up to 15 letters, digits, dots and underscores.
fn kernel_name(name: &str) -> std::ffi::CString {
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._".contains(byte);
    std::ffi::CString::new(name.bytes().filter(allowed).take(15).collect::<Vec<_>>())
        .unwrap_or_default()
}

/// # Safety
/// `string` must be null or a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}
