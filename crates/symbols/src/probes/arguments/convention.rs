//! Where a function finds its parameters at its first instruction.

use probeline_ctypes::arch::Family;

use super::types::{Location, Type, Types};
use crate::probes::Architecture;
use crate::probes::error::Unreadable;
use crate::probes::fetch::{Fetch, Memory};

const FLOAT_REGISTERS: usize = 8;
/// No larger value travels in registers: four 16-byte floats on arm64.
const MAX_IN_REGISTERS: u64 = 64;

/// A scalar inside a value.
struct Leaf {
    offset: u64,
    size: u64,
    is_float: bool,
    is_aligned: bool,
}

enum Passing {
    /// For each register, whether it is a floating-point one.
    Registers(Vec<bool>),
    Stack,
    /// A pointer to a copy is passed in its place.
    Reference,
}

/// The location of each parameter.
pub(crate) fn locate(
    architecture: &Architecture,
    types: &dyn Types,
    memory: Memory,
    returns: &Type,
    parameters: &[Type],
) -> Vec<Location> {
    let convention = architecture.family;
    let is_arm = convention == Family::Arm64;
    let has_hidden_pointer = matches!(returns, Type::Composite { .. })
        && matches!(classify(convention, types, returns).0, Passing::Stack);
    let (mut integers, mut floats) = (usize::from(has_hidden_pointer), 0);
    let mut stack = 0u64;
    let mut place = |ty: &Type| {
        let (passing, alignment) = classify(convention, types, ty);
        let is_reference = matches!(passing, Passing::Reference);
        let (classes, size) = match passing {
            Passing::Registers(classes) => (Some(classes), ty.size()),
            Passing::Reference => (Some(vec![false]), 8),
            Passing::Stack => (None, ty.size()),
        };
        if let Some(classes) = classes {
            let wanted_floats = classes.iter().filter(|&&is_float| is_float).count();
            let wanted = classes.len() - wanted_floats;
            if is_arm && alignment == 16 && wanted > 0 {
                integers = integers.next_multiple_of(2);
            }
            if (wanted == 0 || integers + wanted <= architecture.arguments.len())
                && (wanted_floats == 0 || floats + wanted_floats <= FLOAT_REGISTERS)
            {
                floats += wanted_floats;
                let mut next = |is_float| {
                    if is_float {
                        return Location::Missing(Unreadable::float_register());
                    }
                    integers += 1;
                    let register = Fetch::register(architecture.arguments[integers - 1]);
                    if is_reference {
                        Location::Memory(register, memory)
                    } else {
                        Location::Value(register)
                    }
                };
                return match classes[..] {
                    [is_float, ..] if classes.len() == 1 || wanted == 0 => next(is_float),
                    _ => Location::Pieces(classes.iter().map(|&class| (64, next(class))).collect()),
                };
            }
            // On arm64, once a parameter has gone to the stack, later ones do not use the registers
            // that it skipped.
            match (is_arm, wanted) {
                (true, 0) => floats = FLOAT_REGISTERS,
                (true, _) => integers = architecture.arguments.len(),
                (false, _) => {}
            }
        }
        let offset = stack.next_multiple_of(alignment);
        stack = offset + size.min(u32::MAX.into());
        let slot = stack_argument(architecture, offset as i64);
        Location::Memory(if is_reference { slot.load(memory, 8) } else { slot }, memory)
    };
    parameters.iter().map(&mut place).collect()
}

/// The address of the byte at `offset` among the arguments on the stack.
pub(super) fn stack_argument(architecture: &Architecture, offset: i64) -> Fetch {
    Fetch::register(architecture.sp).plus(architecture.return_address_size + offset)
}

/// How a value is passed, and its alignment on the stack.
fn classify(convention: Family, types: &dyn Types, ty: &Type) -> (Passing, u64) {
    let size = ty.size();
    let mut leaves = Vec::new();
    collect_leaves(types, ty, 0, &mut leaves, &mut 1024);
    let alignment = if leaves.iter().any(|leaf| leaf.size == 16) { 16 } else { 8 };
    let words = 0..size.div_ceil(8);
    let passing = match convention {
        Family::X86_64 => {
            let is_odd = |leaf: &Leaf| !leaf.is_aligned || (leaf.is_float && leaf.size > 8);
            let is_float = |word| {
                let mut inside = leaves.iter().filter(|leaf| leaf.offset / 8 == word).peekable();
                inside.peek().is_some() && inside.all(|leaf| leaf.is_float)
            };
            if size > 16 || leaves.iter().any(is_odd) {
                Passing::Stack
            } else if leaves.is_empty() {
                // An empty C++ class has a size, but nothing to pass.
                Passing::Registers(Vec::new())
            } else {
                Passing::Registers(words.map(is_float).collect())
            }
        }
        Family::Arm64 => match leaves.first() {
            Some(first)
                if leaves.iter().all(|leaf| leaf.is_float && leaf.size == first.size)
                    && (1..=4).contains(&(size / first.size.max(1))) =>
            {
                Passing::Registers(vec![true; (size / first.size.max(1)) as usize])
            }
            _ if size > 16 => return (Passing::Reference, 8),
            _ => Passing::Registers(words.map(|_| false).collect()),
        },
    };
    (passing, alignment)
}

/// `budget` ends the walk through forged types that contain themselves.
fn collect_leaves(
    types: &dyn Types,
    ty: &Type,
    offset: u64,
    into: &mut Vec<Leaf>,
    budget: &mut u32,
) {
    let Some(left) = budget.checked_sub(1) else { return };
    *budget = left;
    match ty {
        Type::Composite { id, .. } => {
            for member in types.members(*id) {
                let ty = if member.bit_size == 0 {
                    member.ty
                } else {
                    Type::Int { size: 1, signed: false }
                };
                collect_leaves(
                    types,
                    &ty,
                    offset.saturating_add(member.bit_offset / 8),
                    into,
                    budget,
                );
            }
        }
        Type::Array { element, length } => {
            for index in 0..MAX_IN_REGISTERS.min(*length) {
                let offset = offset.saturating_add(index.saturating_mul(element.size()));
                collect_leaves(types, element, offset, into, budget);
            }
        }
        _ => into.push(Leaf {
            offset,
            size: ty.size(),
            is_float: matches!(ty, Type::Float { .. }),
            is_aligned: offset.is_multiple_of(ty.size().max(1)),
        }),
    }
}
