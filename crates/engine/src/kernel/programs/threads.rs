//! Looks at threads from outside, through the iterator of the built-in programs' `threads.h`.

use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use probeline_bpf::control::TID_LIMIT;
use probeline_ctypes::arch::Architecture;
use probeline_host::tasks;
use probeline_perf_data::attr::{Attr, Flags, SampleType};
use probeline_perf_data::kind::misc;
use probeline_perf_data::{Origin, Registers, Sample, Word, context};
use probeline_sys::bpf::IteratorLink;
use zerocopy::FromBytes;

use super::maps::{Maps, deepest_stack};

const NATIVE: &Architecture = Architecture::NATIVE;

/// `enum request`, which describes each.
#[derive(Clone, Copy)]
pub enum Request {
    ListAll,
    ListOverdue,
    Sample,
    End,
    Begin,
    Forget,
}

/// `struct thread`, which describes each field.
#[repr(C)]
#[derive(Clone, FromBytes)]
pub struct Thread {
    pub pid_tgid: u64,
    pub pid: u32,
    pub tid: u32,
    pub since: u64,
    payload: [u8; 40],
    payload_size: u32,
    pub cpu: u32,
    is_on_cpu: u8,
    is_in_user_space: u8,
    is_32_bit: u8,
    has_stacks: u8,
    kernel_stack_size: u32,
}

/// `struct stacks`.
#[repr(C)]
#[derive(FromBytes)]
struct Stacks {
    user_registers: [u64; 34],
    kernel_stack: [u64; 127],
}

/// A thread as it was found.
#[derive(Clone)]
pub struct ThreadSnapshot {
    pub thread: Thread,
    /// Its kernel stack, innermost frame first. It is empty for a thread that was running.
    pub kernel_stack: Vec<u64>,
    /// Its registers when it last entered the kernel, in the order of `pt_regs`. A kernel thread has none.
    pub user_registers: Vec<u64>,
    /// The return address of its innermost user function, if that has no frame yet.
    pub caller: Option<u64>,
}

/// Runs the iterator. `chosen` has the kernel's ids of the threads that the request is for.
pub fn visit(
    iterator: &IteratorLink,
    maps: &Maps,
    request: Request,
    chosen: impl IntoIterator<Item = u32>,
) -> Result<Vec<ThreadSnapshot>> {
    let mut orders = (request as u32).to_ne_bytes().to_vec();
    orders.resize(orders.len() + TID_LIMIT as usize / 8, 0);
    for tid in chosen {
        orders[size_of::<u32>() + (tid % TID_LIMIT / 8) as usize] |= 1 << (tid % 8);
    }
    maps.named("thread_orders")?.set(&[0; 4], &orders)?;
    let output = iterator.iterate().context("cannot look at the threads")?;

    let (mut snapshots, mut rest) = (Vec::new(), &output[..]);
    while let Ok((thread, after)) = Thread::read_from_prefix(rest) {
        let (mut kernel_stack, mut user_registers) = (Vec::new(), Vec::new());
        rest = after;
        if let (1, Ok((stacks, after))) = (thread.has_stacks, Stacks::read_from_prefix(rest)) {
            let depth = if thread.is_on_cpu() { 0 } else { thread.kernel_stack_size as usize / 8 };
            kernel_stack.extend(stacks.kernel_stack.iter().take(depth));
            user_registers
                .extend(stacks.user_registers.iter().filter(|_| thread.is_in_user_space != 0));
            rest = after;
        }
        snapshots.push(ThreadSnapshot { thread, kernel_stack, user_registers, caller: None });
    }
    Ok(snapshots)
}

impl Thread {
    /// The id that it has outside any pid namespace.
    pub fn kernel_tid(&self) -> u32 {
        self.pid_tgid as u32
    }

    pub fn is_on_cpu(&self) -> bool {
        self.is_on_cpu != 0
    }

    /// The payload of the sample for its open wait. It is empty if that wait gets no sample.
    pub fn payload(&self) -> &[u8] {
        self.payload.get(..self.payload_size as usize).unwrap_or_default()
    }
}

/// The index in `pt_regs` of the register with this DWARF number.
pub fn register_index(number: usize) -> usize {
    let offset = NATIVE.dwarf_register(number as u16).filter(|_| number != NATIVE.frame.pc);
    usize::from(offset.unwrap_or(NATIVE.ip)) / 8
}

impl ThreadSnapshot {
    /// The user register with this DWARF number.
    pub fn register(&self, number: usize) -> Option<u64> {
        self.user_registers.get(register_index(number)).copied()
    }

    /// Reads its memory, and returns as many of the bytes as could be read.
    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let Thread { pid, tid, .. } = self.thread;
        let (memory, mut bytes) = (tasks::Thread { pid, tid }.memory(), vec![0; length]);
        let read = memory.and_then(|memory| memory.read_at(&mut bytes, address).ok());
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    /// Its user stack, by frame pointers, up to `depth` addresses.
    pub fn user_frames(&self, depth: usize) -> Vec<u64> {
        let word_size = if self.thread.is_32_bit == 0 { 8 } else { 4 };
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let mut frame = self.register(NATIVE.frame.fp);
        let callers = std::iter::from_fn(|| {
            let record = self.read(frame?, 2 * word_size);
            let (next, caller) =
                record.split_at_checked(word_size).filter(|it| it.1.len() == word_size)?;
            frame = Some(word(next)).filter(|&next| Some(next) > frame);
            Some(word(caller) & NATIVE.address_bits)
        });
        self.register(NATIVE.frame.pc)
            .into_iter()
            .chain(self.caller)
            .chain(callers)
            .take(depth)
            .collect()
    }

    /// Appends the sample that an event with this attr would have taken of it. `origin` gets its ids.
    pub fn write(
        &self,
        attr: &Attr,
        origin: Origin,
        payload: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let wants = |excluded| {
            attr.sample_type.contains(SampleType::CALLCHAIN) && !attr.flags.contains(excluded)
        };
        let (mut callchain, mut room) = (Vec::new(), deepest_stack(attr));
        let mut add = |marker, frames: &dyn Fn(usize) -> Vec<u64>| {
            let frames = frames(room);
            room -= frames.len();
            callchain
                .extend(frames.first().map(|_| marker).into_iter().chain(frames).map(Word::new));
        };
        if wants(Flags::EXCLUDE_CALLCHAIN_KERNEL) {
            add(context::KERNEL, &|room| self.kernel_stack.iter().copied().take(room).collect());
        }
        if wants(Flags::EXCLUDE_CALLCHAIN_USER) {
            add(context::USER, &|room| self.user_frames(room));
        }

        let sampled = |bit: &u8| attr.sample_regs_user >> bit & 1 == 1;
        let value = |bit: u8| {
            let number = NATIVE.sampled_by_dwarf_number.iter().position(|&known| known == bit);
            Word::new(number.and_then(|number| self.register(number)).unwrap_or(0))
        };
        let is_user = !self.user_registers.is_empty();
        let values: Vec<_> = (0..64).filter(|bit| is_user && sampled(bit)).map(value).collect();
        let abi = if is_user { 2 - u64::from(self.thread.is_32_bit) } else { 0 };
        // The rest of the sample needs some room too.
        let stack_size = (attr.sample_stack_user as usize).min(60 << 10);
        let stack = self.register(NATIVE.frame.sp).filter(|_| stack_size > 0);

        let (cpumode, ip) = match (self.kernel_stack.first(), self.register(NATIVE.frame.pc)) {
            (None, Some(ip)) => (misc::USER, ip),
            (ip, _) => (misc::KERNEL, ip.copied().unwrap_or(0)),
        };
        let [pid, tid, cpu] =
            [self.thread.pid, self.thread.tid, self.thread.cpu].map(u32::cast_signed);
        let sample = Sample {
            cpumode,
            origin: Origin { pid, tid, cpu, ..origin },
            ip,
            period: 1,
            callchain: &callchain,
            raw: payload,
            user_regs: Registers { abi, mask: attr.sample_regs_user, values: &values },
            user_stack: &stack.map(|start| self.read(start, stack_size)).unwrap_or_default(),
            ..Sample::default()
        };
        Ok(sample.write(attr, out)?)
    }
}
