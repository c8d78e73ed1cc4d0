//! A place for a program that is to run on samples, and that is loaded only if it is needed.
//!
//! An event takes one program. So its filter, or else a stub, ends in a tail call to that place. The
//! kernel drops the samples that interrupt a probe's program, so a stub is put off where it can be.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use probeline_bpf::code::filter::compiled;
use probeline_host::capabilities::Capabilities;
use probeline_sys::bpf::{Link, Map, Program, ProgramType, map_type};

use super::perf_events::{DescriptorId, PerfEvents};
use crate::event::{Event, EventId, Events};

pub struct SampleHook {
    place: Map,
    stub: Program,
    /// The events that have the stub.
    attached: Vec<(EventId, Vec<Link>)>,
}

impl SampleHook {
    /// `None` if no event needs it, or we may not load programs.
    pub fn new(events: &Events, capabilities: Capabilities) -> Option<Self> {
        (capabilities.may_load_bpf && events.iter().any(Event::is_profile)).then_some(())?;
        let place = Map::array("probeline_next", map_type::PROG_ARRAY, 4, 1).ok()?;
        let code = compiled::keep_all(place.as_raw_fd());
        let stub = Program::load("probeline_next", ProgramType::Sample, &code).ok()?;
        Some(Self { place, stub, attached: Vec::new() })
    }

    /// The program array that this event's filter is to call, if any.
    pub fn place_for(&self, event: &Event) -> Option<RawFd> {
        event.is_profile().then(|| self.place.as_raw_fd())
    }

    pub fn fill(&self, program: &Program) -> io::Result<()> {
        self.place.set_descriptor(0, program.as_fd())
    }

    /// Gives the stub to the events that no filter leads here. Returns those that refuse it.
    pub fn attach(
        &mut self,
        events: &Events,
        perf_events: &PerfEvents,
        has_filter: impl Fn(EventId) -> bool,
    ) -> Vec<EventId> {
        let mut refusing = Vec::new();
        for (id, _) in events.iter_enumerated().filter(|(_, event)| event.is_profile()) {
            if has_filter(id) || self.attached.iter().any(|(own, _)| *own == id) {
                continue;
            }
            match perf_events.attach(id, &self.stub) {
                Ok(links) => self.attached.push((id, links)),
                Err(_) => refusing.push(id),
            }
        }
        refusing
    }

    /// Does the same for descriptors that were opened late.
    pub fn attach_again(
        &self,
        perf_events: &mut PerfEvents,
        added: &[DescriptorId],
    ) -> io::Result<()> {
        self.attached
            .iter()
            .try_for_each(|(id, _)| perf_events.attach_added(*id, &self.stub, added))
    }
}
