//! Follows a function through its cold parts and tail calls, to every way out of it.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Code;
use super::branches::{self, Instruction, Kind};
use super::imports::Destination;
use crate::probes::elf::Symbol;
use crate::probes::{Language, names};

/// A function may reach this many others by jumps.
const MOST_PARTS: usize = 256;
/// Alignment leaves no more than this between two functions.
const LONGEST_PADDING: u64 = 64;

pub struct Exit<'a> {
    pub address: u64,
    /// `None` for a return instruction.
    pub jump: Option<TailJump<'a>>,
    /// Whether it is in the function itself, and not in one that this reaches by a tail call.
    pub is_own: bool,
}

/// A tail call that is not followed.
pub struct TailJump<'a> {
    pub address: u64,
    /// The name of the function that it jumps to, if that is in another file.
    pub callee: Option<&'a str>,
    /// False for a call through a pointer.
    pub is_direct: bool,
    /// Whether each hit of the instruction leaves the function, with only its return address on the stack.
    pub always_leaves: bool,
}

/// Every way out of a function.
#[derive(Default)]
pub struct Exits<'a> {
    pub all: Vec<Exit<'a>>,
    /// Whether another function, which it reaches by tail calls, jumps back to its entry.
    pub is_reentered: bool,
}

pub struct Flow<'a, 'b> {
    code: &'b Code<'a>,
    entry: u64,
    /// The start of each function or part of one that has been reached.
    reached: BTreeSet<u64>,
    /// Each part with whether it is the function's own.
    waiting: Vec<(Range<u64>, bool)>,
    /// Whether the part that is being followed is the function's own.
    is_own: bool,
    exits: Exits<'a>,
}

impl<'a, 'b> Flow<'a, 'b> {
    /// The jumps in the function that lead back to its first instruction.
    pub fn loops_to_entry(code: &Code<'a>, function: &Symbol<'a>) -> Vec<Instruction> {
        let parts = code.own_parts(function).into_iter().flat_map(|part| code.instructions(part));
        parts.flatten().filter(|it| it.target() == Some(function.address)).collect()
    }

    /// Every way out of the function, or why those are not known.
    pub fn exits(code: &'b Code<'a>, function: &Symbol<'a>) -> Result<Exits<'a>, String> {
        let parts = code.own_parts(function);
        if parts.is_empty() {
            return Err("neither its symbol nor an unwind table says where it ends".into());
        }
        let reached = parts.iter().map(|part| part.start).collect();
        let waiting = parts.into_iter().map(|part| (part, true)).collect();
        let (entry, exits) = (function.address, Exits::default());
        let mut flow = Self { code, entry, reached, waiting, is_own: true, exits };
        while let Some((part, is_own)) = flow.waiting.pop() {
            if flow.reached.len() > MOST_PARTS {
                return Err(format!("its tail calls reach more than {MOST_PARTS} functions"));
            }
            flow.is_own = is_own;
            flow.follow(part)?;
        }
        Ok(flow.exits)
    }

    fn follow(&mut self, part: Range<u64>) -> Result<(), String> {
        let instructions = self.code.instructions(part.clone()).ok_or_else(|| {
            format!(
                "the code of {} holds data, or cannot be decoded",
                self.code.name_at(part.start)
            )
        })?;
        for &Instruction { address, kind, .. } in &instructions {
            match kind {
                Kind::Return => {
                    self.exits.all.push(Exit { address, jump: None, is_own: self.is_own })
                }
                Kind::Jump(target) | Kind::ConditionalJump(target) if !part.contains(&target) => {
                    let destination = self.code.behind_stub(target);
                    self.leave(address, destination, matches!(kind, Kind::Jump(_)))?;
                }
                Kind::JumpThrough(slot) => {
                    self.jump_indirectly(address, self.code.in_slot(slot))?
                }
                Kind::JumpThroughTable(table) if !self.code.is_switch_table(table, &part) => {
                    self.jump_indirectly(address, Destination::Unknown)?;
                }
                Kind::IndirectJump => self.jump_indirectly(address, Destination::Unknown)?,
                _ => {}
            }
        }
        // Code in assembly can run on into the next function.
        let last = instructions.iter().rfind(|it| it.kind != Kind::Padding);
        if last.is_none_or(|it| matches!(it.kind, Kind::Plain | Kind::ConditionalJump(_))) {
            let mut after = part.end..part.end.saturating_add(LONGEST_PADDING);
            let is_assembly = self.code.debug.function_at(part.start).is_none();
            if let Some(next) = after.find(|&at| is_assembly && self.code.part_at(at).is_some()) {
                self.leave(
                    last.map_or(part.start, |it| it.address),
                    Destination::Code(next),
                    false,
                )?;
            }
        }
        Ok(())
    }

    /// While the function still has its frame, a jump cannot leave it.
    fn jump_indirectly(
        &mut self,
        address: u64,
        destination: Destination<'a>,
    ) -> Result<(), String> {
        match self.code.has_frame_at(address) {
            // Go's compiler makes such jumps only for a `switch`.
            _ if self.code.elf.language_at(address) == Language::Go => Ok(()),
            Some(true) => Ok(()),
            frame => {
                let is_tail_call = frame.is_some() || destination != Destination::Unknown;
                self.leave(address, destination, is_tail_call)
            }
        }
    }

    fn leave(
        &mut self,
        address: u64,
        to: Destination<'a>,
        always_leaves: bool,
    ) -> Result<(), String> {
        let callee = match to {
            Destination::Code(target) => {
                let part = self.code.part_at(target).ok_or_else(|| {
                    format!("it jumps to {target:#x}, which is in no known function")
                })?;
                // In a stripped file, a cold part differs from another function only in that it
                // starts with a stack frame.
                let is_cold = self.code.has_frame_at(target) == Some(true);
                if self.reached.contains(&part.start) {
                    self.exits.is_reentered |= target == self.entry && !self.is_own;
                    return Ok(());
                } else if is_cold || self.code.has_marks {
                    self.reached.insert(part.start);
                    self.waiting.push((part, self.is_own && is_cold));
                    return Ok(());
                }
                None
            }
            Destination::Import(name) => Some(name),
            Destination::Unknown => None,
        };
        let is_direct = to != Destination::Unknown;
        let jump = Some(TailJump { address, callee, is_direct, always_leaves });
        self.exits.all.push(Exit { address, jump, is_own: self.is_own });
        Ok(())
    }
}

impl<'a> Code<'a> {
    /// The instruction behind a Go function's check of its stack. When the stack has to grow or the
    /// goroutine has to yield, the function calls the runtime and starts again, so only this
    /// instruction is reached once for each call. The arguments and the stack are as at the entry.
    pub fn after_stack_check(&self, function: &Symbol<'a>) -> Option<u64> {
        const LONGEST_CHECK: usize = 8;
        if self.elf.language_at(function.address) != Language::Go {
            return None;
        }
        let all = self.instructions(function.addresses())?;
        let starts_again = |target: u64| {
            let from = all.iter().skip_while(|it| it.address < target);
            let mut branches = from.filter(|it| !matches!(it.kind, Kind::Plain | Kind::Padding));
            let mut next = || branches.next().map(|it| it.kind);
            [next(), next()] == [Some(Kind::Call), Some(Kind::Jump(function.address))]
        };
        let is_check = |it: &&Instruction| it.target().is_some_and(starts_again);
        all.iter().take(LONGEST_CHECK).rfind(is_check)?.if_not_taken()
    }

    /// The function's own code: the part with its entry, and those that the compiler moved away.
    fn own_parts(&self, function: &Symbol<'a>) -> Vec<Range<u64>> {
        let is_cold_part = |symbol: &&Symbol| {
            symbol.name.strip_prefix(function.name).is_some_and(|rest| rest.starts_with(".cold"))
        };
        let main = match function.size {
            0 => self.part_at(function.address).map(|part| function.address..part.end),
            _ => Some(function.addresses()),
        };
        let Some(main) = main else { return Vec::new() };
        let mut cold: Vec<_> =
            self.elf.functions.iter().filter(is_cold_part).map(Symbol::addresses).collect();
        let is_namesake =
            |other: &Symbol| other.name == function.name && other.address != function.address;
        if !cold.is_empty() && self.elf.functions.iter().any(is_namesake) {
            cold.retain(|part| self.jumps_between(&main, part) || self.jumps_between(part, &main));
        }
        [main].into_iter().chain(cold).collect()
    }

    fn jumps_between(&self, from: &Range<u64>, to: &Range<u64>) -> bool {
        let instructions = self.instructions(from.clone()).unwrap_or_default();
        instructions.iter().filter_map(Instruction::target).any(|target| to.contains(&target))
    }

    /// The function, or the part of one, that holds an address.
    fn part_at(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.elf.function_at(address).filter(|symbol| symbol.size > 0);
        symbol.map(|symbol| symbol.addresses()).or_else(|| self.debug.fde_range(address))
    }

    pub(super) fn name_at(&self, address: u64) -> String {
        let symbol = self.elf.function_at(address);
        symbol.map_or(format!("the function at {address:#x}"), |it| names::readable(it.name))
    }

    /// `None` unless every byte is part of an instruction, and every jump leads to the start of one.
    /// A breakpoint anywhere else would corrupt the program.
    fn instructions(&self, part: Range<u64>) -> Option<Vec<Instruction>> {
        let (_, bytes) = self.elf.code(part.start)?;
        let bytes = bytes.get(..usize::try_from(part.end - part.start).ok()?)?;
        let all = branches::decode(bytes, part.start, self.architecture.family);
        let holder = |target| all.get(all.partition_point(|it| it.end <= target));
        let is_sound = |target: u64| {
            // glibc jumps over a `lock` prefix when there is only one thread.
            let follows_lock = || bytes.get((target - part.start - 1) as usize) == Some(&0xf0);
            !part.contains(&target)
                || holder(target).is_some_and(|it| it.address == target || follows_lock())
        };
        let is_whole = all.last()?.end == part.end;
        (is_whole && all.iter().filter_map(Instruction::target).all(is_sound)).then_some(all)
    }

    /// Whether more than the return address is on the stack. `None` without an unwind table.
    fn has_frame_at(&self, address: u64) -> Option<bool> {
        let (register, offset) = self.debug.cfa(address)?;
        let is_from_sp = self.architecture.dwarf_register(register.0) == Some(self.architecture.sp);
        Some(!is_from_sp || offset != self.architecture.return_address_size)
    }

    /// A table of function pointers leads to entries, and that of a `switch` into the function.
    fn is_switch_table(&self, table: u64, part: &Range<u64>) -> bool {
        let is_cold =
            |address| self.elf.function_at(address).is_some_and(|it| it.name.contains(".cold"));
        let first = self.elf.word_at(table);
        first.is_some_and(|first| (first != part.start && part.contains(&first)) || is_cold(first))
    }
}
