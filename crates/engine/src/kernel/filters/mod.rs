//! Applies `--filter`: in the kernel where it can be, and otherwise on the way out of the rings.

mod compiled;
mod pinned;
mod placement;
pub mod setup;

use std::io;

use anyhow::{Context, Result};
use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::note;
use probeline_syntax::filter::UserSpaceFilter;

pub use self::pinned::Pinned;
use self::placement::{FilterPlacer, InKernel};
use crate::event::{EventId, Events, RingKind};
use crate::facts;
use crate::kernel::perf_events::{DescriptorId, PerfEvents};
use crate::kernel::sample_hook::SampleHook;
use crate::plan::Rules;
use crate::source::FilterOutcome;
use crate::target::Target;

/// The filters of a run. They must be made on the thread that opened its events, and end with it.
#[derive(Default)]
pub struct Filters {
    /// Each filtered event, and its part in the kernel.
    placed: Vec<(EventId, Option<InKernel>)>,
    user_space: UserSpaceFilter,
    /// Room for the records that are being filtered.
    records: Vec<u8>,
}

impl Filters {
    /// Filters the open events, before they are enabled.
    pub fn attach(
        rules: Rules,
        events: &Events,
        perf_events: &PerfEvents,
        target: &Target,
        capabilities: Capabilities,
        hook: Option<&SampleHook>,
    ) -> Result<Self> {
        let mut filters = Self::default();
        if rules.0.iter().all(Option::is_none) {
            return Ok(filters);
        }
        facts::with_kernel(capabilities, |kernel| {
            let mut placer = FilterPlacer::new(kernel, target, capabilities.may_load_bpf);
            for ((event_id, event), rule) in events.iter_enumerated().zip(rules.0) {
                placer.next = hook.and_then(|hook| hook.place_for(event));
                let placed =
                    rule.map(|rule| placer.place(rule, event, perf_events.descriptors(event_id)));
                let (in_kernel, rest) = placed
                    .transpose()
                    .with_context(|| format!("cannot filter {}", event.name))?
                    .unzip();
                filters.placed.extend(in_kernel.map(|in_kernel| (event_id, in_kernel)));
                filters.user_space.add_event(event.attr, perf_events.ids(event_id), rest.flatten());
            }
            placer.notes.iter().for_each(note);
            Ok(filters)
        })
    }

    pub fn applies_to(&self, event: EventId) -> bool {
        self.placed.iter().any(|(own, _)| *own == event)
    }

    /// Whether an event's filter has a program of its own.
    pub fn is_compiled(&self, event: EventId) -> bool {
        self.placed
            .iter()
            .any(|(own, it)| *own == event && matches!(it, Some(InKernel::Compiled { .. })))
    }

    /// Takes the names of the threads that were already running from their description.
    pub fn learn_names(&mut self, records: &[u8]) -> io::Result<()> {
        self.user_space.learn_names(records).map_err(io::Error::other)
    }

    /// The records of a kind of ring, less the samples that are dropped in user space.
    pub fn drain(
        &mut self,
        perf_events: &mut PerfEvents,
        ring_kind: RingKind,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        if self.user_space.is_idle() {
            return perf_events.rings.drain(ring_kind, write);
        }
        self.records.clear();
        perf_events
            .rings
            .drain(ring_kind, |piece| io::Write::write_all(&mut self.records, piece))?;
        if self.user_space.needs_names() {
            // A thread may have been named in one ring after that was drained, and then sampled.
            let drained = self.records.len();
            perf_events.rings.peek(|piece| self.records.extend_from_slice(piece));
            self.user_space.learn_names(&self.records).map_err(io::Error::other)?;
            self.records.truncate(drained);
        }
        self.user_space.apply(&mut self.records).map_err(io::Error::other)?;
        write(&self.records).map(|()| !self.records.is_empty())
    }

    /// Whole `records` from anywhere else, less the samples that are dropped in user space.
    pub fn apply<'a>(&'a mut self, records: &'a [u8]) -> io::Result<&'a [u8]> {
        if self.user_space.is_idle() {
            return Ok(records);
        }
        records.clone_into(&mut self.records);
        self.user_space.apply(&mut self.records).map_err(io::Error::other)?;
        Ok(&self.records)
    }

    /// Removes the samples that are dropped in user space from whole `records`.
    pub fn apply_in_place(&mut self, records: &mut Vec<u8>) -> io::Result<()> {
        if self.user_space.is_idle() {
            Ok(())
        } else {
            self.user_space.apply(records).map_err(io::Error::other)
        }
    }

    /// Filters descriptors that were opened late.
    pub fn attach_again(&self, perf_events: &mut PerfEvents, added: &[DescriptorId]) -> Result<()> {
        for (event, part) in &self.placed {
            let Some(part) = part else { continue };
            for &id in added.iter().filter(|id| id.event == *event) {
                perf_events.hold(id, part.attach_again(perf_events.descriptor(id))?);
            }
        }
        Ok(())
    }

    /// What each filter has done since the start.
    pub fn outcomes(&self) -> Result<Vec<FilterOutcome>> {
        let outcome = |(event, part): &(EventId, Option<InKernel>)| {
            Ok(FilterOutcome {
                event: *event,
                is_pinned: matches!(part, Some(InKernel::Pinned { .. })),
                in_kernel: part.as_ref().map(InKernel::verdicts).transpose()?.flatten(),
                in_user_space: self.user_space.verdicts(event.index()),
            })
        };
        self.placed.iter().map(outcome).collect()
    }
}
