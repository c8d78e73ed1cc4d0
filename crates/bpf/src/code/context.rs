//! What a hook gives its programs, and the code that fetches a value from there.

use probeline_symbols::probes::Architecture;
use probeline_symbols::probes::fetch::{Argument, Fetch, Memory, Start, Step};
use probeline_sys::bpf::instruction::{FRAME, Instruction, R0, R1, R2, R3, R6, Register};

use super::Error;
use super::assembler::Condition::*;
use super::assembler::Operation::*;
use super::assembler::Width::{U32, U64};
use super::assembler::{Assembler, Label};
use crate::helper::Helper;

const NATIVE: &Architecture = Architecture::NATIVE;

/// The kind of hook, as far as generated code cares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Context {
    /// The tracepoint's record.
    Tracepoint,
    /// A raw tracepoint's arguments, which a [`Start::Register`] picks by their offset.
    Arguments,
    /// The registers at a kprobe or a kretprobe.
    Kprobe,
    /// The registers at a uprobe.
    Uprobe,
    /// The registers at a user function's return instruction, shown as they are after it.
    ///
    /// If any of its places is a return probe, this has the way from the task to that place.
    UserReturn(Option<ReturnProbeState>),
    /// A function's arguments, from fentry or fexit.
    Trampoline {
        /// Whether it is fexit, which has the result too.
        is_return: bool,
    },
    /// A sample of a hardware or software event.
    Sample,
}

/// How to read what the kernel knows of the running task's return probes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReturnProbeState {
    /// The address of the instruction that the one which is firing was put on.
    pub instruction: Fetch,
    /// How many calls are waiting for one to fire.
    pub depth: Fetch,
}

impl Context {
    /// The result that changes nothing for other tracers.
    pub(super) fn harmless_result(&self) -> i32 {
        // Other hooks require zero. A uprobe is removed if its program returns anything else.
        i32::from(*self == Self::Tracepoint)
    }

    /// Whether the hook is in a program or a library.
    pub fn is_in_user_space(&self) -> bool {
        matches!(self, Self::Uprobe | Self::UserReturn(_))
    }

    /// Makes a program that starts here use its task's stack, if it needs that. It changes `r0`.
    ///
    /// From Linux 6.13 a program can get a stack of its own on each CPU. A user probe's program can be
    /// preempted, and another task's run of it then overwrites that stack. The kernel gives none to a
    /// program that has a tail call, even one that is never made.
    pub(super) fn choose_stack(&self, code: &mut Assembler) {
        if self.is_in_user_space() {
            let behind = code.label();
            code.set(R0, 0);
            code.jump_if(R0, Equal, 0, behind);
            code.call(Helper::bpf_tail_call);
            code.place(behind);
        }
    }

    /// Puts a value in `r0`. The context is in `r6`, and the 8 bytes of stack at `spare` are free.
    pub(super) fn fetch(
        &self,
        code: &mut Assembler,
        fetch: &Fetch,
        spare: i16,
        failed: Label,
    ) -> Result<(), Error> {
        match fetch.start {
            Start::Register(offset) => self.register(code, offset, spare, failed)?,
            Start::Constant(value) => code.set_64(R0, value),
            Start::ProbedAddress => self.probed_address(code, spare, failed)?,
            Start::CurrentTask => code.call(Helper::bpf_get_current_task),
        }
        for &step in &fetch.steps {
            code.step(step, spare, failed);
        }
        Ok(())
    }

    /// Puts a string's address in `r3`, and in `r2` how many of `most` bytes it takes with its NUL.
    /// The four bytes at `held` keep its length meanwhile, and are zero afterwards.
    pub(super) fn fetch_string(
        &self,
        code: &mut Assembler,
        argument: &Argument,
        (most, (base, held)): (i32, (Register, i16)),
        spare: i16,
        failed: Label,
    ) -> Result<(), Error> {
        let Some(length) = &argument.length else {
            self.fetch(code, &argument.fetch, spare, failed)?;
            code.set(R3, R0);
            code.set(R2, most);
            return Ok(());
        };
        let (has_text, unreadable, found) = (code.label(), code.label(), code.label());
        self.fetch(code, length, spare, failed)?;
        code.limit(R0, most - 1);
        code.store(U32, base, held, R0);
        code.jump_if(R0, NotEqual, 0, has_text);
        // An empty string may point nowhere, so its one byte is read from the stack.
        self.register(code, NATIVE.sp, spare, unreadable)?;
        code.jump(found);
        code.place(has_text);
        self.fetch(code, &argument.fetch, spare, unreadable)?;
        code.jump_if(R0, NotEqual, 0, found);
        code.place(unreadable);
        code.store(U32, base, held, 0);
        code.jump(failed);
        code.place(found);
        code.set(R3, R0);
        code.load(U32, R2, base, held);
        code.store(U32, base, held, 0);
        code.limit(R2, most - 1);
        code.apply(Add, R2, 1);
        Ok(())
    }

    fn register(
        &self,
        code: &mut Assembler,
        offset: u16,
        spare: i16,
        failed: Label,
    ) -> Result<(), Error> {
        if let Self::UserReturn(way) = self
            && [NATIVE.ip, NATIVE.sp].contains(&offset)
        {
            register_after_return(code, offset, way.is_some(), spare, failed);
            return Ok(());
        }
        let &Self::Trampoline { is_return } = self else {
            code.load(U64, R0, R6, offset as i16);
            return Ok(());
        };
        // A plain load would give a typed pointer, with which a program may do no arithmetic.
        code.set(R1, R6);
        if is_return && offset == NATIVE.return_value {
            code.set_sum(R2, FRAME, i32::from(spare));
            code.call(Helper::bpf_get_func_ret);
        } else {
            let number = NATIVE.arguments.iter().position(|&argument| argument == offset);
            code.set(R2, number.ok_or(Error::NoRegister)? as i32);
            code.set_sum(R3, FRAME, i32::from(spare));
            code.call(Helper::bpf_get_func_arg);
        }
        code.jump_if(R0, NotEqual, 0, failed);
        code.load(U64, R0, FRAME, spare);
        Ok(())
    }

    fn probed_address(&self, code: &mut Assembler, spare: i16, failed: Label) -> Result<(), Error> {
        let instruction_pointer = NATIVE.ip as i16;
        match self {
            Self::Uprobe => code.load(U64, R0, R6, instruction_pointer),
            Self::UserReturn(way) => {
                let known = code.label();
                if let Some(way) = way {
                    let is_plain = code.label();
                    code.cookie_is_after_return();
                    code.jump_if(R0, Equal, 0, is_plain);
                    self.fetch(code, &way.instruction, spare, failed)?;
                    code.jump(known);
                    code.place(is_plain);
                }
                code.load(U64, R0, R6, instruction_pointer);
                code.place(known);
                code.store(U64, FRAME, spare, R0);
                code.cookie_to_function();
                code.load(U64, R1, FRAME, spare);
                code.apply(Add, R0, R1);
            }
            Self::Tracepoint | Self::Arguments | Self::Sample => code.set(R0, 0),
            Self::Kprobe | Self::Trampoline { .. } => {
                code.set(R1, R6);
                code.call(Helper::bpf_get_func_ip);
            }
        }
        if *self == Self::Kprobe {
            // The helper works only at a function's entry. Elsewhere the address comes from the
            // registers, where x86 is already past its breakpoint.
            let known = code.label();
            code.jump_if(R0, NotEqual, 0, known);
            code.load(U64, R0, R6, instruction_pointer);
            code.apply(Add, R0, -NATIVE.kprobe_overshoot);
            code.place(known);
        }
        Ok(())
    }
}

/// An fentry or fexit program that only asks for its function's address.
///
/// A trampoline stores that only if an attached program asks, and an emitter is not attached. The
/// user's own program cannot be made to ask, since its licence may not allow it.
pub fn address_request() -> Vec<Instruction> {
    let mut code = Assembler::default();
    code.call(Helper::bpf_get_func_ip);
    code.return_with(0);
    code.finish()
}

/// Puts in `r0` what the instruction pointer or the stack pointer is once the function has returned.
fn register_after_return(
    code: &mut Assembler,
    offset: u16,
    may_have_returned: bool,
    spare: i16,
    failed: Label,
) {
    let (before, done) = (code.label(), code.label());
    if may_have_returned {
        code.cookie_is_after_return();
        code.jump_if(R0, Equal, 0, before);
        code.load(U64, R0, R6, offset as i16);
        code.jump(done);
    }
    code.place(before);
    code.load(U64, R0, R6, NATIVE.sp as i16);
    let link_register = NATIVE.frame.lr.and_then(|number| NATIVE.dwarf_register(number as u16));
    if offset == NATIVE.sp {
        code.apply(Add, R0, NATIVE.return_address_size as i32);
    } else if let Some(link_register) = link_register {
        code.load(U64, R0, R6, link_register as i16);
        code.set_64(R1, NATIVE.address_bits);
        code.apply(And, R0, R1);
    } else {
        code.step(Step::Load(Memory::User, 8), spare, failed);
    }
    code.place(done);
}
