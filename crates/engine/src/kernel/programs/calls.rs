//! The calls that the built-in programs' `calls.h` has seen begin and not end.

use anyhow::Result;
use probeline_ctypes::arch::Architecture;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::maps::Maps;
use super::threads::{ThreadSnapshot, register_index};
use crate::plan::programs::LARGEST_PAYLOAD;

const NATIVE: &Architecture = Architecture::NATIVE;
pub const STARTS: &str = "call_starts";
const ARGUMENTS: &str = "call_arguments";
/// The function of a call that is a span.
const SPAN: u64 = u64::MAX;
const UNFINISHED: &str = "unfinished_calls";

/// `struct call`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Key {
    process: u64,
    stack_pointer: u64,
    function: u64,
    goroutine: u64,
}

/// `struct call_start`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct Start {
    pub time: u64,
    pid_tgid: u64,
    return_address: u64,
    frame_pointer: u64,
}

/// `enum unfinished`.
#[derive(Clone, Copy)]
pub enum Cause {
    Left,
    ThreadExited,
    StillRunning,
}

pub struct OpenCall {
    key: Key,
    pub start: Start,
}

pub fn list(maps: &Maps) -> Result<Vec<OpenCall>> {
    let (map, mut calls) = (maps.named(STARTS)?, Vec::new());
    for key in map.keys()? {
        let start = map.get(&key)?.and_then(|value| Some(Start::read_from_prefix(&value).ok()?.0));
        calls.extend(
            Key::read_from_bytes(&key).ok().zip(start).map(|(key, start)| OpenCall { key, start }),
        );
    }
    Ok(calls)
}

/// Counts a call that did not return. With `time`, the histogram gets it too, if there is one.
pub fn count(maps: &Maps, cause: Cause, time: Option<u64>) -> Result<()> {
    const HISTOGRAM: &str = "latency_unfinished";
    if let Some(time) = time.filter(|_| maps.plan.definition(HISTOGRAM).is_some()) {
        maps.count_in(HISTOGRAM, time.max(1).ilog2())?;
    }
    maps.count_in(UNFINISHED, cause as u32)
}

/// How many calls have not returned, and why, if any have not.
pub fn describe_unfinished(maps: &Maps) -> Option<String> {
    let causes = [
        (Cause::Left, "left by an exception or a long jump"),
        (Cause::ThreadExited, "in threads that exited"),
        (Cause::StillRunning, "still under way"),
    ];
    let part = |(cause, text): (Cause, &str)| {
        Some(format!("{} {text}", maps.number(UNFINISHED, cause as u32, 0)?))
    };
    let parts: Vec<_> = causes.into_iter().filter_map(part).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

impl OpenCall {
    /// `struct unfinished_call` of `slow-calls`, and the arguments in its `struct kept`.
    pub fn payload(&self, time: u64, maps: &Maps) -> Vec<u8> {
        let arguments = maps.plan.arguments_size.and_then(|size| {
            let kept = maps.named(ARGUMENTS).ok()?.get(self.key.as_bytes()).ok()??;
            let are_read = *kept.last_chunk()? != [0; 8];
            Some(
                kept.get(LARGEST_PAYLOAD as usize..)?
                    .get(..size as usize)
                    .filter(|_| are_read)?
                    .to_vec(),
            )
        });
        [[time, 1, 0, 0, 0].as_bytes(), &arguments.unwrap_or_default()].concat()
    }

    pub fn kernel_tid(&self) -> u32 {
        self.start.pid_tgid as u32
    }

    fn is_in_user_space(&self) -> bool {
        self.key.function.cast_signed() >= 0
    }

    /// Where a pointer into the stack, as the call stores it, points now.
    fn in_stack(&self, stored: u64, snapshot: &ThreadSnapshot) -> u64 {
        if self.key.goroutine == 0 {
            return stored;
        }
        let end = snapshot.read(self.key.goroutine.wrapping_add(8), 8);
        u64::read_from_bytes(&end).unwrap_or(0).wrapping_sub(stored)
    }

    /// Takes it from the programs. False if it has returned meanwhile, and they have reported it.
    pub fn claim(&self, maps: &Maps) -> Result<bool> {
        let taken = maps.named(STARTS)?.take(self.key.as_bytes())?;
        Ok(taken.is_some_and(|start| start.starts_with(self.start.as_bytes())))
    }

    /// Whether its thread's stack still has it. An exception or a long jump leaves no other sign.
    pub fn is_on_stack(&self, snapshot: &ThreadSnapshot) -> bool {
        const MOST_FRAMES: usize = 1024;
        let return_address = self.start.return_address;
        let is_same = |address: u64| (address ^ return_address) & NATIVE.address_bits == 0;
        let slot = self.in_stack(self.key.stack_pointer, snapshot);
        let is_go = self.key.goroutine != 0;
        let has_return_address = || match NATIVE.frame.lr {
            Some(_) if is_go || snapshot.thread.is_on_cpu() => true,
            Some(link) => snapshot
                .register(link)
                .into_iter()
                .chain(snapshot.user_frames(MOST_FRAMES))
                .any(is_same),
            None => snapshot.read(slot, 8) == return_address.to_ne_bytes(),
        };
        !self.is_in_user_space()
            || ((is_go || snapshot.register(NATIVE.frame.sp) <= Some(slot)) && has_return_address())
    }

    /// What is known of where the call is. The stack of a running thread or of a goroutine is known
    /// only from the call up.
    pub fn locate(&self, mut snapshot: ThreadSnapshot) -> ThreadSnapshot {
        let Self { key, start } = self;
        if key.goroutine != 0 || (snapshot.thread.is_on_cpu() && self.is_in_user_space()) {
            snapshot.kernel_stack.clear();
            let frame = &NATIVE.frame;
            let known = [
                (frame.pc, key.function),
                (frame.sp, self.in_stack(key.stack_pointer, &snapshot)),
                (frame.fp, self.in_stack(start.frame_pointer, &snapshot)),
            ];
            snapshot.user_registers.fill(0);
            for (number, value) in
                known.into_iter().chain(frame.lr.map(|lr| (lr, start.return_address)))
            {
                snapshot
                    .user_registers
                    .get_mut(register_index(number))
                    .into_iter()
                    .for_each(|it| *it = value);
            }
            snapshot.caller = Some(start.return_address);
        } else if snapshot.thread.is_on_cpu() && key.function != SPAN {
            snapshot.kernel_stack = vec![key.function];
        }
        snapshot
    }
}
