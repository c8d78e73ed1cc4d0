//! What is known of the registers and the stack at one instruction.

use std::collections::BTreeMap;

use probeline_sys::bpf::instruction::opcode::*;

use super::{Address, OutputHelper};

const STACK_SIZE: i32 = 512;

/// What a register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AbstractValue {
    /// Anything but the context.
    Unknown,
    Constant(u64),
    /// The context, at least on some path.
    Context,
    Map(Address),
    /// With its offset, if that is constant.
    Pointer(Region, Option<i32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Region {
    /// The frame of this function.
    Stack(Address),
    /// A value of this map.
    MapValue(Address),
    /// The section that starts here.
    Global(Address),
    /// What this call reserved.
    Reservation(Address),
}

impl AbstractValue {
    /// What is known of a register that holds one of the two.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Context, _) | (_, Self::Context) => Self::Context,
            // The verifier lets no null pointer reach a use.
            (pointer @ Self::Pointer(..), Self::Constant(0))
            | (Self::Constant(0), pointer @ Self::Pointer(..)) => pointer,
            (Self::Pointer(one, _), Self::Pointer(another, _)) if one == another => {
                Self::Pointer(one, None)
            }
            _ => Self::Unknown,
        }
    }

    /// The result of an arithmetic operation other than a move.
    pub fn compute(self, operation: u8, operand: Self, wide: bool) -> Self {
        match (self, operand) {
            (Self::Constant(left), Self::Constant(right)) => {
                let (mask, shift) =
                    if wide { (u64::MAX, right & 63) } else { (u32::MAX.into(), right & 31) };
                let result = match operation {
                    BPF_ADD => left.wrapping_add(right),
                    BPF_SUB => left.wrapping_sub(right),
                    BPF_OR => left | right,
                    BPF_AND => left & right,
                    BPF_LSH => left << shift,
                    BPF_RSH => (left & mask) >> shift,
                    BPF_ARSH if wide => (left as i64 >> shift) as u64,
                    _ => return Self::Unknown,
                };
                Self::Constant(result & mask)
            }
            (Self::Pointer(region, offset), other) | (other, Self::Pointer(region, offset))
                if wide && operation == BPF_ADD =>
            {
                let moved = match other {
                    Self::Constant(step) => offset.zip(i32::try_from(step as i64).ok()),
                    _ => None,
                };
                Self::Pointer(region, moved.and_then(|(offset, step)| offset.checked_add(step)))
            }
            _ => Self::Unknown,
        }
    }
}

/// The arguments of one path's call of an output helper.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OutputCall {
    pub function: Address,
    pub at: Address,
    pub helper: OutputHelper,
    pub map: AbstractValue,
    pub data: AbstractValue,
    pub size: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct State {
    /// Sixteen, so that no instruction names one that is missing.
    pub registers: [AbstractValue; 16],
    /// The registers that were put aside on the stack, by offset.
    spills: BTreeMap<i32, AbstractValue>,
    /// From this offset up the stack has had its address taken, so anything may read or write it.
    /// Compilers spill below that.
    exposed: i32,
}

impl State {
    pub fn on_entry(function: Address, arguments: [AbstractValue; 5]) -> Self {
        let mut registers = [AbstractValue::Unknown; 16];
        registers[1..=5].copy_from_slice(&arguments);
        registers[10] = AbstractValue::Pointer(Region::Stack(function), Some(0));
        Self { registers, spills: BTreeMap::new(), exposed: 0 }
    }

    /// What copying or joining it costs, in steps.
    pub fn weight(&self) -> usize {
        16 + self.spills.len()
    }

    /// Whether the two agree on their maps and pointer arguments. Paths that do not are kept apart,
    /// because compilers merge calls that differ only in those.
    pub fn is_like(&self, other: &Self) -> bool {
        let mut pairs = self.registers.iter().zip(&other.registers).enumerate();
        pairs.all(|(register, pair)| match pair {
            (AbstractValue::Map(_), AbstractValue::Map(_)) => pair.0 == pair.1,
            (AbstractValue::Pointer(..), AbstractValue::Pointer(..)) if register <= 5 => {
                pair.0 == pair.1
            }
            _ => true,
        })
    }

    /// Widens this state to cover `other` too. Returns whether the context is lost from sight.
    pub fn join(&mut self, other: &Self) -> bool {
        for (mine, theirs) in self.registers.iter_mut().zip(other.registers) {
            *mine = mine.join(theirs);
        }
        for (offset, mine) in &mut self.spills {
            *mine = mine.join(other.reload(*offset));
        }
        self.spills
            .extend(other.spills.iter().filter(|(_, value)| **value == AbstractValue::Context));
        self.expose(other.exposed)
    }

    /// Stops tracking the stack from `offset` up. Returns whether the context was stored there.
    pub fn expose(&mut self, offset: i32) -> bool {
        self.exposed = self.exposed.min(offset.max(-STACK_SIZE));
        self.spills
            .split_off(&(self.exposed - 7))
            .into_values()
            .any(|it| it == AbstractValue::Context)
    }

    /// Stores a whole register, or `None` for less. Returns whether the context is lost from sight.
    pub fn spill(&mut self, offset: i32, value: Option<AbstractValue>) -> bool {
        let old = self.spills.remove(&(offset & !7));
        let tracked = offset % 8 == 0 && (-STACK_SIZE..=self.exposed - 8).contains(&offset);
        match value {
            Some(value) if tracked => {
                self.spills.insert(offset, value);
                false
            }
            _ => [old, value].contains(&Some(AbstractValue::Context)),
        }
    }

    /// What the slot around `offset` holds.
    pub fn reload(&self, offset: i32) -> AbstractValue {
        self.spills.get(&(offset & !7)).copied().unwrap_or(AbstractValue::Unknown)
    }
}
