//! Files by build id from the servers in `DEBUGINFOD_URLS`, through elfutils' client library.
//!
//! The library is loaded on demand, so only those who configure a server need it. It keeps the
//! cache that gdb and perf use, and reads the other `DEBUGINFOD_*` variables.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::FromRawFd;
use std::ptr::{self, NonNull};
use std::{io, mem};

const LIBRARY: &CStr = c"libdebuginfod.so.1";

type Begin = unsafe extern "C" fn() -> *mut c_void;
type Find = unsafe extern "C" fn(*mut c_void, *const u8, c_int, *mut *mut c_char) -> c_int;

/// What a server has for a build id.
#[derive(Clone, Copy)]
pub enum Artifact {
    /// The program or library.
    Executable,
    /// Its debug file.
    DebugInfo,
}

/// A connection to the servers, which lasts as long as the process.
pub struct Client {
    handle: NonNull<c_void>,
    find_executable: Find,
    find_debuginfo: Find,
}

// SAFETY: the library lets any one thread at a time use a handle, which `&mut self` ensures.
unsafe impl Send for Client {}

impl Client {
    /// Loads the library.
    pub fn new() -> io::Result<Self> {
        let missing =
            || io::Error::other(format!("{} is not installed", LIBRARY.to_string_lossy()));
        // SAFETY: the name is a C string, and the library is never unloaded.
        let library = NonNull::new(unsafe { libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_NOW) });
        let library = library.ok_or_else(missing)?;
        let function = |name: &CStr| {
            // SAFETY: the library is loaded and the name is a C string.
            NonNull::new(unsafe { libc::dlsym(library.as_ptr(), name.as_ptr()) })
                .ok_or_else(missing)
        };
        // SAFETY: these are the functions' types in `elfutils/debuginfod.h`.
        let (begin, find_executable, find_debuginfo) = unsafe {
            (
                mem::transmute::<NonNull<c_void>, Begin>(function(c"debuginfod_begin")?),
                mem::transmute::<NonNull<c_void>, Find>(function(c"debuginfod_find_executable")?),
                mem::transmute::<NonNull<c_void>, Find>(function(c"debuginfod_find_debuginfo")?),
            )
        };
        // SAFETY: it takes nothing, and returns a handle or null.
        let handle = NonNull::new(unsafe { begin() }).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { handle, find_executable, find_debuginfo })
    }

    /// The file, fetched unless it is in the cache. `NotFound` if no server has it.
    pub fn find(&mut self, artifact: Artifact, build_id: &[u8]) -> io::Result<File> {
        let find = match artifact {
            Artifact::Executable => self.find_executable,
            Artifact::DebugInfo => self.find_debuginfo,
        };
        // A length of zero would mean that the id is a C string. The library takes up to 64 bytes.
        if !(1..=64).contains(&build_id.len()) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (handle, length) = (self.handle.as_ptr(), build_id.len() as c_int);
        // SAFETY: the handle is live, the id has that length, and the path may be null.
        match unsafe { find(handle, build_id.as_ptr(), length, ptr::null_mut()) } {
            // SAFETY: the library has opened this descriptor for us.
            descriptor @ 0.. => Ok(unsafe { File::from_raw_fd(descriptor) }),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }
}
