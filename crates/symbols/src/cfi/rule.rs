//! How to get from the frame at one address to its caller's.

use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Expression, LittleEndian, Location,
    RegisterRule, UnwindExpression, UnwindSection, UnwindTableRow, Value,
};
use probeline_ctypes::arch::{Architecture, Family};

use super::{Cut, Reached, Registers, Stack};

pub(crate) type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Compilers' expressions take a dozen steps, and a forged one can loop.
const MAX_EXPRESSION_STEPS: u32 = 64;
const MAX_EXPRESSION_SIZE: usize = 256;

pub(crate) enum Rule {
    /// A row of an unwind table.
    Row(Row),
    /// The code is where a thread starts.
    FirstFunction,
    /// The code is the `rt_sigreturn` call that a signal handler returns to.
    SignalReturn,
    /// The code has no table, in a file where other code has. It may be a stub that makes no frame.
    Uncovered,
    FramePointer,
    /// A Go function that has moved the stack pointer by this many bytes.
    Go(u32),
    /// The table is damaged here.
    Unknown,
}

pub(crate) struct Row {
    /// The canonical frame address, which is the caller's stack pointer.
    cfa: Recovery,
    return_register: usize,
    /// The registers that the function has changed, by DWARF number.
    saved: Vec<(usize, Recovery)>,
}

/// Where a value of the caller's is.
enum Recovery {
    Lost,
    AtOffsetFromCfa(i64),
    OffsetFromCfa(i64),
    OffsetFromRegister(usize, i64),
    AtExpression(Box<DwarfExpression>),
    Expression(Box<DwarfExpression>),
}

/// A DWARF expression.
struct DwarfExpression {
    bytes: Vec<u8>,
    encoding: Encoding,
}

impl Rule {
    pub fn of_row<'a>(
        table: &impl UnwindSection<Reader<'a>>,
        common: &gimli::CommonInformationEntry<Reader<'a>>,
        row: &UnwindTableRow<usize>,
        arch: &Architecture,
    ) -> Option<Self> {
        let return_register = common.return_address_register();
        if row.register(return_register) == Some(RegisterRule::Undefined) {
            return Some(Self::FirstFunction);
        }
        let program = |expression: &UnwindExpression<usize>| {
            let bytes = expression.get(table).ok()?.0.slice();
            let encoding = common.encoding();
            (bytes.len() <= MAX_EXPRESSION_SIZE)
                .then(|| Box::new(DwarfExpression { bytes: bytes.to_vec(), encoding }))
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Recovery::OffsetFromRegister(register.0.into(), *offset)
            }
            CfaRule::Expression(expression) => Recovery::Expression(program(expression)?),
        };
        let mut saved = Vec::new();
        for (register, rule) in row.registers() {
            if usize::from(register.0) > arch.frame.pc {
                continue;
            }
            let recovery = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => Recovery::AtOffsetFromCfa(*offset),
                RegisterRule::ValOffset(offset) => Recovery::OffsetFromCfa(*offset),
                RegisterRule::Register(other) => Recovery::OffsetFromRegister(other.0.into(), 0),
                RegisterRule::Expression(it) => Recovery::AtExpression(program(it)?),
                RegisterRule::ValExpression(it) => Recovery::Expression(program(it)?),
                _ => Recovery::Lost,
            };
            saved.push((register.0.into(), recovery));
        }
        Some(Self::Row(Row { cfa, return_register: return_register.0.into(), saved }))
    }

    /// Replaces `registers` with the caller's. `code_before` reads the code that ends at an address.
    #[inline]
    pub fn step(
        &self,
        registers: &mut Registers,
        stack: Stack,
        code_before: impl FnOnce(u64) -> Option<[u8; 7]>,
    ) -> Result<Reached, Cut> {
        match self {
            Self::Row(row) => row.step(registers, stack),
            Self::FirstFunction => Ok(Reached::FirstFunction),
            Self::SignalReturn => {
                *registers = registers.before_signal(stack)?;
                Ok(Reached::Caller)
            }
            Self::Uncovered => match return_address_of_stub(registers, stack, code_before) {
                Some(address) => {
                    let popped = registers.arch.return_address_size;
                    let sp = registers.sp().wrapping_add_signed(popped);
                    return_to(registers, address, sp)
                }
                None => follow_frame_pointer(registers, stack),
            },
            Self::FramePointer => follow_frame_pointer(registers, stack),
            &Self::Go(depth) => leave_go_frame(registers, stack, depth.into()),
            Self::Unknown => Err(Cut::NoWayOn),
        }
    }

    /// Whether the frame pointer leads to the caller. Code without a table is taken to keep one.
    pub fn keeps_frame_pointer(&self, arch: &Architecture) -> bool {
        let row = match self {
            Self::Row(row) => row,
            Self::Uncovered | Self::FramePointer | Self::Go(1..) => return true,
            _ => return false,
        };
        let place_of = |wanted| match row.saved.iter().find(|(number, _)| *number == wanted)? {
            &(_, Recovery::AtOffsetFromCfa(offset)) => Some(offset),
            _ => None,
        };
        let places = place_of(arch.frame.fp).zip(place_of(row.return_register));
        // On arm64 the frame's base stays relative to the stack pointer.
        let is_base = matches!(row.cfa, Recovery::OffsetFromRegister(it, _) if it == arch.frame.fp);
        places.is_some_and(|(fp, address)| fp.wrapping_add(8) == address)
            && (is_base || arch.family == Family::Arm64)
    }
}

impl Row {
    #[inline]
    fn step(&self, registers: &mut Registers, stack: Stack) -> Result<Reached, Cut> {
        let callee = *registers;
        let cfa = self.cfa.recover(&callee, None, stack)?;
        let mut sp = cfa;
        for &(number, ref recovery) in &self.saved {
            // An epilogue pops a register and leaves its rule as it was.
            if let Recovery::AtOffsetFromCfa(offset) = *recovery
                && cfa.wrapping_add_signed(offset) < stack.start
            {
                continue;
            }
            let value = recovery.recover(&callee, Some(cfa), stack);
            if number == self.return_register {
                value?;
            }
            if number == callee.arch.frame.sp {
                sp = value?;
            } else {
                registers.set(number, value.ok());
            }
        }
        let address = registers.get(self.return_register).ok_or(Cut::NoWayOn)?;
        // Only a function that has made no call can share its caller's stack pointer.
        let is_leaf = !callee.is_return && address != callee.pc();
        if sp < callee.sp() || sp == callee.sp() && !is_leaf {
            return Err(Cut::NoWayOn);
        }
        return_to(registers, address, sp)
    }
}

impl Recovery {
    #[inline]
    fn recover(&self, callee: &Registers, cfa: Option<u64>, stack: Stack) -> Result<u64, Cut> {
        let from_cfa = |offset| Ok(cfa.ok_or(Cut::NoWayOn)?.wrapping_add_signed(offset));
        match *self {
            Self::Lost => Err(Cut::NoWayOn),
            Self::AtOffsetFromCfa(offset) => stack.read(from_cfa(offset)?),
            Self::OffsetFromCfa(offset) => from_cfa(offset),
            Self::OffsetFromRegister(number, offset) => {
                Ok(callee.get(number).ok_or(Cut::NoWayOn)?.wrapping_add_signed(offset))
            }
            Self::AtExpression(ref program) => stack.read(program.run(callee, cfa, stack)?),
            Self::Expression(ref program) => program.run(callee, cfa, stack),
        }
    }
}

impl DwarfExpression {
    #[cold]
    fn run(&self, callee: &Registers, cfa: Option<u64>, stack: Stack) -> Result<u64, Cut> {
        let expression = Expression(Reader::new(&self.bytes, LittleEndian));
        let mut evaluation = expression.evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Cut::NoWayOn)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = callee.get(register.0.into()).ok_or(Cut::NoWayOn)?;
                    evaluation.resume_with_register(Value::Generic(value))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(stack.read(address)?))
                }
                _ => return Err(Cut::NoWayOn),
            };
        }
        match evaluation.as_result() {
            [gimli::Piece { location: Location::Address { address }, .. }] => Ok(*address),
            _ => Err(Cut::NoWayOn),
        }
    }
}

/// Both architectures keep the caller's frame pointer and the return address where it points.
fn follow_frame_pointer(registers: &mut Registers, stack: Stack) -> Result<Reached, Cut> {
    let arch = registers.arch;
    let fp = registers.get(arch.frame.fp).ok_or(Cut::NoWayOn)?;
    // A chain of frame pointers ends with zero, but code that keeps none can have zero there too.
    if fp == 0 && registers.is_from_frame_pointer {
        return Ok(Reached::FirstFunction);
    }
    let sp = fp.checked_add(16).filter(|&sp| sp > registers.sp()).ok_or(Cut::NoWayOn)?;
    let (callers_fp, address) = (stack.read(fp)?, stack.read(fp + 8)?);
    if address == 0 {
        return Err(Cut::NoWayOn);
    }
    // Nothing says where the function saved the other registers.
    *registers = Registers::unknown(arch);
    registers.set(arch.frame.fp, Some(callers_fp));
    let reached = return_to(registers, address, sp);
    registers.is_from_frame_pointer = true;
    reached
}

/// Go keeps the return address at the top of a frame on x86-64, and at its bottom on arm64.
fn leave_go_frame(registers: &mut Registers, stack: Stack, depth: u64) -> Result<Reached, Cut> {
    let (arch, sp) = (registers.arch, registers.sp());
    let top = sp.wrapping_add(depth);
    let (address, fp) = match arch.frame.lr {
        None => {
            // In a prologue or an epilogue, the frame pointer is still the caller's.
            let fp = registers.get(arch.frame.fp);
            let own = fp.filter(|&fp| depth > 0 && fp == top.wrapping_sub(8));
            (stack.read(top)?, own.map(|own| stack.read(own)).transpose()?.or(fp))
        }
        Some(lr) if depth == 0 && !registers.is_return => {
            (registers.get(lr).ok_or(Cut::NoWayOn)?, registers.get(arch.frame.fp))
        }
        Some(_) if depth == 0 => return Err(Cut::NoWayOn),
        Some(_) => (stack.read(sp)?, Some(top.wrapping_sub(8))),
    };
    *registers = Registers::unknown(arch);
    registers.set(arch.frame.fp, fp);
    return_to(registers, address, top.wrapping_add_signed(arch.return_address_size))
}

/// Where the sampled code returns to, if it seems to have made no frame.
fn return_address_of_stub(
    registers: &Registers,
    stack: Stack,
    code_before: impl FnOnce(u64) -> Option<[u8; 7]>,
) -> Option<u64> {
    if registers.is_return {
        return None;
    }
    if registers.arch.family == Family::Arm64 {
        return registers.get(registers.arch.frame.lr?);
    }
    let address = stack.read(registers.sp()).ok()?;
    let before = code_before(address)?;
    // A direct call is 0xe8 and an offset. An indirect one is 0xff, with 2 in the next byte's middle.
    let is_indirect =
        |length: usize| before[7 - length] == 0xff && before[8 - length] >> 3 & 7 == 2;
    (before[2] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect)).then_some(address)
}

#[inline]
fn return_to(registers: &mut Registers, address: u64, sp: u64) -> Result<Reached, Cut> {
    let arch = registers.arch;
    let pc = address & arch.address_bits;
    registers.set(arch.frame.pc, Some(pc));
    registers.set(arch.frame.sp, Some(sp));
    registers.is_return = true;
    registers.is_from_frame_pointer = false;
    Ok(if pc == 0 { Reached::FirstFunction } else { Reached::Caller })
}
