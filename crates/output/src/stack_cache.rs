//! Makes something of each distinct stack once, for the exports that name a stack in every sample.

use std::sync::Arc;

use probeline_analysis::Frame;
use probeline_analysis::profile::{FrameDetail, StackFrame};
use probeline_analysis::walk::{FrameCache, ResolvedSample};
use rustc_hash::FxHashMap;

use crate::IndexSet;

/// The cache is emptied when its stacks have this many frames in all.
const MAX_FRAMES: usize = 128 << 10;

/// A frame under the escaped names that flame graphs and reports give it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ShownFrame {
    /// The function, or else its file in brackets.
    pub function: Arc<str>,
    pub object: Arc<str>,
}

/// What one core has made of the stacks that it has met.
pub struct StackCache<T> {
    by_address: FrameCache<u32>,
    frames: IndexSet<ShownFrame>,
    /// By the index of the sampled frame, followed by those of the stack.
    stacks: FxHashMap<Box<[u32]>, Arc<T>>,
    size: usize,
    key: Vec<u32>,
}

impl<T> Default for StackCache<T> {
    fn default() -> Self {
        Self {
            by_address: FrameCache::default(),
            frames: IndexSet::default(),
            stacks: FxHashMap::default(),
            size: 0,
            key: Vec::new(),
        }
    }
}

impl<T> StackCache<T> {
    /// For a new stack, `make` gets the frame of the sampled address, and all frames, leaf first.
    pub fn get(
        &mut self,
        sample: &ResolvedSample<'_>,
        make: impl FnOnce(&ShownFrame, Vec<&ShownFrame>) -> T,
    ) -> Arc<T> {
        if self.size >= MAX_FRAMES {
            *self = Self::default();
        }
        let Self { by_address, frames, stacks, size, key } = self;
        let mut number = |frame: &Frame<'_>| {
            let frame = StackFrame::new(frame, FrameDetail::Function, sample.resolver);
            let (function, object) = (frame.label().into(), frame.object_name().into());
            frames.insert_full(ShownFrame { function, object }).0 as u32
        };
        key.clear();
        // An address that is resolved without its inlined calls has exactly one frame.
        key.push(sample.frames_at(sample.sampled_address(), by_address, &mut number)[0]);
        sample.frames(by_address, number, |&frame| key.push(frame));
        if let Some(known) = stacks.get(&key[..]) {
            return Arc::clone(known);
        }
        let frame = |&index: &u32| &frames[index as usize];
        let made = Arc::new(make(frame(&key[0]), key[1..].iter().map(frame).collect()));
        stacks.insert(key[..].into(), Arc::clone(&made));
        *size += key.len();
        made
    }
}
