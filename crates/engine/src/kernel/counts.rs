//! Gathers what the kernel, the programs and the filters have counted of one event.

use std::io;

use probeline_host::diagnostics::warn_of_loss;
use probeline_perf_data::attachment::Gap;
use probeline_perf_data::attr::{pmu, software};

use super::Session;
use crate::event::attr::samples_every_hit;
use crate::event::{Event, EventId, RingKind, Writer};
use crate::source::{EventCounts, FilterOutcome};

impl Session {
    /// Each descriptor is asked, since a ring reports a loss only in front of a later record.
    pub(super) fn counts_of(
        &self,
        event: EventId,
        filters: &[FilterOutcome],
    ) -> io::Result<EventCounts> {
        // A stack that is lost takes no bytes with it, and its sample is marked as cut.
        if self.evlist.events[event].is_leaks {
            return Ok(EventCounts::default());
        }
        let read = self.perf_events.counts(event, &self.evlist.events[event].attr)?;
        let own_filters = filters.iter().filter(|filter| filter.event == event);
        Ok(EventCounts {
            produced: if read.is_evicted { None } else { self.produced(event, read.hits) },
            lost_in_rings: read.lost,
            unsent: self.unsent(event),
            oversized: self.oversized(event),
            filtered: own_filters.map(FilterOutcome::dropped).sum(),
            is_evicted: read.is_evicted,
        })
    }

    /// Notes what the rings' own reports leave open, on a kernel that counts no event's losses.
    pub(super) fn note_uncounted_losses(&mut self) {
        self.note_gap(Gap::Uncounted, |session, event_id, event| {
            session.perf_events.has_uncounted_losses(event_id, event)
        });
        let shared = self.perf_events.shared_losses();
        let known = std::mem::replace(&mut self.perf_events.known_shared_losses, shared);
        if let lost @ 1.. = shared - known {
            warn_of_loss(format_args!("lost {lost} records in rings that several events share"));
        }
    }

    /// How many of an event's samples its programs could not send.
    pub(crate) fn unsent(&self, event: EventId) -> u64 {
        self.objects.iter().map(|object| object.unsent(event)).sum()
    }

    /// How many of its payloads were too long for a sample.
    pub(crate) fn oversized(&self, event: EventId) -> u64 {
        let ring_buffers = self.ring_buffers.iter().filter(|ring| ring.event == event);
        let of_programs = self.objects.iter().map(|object| object.oversized(event));
        ring_buffers.map(|ring| ring.oversized).chain(of_programs).sum()
    }

    /// Whether a program decides which of an event's samples are kept.
    pub(crate) fn is_filtered_by_program(&self, event: EventId) -> bool {
        self.objects.iter().any(|object| object.filters_samples_of(event))
    }

    /// How many samples an event has produced, where something other than its rings has counted them.
    fn produced(&self, event: EventId, hits: u64) -> Option<u64> {
        let Event { name, attr, writer, ring_kind, tracepoint, .. } = &self.evlist.events[event];
        if *writer != Writer::Kernel {
            if *ring_kind != RingKind::Overwritten {
                return None;
            }
            let writers = self.objects.iter().filter(|object| object.events().contains(&event));
            return writers.map(|object| object.produced()).sum();
        }
        let counts_hits = match attr.pmu {
            // The `sched_stat_` tracepoints count nanoseconds.
            pmu::TRACEPOINT => {
                !tracepoint.as_ref().map_or(name, |it| &it.format.name).starts_with("sched_stat_")
            }
            pmu::SOFTWARE => ((software::TASK_CLOCK + 1)..software::DUMMY).contains(&attr.config),
            other => other == pmu::BREAKPOINT,
        };
        (counts_hits && samples_every_hit(attr) && !self.is_filtered_by_program(event))
            .then_some(hits)
    }
}
