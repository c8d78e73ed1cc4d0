//! The names and numbers of system calls, in a form that C programs can include.

/// The calls of arm64, written as `read=63, write=64,`.
pub const ARM64: &str = include_str!("../../syscalls/syscalls-arm64.inc");
/// The calls of x86-64, in the same form as [`ARM64`].
pub const X86_64: &str = include_str!("../../syscalls/syscalls-x86.inc");
/// The calls of 32-bit Arm programs, written as `SHARED(read,3) OWN(mmap2,192)`.
/// The built-in programs' `syscalls.h` explains the two macros.
pub const ARM: &str = include_str!("../../syscalls/syscalls-arm.inc");
/// The calls of 32-bit x86 programs, in the same form as [`ARM`].
pub const I386: &str = include_str!("../../syscalls/syscalls-i386.inc");

/// Each table under the name by which a BPF program includes it.
pub const HEADERS: [(&str, &str); 4] = [
    ("probeline/syscalls-arm.inc", ARM),
    ("probeline/syscalls-i386.inc", I386),
    ("probeline/syscalls-arm64.inc", ARM64),
    ("probeline/syscalls-x86.inc", X86_64),
];
