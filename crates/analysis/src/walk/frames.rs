//! A sample's frames, and a cache of what a consumer makes of them.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use probeline_format::context;
use probeline_format::kind::misc;
use probeline_symbols::unwind;
use rustc_hash::FxHashMap;

use super::{Hit, Inline};
use crate::{Frame, Site};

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
        let mut visit = |site| self.frames_at(site, cache, &mut make).iter().for_each(&mut each);
        match self.has_chain() {
            true => self.chain(visit),
            false => {
                let inline = self.scene.selection.inline == Inline::Always;
                visit(Site { inline, ..self.sampled_site() });
            }
        }
    }

    /// The sampled address, as that of the function that holds it.
    #[inline]
    pub fn sampled_site(&self) -> Site {
        let (address, cpumode) = (self.sample.ip, self.sample.cpumode);
        Site { address, cpumode, inline: false, follows_call: false }
    }

    /// Calls `each` with every address of the chain, leaf first, up to `--max-stack`.
    #[inline]
    pub fn chain(&self, mut each: impl FnMut(Site)) {
        let selection = self.scene.selection;
        let mut room = selection.max_stack.unwrap_or(usize::MAX);
        let inline = selection.inline == Inline::Always;
        let mut site = Site { address: 0, cpumode: misc::USER, inline, follows_call: false };
        let has_calls = self.scene.metadata.events[self.event].attr.has_call_branches();
        let calls = if has_calls { self.sample.branches } else { &[] };
        for word in self.sample.callchain {
            let cpumode = match word.get() {
                context::USER if !calls.is_empty() => break,
                _ if room == 0 => return,
                address @ ..context::MAX => {
                    each(Site { address, ..site });
                    (room, site.follows_call) = (room - 1, true);
                    continue;
                }
                marker => context::cpumode(marker),
            };
            (site.cpumode, site.follows_call) = (cpumode, false);
        }
        if let Some([_, callee, _]) = calls.first() {
            let site = |address| Site { address, cpumode: misc::USER, inline, follows_call: false };
            let addresses = [callee].into_iter().chain(calls.iter().map(|[from, ..]| from));
            addresses.take(room).for_each(|address| each(site(address.get())));
        } else if !self.sample.user_stack.is_empty() {
            let inline = selection.inline != Inline::Never;
            // The unwinder steps back into each call itself.
            let site = |address| Site { address, cpumode: misc::USER, inline, follows_call: false };
            match self.resolver.unwind(self.sample, &mut self.unwinding.cache.borrow_mut()) {
                Some(addresses) => addresses.take(room).map(site).for_each(each),
                None => self.unwinding.failed.set(true),
            }
        }
    }

    /// What `make` gives for the frames at one site: any inlined functions, then their host.
    #[inline]
    pub fn frames_at<'c, T>(
        &self,
        site: Site,
        cache: &'c mut FrameCache<T>,
        make: impl FnMut(&Frame<'a>) -> T,
    ) -> &'c [T] {
        let version = match site.cpumode {
            misc::USER => self.space_version,
            _ => self.scene.window.kernel_version,
        };
        let manner = u64::from(site.inline) << 1 | u64::from(site.follows_call);
        let key = (site.address, version << 5 | manner << 3 | u64::from(site.cpumode));
        let range = match cache.by_address.get(&key) {
            Some(range) => range.clone(),
            None => self.fill(site, key, cache, make),
        };
        &cache.made[range.start as usize..range.end as usize]
    }

    #[cold]
    fn fill<T>(
        &self,
        site: Site,
        key: (u64, u64),
        cache: &mut FrameCache<T>,
        mut make: impl FnMut(&Frame<'a>) -> T,
    ) -> Range<u32> {
        if cache.made.len() >= MAX_CACHED {
            cache.by_address.clear();
            cache.made.clear();
        }
        let start = cache.made.len() as u32;
        self.resolver.frames_at(site, self.scene.with_lines, |frame| cache.made.push(make(frame)));
        let range = start..cache.made.len() as u32;
        cache.by_address.insert(key, range.clone());
        range
    }
}
