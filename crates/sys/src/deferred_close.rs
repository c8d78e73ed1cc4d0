//! Closing the last event of a tracepoint or a probe waits for an RCU grace period, which lasts
//! tens of milliseconds. This module leaves that wait to a kernel worker.

use std::io;
use std::os::fd::AsFd;

use crate::bpf::{Map, map_type};
use crate::perf_event::PerfEvent;

/// Keeps events open. When it is dropped, or we die, a kernel worker closes them.
///
/// That happens shortly after we exit, so the events must not hold anything of the user's, such as
/// a file.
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

    /// Keeps these tracepoints in use, so that closing their other events is never the slow last
    /// close.
    pub fn of_tracepoints(ids: &[u64], any_cpu: u32) -> io::Result<Self> {
        // The map is created first, so that a user who cannot create maps fails before any event
        // must be closed.
        let map = Map::array("probeline_close", map_type::PERF_EVENT_ARRAY, 4, ids.len() as u32)?;
        for (slot, &id) in (0..).zip(ids) {
            map.set_descriptor(slot, PerfEvent::tracepoint_hook(id, any_cpu)?.as_fd())?;
        }
        Ok(Self(map))
    }
}
