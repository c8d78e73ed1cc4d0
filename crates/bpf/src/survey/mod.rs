//! What an object's programs do, as far as their code shows it without a kernel.
//!
//! Each program is followed through the functions that it calls, keeping track of what each
//! register holds. Where that cannot be told, the answer is the cautious one.

mod calls;
mod flow;
mod image;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use self::flow::Flow;
use self::image::Image;
use crate::object::ObjectError;

/// The most steps of analysis for one program, and for a whole object. The verifier allows a
/// million.
const PROGRAM_BUDGET: usize = 4 << 20;
const OBJECT_BUDGET: usize = 32 << 20;

/// A place in an object: a section's index, then 32 bits of offset.
pub type Address = u64;

/// The [`Address`] of an offset in a section.
pub fn address(section: usize, offset: u64) -> Address {
    (section as u64) << 32 | offset & u64::from(u32::MAX)
}

/// What was learnt about an object.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Its programs, by the names of their functions.
    pub programs: BTreeMap<String, ProgramFacts>,
    /// The maps in its `maps` and `.maps` sections, each with the programs that read counters from it.
    pub maps: BTreeMap<String, BTreeSet<String>>,
}

/// What a program does, with the functions that it calls and its callbacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProgramFacts {
    /// Whether its result is provably zero. A tail call could return anything.
    pub always_returns_zero: bool,
    /// False only if its context is used for nothing but the first argument of helpers.
    pub reads_context: bool,
    /// The highest offset at which it is seen to read its context.
    pub furthest_context_read: usize,
    /// False only if it takes no stack, sends no sample, and reads no register but the result's.
    pub may_see_caller: bool,
    /// Whether it calls `bpf_override_return`.
    pub overrides_return: bool,
    /// Whether it calls `bpf_throw`.
    pub throws: bool,
    /// Whether it calls `bpf_trace_printk` or `bpf_trace_vprintk`.
    pub calls_printk: bool,
    /// Whether it calls `bpf_tail_call`.
    pub makes_tail_calls: bool,
    /// Whether some of its code was not followed, being damaged or too long.
    pub incomplete: bool,
    /// Its calls that send a payload.
    pub outputs: Vec<Output>,
}

/// A call that sends a payload. One that several paths share can appear once for each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Output {
    /// The map, if it can be told. One that was looked up in a map of maps cannot.
    pub map: Option<String>,
    /// The helper that is called.
    pub helper: OutputHelper,
    /// The start of the function that makes the call.
    pub function: Address,
    /// The call.
    pub at: Address,
    /// The payload's size, if it is constant.
    pub size: Option<u32>,
    /// Where the payload is.
    pub source: PayloadOrigin,
}

/// The helpers that send payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "bpf-helpers(7) describes each")]
pub enum OutputHelper {
    PerfEventOutput,
    RingbufOutput,
    RingbufReserve,
    RingbufReserveDynptr,
}

/// Where a payload is. Offsets count bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each variant documents its fields")]
pub enum PayloadOrigin {
    /// At a negative offset in the frame of a function that uses `frame_size` bytes of stack.
    Stack { function: Address, offset: i32, frame_size: u32 },
    /// In a value that was looked up in a map.
    MapValue { map: String, offset: u32 },
    /// In a section of global variables.
    Global { section: String, offset: u32 },
    /// In the ring buffer. Each holder is an instruction, and a register that has just been given
    /// the reservation when it is reached.
    Reservation { holders: Vec<(Address, u8)> },
    /// Anywhere else.
    Unknown,
}

impl Survey {
    /// Surveys an ELF file, as the compiler wrote it.
    pub fn of(bytes: &[u8]) -> Result<Self, ObjectError> {
        let image = Image::parse(bytes)?;
        let mut survey = Self::default();
        survey.maps.extend(image.maps.values().map(|name| (name.clone(), BTreeSet::new())));
        let mut left = OBJECT_BUDGET;
        for (name, start) in &image.programs {
            let budget = left.min(PROGRAM_BUDGET);
            let mut flow = Flow::new(&image, budget);
            let program = flow.program(*start);
            left -= budget - flow.budget;
            for map in flow.counters.iter().filter_map(|map| image.maps.get(map)) {
                survey.maps.entry(map.clone()).or_default().insert(name.clone());
            }
            survey.programs.insert(name.clone(), program);
        }
        Ok(survey)
    }

    /// The outputs of every program.
    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.programs.values().flat_map(|program| &program.outputs)
    }
}
