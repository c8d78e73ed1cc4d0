//! Programs in the manner of perf's `augmented_raw_syscalls.c`, which copy arguments themselves.

use probeline_ctypes::payload::KernelTypes;
use zerocopy::FromBytes;

use crate::trace::calls::signature::{ArgumentKind, Direction, Parameter};
use crate::trace::capture::{CopiedBytes, EntryOrReturn, LONGEST};
use crate::trace::{Call, Calls};

/// The map, and so the event, whose samples are entries of calls.
pub const OUTPUT: &str = "__augmented_syscalls__";
const FALLBACK: &str = "!raw_syscalls:unaugmented";

/// The arguments that such a program is expected to copy, by position.
fn copied(call: &Call) -> impl Iterator<Item = (usize, ArgumentKind)> + use<> {
    let parameters = call.signature.parameters.iter().enumerate();
    parameters.filter_map(|(slot, &Parameter { kind, direction, .. })| match kind {
        _ if direction != Direction::In => None,
        ArgumentKind::String | ArgumentKind::Program => Some((slot, ArgumentKind::String)),
        ArgumentKind::Address | ArgumentKind::Struct(_) => Some((slot, kind)),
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

/// Which of an object's `sections` serves the return of `call`.
pub fn return_program(call: &Call, sections: &[&str]) -> Option<usize> {
    let own = format!("!syscalls:sys_exit_{}", call.name);
    [&*own, FALLBACK].iter().find_map(|wanted| sections.iter().position(|it| it == wanted))
}

/// A wanted call's value in the map `syscalls`: a flag, and the length of each string argument.
pub fn settings(call: &Call) -> Vec<u8> {
    let mut words = [1, 0, 0, 0, 0, 0, 0];
    for (slot, kind) in copied(call) {
        if kind == ArgumentKind::String {
            words[1 + slot] = LONGEST;
        }
    }
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Converts the data that follows an entry's arguments to the built-in program's form.
pub(crate) fn copies(
    call: &Call,
    entry: &EntryOrReturn,
    mut rest: &[u8],
    types: &KernelTypes,
) -> Vec<u8> {
    /// Anything shorter than this is only the kernel's padding.
    const SHORTEST: usize = 8;
    let mut copies = Vec::new();
    for (slot, kind) in copied(call) {
        let size = match kind {
            _ if rest.len() < SHORTEST => None,
            ArgumentKind::String => {
                <[u32; 2]>::read_from_prefix(rest).ok().map(|([size, _errno], text)| {
                    rest = text;
                    size as usize
                })
            }
            ArgumentKind::Struct(name) => types.get(name).map(|of| of.size() as usize),
            _ => call.signature.parameters[slot].count.map(|at| entry.values[at] as u32 as usize),
        };
        let size =
            size.map(|size| if kind == ArgumentKind::String { size } else { size.min(rest.len()) });
        let Some(bytes) = size.and_then(|size| rest.split_off(..size)) else { break };
        match (kind, bytes) {
            (_, []) => {}
            (ArgumentKind::String, [text @ .., 0]) => CopiedBytes::append(&mut copies, slot, text),
            _ => CopiedBytes::append(&mut copies, slot, bytes),
        }
    }
    copies
}
