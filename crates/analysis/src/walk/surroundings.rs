//! What a sample is part of: a call with arguments, or a wait that was idle and not for a lock.

use probeline_perf_data::kind::misc;

use super::ResolvedSample;
use crate::event_list::Timed;
use crate::foresight::Foresight;
use crate::locks::{self, NamedFrame, Purpose};

impl<'a> ResolvedSample<'a> {
    /// Whether it is a wait on a futex, but for no lock.
    pub(crate) fn is_idle_wait(&self) -> bool {
        let Timed::LockWait(_) = self.context.events.timed[self.event] else { return false };
        let mut frames = Vec::new();
        // A stack that is cut is judged by the part that it has.
        let _ = self.walk_chain(|site| {
            if site.cpumode == misc::USER {
                let location = self.resolver.locate(site.cpumode, site.address);
                let symbol = location.symbol.map_or("", |(name, _)| name);
                frames.push(NamedFrame { symbol, object: location.object.unwrap_or_default() });
            }
        });
        locks::purpose(&frames) == Purpose::Idle
    }

    /// Whether it is of a thread that ends such a wait.
    pub(super) fn ends_idle_wait(&self) -> bool {
        let Timed::LockRelease { waiter } = &self.context.events.timed[self.event] else {
            return false;
        };
        let found = self.foresight().zip(waiter.integer(self.raw));
        found.is_some_and(|(it, tid)| {
            it.idle_waits.around(tid as i32, self.origin.time).next().is_some()
        })
    }

    /// The events and the payloads of the calls with arguments that it was taken in, innermost first.
    pub(crate) fn enclosing_calls(&self) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        // A wait's sample comes at its end, which for an unfinished one is after its call's.
        let duration = self.context.events.timed[self.event].wait_ns(self.raw).unwrap_or(0);
        let (tid, time) = (self.origin.tid, self.origin.time.saturating_sub(duration / 2));
        let calls = self.foresight().into_iter().flat_map(move |it| it.calls.around(tid, time));
        calls.map(|(event, raw)| (*event, &**raw))
    }

    fn foresight(&self) -> Option<&'a Foresight> {
        let foresight = self.context.filter.options.foresight.as_deref();
        self.unwinding.counts.borrow_mut().lacked_foresight |= foresight.is_none();
        foresight
    }
}
