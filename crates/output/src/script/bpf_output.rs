//! The payload of a `bpf-output` sample.

use crate::text::Text;

const ROW: usize = 8;
const LABEL_WIDTH: usize = 17;

/// Ends the sample's line, then appends a hex dump, and the payload as a string if it is one.
pub(super) fn write(out: &mut Vec<u8>, payload: &[u8]) {
    out.push(b'\n');
    for (row, bytes) in payload.chunks(ROW).enumerate() {
        out.padded(if row == 0 { "BPF output:" } else { "" }, LABEL_WIDTH, b' ');
        out.push(b' ');
        out.hex((row * ROW) as u64, 4, b'0');
        out.push(b':');
        for &byte in bytes {
            out.push(b' ');
            out.hex(byte.into(), 2, b'0');
        }
        let missing = ROW - bytes.len();
        out.padded("", 3 * missing + 2, b' ');
        out.extend(bytes.iter().map(|&byte| if matches!(byte, b' '..=b'~') { byte } else { b'.' }));
        out.padded("\n", missing + 1, b' ');
    }
    if let Some(text) = as_string(payload) {
        out.padded("BPF string:", LABEL_WIDTH, b' ');
        out.put(" \"");
        out.put(text);
        out.put("\"\n");
    }
}

/// The text of a payload that is printable characters and then nothing but NULs, at least one.
fn as_string(payload: &[u8]) -> Option<&str> {
    let (text, padding) = payload.split_at(payload.iter().position(|&byte| byte == 0)?);
    let text = str::from_utf8(text).ok()?;
    (padding.iter().all(|&byte| byte == 0) && !text.contains(char::is_control)).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dump(payload: &[u8]) -> String {
        let mut out = Vec::new();
        write(&mut out, payload);
        String::from_utf8(out).expect("the dump is valid text")
    }

    #[test]
    fn a_string_is_dumped_and_quoted() {
        let expected = [
            "",
            "      BPF output: 0000: 48 65 6c 6c 6f 20 42 50  Hello BP",
            "                  0008: 46 00 00 00              F...    ",
            "      BPF string: \"Hello BPF\"",
            "",
        ];
        assert_eq!(dump(b"Hello BPF\0\0\0"), expected.join("\n"));
    }

    #[test]
    fn only_padded_printable_text_is_a_string() {
        assert_eq!(as_string("été\0".as_bytes()), Some("été"));
        for other in [&b"full"[..], b"a\nb\0", b"a\0b\0", b"\xe9\0", b"\xc2\x9b\0"] {
            assert_eq!(as_string(other), None, "{other:?}");
        }
    }

    #[test]
    fn no_payload_puts_a_control_character_on_the_terminal() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let mut payload: Vec<u8> = (0..rng.usize(..4)).map(|_| rng.u8(..)).collect();
            payload.resize(rng.usize(..20), 0);
            assert!(!dump(&payload).contains(|it: char| it.is_control() && it != '\n'));
        }
    }
}
