//! A program in which instructions have been replaced, and the way back to the original.

use std::ops::Range;

use probeline_sys::bpf::instruction::{Instruction, opcode};

use super::Error;

/// A program with generated code in it.
pub struct Rewritten {
    /// All instructions.
    pub code: Vec<Instruction>,
    /// For each original instruction, the range of those that stand for it.
    pub places: Vec<Range<usize>>,
}

impl Rewritten {
    /// The index that an instruction had in the original, unless it stands for none.
    pub fn original(&self, at: usize) -> Option<usize> {
        let index = self.places.partition_point(|place| place.end <= at);
        self.places.get(index)?.contains(&at).then_some(index)
    }

    /// Follows this rewriting with another, which leaves no instruction out.
    pub fn then(&self, later: Self) -> Self {
        let moved = |at: usize| later.places.get(at).map_or(later.code.len(), |place| place.start);
        let places = self.places.iter().map(|place| moved(place.start)..moved(place.end)).collect();
        Self { places, code: later.code }
    }
}

/// The index of the instruction that the one at `at` jumps to or calls.
pub(super) fn target(program: &[Instruction], at: usize) -> Result<Option<usize>, Error> {
    const JUMP_THROUGH_TABLE: u8 = opcode::BPF_JMP | opcode::BPF_X;
    let inside = |distance: i32| {
        let target = (at + 1).checked_add_signed(distance as isize);
        (target
            .filter(|&target| target < program.len() && program[at].opcode != JUMP_THROUGH_TABLE))
        .ok_or(Error::StrayJump)
    };
    program[at].distance().map(inside).transpose()
}
