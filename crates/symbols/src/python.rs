//! Where CPython 3.11 to 3.14 keeps its frames, and what its strings and line tables mean.

use crate::Binary;

/// From 3.13, the runtime's state starts with this, and then lists some offsets of its own.
const TABLE_MARK: &[u8] = b"xdebugpy";

/// Why the frames of an interpreter cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Unsupported {
    #[error("only CPython 3.11 to 3.14 is supported")]
    Version,
    #[error("a free-threaded build is not supported")]
    FreeThreaded,
}

/// An interpreter in a program or a library.
#[derive(Clone, Copy, Debug)]
pub struct Interpreter {
    /// The link address of its pointer to the main interpreter's state.
    pub main: u64,
    /// Where its structs have their members.
    pub layout: Layout,
}

/// Offsets in bytes. `struct layout` in `python.bpf.c` has the same members, and describes them.
#[repr(C)]
#[derive(Clone, Copy, Debug, zerocopy::IntoBytes, zerocopy::Immutable)]
#[expect(missing_docs, reason = "see above")]
pub struct Layout {
    pub minor_version: u32,
    pub first_thread: u32,
    pub thread_id: u32,
    pub top_frame: u32,
    pub code: u32,
    pub caller: u32,
    pub entry_mark: u32,
    pub first_line: u32,
    pub instructions: u32,
    pub ascii_text: u32,
    pub other_text: u32,
    pub padding: u32,
}

const LAYOUT_3_11: Layout = Layout {
    minor_version: 11,
    first_thread: 16,
    thread_id: 160,
    top_frame: 56,
    code: 32,
    caller: 48,
    entry_mark: 68,
    first_line: 72,
    instructions: 184,
    ascii_text: 48,
    other_text: 72,
    padding: 0,
};

const LAYOUT_3_12: Layout = Layout {
    minor_version: 12,
    first_thread: 72,
    thread_id: 144,
    code: 0,
    caller: 8,
    entry_mark: 70,
    first_line: 68,
    instructions: 192,
    ascii_text: 40,
    other_text: 56,
    ..LAYOUT_3_11
};

impl Interpreter {
    /// `None` if the file holds no interpreter.
    pub fn find(binary: &Binary) -> Option<Result<Self, Unsupported>> {
        let (runtime, state) = binary.variable("_PyRuntime")?;
        let version = binary.variable("Py_Version").and_then(|(_, it)| it.get(2..4));
        let listed = |offset: usize| {
            let table = Some(state).filter(|it| it.starts_with(TABLE_MARK));
            let word = table.and_then(|it| it.get(offset..)?.first_chunk());
            word.map(|&word| u32::from_le_bytes(word)).ok_or(Unsupported::Version)
        };
        // The pointer to the main interpreter follows that to the newest.
        let with_table = |layout: Layout, top_frame: usize| {
            let layout = Layout {
                first_thread: listed(72)?,
                top_frame: listed(top_frame)?,
                thread_id: listed(top_frame + 16)?,
                ..layout
            };
            if listed(16)? == 0 {
                Ok((listed(40)?, layout))
            } else {
                Err(Unsupported::FreeThreaded)
            }
        };
        let found = match version {
            Some([11, 3]) => Ok((40, LAYOUT_3_11)),
            Some([12, 3]) => Ok((40, LAYOUT_3_12)),
            Some([13, 3]) => {
                with_table(Layout { minor_version: 13, instructions: 200, ..LAYOUT_3_12 }, 184)
            }
            Some([14, 3]) => with_table(
                Layout { minor_version: 14, entry_mark: 74, instructions: 208, ..LAYOUT_3_12 },
                208,
            ),
            _ => Err(Unsupported::Version),
        };
        Some(found.map(|(newest, layout)| Self {
            main: runtime.wrapping_add(u64::from(newest) + 8),
            layout,
        }))
    }
}

/// The text of a string whose characters each have 1, 2 or 4 bytes.
pub fn text(bytes: &[u8], width: usize) -> String {
    let number = |bytes| probeline_ctypes::payload::little_endian(bytes) as u32;
    let characters = bytes.chunks_exact(width.clamp(1, 4)).map(|it| char::from_u32(number(it)));
    characters.map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

/// The line of the instruction at `offset` bytes, by a code object's table of locations.
pub fn line_at(table: &[u8], first_line: u32, offset: u32) -> Option<u32> {
    const ONE_LINE: u8 = 10;
    const WITHOUT_COLUMNS: u8 = 13;
    const NOWHERE: u8 = 15;
    let (mut line, mut end) = (first_line, 0_u32);
    // Only the first byte of an entry has its top bit set.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line = line.wrapping_add_signed(match form {
            ..ONE_LINE | NOWHERE => 0,
            ONE_LINE..WITHOUT_COLUMNS => i32::from(form - ONE_LINE),
            _ => signed_number(&entry[1..]),
        });
        end = end.saturating_add(2 * (u32::from(entry[0] & 7) + 1));
        if offset < end {
            return (form != NOWHERE).then_some(line);
        }
    }
    None
}

/// It has six bits in each byte, lowest first, and the very lowest is its sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let bits =
        bytes[..length.min(5)].iter().rfold(0, |bits, byte| bits << 6 | i32::from(byte & 0x3f));
    if bits & 1 == 0 { bits >> 1 } else { -(bits >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_location_moves_the_line_as_it_says() {
        let entry =
            |form: u8, units: u8, rest: &[u8]| [&[0x80 | form << 3 | (units - 1)], rest].concat();
        let table = [
            entry(3, 1, &[9]),
            entry(12, 2, &[0, 5]),
            entry(15, 1, &[]),
            entry(13, 1, &[0x48, 0x03]),
            entry(14, 8, &[0x07, 0, 1, 1]),
        ];
        let lines = [0, 2, 4, 6, 8, 10, 24, 26].map(|at| line_at(&table.concat(), 10, at));
        assert_eq!(
            lines,
            [Some(10), Some(12), Some(12), None, Some(112), Some(109), Some(109), None]
        );
        assert_eq!([text(b"caf\xe9", 1), text(&[0x3b, 0x26], 2)], ["café", "☻"]);
    }
}
