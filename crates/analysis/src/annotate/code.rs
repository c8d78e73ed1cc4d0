//! A function's instructions, each with its samples and its place in the source.

use std::io::ErrorKind;
use std::sync::Arc;

use probeline_perf_data::kind::misc;
use probeline_symbols::{Binary, Detail, LoadError};

use super::SampledFunction;
use crate::profile::Total;
use crate::{Host, Position, escaped};

/// A damaged symbol table can give a function any size.
const MAX_FUNCTION_SIZE: u64 = 4 << 20;

/// One instruction of a function.
pub struct Instruction {
    /// The address that its file gives it. Without the code, this is its offset in the function.
    pub address: u64,
    /// Its mnemonic and operands, with the name of what it calls.
    pub text: String,
    /// The samples that were taken in it.
    pub total: Total,
    /// Its line in the function, and then in each function that was inlined there.
    pub positions: Vec<Position>,
}

/// What can be said without the code: the sampled offsets, with the lines that the recording carries.
pub(super) fn offsets(sampled: &SampledFunction<'_>) -> Vec<Instruction> {
    let at = |(&address, &(total, carried)): (_, &(_, &[Position]))| Instruction {
        address,
        text: String::new(),
        total,
        positions: carried.into(),
    };
    sampled.offsets.iter().map(at).collect()
}

/// The instructions and their file, or the reason why they are not known.
pub(super) fn instructions(
    sampled: &SampledFunction<'_>,
    host: &dyn Host,
) -> Result<(Vec<Instruction>, Arc<Binary>), String> {
    let (binary, start) = load(sampled, host)?;
    let offset_in_function = |at| match sampled.frame().symbol {
        Some(_) => binary.lookup(at).map(|symbol| symbol.offset),
        None => binary.offset_in_function(at),
    };
    let last_sampled = sampled.offsets.keys().next_back().copied().unwrap_or(0);
    let (mut instructions, mut offset) = (Vec::new(), 0);
    while let Some(at) = start.checked_add(offset).filter(|_| offset < MAX_FUNCTION_SIZE)
        && (offset <= last_sampled || offset_in_function(at) == Some(offset))
        && let Some((address, decoded)) = binary.instruction_at(at)
    {
        let mut text = decoded.text;
        if let Some(symbol) = decoded.target.and_then(|target| binary.lookup_linked(target)) {
            text += &match symbol.offset {
                0 => format!(" <{}>", escaped(symbol.name)),
                offset => format!(" <{}+{offset:#x}>", escaped(symbol.name)),
            };
        }
        let total = sampled.offsets.range(offset..offset + decoded.size).map(|(_, it)| it.0).sum();
        let frames = binary.source_frames(host, at, Detail::Lines);
        instructions.push(Instruction {
            address,
            text,
            total,
            positions: Position::all_of(&frames),
        });
        offset += decoded.size;
    }
    if offset <= last_sampled {
        return Err("its code cannot be decoded; only x86 and arm64 can be".into());
    }
    if !binary.is_intact() {
        return Err("its file was overwritten while it was read".into());
    }
    Ok((instructions, binary))
}

/// The function's file, and its offset in that.
fn load(sampled: &SampledFunction<'_>, host: &dyn Host) -> Result<(Arc<Binary>, u64), String> {
    const ADVICE: &str = "pass a copy of the recorded machine's root with --symfs";
    let frame = sampled.frame();
    let object = frame.object.as_deref().unwrap_or("its file");
    if frame.symbol.is_none() && !frame.has_bounds {
        return Err("no function is known at this address".into());
    }
    let Some((file, start)) = &sampled.function.code else {
        return Err(match frame.cpumode {
            misc::USER => format!(
                "{object} has no machine code that is known to be what ran; for a program or a library, {ADVICE}"
            ),
            _ => "the kernel's code comes from its image, which --vmlinux can name, and that of modules and BPF programs is not read".into(),
        });
    };
    let binary = file.load(host).map_err(|error| match error {
        LoadError::Read(error) if error.kind() == ErrorKind::NotFound => {
            format!("{object} is missing; {ADVICE}")
        }
        error => format!("{object} cannot be used ({error}); {ADVICE}"),
    })?;
    Ok((binary, *start))
}
