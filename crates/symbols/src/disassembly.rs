//! Machine code as text, in the syntax of GNU's assembler.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, OpKind};
use object::elf;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

/// One decoded instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Its size in bytes, which is never zero.
    pub size: u64,
    /// Its mnemonic and operands.
    pub text: String,
    /// The address that it jumps to or calls, if that is part of it.
    pub target: Option<u64>,
}

/// The instruction sets that can be decoded.
#[derive(Clone, Copy, Debug)]
pub(crate) enum InstructionSet {
    X86 { bits: u32 },
    Arm64,
}

impl InstructionSet {
    pub fn of(machine: elf::Machine) -> Option<Self> {
        match machine {
            elf::EM_X86_64 => Some(Self::X86 { bits: 64 }),
            elf::EM_386 => Some(Self::X86 { bits: 32 }),
            elf::EM_AARCH64 => Some(Self::Arm64),
            _ => None,
        }
    }

    /// The first instruction of `code`, which lies at `address`. What is not one is shown as data.
    pub fn decode(self, code: &[u8], address: u64) -> Option<Instruction> {
        match self {
            Self::X86 { bits } => x86(code, address, bits),
            Self::Arm64 => Some(arm64(*code.first_chunk()?, address)),
        }
    }
}

fn x86(code: &[u8], address: u64, bits: u32) -> Option<Instruction> {
    let first = code.first()?;
    let decoded = Decoder::with_ip(bits, code, address, DecoderOptions::NONE).decode();
    if decoded.is_invalid() {
        return Some(Instruction { size: 1, text: format!(".byte {first:#04x}"), target: None });
    }
    let (mut formatter, mut text) = (GasFormatter::new(), String::new());
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    formatter.format(&decoded, &mut text);
    let is_branch = matches!(decoded.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
    let target = is_branch.then(|| decoded.near_branch_target());
    Some(Instruction { size: decoded.len() as u64, text, target })
}

fn arm64(word: [u8; 4], address: u64) -> Instruction {
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(&word)) else {
        let text = format!(".inst {:#010x}", u32::from_le_bytes(word));
        return Instruction { size: 4, text, target: None };
    };
    let (mut text, mut target) = (decoded.to_string(), None);
    for operand in &decoded.operands {
        // The decoder does not know the address, so it gives a distance.
        if let Operand::PCOffset(distance) = operand {
            let is_page = decoded.opcode == Opcode::ADRP;
            let from = if is_page { address & !0xfff } else { address };
            let to = from.wrapping_add_signed(*distance);
            text = text.replace(&operand.to_string(), &format!("{to:#x}"));
            target = Some(to).filter(|_| !is_page);
        }
    }
    Instruction { size: 4, text, target }
}

#[cfg(test)]
mod tests {
    use super::*;

    const X86_64: InstructionSet = InstructionSet::X86 { bits: 64 };

    #[test]
    fn branches_show_their_targets_and_data_is_not_code() {
        let arm64 = |word: u32| InstructionSet::Arm64.decode(&word.to_le_bytes(), 0x1234);
        let cases = [
            (X86_64.decode(&[0xf7, 0xf6, 0x90], 0x1234), 2, "div %esi", None),
            (X86_64.decode(&[0x75, 0xfc], 0x1234), 2, "jne 0x1232", Some(0x1232)),
            (X86_64.decode(&[0x06, 0x90], 0x1234), 1, ".byte 0x06", None),
            (arm64(0x1ac1_0802), 4, "udiv w2, w0, w1", None),
            (arm64(0x97ff_ffff), 4, "bl 0x1230", Some(0x1230)),
            (arm64(0xb000_0000), 4, "adrp x0, 0x2000", None),
            (arm64(0xffff_ffff), 4, ".inst 0xffffffff", None),
        ];
        for (decoded, size, text, target) in cases {
            assert_eq!(decoded, Some(Instruction { size, text: text.into(), target }));
        }
    }

    #[test]
    fn any_bytes_decode_to_something() {
        let mut random = fastrand::Rng::with_seed(19);
        for _ in 0..300_000 {
            let code = random.u128(..).to_le_bytes();
            for set in [X86_64, InstructionSet::Arm64] {
                let decoded = set.decode(&code, random.u64(..)).unwrap();
                assert!((1..16).contains(&decoded.size) && !decoded.text.is_empty(), "{code:x?}");
            }
        }
    }
}
