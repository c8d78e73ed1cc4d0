//! Programs in the manner of perf's `augmented_raw_syscalls.c`, which copy arguments themselves.

use probeline_payload::KernelTypes;
use zerocopy::FromBytes;

use crate::trace::calls::signature::{Direction, Kind, Parameter};
use crate::trace::capture::{Half, LONGEST, Piece};
use crate::trace::{Call, Calls};

/// The map, and so the event, whose samples are entries of calls.
pub const OUTPUT: &str = "__augmented_syscalls__";
const FALLBACK: &str = "!raw_syscalls:unaugmented";

/// The arguments that such a program is expected to copy, by position.
fn copied(call: &Call) -> impl Iterator<Item = (usize, Kind)> + use<> {
    let parameters = call.signature.parameters.iter().enumerate();
    parameters.filter_map(|(slot, &Parameter { kind, direction, .. })| match kind {
        _ if direction != Direction::In => None,
        Kind::String | Kind::Program => Some((slot, Kind::String)),
        Kind::Address | Kind::Struct(_) => Some((slot, kind)),
        _ => None,
    })
}

/// Which of an object's `sections` serves the entry of `call`: its own, that of a call with the
/// same pointers, or the one that copies nothing.
pub fn entry_program(call: &Call, calls: &Calls, sections: &[&str]) -> Option<usize> {
    let serves = |section: &str, test: &dyn Fn(&str) -> bool| {
        section.strip_prefix("!syscalls:sys_enter_").is_some_and(test)
    };
    let is_alike = |name: &str| {
        copied(call).next().is_some()
            && calls.named(name).is_some_and(|other| copied(&other).eq(copied(call)))
    };
    (sections.iter().position(|section| serves(section, &|name| name == call.name)))
        .or_else(|| sections.iter().position(|section| serves(section, &is_alike)))
        .or_else(|| sections.iter().position(|&section| section == FALLBACK))
}

/// Which of them serves its return.
pub fn return_program(call: &Call, sections: &[&str]) -> Option<usize> {
    let own = format!("!syscalls:sys_exit_{}", call.name);
    [&*own, FALLBACK].iter().find_map(|wanted| sections.iter().position(|it| it == wanted))
}

/// A wanted call's value in the map `syscalls`: a flag, and the length of each string argument.
pub fn settings(call: &Call) -> Vec<u8> {
    let mut words = [1, 0, 0, 0, 0, 0, 0];
    copied(call).filter(|it| it.1 == Kind::String).for_each(|(slot, _)| words[1 + slot] = LONGEST);
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Turns what follows an entry's arguments into pieces.
pub(crate) fn pieces(call: &Call, entry: &Half, mut rest: &[u8], types: &KernelTypes) -> Vec<u8> {
    /// The kernel's padding is shorter.
    const SHORTEST: usize = 8;
    let mut pieces = Vec::new();
    for (slot, kind) in copied(call) {
        let size = match kind {
            _ if rest.len() < SHORTEST => None,
            Kind::String => {
                <[u32; 2]>::read_from_prefix(rest).ok().map(|([size, _errno], text)| {
                    rest = text;
                    size as usize
                })
            }
            Kind::Struct(name) => types.get(name).map(|of| of.size() as usize),
            _ => call.signature.parameters[slot].count.map(|at| entry.values[at] as u32 as usize),
        };
        let size = size.map(|size| if kind == Kind::String { size } else { size.min(rest.len()) });
        let Some(bytes) = size.and_then(|size| rest.split_off(..size)) else { break };
        match (kind, bytes) {
            (_, []) => {}
            (Kind::String, [text @ .., 0]) => Piece::append(&mut pieces, slot, text),
            _ => Piece::append(&mut pieces, slot, bytes),
        }
    }
    pieces
}
