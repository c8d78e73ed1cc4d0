//! The events that an object adds to the recording.

use anyhow::{Context, Result, ensure};
use probeline_bpf::probe_format::{self, Heading, MOST_FIELDS};
use probeline_host::tracefs::Tracepoint;
use probeline_perf_data::attr::{Attr, pmu, software};
use probeline_symbols::probes::fetch::{Argument, Fetch, Memory, Shape, Start};
use probeline_syntax::section::PROBE_GROUP;

use crate::event::{EventId, ResolvedEvent, Writer};

/// The kernel's tracepoint for `bpf_printk`, which the text's event is named after.
pub const PRINTK: &std::ffi::CStr = c"bpf_trace_printk";

/// Each `add` method returns the new event's id.
pub struct ObjectEvents {
    first: EventId,
    pub found: Vec<ResolvedEvent>,
    /// The group in the names of the probes' events.
    pub group: String,
}

impl ObjectEvents {
    pub fn starting_at(first: EventId) -> Self {
        Self { first, found: Vec::new(), group: PROBE_GROUP.into() }
    }

    fn add(&mut self, found: ResolvedEvent) -> EventId {
        self.found.push(found);
        self.first + self.found.len() - 1
    }

    /// The event with this id, which must be one of these.
    pub fn get(&mut self, index: EventId) -> &mut ResolvedEvent {
        &mut self.found[(index - self.first).index()]
    }

    pub fn add_tracepoint(&mut self, tracepoint: Tracepoint) -> EventId {
        // As in perf, only system calls count as happening in user space, and they are both.
        let in_user_space = (!tracepoint.is_of_call()).then_some(false);
        self.add(ResolvedEvent { in_user_space, ..described(tracepoint) })
    }

    pub fn add_probe(
        &mut self,
        name: &str,
        heading: Heading,
        fields: &[Argument],
        in_user_space: bool,
    ) -> Result<EventId> {
        ensure!(
            fields.len() <= MOST_FIELDS,
            "a probe may have at most {} arguments",
            MOST_FIELDS - 2
        );
        let found = self.invent(&self.group, name, heading, fields)?;
        Ok(self.add(ResolvedEvent { in_user_space: Some(in_user_space), ..found }))
    }

    pub fn add_printk(&mut self) -> Result<EventId> {
        let found =
            self.invent("bpf_trace", &PRINTK.to_string_lossy(), Heading::Text, &printk_fields())?;
        Ok(self.add(ResolvedEvent { is_incidental: true, ..found }))
    }

    pub fn add_output(&mut self, map: &str) -> EventId {
        let attr = Attr::new(pmu::SOFTWARE, software::BPF_OUTPUT);
        self.add(ResolvedEvent { writer: Writer::Program, ..ResolvedEvent::new(map.into(), attr) })
    }

    /// The id only has to be unique in the recording, and the kernel hands out its own from the
    /// other end.
    fn invent(
        &self,
        system: &str,
        name: &str,
        heading: Heading,
        fields: &[Argument],
    ) -> Result<ResolvedEvent> {
        let index = u16::try_from(self.first.index() + self.found.len())
            .context("there are too many events")?;
        Tracepoint::parse(system, probe_format::text(name, u16::MAX - index, heading, fields))
            .map(described)
    }
}

fn described(tracepoint: Tracepoint) -> ResolvedEvent {
    let found =
        ResolvedEvent::new(tracepoint.name(), Attr::new(pmu::TRACEPOINT, tracepoint.format.id));
    ResolvedEvent { writer: Writer::Program, tracepoint: Some(tracepoint), ..found }
}

pub fn printk_fields() -> [Argument; 1] {
    let fetch = Fetch { start: Start::Register(0), steps: Vec::new() };
    [Argument::new("bpf_string", fetch, Shape::String(Memory::Kernel))]
}
