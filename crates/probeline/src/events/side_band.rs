//! The dummy events that report tasks, mappings and context switches.

use probeline_format::attr::{Attr, Flags, software};
use probeline_syntax::event::Modifiers;

use super::attr::{ALL_SIDE_BAND, Sampling};
use super::{Event, Lane, Role, Selection, Writer};
use crate::host::kernel;
use crate::programs::{self, ObjectPlan};

const NAME: &str = "dummy:u";

impl Selection {
    /// Adds them behind the requested events. The last one follows the target.
    pub(super) fn add_side_band(&mut self, sampling: &Sampling) {
        let attr = sampling.tracking(self.events.iter().map(|event| &event.attr));
        // New processes must then be heard of at once, without waking for every sample.
        let is_urgent = sampling.follows_tasks
            && (self.objects.iter().any(ObjectPlan::probes_target)
                || self.events.iter().any(Event::is_named_uprobe))
            && kernel::can_disarm_by_swapping();
        if sampling.counts_only {
            return self.add_for_counting(attr, sampling, is_urgent);
        }
        let overwrites = self.events.iter().any(|event| event.lane == Lane::Overwritten);
        let keeps_tasks = sampling.keeps_tasks || overwrites;
        self.keeps_tasks = keeps_tasks;
        let lane = if keeps_tasks || is_urgent { Lane::Tasks } else { Lane::Ordinary };
        let mut tracking = dummy(attr, lane);
        if keeps_tasks {
            let typed = self.events.iter_mut().filter(|it| it.attr.is_software(software::DUMMY));
            typed.for_each(|event| event.lane = lane);
        }
        // Records of tasks are repeated in each file, and a context switch must be in only one.
        if lane == Lane::Tasks && sampling.tracks_switches {
            let is_overwritten = sampling.defaults.overwrite == Some(true);
            let mut flags = attr.flags - ALL_SIDE_BAND;
            flags.set(Flags::WRITE_BACKWARD, is_overwritten);
            let lane = if is_overwritten { Lane::Overwritten } else { Lane::Ordinary };
            self.events.push(dummy(Attr { flags, ..attr }, lane));
            tracking.attr.flags -= Flags::CONTEXT_SWITCH;
        }
        self.tracking = self.events.len();
        if self.objects.iter().any(ObjectPlan::samples_all_tasks) {
            let flags = tracking.attr.flags - Flags::ENABLE_ON_EXEC - Flags::CONTEXT_SWITCH;
            self.events.push(Event { every_task: true, ..dummy(Attr { flags, ..attr }, lane) });
            tracking.attr.flags -= ALL_SIDE_BAND;
        }
        self.events.push(tracking);
        // Nothing else wakes a flight recorder, which must notice a set-uid exec too.
        self.events[self.tracking].wakes_at_once =
            is_urgent || (overwrites && sampling.follows_tasks);
    }

    /// Nothing is stored, so the reports serve only to notice a task that has lost its counters.
    fn add_for_counting(&mut self, attr: Attr, sampling: &Sampling, is_urgent: bool) {
        let lane = if is_urgent { Lane::Tasks } else { Lane::Ordinary };
        let mut tracking = Event { wakes_at_once: is_urgent, ..dummy(attr, lane) };
        tracking.attr.flags -= Flags::KSYMBOL | Flags::MMAP_DATA | Flags::BUILD_ID;
        if !sampling.follows_tasks || self.events.is_empty() {
            tracking.attr.flags -= ALL_SIDE_BAND;
            // With no records to wake us for, one CPU is enough to tell when the target has gone.
            if self.events.iter().all(|event| event.lane == Lane::Counted) {
                tracking.cpus = Some(vec![programs::any_cpu()]);
            }
        }
        self.tracking = self.events.len();
        self.events.push(tracking);
    }
}

fn dummy(attr: Attr, lane: Lane) -> Event {
    Event {
        name: NAME.into(),
        attr,
        role: Role::SideBand,
        writer: Writer::Kernel,
        lane,
        wakes_at_once: false,
        modifiers: Modifiers::default(),
        tracepoint: None,
        cpus: None,
        leader: None,
        every_task: false,
        cgroup: None,
        caller: None,
    }
}
