//! A sample's frames, and a cache of what a consumer makes of them.

use std::ops::Range;

use probeline_perf_data::kind::misc;
use rustc_hash::FxHashMap;

use super::{Inline, ResolvedSample};
use crate::{CodeAddress, Frame};

/// A cache is emptied when it holds this many frames.
const MAX_CACHED: usize = 32 << 10;

/// What a consumer made of each address that it has met: its text, say, or a number for its name.
/// Each [`Consumer::Worker`](super::Consumer::Worker) has its own.
pub struct FrameCache<T> {
    /// By address, and by the version and mode of its address space.
    by_address: FxHashMap<(u64, u64), Range<u32>>,
    values: Vec<T>,
    truncated: Option<T>,
}

impl<T> Default for FrameCache<T> {
    fn default() -> Self {
        Self { by_address: FxHashMap::default(), values: Vec::new(), truncated: None }
    }
}

impl<'a> ResolvedSample<'a> {
    /// Whether a call chain or a copy of the stack was recorded.
    pub fn has_chain(&self) -> bool {
        !self.callchain.is_empty() || !self.user_stack.is_empty()
    }

    /// Calls `each` with every frame, leaf first. Without a chain, those are of the sampled address.
    /// The last frame of a stack that was cut short is [`Frame::TRUNCATED`].
    ///
    /// `make` runs only for frames that `cache` does not hold, and `each` gets what it returned.
    #[inline]
    pub fn frames<T>(
        &self,
        cache: &mut FrameCache<T>,
        mut make: impl FnMut(&Frame<'a>) -> T,
        mut each: impl FnMut(&T),
    ) {
        let mut visit = |site| self.frames_at(site, cache, &mut make).iter().for_each(&mut each);
        if !self.has_chain() {
            let inline = self.context.filter.options.inline == Inline::Always;
            visit(CodeAddress { inline, ..self.sampled_address() });
        }
        if self.chain(visit).is_some() {
            each(cache.truncated.get_or_insert_with(|| make(&Frame::TRUNCATED)));
        }
    }

    /// The sampled address, without frames for inlined functions.
    #[inline]
    pub fn sampled_address(&self) -> CodeAddress {
        let (address, cpumode) = (self.ip, self.cpumode);
        CodeAddress { address, cpumode, inline: false, follows_call: false }
    }

    /// Returns what `make` gives for each frame at one address, innermost first.
    #[inline]
    pub fn frames_at<'c, T>(
        &self,
        site: CodeAddress,
        cache: &'c mut FrameCache<T>,
        make: impl FnMut(&Frame<'a>) -> T,
    ) -> &'c [T] {
        let version = match site.cpumode {
            misc::USER => self.space_version,
            _ => self.context.window.kernel_version,
        };
        let flags = u64::from(site.inline) << 1 | u64::from(site.follows_call);
        let key = (site.address, version << 5 | flags << 3 | u64::from(site.cpumode));
        let range = match cache.by_address.get(&key) {
            Some(range) => range.clone(),
            None => self.fill(site, key, cache, make),
        };
        &cache.values[range.start as usize..range.end as usize]
    }

    #[cold]
    fn fill<T>(
        &self,
        site: CodeAddress,
        key: (u64, u64),
        cache: &mut FrameCache<T>,
        mut make: impl FnMut(&Frame<'a>) -> T,
    ) -> Range<u32> {
        if cache.values.len() >= MAX_CACHED {
            cache.by_address.clear();
            cache.values.clear();
        }
        let start = cache.values.len() as u32;
        self.resolver
            .frames_at(site, self.context.with_lines, |frame| cache.values.push(make(frame)));
        let range = start..cache.values.len() as u32;
        cache.by_address.insert(key, range.clone());
        range
    }
}
