//! The last close of a tracepoint or a probe waits for the kernel's readers, for tens of
//! milliseconds each. The kernel can do that waiting by itself.

use std::io;
use std::os::fd::AsFd;

use crate::bpf::{Map, map_type};
use crate::perf_event::PerfEvent;

/// Keeps events open. When it is dropped, or we die, a kernel worker closes them.
///
/// That is a moment after we have gone, so they must hold nothing of the user's, such as a file.
pub struct DeferredClose(#[expect(dead_code, reason = "its closing releases the events")] Map);

impl DeferredClose {
    /// Requires the right to make BPF maps. The events must not be inherited.
    pub fn holding(events: &[&PerfEvent]) -> io::Result<Self> {
        let map =
            Map::array("probeline_close", map_type::PERF_EVENT_ARRAY, 4, events.len() as u32)?;
        for (slot, event) in (0..).zip(events) {
            map.set_descriptor(slot, event.as_fd())?;
        }
        Ok(Self(map))
    }

    /// Keeps these tracepoints in use, so that no other close of theirs is the last.
    pub fn of_tracepoints(ids: &[u64], any_cpu: u32) -> io::Result<Self> {
        // Opened first, so that a user who may make no map does not wait for any close here.
        let map = Map::array("probeline_close", map_type::PERF_EVENT_ARRAY, 4, ids.len() as u32)?;
        for (slot, &id) in (0..).zip(ids) {
            map.set_descriptor(slot, PerfEvent::tracepoint_hook(id, any_cpu)?.as_fd())?;
        }
        Ok(Self(map))
    }
}
