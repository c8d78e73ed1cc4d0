//! Stacks that are kept whole beside single samples, each stored once by each core.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use probeline_perf_data::kind::misc;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::locks::{self, NamedFrame, Purpose};
use crate::profile::{FrameDetail, StackFrame};
use crate::walk::{FrameCache, ResolvedSample};
use crate::{Frame, IndexSet};

/// The frames of a sample, leaf first. It is cheap to clone and to hash.
///
/// Each core has its own copy of a stack, so stacks are compared by their frames.
#[derive(Clone, PartialEq, Eq)]
pub struct CallStack {
    hash: u64,
    frames: Arc<[Arc<StackFrame>]>,
}

impl Hash for CallStack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl CallStack {
    fn new(frames: Arc<[Arc<StackFrame>]>) -> Self {
        Self { hash: FxBuildHasher.hash_one(&frames), frames }
    }

    /// Its frames, leaf first.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &StackFrame> + Clone {
        self.frames.iter().map(|frame| &**frame)
    }

    /// The names of its functions in the kernel.
    pub(crate) fn in_kernel(&self) -> impl Iterator<Item = &str> + Clone {
        self.frames().filter(|it| it.cpumode == misc::KERNEL).filter_map(|it| it.symbol.as_deref())
    }

    /// Its frames in user space.
    pub(crate) fn in_user_space(&self) -> impl Iterator<Item = NamedFrame<'_>> {
        self.frames().filter(|it| it.cpumode == misc::USER && !is_cut(it)).map(|it| NamedFrame {
            symbol: it.symbol.as_deref().unwrap_or_default(),
            object: it.object.as_deref().unwrap_or_default(),
        })
    }

    /// The named frames of the program's own code.
    pub(crate) fn in_program(&self) -> impl Iterator<Item = NamedFrame<'_>> {
        let is_own =
            |it: &NamedFrame| !(it.symbol.is_empty() || it.is_in_system() || it.is_in_runtime());
        self.in_user_space().filter(is_own)
    }

    /// Why a thread with this stack sleeps on a futex.
    pub(crate) fn purpose(&self) -> Purpose {
        locks::purpose(&Vec::from_iter(self.in_user_space()))
    }

    /// Whether it reaches the thread's first frame.
    pub(crate) fn is_whole(&self) -> bool {
        self.frames.len() > 1 && !self.frames.last().is_some_and(|root| is_cut(root))
    }
}

fn is_cut(frame: &StackFrame) -> bool {
    frame.object.as_deref() == Frame::TRUNCATED.location.object
}

/// Makes the stacks of one core's samples.
#[derive(Default)]
pub(crate) struct StackTable {
    cache: FrameCache<u32>,
    frames: IndexSet<Arc<StackFrame>>,
    stacks: FxHashMap<Box<[u32]>, CallStack>,
    indices: Vec<u32>,
}

impl StackTable {
    pub fn of(&mut self, sample: &ResolvedSample<'_>) -> CallStack {
        let Self { cache, frames, stacks, indices } = self;
        let intern = |frame: &Frame<'_>| {
            let frame = StackFrame::new(frame, FrameDetail::Function, sample.resolver);
            frames.insert_full(frame.into()).0 as u32
        };
        indices.clear();
        sample.frames(cache, intern, |&index| indices.push(index));
        if let Some(known) = stacks.get(&indices[..]) {
            return known.clone();
        }
        let stack =
            CallStack::new(indices.iter().map(|&it| Arc::clone(&frames[it as usize])).collect());
        stacks.insert(indices[..].into(), stack.clone());
        stack
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copies_that_two_cores_have_of_a_stack_count_as_one() {
        let stack = |name: &str| {
            let frame = StackFrame { symbol: Some(name.into()), ..StackFrame::default() };
            CallStack::new(Arc::new([Arc::new(frame)]))
        };
        assert_eq!(IndexSet::from_iter(["work", "rest", "work"].map(stack)).len(), 2);
    }
}
