//! A sample's frames, and a cache of what a consumer makes of them.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use probeline_format::context;
use probeline_format::kind::misc;
use probeline_symbols::unwind;
use rustc_hash::FxHashMap;

use super::Hit;
use crate::Frame;

/// A cache starts again at this many frames.
const MAX_CACHED: usize = 32 << 10;

/// What one core keeps for unwinding copied stacks.
#[derive(Default)]
pub(super) struct Unwinding {
    cache: RefCell<unwind::Cache>,
    pub failed: Cell<bool>,
}

/// What a consumer made of each address that it has met: its text, say, or a number for its name.
/// Each [`Consumer::Worker`](super::Consumer::Worker) has its own.
pub struct FrameCache<T> {
    /// By address, and by the version and mode of its address space.
    by_address: FxHashMap<(u64, u64), Range<u32>>,
    made: Vec<T>,
}

impl<T> Default for FrameCache<T> {
    fn default() -> Self {
        Self { by_address: FxHashMap::default(), made: Vec::new() }
    }
}

impl<'a> Hit<'a> {
    /// Whether a call chain or a copy of the stack was recorded.
    pub fn has_chain(&self) -> bool {
        !self.sample.callchain.is_empty() || !self.sample.user_stack.is_empty()
    }

    /// Calls `each` with every frame, leaf first. Without a chain, those are of the sampled address.
    ///
    /// `make` runs only for frames that `cache` does not hold, and `each` gets what it returned.
    #[inline]
    pub fn frames<T>(
        &self,
        cache: &mut FrameCache<T>,
        mut make: impl FnMut(&Frame<'a>) -> T,
        mut each: impl FnMut(&T),
    ) {
        let mut visit = |cpumode, address| {
            self.frames_at(cpumode, address, cache, &mut make).iter().for_each(&mut each);
        };
        match self.has_chain() {
            true => self.chain(visit),
            false => visit(self.sample.cpumode, self.sample.ip),
        }
    }

    /// Calls `each` with the mode and address of every entry of the chain, up to `--max-stack`.
    #[inline]
    pub fn chain(&self, mut each: impl FnMut(u16, u64)) {
        let mut room = self.scene.selection.max_stack.unwrap_or(usize::MAX);
        let mut cpumode = misc::USER;
        for word in self.sample.callchain {
            match word.get() {
                _ if room == 0 => return,
                address @ ..context::MAX => {
                    each(cpumode, address);
                    room -= 1;
                }
                context::KERNEL => cpumode = misc::KERNEL,
                context::USER => cpumode = misc::USER,
                _ => cpumode = misc::HYPERVISOR,
            }
        }
        if !self.sample.user_stack.is_empty() {
            match self.resolver.unwind(self.sample, &mut self.unwinding.cache.borrow_mut()) {
                Some(addresses) => addresses.take(room).for_each(|it| each(misc::USER, it)),
                None => self.unwinding.failed.set(true),
            }
        }
    }

    /// What `make` gives for the frames at one address: any inlined functions, then their host.
    #[inline]
    pub fn frames_at<'c, T>(
        &self,
        cpumode: u16,
        address: u64,
        cache: &'c mut FrameCache<T>,
        make: impl FnMut(&Frame<'a>) -> T,
    ) -> &'c [T] {
        let version = match cpumode {
            misc::USER => self.space_version,
            _ => self.scene.window.kernel_version,
        };
        let key = (address, version << 3 | u64::from(cpumode));
        let range = match cache.by_address.get(&key) {
            Some(range) => range.clone(),
            None => self.fill(cpumode, key, cache, make),
        };
        &cache.made[range.start as usize..range.end as usize]
    }

    #[cold]
    fn fill<T>(
        &self,
        cpumode: u16,
        key: (u64, u64),
        cache: &mut FrameCache<T>,
        mut make: impl FnMut(&Frame<'a>) -> T,
    ) -> Range<u32> {
        if cache.made.len() >= MAX_CACHED {
            cache.by_address.clear();
            cache.made.clear();
        }
        let start = cache.made.len() as u32;
        self.resolver.frames_at(cpumode, key.0, self.scene.selection.inline, |frame| {
            cache.made.push(make(frame));
        });
        let range = start..cache.made.len() as u32;
        cache.by_address.insert(key, range.clone());
        range
    }
}
