//! What the fuzz targets and their seeds share.

#[path = "../../crates/output/tests/support/mod.rs"]
pub mod recordings;

/// How many commands the first byte of a `recording` input chooses from.
pub const COMMANDS: u8 = 18;

/// A tracepoint with every kind of field, up to its `print fmt`.
pub const FORMAT: &str = "name: demo\nID: 7\nformat:
field:unsigned short common_type; offset:0; size:2; signed:0;
field:short small; offset:2; size:2; signed:1;
field:int minus; offset:4; size:4; signed:1;
field:unsigned long ip; offset:8; size:8; signed:0;
field:const char * label; offset:16; size:8; signed:0;
field:u32 flags; offset:24; size:4; signed:0;
field:__data_loc char[] path; offset:28; size:4; signed:1;
field:__rel_loc u8[] data; offset:32; size:4; signed:0;
field:char comm[12]; offset:36; size:12; signed:1;
field:u16 words[8]; offset:48; size:16; signed:0;
print fmt: ";

/// A payload of [`FORMAT`].
pub const PAYLOAD: &[u8] = b"\x07\0\xfe\xff\xf9\xff\xff\xff\x10\x10\0\0\0\0\0\0\xde\xc0\0\0\0\0\0\0\
    \x13\0\0\x80\x40\0\x04\0\x0c\0\x10\0worker\0\0\0\0\0\0\x02\0\0\x50\x7f\0\0\x01\0\0\0\0\0\0\0\0/\x1b\xff\0";

/// The text before the first NUL, and the bytes after it.
pub fn text_and_bytes(input: &[u8]) -> (String, &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    (text.into(), parts.next().unwrap_or_default())
}

/// Panics unless `output` is text that a terminal only shows.
pub fn assert_harmless(output: &[u8]) {
    let text = str::from_utf8(output).expect("the output is UTF-8");
    assert!(!text.contains(|it: char| it.is_control() && it != '\n' && it != '\t'), "{text:?}");
}
