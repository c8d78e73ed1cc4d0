//! Where plain probes must go to see each call of a user function once, and each of its returns.
//!
//! A return probe replaces the return address for as long as the function runs, which breaks
//! whatever unwinds the stack or looks at its caller. A probe on a return instruction changes nothing.

mod branches;
mod flow;
mod imports;
mod unwinding;

use self::flow::{Exits, Flow};
use crate::probes::dwarf::DebugInfo;
use crate::probes::elf::{Elf, Symbol};
use crate::probes::{Architecture, Error, names};

/// One of the instructions that are probed on a function's behalf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breakpoint {
    /// Its offset in the file.
    pub offset: u64,
    /// What to add to its address to get that of the probe at the function's entry.
    pub to_function: i32,
    /// What decides whether a hit counts.
    pub guard: Guard,
    /// Whether it is a jump to code that we cannot see, so that it needs a return probe.
    pub is_tail_jump: bool,
}

/// What a breakpoint does with the *mark* of the function's stack frame.
///
/// A mark distinguishes a function's return from that of another function that ends in the same
/// instruction. It also distinguishes the function's entry from a loop that starts there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Guard {
    /// Nothing: each hit counts.
    #[default]
    None = 0,
    /// It sets the mark, and the hit does not count.
    Set = 1,
    /// It clears the mark, and the hit does not count.
    Clear = 2,
    /// It clears the mark, and the hit counts if that was set.
    IfSet = 3,
    /// It clears the mark, and the hit counts unless that was set.
    UnlessSet = 4,
    /// The hit does not count. It shows whether the kernel has room for the return probe that is
    /// on the same instruction.
    CheckDepth = 5,
}

/// How a function's returns are seen.
pub(crate) struct Returns {
    pub breakpoints: Vec<Breakpoint>,
    /// Whether a chain of tail calls can enter the function again before it returns.
    pub is_reentered: bool,
}

/// The code of one file.
pub(crate) struct Code<'a> {
    pub elf: &'a Elf<'a>,
    pub debug: &'a DebugInfo<'a>,
    pub architecture: &'a Architecture,
    /// Whether breakpoints can have guards, as they can where a BPF program runs at each.
    pub has_marks: bool,
}

impl<'a> Code<'a> {
    /// The breakpoints for the function's entry. There are none if a probe there is enough.
    pub fn entries(&self, function: &Symbol<'a>) -> Vec<Breakpoint> {
        let loops = Flow::loops_to_entry(self, function);
        if loops.is_empty() || !self.has_marks || self.after_stack_check(function).is_some() {
            return Vec::new();
        }
        let mut guarded = vec![(function.address, Guard::UnlessSet)];
        for branch in loops {
            guarded.push((branch.address, Guard::Set));
            guarded.extend(branch.if_not_taken().map(|next| (next, Guard::Clear)));
        }
        // Of two probes on one instruction, we cannot choose which runs first.
        let is_alone = |address| guarded.iter().filter(|(other, _)| *other == address).count() == 1;
        let guarded =
            guarded.iter().filter(|&&(address, guard)| guard != Guard::Clear || is_alone(address));
        let breakpoints =
            guarded.map(|&(address, guard)| self.breakpoint(function, address, guard));
        breakpoints.collect::<Option<_>>().unwrap_or_default()
    }

    /// The breakpoints for the function's returns.
    pub fn returns(&self, function: &Symbol<'a>) -> Result<Returns, Error> {
        let name = names::readable(function.name);
        let error = |cause: String, advice: &str| {
            Error::place(format!("cannot see {name} return: {cause}"), advice)
        };
        let Exits { all: exits, is_reentered } = Flow::exits(self, function).map_err(|cause| {
            error(cause, "Probe one of its callers, or a function that it calls.")
        })?;
        if exits.is_empty() {
            return Err(error("it never does".into(), "Probe its entry."));
        }
        let needs_marks = exits.iter().any(|exit| !exit.is_own);
        if needs_marks && self.elf.is_go() {
            let cause = "it ends in a jump, and Go moves its stacks".into();
            return Err(error(cause, "Probe the function that it jumps to."));
        }
        let guard = if needs_marks { Guard::IfSet } else { Guard::None };
        let mut breakpoints = Vec::new();
        if needs_marks {
            breakpoints.push(self.breakpoint(function, function.address, Guard::Set));
        }
        for exit in exits {
            if let Some(jump) = &exit.jump {
                unwinding::check(self, function, jump)
                    .map_err(|why| error(why.cause, &why.advice))?;
                // Only a call through a pointer can recurse.
                if self.has_marks && jump.callee.is_none() {
                    breakpoints.push(self.breakpoint(function, exit.address, Guard::CheckDepth));
                }
            }
            let breakpoint = self.breakpoint(function, exit.address, guard);
            breakpoints
                .push(breakpoint.map(|it| Breakpoint { is_tail_jump: exit.jump.is_some(), ..it }));
        }
        let outside =
            || error("it jumps out of the file's code".into(), "Check that the file is intact.");
        let breakpoints = breakpoints.into_iter().collect::<Option<_>>().ok_or_else(outside)?;
        Ok(Returns { breakpoints, is_reentered })
    }

    fn breakpoint(&self, function: &Symbol<'a>, address: u64, guard: Guard) -> Option<Breakpoint> {
        let entry = self.after_stack_check(function).unwrap_or(function.address);
        let to_function = (entry.wrapping_sub(address) as i64).try_into().ok()?;
        let (offset, _) = self.elf.code(address)?;
        Some(Breakpoint { offset, to_function, guard, is_tail_jump: false })
    }
}
