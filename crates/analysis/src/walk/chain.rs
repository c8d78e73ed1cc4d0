//! The addresses in a sample's stack, and whether they reach its root.

use std::cell::RefCell;

use probeline_perf_data::attr::SampleType;
use probeline_perf_data::kind::misc;
use probeline_perf_data::{Metadata, context};
use probeline_symbols::unwind;

use super::{Inline, ResolvedSample};
use crate::{CodeAddress, Truncation, Warning};

/// How many frames the kernel gives an event that names no limit, unless
/// `kernel.perf_event_max_stack` was changed.
pub const DEFAULT_MAX_STACK: u16 = 127;

/// How many frames the kernel gives a deferred chain, whatever the event's limit: a page of 4 KiB.
const MAX_DEFERRED_FRAMES: usize = 510;

/// What one core keeps for walking stacks.
#[derive(Default)]
pub(super) struct Unwinding {
    cache: RefCell<unwind::Cache>,
    pub counts: RefCell<StackCounts>,
}

/// How many stacks a core has walked, and how many of them were truncated.
#[derive(Clone, Copy, Default)]
pub(super) struct StackCounts {
    could_not_unwind: bool,
    pub lacked_foresight: bool,
    /// The waits that were left out because their stacks show no lock.
    pub idle_waits: u64,
    walked: u64,
    /// There is a count for each [`Truncation`].
    truncated: [u64; Truncation::ALL.len()],
}

/// The warnings about the stacks of all cores.
pub(super) fn warnings(cores: impl Iterator<Item = StackCounts> + Clone) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if cores.clone().any(|core| core.could_not_unwind) {
        warnings.push(Warning::CannotUnwind);
    }
    if cores.clone().any(|core| core.lacked_foresight) {
        warnings.push(Warning::NoForesight);
    }
    if let count @ 1.. = cores.clone().map(|core| core.idle_waits).sum() {
        warnings.push(Warning::IdleWaits(count));
    }
    let total = cores.clone().map(|core| core.walked).sum();
    for why in Truncation::ALL {
        let count = cores.clone().map(|core| core.truncated[why as usize]).sum();
        if count > 0 {
            warnings.push(Warning::TruncatedStacks { count, total, why });
        }
    }
    warnings
}

impl ResolvedSample<'_> {
    /// Calls `each` with every address of the chain, leaf first, up to `--max-stack`.
    /// Returns why the chain is cut short, if it is. Each call counts as one stack.
    ///
    /// A chain that reaches `--max-stack` has all that was asked for, and does not count as cut.
    #[inline]
    pub fn chain(&self, each: impl FnMut(CodeAddress)) -> Option<Truncation> {
        if !self.attr().sample_type.intersects(SampleType::CALLCHAIN | SampleType::STACK_USER) {
            return None;
        }
        let truncation = self.walk_chain(each).err();
        let mut counts = self.unwinding.counts.borrow_mut();
        counts.walked += 1;
        if let Some(why) = truncation {
            counts.truncated[why as usize] += 1;
        }
        truncation
    }

    #[inline]
    pub(super) fn walk_chain(&self, mut each: impl FnMut(CodeAddress)) -> Result<(), Truncation> {
        let attr = self.attr();
        let max_stack = self.context.filter.options.max_stack.unwrap_or(usize::MAX);
        let inline = self.context.filter.options.inline == Inline::Always;
        let has_calls = attr.has_call_branches() && !self.branches.is_empty();
        let mut site = user_address(0, inline);
        let mut depth = 0;
        for word in self.callchain {
            match word.get() {
                context::USER if has_calls => break,
                ..context::MAX | context::USER_DEFERRED if depth == max_stack => return Ok(()),
                context::USER_DEFERRED => return self.walk_deferred(max_stack - depth, each),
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
        if let Some(mark) = self.cut {
            return Err(mark.into());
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

    /// The user's frames that a later record gave, for perf's `--call-graph fp,defer`.
    fn walk_deferred(
        &self,
        max_depth: usize,
        mut each: impl FnMut(CodeAddress),
    ) -> Result<(), Truncation> {
        let inline = self.context.filter.options.inline == Inline::Always;
        let frames = self.deferred_frames.ok_or(Truncation::Deferred)?;
        for (depth, address) in frames.iter().take(max_depth).enumerate() {
            each(CodeAddress { follows_call: depth > 0, ..user_address(address.get(), inline) });
        }
        let is_full = frames.len() == MAX_DEFERRED_FRAMES;
        if is_full && frames.len() < max_depth { Err(Truncation::FrameLimit) } else { Ok(()) }
    }

    /// The calls that the processor recorded, for `--call-graph lbr`.
    fn walk_branches(
        &self,
        max_depth: usize,
        mut each: impl FnMut(CodeAddress),
    ) -> Result<(), Truncation> {
        let inline = self.context.filter.options.inline == Inline::Always;
        let calls = self.branches;
        let callee = calls.first().map(|[_, to, _]| to);
        for address in callee.into_iter().chain(calls.iter().map(|[from, ..]| from)).take(max_depth)
        {
            each(user_address(address.get(), inline));
        }
        let is_full = calls.len() == branch_capacity(self.context.metadata);
        if is_full && calls.len() + 1 < max_depth { Err(Truncation::FrameLimit) } else { Ok(()) }
    }

    fn unwind(
        &self,
        max_depth: usize,
        mut each: impl FnMut(CodeAddress),
    ) -> Result<(), Truncation> {
        let Some(registers) = self.resolver.user_registers(self.decoded) else {
            self.unwinding.counts.borrow_mut().could_not_unwind = true;
            return Err(Truncation::Unwinder);
        };
        let inline = self.context.filter.options.inline != Inline::Never;
        // The unwinder has already moved each return address back into its call.
        let visit = |address| each(user_address(address, inline));
        // The kernel takes a little off the largest copies, to fit them in a record.
        let asked = self.attr().sample_stack_user as usize;
        let is_short_copy = self.user_stack.len() < asked.min(60 << 10);
        let locate = |address| self.resolver.code_to_unwind(address);
        let cache = &mut self.unwinding.cache.borrow_mut();
        match unwind::walk(registers, self.user_stack, max_depth, cache, locate, visit) {
            Ok(()) => Ok(()),
            Err(unwind::Cut::Limit) if max_depth <= unwind::MAX_FRAMES => Ok(()),
            Err(unwind::Cut::EndOfCopy) if is_short_copy => Err(Truncation::Unreadable),
            Err(unwind::Cut::EndOfCopy) => Err(Truncation::EndOfCopy),
            Err(unwind::Cut::Limit | unwind::Cut::NoWayOn) => Err(Truncation::Unwinder),
        }
    }
}

fn user_address(address: u64, inline: bool) -> CodeAddress {
    CodeAddress { address, cpumode: misc::USER, inline, follows_call: false }
}

/// How many branches the recorded processor keeps. Intel's have kept 32 since Skylake.
fn branch_capacity(metadata: &Metadata) -> usize {
    let stated = metadata.header.cpu_capabilities.iter().find(|[name, _]| name == b"branches");
    stated.and_then(|[_, value]| str::from_utf8(value).ok()?.parse().ok()).unwrap_or(32)
}
