//! An entry of a branch stack.

use crate::Word;

/// One taken branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields of the kernel's perf_branch_entry")]
pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub mispredicted: bool,
    pub predicted: bool,
    pub in_transaction: bool,
    pub aborted: bool,
    pub cycles: u16,
    pub kind: u8,
    pub speculation: u8,
    pub new_kind: u8,
}

impl From<&[Word; 3]> for Branch {
    fn from([from, to, flags]: &[Word; 3]) -> Self {
        let bits = |shift: u32, len: u32| (flags.get() >> shift) & ((1 << len) - 1);
        Self {
            from: from.get(),
            to: to.get(),
            mispredicted: bits(0, 1) != 0,
            predicted: bits(1, 1) != 0,
            in_transaction: bits(2, 1) != 0,
            aborted: bits(3, 1) != 0,
            cycles: bits(4, 16) as u16,
            kind: bits(20, 4) as u8,
            speculation: bits(24, 2) as u8,
            new_kind: bits(26, 4) as u8,
        }
    }
}
