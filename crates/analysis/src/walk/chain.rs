//! The addresses in a sample's stack, and whether they reach its root.

use std::cell::{Cell, RefCell};

use probeline_perf_data::attr::SampleType;
use probeline_perf_data::kind::misc;
use probeline_perf_data::{Metadata, context};
use probeline_symbols::unwind;

use super::{Inline, ResolvedSample};
use crate::{CodeAddress, Truncation, Warning};

/// How many frames the kernel gives an event that names no limit, unless
/// `kernel.perf_event_max_stack` was changed.
pub const DEFAULT_MAX_STACK: u16 = 127;

/// What one core keeps for walking stacks.
#[derive(Default)]
pub(super) struct Unwinding {
    cache: RefCell<unwind::Cache>,
    could_not_unwind: Cell<bool>,
    walked: Cell<u64>,
    /// The number of truncated stacks, for each [`Truncation`].
    cut: [Cell<u64>; Truncation::ALL.len()],
}

/// How many stacks all cores together have walked, and how many of them were truncated.
#[derive(Default)]
pub(super) struct StackCounts {
    could_not_unwind: bool,
    walked: u64,
    cut: [u64; Truncation::ALL.len()],
}

impl StackCounts {
    pub fn take_from(&mut self, stacks: &Unwinding) {
        self.could_not_unwind |= stacks.could_not_unwind.get();
        self.walked += stacks.walked.take();
        for (total, count) in self.cut.iter_mut().zip(&stacks.cut) {
            *total += count.take();
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let cut = Truncation::ALL.into_iter().filter_map(|why| {
            let count = self.cut[why as usize];
            (count > 0).then_some(Warning::TruncatedStacks { count, total: self.walked, why })
        });
        self.could_not_unwind.then_some(Warning::CannotUnwind).into_iter().chain(cut)
    }
}

impl ResolvedSample<'_> {
    /// Calls `each` with every address of the chain, leaf first, up to `--max-stack`.
    /// Returns why the chain is cut short, if it is. Each call counts as one stack.
    ///
    /// A chain that reaches `--max-stack` has all that was asked for, and does not count as cut.
    #[inline]
    pub fn chain(&self, each: impl FnMut(CodeAddress)) -> Option<Truncation> {
        let attr = &self.context.metadata.events[self.event].attr;
        if !attr.sample_type.intersects(SampleType::CALLCHAIN | SampleType::STACK_USER) {
            return None;
        }
        let cut = self.walk_chain(each).err();
        self.stacks.walked.update(|count| count + 1);
        if let Some(why) = cut {
            self.stacks.cut[why as usize].update(|count| count + 1);
        }
        cut
    }

    #[inline]
    fn walk_chain(&self, mut each: impl FnMut(CodeAddress)) -> Result<(), Truncation> {
        let attr = &self.context.metadata.events[self.event].attr;
        let max_stack = self.context.selection.max_stack.unwrap_or(usize::MAX);
        let inline = self.context.selection.inline == Inline::Always;
        let has_calls = attr.has_call_branches() && !self.branches.is_empty();
        let mut site = CodeAddress { address: 0, cpumode: misc::USER, inline, follows_call: false };
        let mut depth = 0;
        for word in self.callchain {
            match word.get() {
                context::USER if has_calls => break,
                ..context::MAX if depth == max_stack => return Ok(()),
                address @ ..context::MAX => {
                    each(CodeAddress { address, ..site });
                    site.follows_call = true;
                    depth += 1;
                }
                marker => (site.cpumode, site.follows_call) = (context::cpumode(marker), false),
            }
        }
        if depth == max_stack {
            return Ok(());
        }
        // A kernel thread has no user registers.
        let has_user_stack = !self.user_stack.is_empty()
            || attr.sample_type.contains(SampleType::STACK_USER) && self.user_regs.abi != 0;
        if has_calls {
            self.walk_branches(max_stack - depth, each)?;
        } else if has_user_stack {
            self.unwind(max_stack - depth, each)?;
        }
        let limit =
            if attr.sample_max_stack == 0 { DEFAULT_MAX_STACK } else { attr.sample_max_stack };
        if depth == usize::from(limit) { Err(Truncation::FrameLimit) } else { Ok(()) }
    }

    /// The calls that the processor recorded, for `--call-graph lbr`.
    fn walk_branches(
        &self,
        room: usize,
        mut each: impl FnMut(CodeAddress),
    ) -> Result<(), Truncation> {
        let inline = self.context.selection.inline == Inline::Always;
        let calls = self.branches;
        let callee = calls.first().map(|[_, to, _]| to);
        for address in callee.into_iter().chain(calls.iter().map(|[from, ..]| from)).take(room) {
            each(CodeAddress {
                address: address.get(),
                cpumode: misc::USER,
                inline,
                follows_call: false,
            });
        }
        let is_full = calls.len() == branch_capacity(self.context.metadata);
        if is_full && calls.len() + 1 < room { Err(Truncation::FrameLimit) } else { Ok(()) }
    }

    fn unwind(&self, room: usize, mut each: impl FnMut(CodeAddress)) -> Result<(), Truncation> {
        let Some(registers) = self.resolver.user_registers(self.decoded) else {
            self.stacks.could_not_unwind.set(true);
            return Err(Truncation::Unwinder);
        };
        let inline = self.context.selection.inline != Inline::Never;
        // The unwinder steps back into each call itself.
        let visit = |address| {
            each(CodeAddress { address, cpumode: misc::USER, inline, follows_call: false })
        };
        // The kernel takes a little off the largest copies, to fit them in a record.
        let asked = self.context.metadata.events[self.event].attr.sample_stack_user as usize;
        let is_short_copy = self.user_stack.len() < asked.min(60 << 10);
        let locate = |address| self.resolver.code_to_unwind(address);
        let cache = &mut self.stacks.cache.borrow_mut();
        match unwind::walk(registers, self.user_stack, room, cache, locate, visit) {
            Ok(()) => Ok(()),
            Err(unwind::Cut::Limit) if room <= unwind::MAX_FRAMES => Ok(()),
            Err(unwind::Cut::EndOfCopy) if is_short_copy => Err(Truncation::Unreadable),
            Err(unwind::Cut::EndOfCopy) => Err(Truncation::EndOfCopy),
            Err(unwind::Cut::Limit | unwind::Cut::NoWayOn) => Err(Truncation::Unwinder),
        }
    }
}

/// How many branches the recorded processor keeps. Intel's have kept 32 since Skylake.
fn branch_capacity(metadata: &Metadata) -> usize {
    let stated = metadata.header.cpu_capabilities.iter().find(|[name, _]| name == b"branches");
    stated.and_then(|[_, value]| str::from_utf8(value).ok()?.parse().ok()).unwrap_or(32)
}
