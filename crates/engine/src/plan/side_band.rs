//! The dummy events that report tasks, mappings and context switches.

use probeline_host::features::Feature;
use probeline_perf_data::attr::{Attr, Flags, software};

use crate::event::attr::{ALL_SIDE_BAND, Sampling};
use crate::event::{Event, Evlist, RingKind, Role};
use crate::plan::programs;
use crate::plan::programs::ObjectPlan;

const NAME: &str = "dummy:u";

impl Evlist {
    /// Adds them behind the requested events.
    pub(super) fn add_side_band(&mut self, sampling: &Sampling, objects: &[ObjectPlan]) {
        let attr = sampling.tracking(self.events.iter().map(Event::stored_attr));
        // New processes must then be heard of at once, without waking for every sample.
        let is_urgent = sampling.follows_tasks
            && (objects.iter().any(ObjectPlan::probes_target)
                || self.events.iter().any(Event::is_named_uprobe))
            && !sampling.capabilities.has(Feature::InheritedReads);
        if sampling.counts_only {
            return self.add_for_counting(attr, sampling, is_urgent);
        }
        let overwrites = self.events.iter().any(|event| event.ring_kind == RingKind::Overwritten);
        let keeps_tasks = sampling.keeps_tasks || overwrites;
        self.keeps_tasks = keeps_tasks;
        let ring_kind = if keeps_tasks || is_urgent { RingKind::Tasks } else { RingKind::Ordinary };
        let mut tracking = dummy(attr, ring_kind);
        if keeps_tasks {
            let typed = self.events.iter_mut().filter(|it| it.attr.is_software(software::DUMMY));
            typed.for_each(|event| event.ring_kind = ring_kind);
        }
        // Records of tasks are repeated in each file, and a context switch must be in only one.
        if ring_kind == RingKind::Tasks && sampling.tracks_switches {
            let is_overwritten = sampling.defaults.overwrite == Some(true);
            let mut flags = attr.flags - ALL_SIDE_BAND;
            flags.set(Flags::WRITE_BACKWARD, is_overwritten);
            let ring_kind = if is_overwritten { RingKind::Overwritten } else { RingKind::Ordinary };
            self.events.push(dummy(Attr { flags, ..attr }, ring_kind));
            tracking.attr.flags -= Flags::CONTEXT_SWITCH;
        }
        self.tracking = self.events.next_idx();
        if objects.iter().any(ObjectPlan::samples_all_tasks) {
            let flags = tracking.attr.flags - Flags::ENABLE_ON_EXEC - Flags::CONTEXT_SWITCH;
            self.events
                .push(Event { every_task: true, ..dummy(Attr { flags, ..attr }, ring_kind) });
            tracking.attr.flags -= ALL_SIDE_BAND;
        }
        self.lifeline = self.events.push(tracking);
        // Nothing else wakes a flight recorder, which must notice a set-uid exec too.
        self.events[self.tracking].wakes_at_once =
            is_urgent || (overwrites && sampling.follows_tasks);
    }

    /// Nothing is stored, so the reports serve only to notice a task that has lost its counters.
    fn add_for_counting(&mut self, attr: Attr, sampling: &Sampling, is_urgent: bool) {
        let ring_kind = if is_urgent { RingKind::Tasks } else { RingKind::Ordinary };
        let mut tracking = Event { wakes_at_once: is_urgent, ..dummy(attr, ring_kind) };
        tracking.attr.flags -= Flags::KSYMBOL | Flags::MMAP_DATA | Flags::BUILD_ID;
        if !sampling.follows_tasks || self.events.is_empty() {
            tracking.attr.flags -= ALL_SIDE_BAND;
            // With no records to wake us for, one CPU is enough to tell when the target has gone.
            if self.events.iter().all(|event| event.ring_kind == RingKind::Counted) {
                tracking.cpus = Some(vec![programs::any_cpu()]);
            }
        }
        self.tracking = self.events.next_idx();
        self.lifeline = self.events.push(tracking);
    }
}

fn dummy(attr: Attr, ring_kind: RingKind) -> Event {
    Event { name: NAME.into(), attr, role: Role::SideBand, ring_kind, ..Event::default() }
}
