//! Keeps names from traced programs from acting on a terminal.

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
pub(crate) fn escape_tail(out: &mut Vec<u8>, start: usize) {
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
pub(crate) fn hex_pair(byte: u8) -> [u8; 2] {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]
}

/// The bytes before the first NUL, or all of them.
#[inline]
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}
