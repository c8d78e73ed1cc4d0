//! C strings, and the escaping that keeps untrusted text from controlling a terminal.

/// Appends `bytes`, writing each byte of a control character or of invalid UTF-8 as `\xNN`.
#[inline]
pub fn escape_into(out: &mut Vec<u8>, bytes: &[u8]) {
    if is_plain(bytes) {
        out.extend_from_slice(bytes);
    } else {
        escape_characters(out, bytes);
    }
}

/// Escapes what `out` already holds from `start` on.
#[inline]
pub fn escape_tail(out: &mut Vec<u8>, start: usize) {
    let tail = &out[start..];
    if !is_plain(tail) && !str::from_utf8(tail).is_ok_and(|text| !text.contains(char::is_control)) {
        let tail = out.split_off(start);
        escape_characters(out, &tail);
    }
}

/// Without an early exit the test is vectorized, and nearly every name passes it.
#[inline]
fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'))
}

fn escape_characters(out: &mut Vec<u8>, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let encoded = character.encode_utf8(&mut buffer).as_bytes();
            if character.is_control() {
                escape_all(out, encoded);
            } else {
                out.extend_from_slice(encoded);
            }
        }
        escape_all(out, chunk.invalid());
    }
}

fn escape_all(out: &mut Vec<u8>, bytes: &[u8]) {
    for &byte in bytes {
        out.extend_from_slice(b"\\x");
        out.extend_from_slice(&hex_pair(byte));
    }
}

/// A byte's two lower-case hexadecimal digits.
#[inline]
pub fn hex_pair(byte: u8) -> [u8; 2] {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]
}

/// Bytes, such as a build id, in lower-case hexadecimal.
pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().flat_map(|&byte| hex_pair(byte)).map(char::from).collect()
}

/// The bytes before the first NUL, or all of them.
#[inline]
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// Returns `name` in a form that is safe to print on a terminal.
pub fn escaped(name: impl AsRef<[u8]>) -> String {
    let mut text = Vec::new();
    escape_into(&mut text, name.as_ref());
    String::from_utf8_lossy(&text).into()
}

/// Escapes names and joins them for a message. A long list is cut short.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST: usize = 40;
    let mut names = names.into_iter();
    let mut shown: Vec<_> = names.by_ref().take(MOST).map(escaped).collect();
    match names.count() {
        0 if shown.is_empty() => return "none".into(),
        0 => {}
        more => shown.push(format!("and {more} more")),
    }
    shown.join(", ")
}
