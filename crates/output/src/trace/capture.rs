//! What the built-in program is told to copy, and the samples in which it sends that.
//! `system-calls.bpf.c` has the other side of these layouts.

use probeline_ctypes::payload::KernelTypes;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::trace::calls::CALLS_OF_32_BITS;
use crate::trace::calls::signature::{ArgumentKind, Direction, Parameter, RESULT};
use crate::trace::{Call, Calls, Choice};

/// The built-in program, and its event.
pub const PROGRAM: &str = "system-calls";
/// The most bytes of a string or buffer.
pub const LONGEST: u16 = 4096;
pub(crate) const LONGEST_ADDRESS: u16 = 128;
const MOST_ELEMENTS: u16 = 16;
const SLOTS: usize = RESULT + 1;
/// The plan for this number also serves all unknown numbers. The plans for 32-bit calls follow it.
const LAST_NUMBER: i32 = 1024;

enum CaptureKind {
    String = 1,
    Bytes,
    CountedBytes,
    Descriptor,
    Program,
    Words,
    Vectors,
    Message,
}

const ON_ENTRY: u8 = 1;
const ON_RETURN: u8 = 2;

#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
struct Capture {
    how: u8,
    when: u8,
    count_slot: u16,
    unit: u16,
    most: u16,
}

#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct CapturePlan {
    is_wanted: u32,
    whens: u32,
    captures: [Capture; SLOTS],
}

/// The keys and values of the program's map `plans`. Buffers are cut after `buffer_bytes`.
pub fn plans(
    calls: &Calls,
    choice: &Choice,
    types: &KernelTypes,
    buffer_bytes: u16,
) -> Vec<(u32, Vec<u8>)> {
    let plan = |(Call { signature, .. }, key): (Call, u32)| {
        let mut captures = [Capture::default(); SLOTS];
        for (capture, parameter) in captures.iter_mut().zip(&signature.parameters) {
            *capture = Capture::of(parameter, types, buffer_bytes).unwrap_or_default();
        }
        if matches!(signature.result, ArgumentKind::Descriptor | ArgumentKind::DescriptorOrZero) {
            captures[RESULT].how = CaptureKind::Descriptor as u8;
            captures[RESULT].when = ON_RETURN;
        }
        let whens = captures.iter().fold(0, |all, capture| all | u32::from(capture.when));
        (key, CapturePlan { is_wanted: 1, whens, captures }.as_bytes().to_vec())
    };
    let all = (0..=LAST_NUMBER).chain(CALLS_OF_32_BITS).map(|number| calls.get(number)).zip(0..);
    all.filter(|(call, _)| choice.includes(&call.name)).map(plan).collect()
}

impl Capture {
    fn of(parameter: &Parameter, types: &KernelTypes, buffer_bytes: u16) -> Option<Self> {
        let Parameter { kind, direction, count, .. } = *parameter;
        let (how, unit, most) = match kind {
            ArgumentKind::Descriptor => (CaptureKind::Descriptor, 0, 0),
            ArgumentKind::String => (CaptureKind::String, 0, 0),
            ArgumentKind::Program => (CaptureKind::Program, 0, 0),
            ArgumentKind::Words => (CaptureKind::Words, 0, 0),
            ArgumentKind::Bytes => (CaptureKind::Bytes, 1, buffer_bytes),
            ArgumentKind::Path => (CaptureKind::Bytes, 1, LONGEST),
            ArgumentKind::Vectors => (CaptureKind::Vectors, 0, buffer_bytes),
            ArgumentKind::Message => (CaptureKind::Message, 0, buffer_bytes),
            ArgumentKind::Address if direction == Direction::Out => {
                (CaptureKind::CountedBytes, 1, LONGEST_ADDRESS)
            }
            ArgumentKind::Address => (CaptureKind::Bytes, 1, LONGEST_ADDRESS),
            ArgumentKind::Number => (CaptureKind::Bytes, 4, 4),
            ArgumentKind::Pair | ArgumentKind::Signals => (CaptureKind::Bytes, 8, 8),
            ArgumentKind::Struct(name) => {
                let size = u16::try_from(types.get(name)?.size()).ok()?;
                match name {
                    // The caller passes the size of this struct in another argument.
                    "bpf_attr" => (CaptureKind::Bytes, 1, size),
                    _ => (CaptureKind::Bytes, size, size.saturating_mul(MOST_ELEMENTS)),
                }
            }
            _ => return None,
        };
        let when = match direction {
            Direction::In => ON_ENTRY,
            Direction::Out => ON_RETURN,
            Direction::Both => ON_ENTRY | ON_RETURN,
        };
        let count_slot = count.unwrap_or(SLOTS) as u16;
        Some(Self { how: how as u8, when, count_slot, unit, most: most.min(LONGEST) })
    }
}

#[repr(C)]
#[derive(FromBytes)]
struct SampleHeader {
    size: u16,
    is_return: u8,
    is_late: u8,
    number: i32,
    serial: u64,
    values: [u64; RESULT],
}

/// The entry or the return of a call.
#[derive(Clone, Copy)]
pub(crate) struct EntryOrReturn<'a> {
    pub is_return: bool,
    /// Whether an entry was sent only with its return, so that its time says nothing.
    pub is_late: bool,
    pub number: i32,
    /// A number that an entry shares with its return. It is 0 for tracepoints.
    pub serial: u64,
    /// The arguments, or the result.
    pub values: [u64; RESULT],
    pub copies: &'a [u8],
}

impl<'a> EntryOrReturn<'a> {
    pub fn of_program(raw: &'a [u8]) -> Option<Self> {
        let (SampleHeader { size, is_return, is_late, number, serial, values }, _) =
            SampleHeader::read_from_prefix(raw).ok()?;
        let copies = raw.get(size_of::<SampleHeader>()..size.into())?;
        Some(Self {
            is_return: is_return != 0,
            is_late: is_late != 0,
            number,
            serial,
            values,
            copies,
        })
    }

    /// Parses `raw_syscalls:sys_enter` or `sys_exit`, and also returns the bytes that follow it.
    pub fn of_tracepoint(raw: &'a [u8], is_return: bool) -> Option<(Self, &'a [u8])> {
        let ([_common, number], rest) = <[u64; 2]>::read_from_prefix(raw).ok()?;
        let mut values = [0; RESULT];
        let (own, rest) = rest.split_at_checked(if is_return { 8 } else { 8 * RESULT })?;
        values.as_mut_bytes()[..own.len()].copy_from_slice(own);
        Some((
            Self {
                is_return,
                is_late: false,
                number: number as i32,
                serial: 0,
                values,
                copies: &[],
            },
            rest,
        ))
    }
}

/// Bytes that were copied for one slot. The BPF program writes them as a `struct piece`.
#[derive(Clone, Copy)]
pub(crate) struct CopiedBytes<'a> {
    pub bytes: &'a [u8],
    mark: u8,
}

impl<'a> CopiedBytes<'a> {
    pub fn is_cut(self) -> bool {
        self.mark == 1
    }

    /// Whether it has no contents, and only marks that a list is truncated.
    pub fn is_more(self) -> bool {
        self.mark == 2
    }

    /// The copies in `all` that belong to `slot`.
    pub fn of_slot(mut all: &'a [u8], slot: usize) -> impl Iterator<Item = Self> {
        let next = move || {
            let (&[slot, mark, low, high], rest) = all.split_first_chunk()?;
            let (bytes, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
            all = rest;
            Some((usize::from(slot), Self { bytes, mark }))
        };
        std::iter::from_fn(next).filter(move |copy| copy.0 == slot).map(|copy| copy.1)
    }

    /// `bytes` are part of a sample, so their length fits.
    pub fn append(all: &mut Vec<u8>, slot: usize, bytes: &[u8]) {
        all.extend([slot as u8, 0]);
        all.extend((bytes.len() as u16).to_le_bytes());
        all.extend_from_slice(bytes);
    }
}
