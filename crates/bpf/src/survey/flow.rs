//! Follows a program's instructions until what is known of its registers stops changing.

use std::collections::{BTreeMap, BTreeSet};

use probeline_ctypes::arch::Architecture;
use probeline_sys::bpf::instruction::opcode::*;
use probeline_sys::bpf::instruction::{FRAME, Instruction};

use super::image::{Image, Patch, SLOT, after, jump_target};
use super::state::{AbstractValue, OutputCall, Region, State};
use super::{Address, ProgramFacts};

/// How many paths are kept apart at one instruction.
const MAX_PATHS: usize = 8;
/// The kernel allows eight frames, and as many again in a callback that it calls later.
const MAX_FRAMES: usize = 16;
/// The bits of a load or store that say "plain, and eight bytes".
const WHOLE_REGISTER: u8 = BPF_MEM | BPF_DW;

/// The analysis of one program. A method gives `None` where the code cannot be followed.
pub(super) struct Flow<'a> {
    pub image: &'a Image<'a>,
    pub budget: usize,
    pub found: ProgramFacts,
    /// Whether it reads the register of a function's result, which `found` does not count yet.
    reads_result: bool,
    pub sent: BTreeSet<OutputCall>,
    /// The maps that counters are read from.
    pub counters: BTreeSet<Address>,
    /// For each reservation, the registers that were given it, and where.
    pub holders: BTreeMap<Address, BTreeSet<(Address, u8)>>,
    /// The lowest offset that each function uses in its frame.
    pub deepest: BTreeMap<Address, i32>,
    results: BTreeMap<(Address, [AbstractValue; 5]), AbstractValue>,
    frames: usize,
}

/// The paths through one call of a function.
#[derive(Default)]
struct Paths {
    states: BTreeMap<Address, Vec<State>>,
    pending: BTreeSet<(Address, usize)>,
}

impl<'a> Flow<'a> {
    pub fn new(image: &'a Image<'a>, budget: usize) -> Self {
        Self {
            image,
            budget,
            found: ProgramFacts::default(),
            reads_result: false,
            sent: BTreeSet::new(),
            counters: BTreeSet::new(),
            holders: BTreeMap::new(),
            deepest: BTreeMap::new(),
            results: BTreeMap::new(),
            frames: 0,
        }
    }

    pub fn program(&mut self, start: Address) -> ProgramFacts {
        let mut arguments = [AbstractValue::Unknown; 5];
        arguments[0] = AbstractValue::Context;
        let result = self.function(start, arguments);
        let outputs = self.outputs();
        let found = std::mem::take(&mut self.found);
        let reads_more = found.reads_context
            || found.makes_tail_calls
            || matches!(result, None | Some(AbstractValue::Context));
        ProgramFacts {
            always_returns_zero: matches!(result, Some(AbstractValue::Constant(result)) if result as u32 == 0)
                && !(found.makes_tail_calls || found.throws),
            reads_context: reads_more || self.reads_result,
            may_see_caller: reads_more || found.may_see_caller,
            incomplete: result.is_none(),
            outputs,
            ..found
        }
    }

    pub fn spend(&mut self, steps: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(steps)?;
        Some(())
    }

    /// What a function returns when it is given these arguments.
    pub fn function(
        &mut self,
        start: Address,
        arguments: [AbstractValue; 5],
    ) -> Option<AbstractValue> {
        if let Some(&known) = self.results.get(&(start, arguments)) {
            return Some(known);
        }
        // A timer's callback can name itself.
        self.results.insert((start, arguments), AbstractValue::Unknown);
        self.frames = Some(self.frames + 1).filter(|&frames| frames <= MAX_FRAMES)?;
        let (mut paths, mut result) = (Paths::default(), None);
        self.reach(&mut paths, start, State::on_entry(start, arguments))?;
        while let Some((at, index)) = paths.pending.pop_first() {
            let state = paths.states[&at][index].clone();
            if let Some(value) = self.block(start, &mut paths, at, state)? {
                result = Some(result.map_or(value, |earlier: AbstractValue| earlier.join(value)));
            }
        }
        self.frames -= 1;
        let result = result.unwrap_or(AbstractValue::Unknown);
        self.results.insert((start, arguments), result);
        Some(result)
    }

    fn reach(&mut self, paths: &mut Paths, at: Address, state: State) -> Option<()> {
        self.spend(state.weight())?;
        let known = paths.states.entry(at).or_default();
        let like = known.iter().position(|other| other.is_like(&state));
        let index = like.unwrap_or(known.len().min(MAX_PATHS - 1));
        if let Some(other) = known.get_mut(index) {
            let before = other.clone();
            self.found.reads_context |= other.join(&state);
            if *other == before {
                return Some(());
            }
        } else {
            known.push(state);
        }
        paths.pending.insert((at, index));
        Some(())
    }

    /// Interprets up to the next jump or jump target. Returns the function's result if it exits
    /// before that.
    fn block(
        &mut self,
        function: Address,
        paths: &mut Paths,
        mut at: Address,
        mut state: State,
    ) -> Option<Option<AbstractValue>> {
        loop {
            self.spend(1)?;
            let instruction = self.image.instruction(at)?;
            let mut next = at + SLOT;
            if let Some(target) = jump_target(instruction, at) {
                return self.jump(paths, instruction, [next, target], state).map(|()| None);
            }
            let written = match (instruction.opcode, instruction.class()) {
                (EXIT, _) => return Some(Some(state.registers[0])),
                (CALL, _) => Some((0, self.call(function, at, instruction, &mut state)?)),
                (LD_IMM64, _) => {
                    next += SLOT;
                    Some((instruction.destination().index(), self.constant(at, instruction)?))
                }
                // The old packet loads read the context that is in r6.
                (_, BPF_LD) => {
                    self.found.reads_context = true;
                    Some((0, AbstractValue::Unknown))
                }
                (_, BPF_LDX) => Some((
                    instruction.destination().index(),
                    self.load(function, instruction, &state),
                )),
                (_, BPF_ST | BPF_STX) => {
                    self.store(function, instruction, &mut state);
                    None
                }
                _ => Some((
                    instruction.destination().index(),
                    self.compute(function, at, instruction, &mut state),
                )),
            };
            if let Some((register, value)) = written {
                state.registers[register] = value;
                if let AbstractValue::Pointer(Region::Reservation(call), Some(0)) = value {
                    self.holders.entry(call).or_default().insert((next, register as u8));
                }
            }
            at = next;
            if self.image.jump_targets.contains(&at) {
                return self.reach(paths, at, state).map(|()| None);
            }
        }
    }

    fn jump(
        &mut self,
        paths: &mut Paths,
        instruction: Instruction,
        to: [Address; 2],
        state: State,
    ) -> Option<()> {
        const IF_EQUAL: u8 = BPF_JMP | BPF_JEQ;
        const IF_DIFFERENT: u8 = BPF_JMP | BPF_JNE;
        if instruction.opcode & OPERATION == BPF_JA {
            return self.reach(paths, to[1], state);
        }
        self.consume(state.registers[instruction.destination().index()]);
        if instruction.opcode & BPF_X != 0 {
            self.consume(state.registers[instruction.source().index()]);
        }
        for (to, equal_after) in to.into_iter().zip([IF_DIFFERENT, IF_EQUAL]) {
            let mut state = state.clone();
            // `if (!p) return 0` can be compiled as returning `p`.
            if instruction.opcode == equal_after && instruction.immediate == 0 {
                state.registers[instruction.destination().index()] = AbstractValue::Constant(0);
            }
            self.reach(paths, to, state)?;
        }
        Some(())
    }

    /// Notes that a value is used for more than being passed on.
    pub fn consume(&mut self, value: AbstractValue) {
        self.found.reads_context |= value == AbstractValue::Context;
    }

    fn constant(&mut self, at: Address, instruction: Instruction) -> Option<AbstractValue> {
        let high = self.image.instruction(at + SLOT)?.immediate;
        let place = match self.image.patches.get(&at) {
            None => {
                return Some(AbstractValue::Constant(
                    (high as u64) << 32 | instruction.immediate as u32 as u64,
                ));
            }
            Some(Patch::Symbol(symbol)) => symbol.wrapping_add_signed(instruction.immediate.into()),
            Some(_) => return Some(AbstractValue::Unknown),
        };
        Some(if self.image.maps.contains_key(&place) {
            AbstractValue::Map(place)
        } else if self.image.instruction(place).is_some() {
            self.function(place, [AbstractValue::Unknown; 5])?;
            AbstractValue::Unknown
        } else {
            AbstractValue::Pointer(Region::Global(place >> 32 << 32), Some(place as i32))
        })
    }

    /// The offset in the running function's own frame that a pointer and an offset name.
    fn in_frame(&mut self, function: Address, base: AbstractValue, offset: i16) -> Option<i32> {
        let AbstractValue::Pointer(Region::Stack(owner), Some(start)) = base else { return None };
        let offset = start.checked_add(offset.into()).filter(|_| owner == function)?;
        let deepest = self.deepest.entry(function).or_default();
        *deepest = offset.min(*deepest);
        Some(offset)
    }

    fn load(
        &mut self,
        function: Address,
        instruction: Instruction,
        state: &State,
    ) -> AbstractValue {
        let base = state.registers[instruction.source().index()];
        if let (AbstractValue::Context, Ok(offset)) = (base, usize::try_from(instruction.offset)) {
            self.found.furthest_context_read = self.found.furthest_context_read.max(offset);
        }
        if base == AbstractValue::Context
            && instruction.offset == Architecture::NATIVE.return_value as i16
        {
            self.reads_result = true;
        } else {
            self.consume(base);
        }
        let offset = self.in_frame(function, base, instruction.offset);
        let value = offset.map_or(AbstractValue::Unknown, |offset| state.reload(offset));
        if instruction.opcode & !CLASS == WHOLE_REGISTER {
            return value;
        }
        self.consume(value);
        AbstractValue::Unknown
    }

    fn store(&mut self, function: Address, instruction: Instruction, state: &mut State) {
        let base = state.registers[instruction.destination().index()];
        self.consume(base);
        let value = match instruction.class() {
            BPF_ST => AbstractValue::Constant(instruction.immediate as u64),
            _ => state.registers[instruction.source().index()],
        };
        let whole = Some(value).filter(|_| instruction.opcode & !CLASS == WHOLE_REGISTER);
        let offset = self.in_frame(function, base, instruction.offset);
        self.found.reads_context |= offset.is_some_and(|offset| state.spill(offset, whole));
        if offset.and(whole).is_none() {
            self.consume(value);
        }
        if instruction.opcode & MODE == BPF_ATOMIC && instruction.immediate & BPF_FETCH != 0 {
            let fetched =
                if instruction.immediate == BPF_CMPXCHG { 0 } else { instruction.source().index() };
            state.registers[fetched] = AbstractValue::Unknown;
        }
    }

    fn compute(
        &mut self,
        function: Address,
        at: Address,
        instruction: Instruction,
        state: &mut State,
    ) -> AbstractValue {
        let (operation, wide) = (instruction.opcode & OPERATION, instruction.class() == BPF_ALU64);
        let operand = if instruction.opcode & BPF_X != 0 && operation != BPF_END {
            state.registers[instruction.source().index()]
        } else if self.image.patches.contains_key(&at) {
            AbstractValue::Unknown
        } else {
            AbstractValue::Constant(instruction.immediate as u64)
        };
        // An offset makes a move extend the sign.
        if operation == BPF_MOV && wide && instruction.offset == 0 {
            return operand;
        }
        self.consume(operand);
        if operation == BPF_MOV {
            return match operand {
                AbstractValue::Constant(value) if instruction.offset == 0 => {
                    AbstractValue::Constant(value as u32 as u64)
                }
                _ => AbstractValue::Unknown,
            };
        }
        let before = state.registers[instruction.destination().index()];
        self.consume(before);
        let result = before.compute(operation, operand, wide);
        let frame = state.registers[FRAME.index()];
        let exposed = self.in_frame(function, result, 0);
        if let Some(offset) = exposed.or([before, operand].contains(&frame).then_some(i32::MIN)) {
            self.found.reads_context |= state.expose(offset);
        }
        result
    }

    /// The function of the object's own that a call names, if it names one.
    pub fn callee(&self, at: Address, instruction: Instruction) -> Option<Address> {
        match self.image.patches.get(&at) {
            Some(Patch::Symbol(symbol)) => Some(after(*symbol, instruction.immediate)),
            None if instruction.names_function() => Some(after(at, instruction.immediate)),
            _ => None,
        }
    }
}
