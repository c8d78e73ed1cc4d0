//! Decodes machine code as far as it says where execution goes.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};
use probeline_ctypes::arch::Family;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    /// The address of the next.
    pub end: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Execution continues with the next instruction.
    Plain,
    /// An instruction that does nothing.
    Padding,
    /// A call or a trap. A function can end with one, if it does not come back.
    Call,
    Return,
    Jump(u64),
    ConditionalJump(u64),
    /// A jump to the address that is stored at this address.
    JumpThrough(u64),
    /// A jump through the table of addresses that starts here.
    JumpThroughTable(u64),
    /// A computed jump within the function, as for a `switch`.
    ComputedJump,
    /// A jump through a pointer.
    IndirectJump,
}

impl Instruction {
    /// Where execution goes on if this is a conditional jump that is not taken.
    pub fn if_not_taken(&self) -> Option<u64> {
        matches!(self.kind, Kind::ConditionalJump(_)).then_some(self.end)
    }

    pub fn target(&self) -> Option<u64> {
        match self.kind {
            Kind::Jump(target) | Kind::ConditionalJump(target) => Some(target),
            _ => None,
        }
    }
}

/// Decodes `code`, which lies at `address`, up to the first bytes that are not an instruction.
pub fn decode(code: &[u8], address: u64, family: Family) -> Vec<Instruction> {
    match family {
        Family::X86_64 => decode_x86(code, address),
        Family::Arm64 => decode_arm64(code, address),
    }
}

fn decode_x86(code: &[u8], address: u64) -> Vec<Instruction> {
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    // The registers that were last written by an addition, as a `switch` adds its table's base.
    let mut sums = Vec::new();
    let classify = |it: iced_x86::Instruction| {
        let kind = match it.flow_control() {
            FlowControl::Return => Kind::Return,
            FlowControl::UnconditionalBranch => Kind::Jump(it.near_branch_target()),
            FlowControl::ConditionalBranch => Kind::ConditionalJump(it.near_branch_target()),
            // The prefix is `notrack`, which compilers give only to the jump of a `switch`.
            FlowControl::IndirectBranch if it.segment_prefix() == Register::DS => {
                Kind::ComputedJump
            }
            FlowControl::IndirectBranch if it.op0_kind() == OpKind::Register => {
                if sums.contains(&it.op0_register()) {
                    Kind::ComputedJump
                } else {
                    Kind::IndirectJump
                }
            }
            FlowControl::IndirectBranch if it.is_ip_rel_memory_operand() => {
                Kind::JumpThrough(it.ip_rel_memory_address())
            }
            FlowControl::IndirectBranch if it.memory_base() == Register::None => {
                Kind::JumpThroughTable(it.memory_displacement64())
            }
            FlowControl::IndirectBranch => Kind::IndirectJump,
            FlowControl::Next | FlowControl::XbeginXabortXend => match it.mnemonic() {
                Mnemonic::Nop | Mnemonic::Endbr64 => Kind::Padding,
                Mnemonic::Hlt => Kind::Call,
                _ => Kind::Plain,
            },
            // Execution goes on after a system call, wherever it stands.
            _ if it.mnemonic() == Mnemonic::Syscall => Kind::Plain,
            _ => Kind::Call,
        };
        if kind != Kind::Plain && kind != Kind::Padding {
            sums.clear();
        } else if it.op0_kind() == OpKind::Register {
            sums.retain(|&register| register != it.op0_register());
            let adds_registers = match it.mnemonic() {
                Mnemonic::Add => it.op1_kind() == OpKind::Register,
                Mnemonic::Lea => it.memory_index() != Register::None,
                _ => false,
            };
            if adds_registers {
                sums.push(it.op0_register());
            }
        }
        Instruction { address: it.ip(), end: it.next_ip(), kind }
    };
    decoder.into_iter().take_while(|it| !it.is_invalid()).map(classify).collect()
}

/// The encodings are those of the Arm Architecture Reference Manual, part C4.1.
fn decode_arm64(code: &[u8], start: u64) -> Vec<Instruction> {
    let words: Vec<_> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let field = |word: u32, shift: u32, bits: u32| (word >> shift) & ((1 << bits) - 1);
    let signed = |value: u32, bits: u32| i64::from(value) << (64 - bits) >> (64 - bits);
    let classify = |(index, &word): (usize, &u32)| {
        let address = start.wrapping_add(4 * index as u64);
        let target =
            |shift, bits| address.wrapping_add_signed(4 * signed(field(word, shift, bits), bits));
        let before = |count: usize| index.checked_sub(count).map_or(0, |at| words[at]);
        let register = field(word, 5, 5);
        // A PLT stub is `adrp x16; ldr x17, [x16, #offset]; add x16; br x17`.
        let slot = || {
            let (page, load) = (before(3), before(2));
            let pages = signed(field(page, 5, 19) << 2 | field(page, 29, 2), 21);
            let base = (address.wrapping_sub(12) & !0xfff).wrapping_add_signed(pages << 12);
            (page & 0x9f00_001f == 0x9000_0010
                && load & 0xffc0_03ff == 0xf940_0211
                && register == 17)
                .then(|| base.wrapping_add(8 * u64::from(field(load, 10, 12))))
        };
        let is_sum =
            || before(1) & 0xff00_0000 == 0x8b00_0000 && field(before(1), 0, 5) == register;
        let kind = match word {
            _ if word & 0xffff_fc1f == 0xd65f_0000 || word & 0xffff_fbff == 0xd65f_0bff => {
                Kind::Return
            }
            _ if word & 0xfc00_0000 == 0x1400_0000 => Kind::Jump(target(0, 26)),
            _ if word & 0xff00_0000 == 0x5400_0000 || word & 0x7e00_0000 == 0x3400_0000 => {
                Kind::ConditionalJump(target(5, 19))
            }
            _ if word & 0x7e00_0000 == 0x3600_0000 => Kind::ConditionalJump(target(5, 14)),
            _ if word & 0xfeff_f000 == 0xd61f_0000 => match slot() {
                Some(slot) => Kind::JumpThrough(slot),
                None if is_sum() => Kind::ComputedJump,
                None => Kind::IndirectJump,
            },
            // `bl`, `blr`, `brk` and `udf`.
            _ if word & 0xfc00_0000 == 0x9400_0000 || word & 0xfeff_f000 == 0xd63f_0000 => {
                Kind::Call
            }
            _ if word & 0xffe0_001f == 0xd420_0000 || word >> 16 == 0 => Kind::Call,
            // `nop`, and `bti` of every kind.
            _ if word == 0xd503_201f || word & 0xffff_ff3f == 0xd503_241f => Kind::Padding,
            _ => Kind::Plain,
        };
        Instruction { address, end: address.wrapping_add(4), kind }
    };
    words.iter().enumerate().map(classify).collect()
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    fn kinds(code: &[u8], family: Family) -> Vec<Kind> {
        decode(code, 0x1000, family).iter().map(|instruction| instruction.kind).collect()
    }

    #[test]
    fn x86_jumps_are_told_apart() {
        for (code, expected) in [
            (
                &[0xf3, 0xc3, 0xeb, 0xfc, 0x74, 0x00][..],
                &[Return, Jump(0x1000), ConditionalJump(0x1006)][..],
            ),
            // add rax, rdx; jmp rax; jmp rax
            (&[0x48, 0x01, 0xd0, 0xff, 0xe0, 0xff, 0xe0], &[Plain, ComputedJump, IndirectJump]),
            // add rax, rdx; mov rax, [rax]; jmp rax
            (&[0x48, 0x01, 0xd0, 0x48, 0x8b, 0x00, 0xff, 0xe0], &[Plain, Plain, IndirectJump]),
            (&[0xff, 0x25, 0x10, 0, 0, 0], &[JumpThrough(0x1016)]),
            (&[0xff, 0x24, 0xc5, 0, 0x20, 0, 0], &[JumpThroughTable(0x2000)]),
            (&[0x90, 0x06, 0xc3], &[Padding]),
        ] {
            assert_eq!(kinds(code, Family::X86_64), expected);
        }
    }

    #[test]
    fn arm64_jumps_are_told_apart() {
        let of = |words: &[u32]| {
            kinds(
                &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(),
                Family::Arm64,
            )
        };
        // ret; b .-4; b.eq .+8; cbz x0, .+8; tbz w0, #0, .+8; bl .
        assert_eq!(
            of(&[0xd65f_03c0, 0x17ff_ffff, 0x5400_0040, 0xb400_0040, 0x3600_0040, 0x9400_0000]),
            [
                Return,
                Jump(0x1000),
                ConditionalJump(0x1010),
                ConditionalJump(0x1014),
                ConditionalJump(0x1018),
                Call
            ]
        );
        // adrp x16, .+0x1000; ldr x17, [x16, #16]; add x16, x16, #16; br x17
        assert_eq!(
            of(&[0xb000_0010, 0xf940_0a11, 0x9100_4210, 0xd61f_0220])[3],
            JumpThrough(0x2010)
        );
        // add x0, x1, w0, sxtb #2; br x0; br x0
        assert_eq!(
            of(&[0x8b20_8820, 0xd61f_0000, 0xd61f_0000]),
            [Plain, ComputedJump, IndirectJump]
        );
    }
}
