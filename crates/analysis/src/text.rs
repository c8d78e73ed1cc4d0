//! Names and addresses as text that is safe to show.

use probeline_ctypes::payload::text::escape_into;

/// A recorded name as text that is safe to show.
pub fn escaped(name: impl AsRef<[u8]>) -> String {
    let mut text = Vec::new();
    escape_into(&mut text, name.as_ref());
    String::from_utf8_lossy(&text).into_owned()
}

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
