//! What a hook gives its programs, and the code that fetches a value from there.

use probeline_probes::Architecture;
use probeline_probes::fetch::{Fetch, Start};

use super::Error;
use super::assembler::{Assembler, Condition::*, Label, Operation::*, Width::U64};
use super::helper::Helper;
use crate::instruction::{FRAME, R0, R1, R2, R3, R6};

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
    /// The registers after a user function, and the way from the task to that function's address.
    Uretprobe(Fetch),
    /// A function's arguments, from fentry or fexit.
    Trampoline {
        /// Whether it is fexit, which has the result too.
        is_return: bool,
    },
    /// A sample of a hardware or software event.
    Sample,
}

impl Context {
    /// The result that changes nothing for other tracers.
    pub(super) fn harmless_result(&self) -> i32 {
        // Elsewhere zero is demanded, or is all that keeps a uprobe in place.
        i32::from(*self == Self::Tracepoint)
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
            Start::CurrentTask => code.call(Helper::CurrentTask),
        }
        for &step in &fetch.steps {
            code.step(step, spare, failed);
        }
        Ok(())
    }

    fn register(
        &self,
        code: &mut Assembler,
        offset: u16,
        spare: i16,
        failed: Label,
    ) -> Result<(), Error> {
        let &Self::Trampoline { is_return } = self else {
            code.load(U64, R0, R6, offset as i16);
            return Ok(());
        };
        // A plain load would give a typed pointer, with which a program may do no arithmetic.
        let registers = Architecture::NATIVE;
        code.set(R1, R6);
        if is_return && offset == registers.return_value {
            code.set_sum(R2, FRAME, i32::from(spare));
            code.call(Helper::FunctionResult);
        } else {
            let number = registers.arguments.iter().position(|&argument| argument == offset);
            code.set(R2, number.ok_or(Error::NoRegister)? as i32);
            code.set_sum(R3, FRAME, i32::from(spare));
            code.call(Helper::FunctionArgument);
        }
        code.jump_if(R0, NotEqual, 0, failed);
        code.load(U64, R0, FRAME, spare);
        Ok(())
    }

    fn probed_address(&self, code: &mut Assembler, spare: i16, failed: Label) -> Result<(), Error> {
        let instruction_pointer = Architecture::NATIVE.ip as i16;
        match self {
            Self::Uprobe => code.load(U64, R0, R6, instruction_pointer),
            Self::Uretprobe(way) => self.fetch(code, way, spare, failed)?,
            Self::Tracepoint | Self::Arguments | Self::Sample => code.set(R0, 0),
            Self::Kprobe | Self::Trampoline { .. } => {
                code.set(R1, R6);
                code.call(Helper::FunctionAddress);
            }
        }
        if *self == Self::Kprobe {
            // The helper knows only entries. Elsewhere x86 has already stepped over its breakpoint.
            let known = code.label();
            code.jump_if(R0, NotEqual, 0, known);
            code.load(U64, R0, R6, instruction_pointer);
            code.apply(Add, R0, -Architecture::NATIVE.kprobe_overshoot);
            code.place(known);
        }
        Ok(())
    }
}
