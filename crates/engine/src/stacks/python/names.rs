//! Gives each line of a Python function that is sampled a number, which a call chain can hold.

use probeline_perf_data::stacks::ScriptFrame;
use probeline_symbols::python;
use rustc_hash::FxHashMap;

use super::program::{CodeHeader, Frame};

/// Code that is made at run time could have ever more frames, and each file has to store them all.
const MOST_FRAMES: usize = 1 << 16;

#[derive(Default)]
pub struct Names {
    /// By the serial number of the process, and by the address and the stamp of the code object.
    code: FxHashMap<u64, FxHashMap<(u64, u32), Code>>,
    numbers: FxHashMap<ScriptFrame, usize>,
    /// The frames that have got their numbers since this was last emptied.
    pub new: Vec<ScriptFrame>,
}

struct Code {
    /// Its frame, but for the line.
    frame: ScriptFrame,
    lines: Vec<u8>,
    /// The addresses that stand for its instructions, by their offsets.
    addresses: FxHashMap<u32, u64>,
}

fn unknown() -> ScriptFrame {
    ScriptFrame { function: "[unknown]".into(), file: "[python]".into(), ..<_>::default() }
}

impl Names {
    /// Whether new frames are shown as unknown.
    pub fn is_full(&self) -> bool {
        self.numbers.len() >= MOST_FRAMES
    }

    pub fn learn(&mut self, header: &CodeHeader, lines: &[u8]) {
        if self.code.get(&header.serial).is_some_and(|known| known.len() >= MOST_FRAMES) {
            return;
        }
        let (function, file) = (header.name.decode(), header.file.decode());
        let frame = ScriptFrame { function, file, first_line: header.first_line, line: 0 };
        let code = Code { frame, lines: lines.to_vec(), addresses: FxHashMap::default() };
        self.code
            .entry(header.serial)
            .or_default()
            .insert((header.frame.address, header.frame.stamp), code);
    }

    pub fn keep_only(&mut self, is_needed: impl Fn(u64) -> bool) {
        self.code.retain(|&serial, _| is_needed(serial));
    }

    /// The address that stands for a frame.
    pub fn address(&mut self, serial: u64, frame: Frame) -> u64 {
        let mut address_of = |frame: ScriptFrame| {
            let next = self.numbers.len();
            let has_room = next < MOST_FRAMES || self.numbers.contains_key(&frame);
            let frame = if has_room { frame } else { unknown() };
            ScriptFrame::address(*self.numbers.entry(frame).or_insert_with_key(|frame| {
                self.new.push(frame.clone());
                next
            }))
        };
        let Some(code) =
            self.code.get_mut(&serial).and_then(|all| all.get_mut(&(frame.address, frame.stamp)))
        else {
            return address_of(unknown());
        };
        *code.addresses.entry(frame.offset).or_insert_with(|| {
            // A frame that has not begun points to just before its first instruction.
            let offset = frame.offset.cast_signed().max(0).cast_unsigned();
            let line = python::line_at(&code.lines, code.frame.first_line, offset).unwrap_or(0);
            address_of(ScriptFrame { line, ..code.frame.clone() })
        })
    }
}
