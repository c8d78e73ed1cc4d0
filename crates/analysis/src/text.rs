//! Names and addresses as text that is safe to show.

pub use probeline_ctypes::payload::text::escaped;

/// What compilers add, after a dot, to the names of the copies and pieces of a function.
pub(crate) const COPY_SUFFIXES: [&str; 7] =
    ["cold", "constprop", "isra", "llvm", "lto_priv", "part", "__uniq"];

/// C's `%#x`, which gives zero no prefix.
pub fn alternate_hex(value: u64) -> String {
    if value == 0 { "0".into() } else { format!("{value:#x}") }
}

/// What follows the last slash of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `[name]`, for the path or name of a kernel module.
pub(crate) fn module_label(path: &str) -> String {
    let file = file_name(path).trim_matches(['[', ']']);
    format!("[{}]", file.split('.').next().unwrap_or_default().replace('-', "_"))
}
