//! Keeps the events open wherever the target goes: on a CPU that comes online, and past a set-uid exec.

use std::collections::BTreeSet;
use std::io;

use anyhow::{Context, Result};
use probeline_host::diagnostics::{note, warn_of_loss};
use probeline_host::tasks::Thread;
use probeline_host::{cgroups, cpus};
use probeline_perf_data::attachment::Gap;
use probeline_perf_data::attr::Flags;
use probeline_perf_data::write::SyntheticRecords;

use super::Session;
use super::task_watch::{Change, Coverage, TaskWatch};
use crate::event::{Event, EventId, Evlist, Writer};
use crate::kernel::perf_events::DescriptorId;
use crate::kernel::synthesizer::Synthesizer;
use crate::target::{RunningTasks, Target};

/// `None` if the run has nothing to learn from the records of tasks.
pub fn task_watch(evlist: &Evlist, target: &Target) -> Option<TaskWatch> {
    let Event { attr, every_task, .. } = &evlist.events[evlist.tracking];
    let cgroups = evlist.tracked_cgroups();
    if !cgroups.is_empty() {
        return Some(TaskWatch::new(*attr, Coverage::Cgroup, cgroups::processes_in(&cgroups)));
    }
    let inherits = attr.flags.contains(Flags::INHERIT);
    let coverage = if *every_task { Coverage::Machine { inherits } } else { Coverage::Target };
    let threads = target.threads().filter(|_| attr.flags.contains(Flags::MMAP))?;
    Some(TaskWatch::new(*attr, coverage, threads.into_iter().map(|thread| thread.pid)))
}

impl Session {
    /// Takes note that these events have missed an unknown number of samples.
    pub(super) fn note_gap(&mut self, gap: Gap, applies: impl Fn(&Self, EventId, &Event) -> bool) {
        let events = self.evlist.events.iter_enumerated();
        let missing = events.filter(|&(event_id, event)| applies(self, event_id, event));
        let missing = missing.map(|(event_id, _)| (event_id, gap));
        let missing: Vec<_> = missing.filter(|known| !self.gaps.contains(known)).collect();
        self.gaps.extend(missing);
    }

    /// Carries the gaps of this kind over to all later files.
    fn keep_gap_open(&mut self, gap: Gap) {
        for &own in self.gaps.iter().filter(|own| own.1 == gap) {
            if !self.lasting_gaps.contains(&own) {
                self.lasting_gaps.push(own);
            }
        }
    }

    /// Notes a gap for all that depends on user probes which are armed task by task.
    fn note_disarmed(&mut self, gap: Gap) {
        let mut events = BTreeSet::new();
        for object in self.objects.iter_mut().filter(|object| object.is_armed_by_task) {
            object.gaps.insert(gap);
            events.extend(object.events());
        }
        self.note_gap(gap, |_, event_id, event| {
            events.contains(&event_id) || event.is_named_uprobe()
        });
    }

    /// Records the CPUs that have come online since the last call.
    pub(super) fn add_new_cpus(&mut self) {
        for cpu in self.hotplug.arrivals() {
            // Programs count what they cannot send meanwhile.
            self.note_gap(Gap::LateCpu, |session, event_id, event| {
                event.writer == Writer::Kernel
                    && session.target.has_cpu(cpu)
                    && session.perf_events.lacks_cpu(event_id, event, &session.target, cpu)
            });
            let added = self.perf_events.add_cpu(&mut self.evlist.events, &self.target, cpu);
            match added.and_then(|added| self.start_added(&added, Some(cpu))) {
                Ok(()) => note(format_args!("CPU {cpu} has come online")),
                // It has gone again, and will be tried when it returns.
                Err(_) if cpus::online().is_ok_and(|online| !online.contains(&cpu)) => {}
                Err(error) => {
                    self.keep_gap_open(Gap::LateCpu);
                    warn_of_loss(format_args!(
                        "CPU {cpu} has come online, but is not recorded: {error:#}"
                    ));
                }
            }
        }
    }

    fn start_added(&mut self, added: &[DescriptorId], cpu: Option<u32>) -> Result<()> {
        self.filters.attach_again(&mut self.perf_events, added)?;
        if let Some(hook) = &self.sample_hook {
            hook.attach_again(&mut self.perf_events, added)?;
        }
        if let Some(tallies) = &self.tallies {
            tallies.attach_again(&mut self.perf_events, added)?;
        }
        for object in &mut self.objects {
            object.connect_again(
                &self.evlist.events,
                &mut self.perf_events,
                &self.target,
                added,
                cpu,
            )?;
        }
        self.ring_buffers.iter_mut().for_each(|ring| ring.learn_ids(&self.perf_events));
        self.perf_events.resume(added).context("cannot start the events")
    }

    /// Acts on a round of the records of tasks. Returns records that describe what the kernel has not.
    pub(super) fn follow_tasks(&mut self) -> io::Result<Vec<u8>> {
        let Some(updates) = self.task_watch.as_mut().map(TaskWatch::end_round) else {
            return Ok(Vec::new());
        };
        if !self.arming.follow(&updates.changes) {
            self.note_disarmed(Gap::NewProcess);
        }
        let mut descriptions = Vec::new();
        if !updates.newcomers.is_empty() {
            let records = SyntheticRecords::new(self.evlist.first_attr());
            descriptions = self.describe(records, updates.newcomers);
        }
        if self.target.follows_tasks() {
            let is_alive = |&Change { pid, tid, .. }: &Change| Thread { pid, tid }.is_alive();
            for exit in
                updates.detached.into_iter().chain(updates.doubtful.into_iter().filter(is_alive))
            {
                descriptions.extend(self.follow_past_exec(exit));
            }
        }
        self.filters.learn_names(&descriptions)?;
        Ok(descriptions)
    }

    /// Opens the events again in a process that has started a set-uid program, and describes it.
    fn follow_past_exec(&mut self, Change { pid, time, .. }: Change) -> Vec<u8> {
        self.note_gap(Gap::SetUidExec, |session, _, event| session.target.is_per_task(event));
        self.note_disarmed(Gap::SetUidExec);
        if !(Thread { pid, tid: pid }).is_alive() {
            return Vec::new();
        }
        let Event { attr, .. } = self.evlist.events[self.evlist.tracking];
        let others = self.task_watch.iter().flat_map(TaskWatch::processes).collect();
        let family =
            RunningTasks::family(pid, attr.flags.contains(Flags::INHERIT).then_some(others));
        self.arming.forget(&self.perf_events.exited_threads());
        let added = self.perf_events.add_tasks(&mut self.evlist.events, &self.target, &family);
        let started = added.and_then(|added| self.start_added(&added, None));
        if let Err(error) = started.and_then(|()| self.arming.add(|| family.threads())) {
            self.keep_gap_open(Gap::SetUidExec);
            let cause = error.to_string();
            warn_of_loss(format_args!(
                "process {pid} has started a set-uid program, and is no longer recorded: {}",
                cause.lines().next().unwrap_or_default()
            ));
            return Vec::new();
        }
        note(format_args!("process {pid} has started a set-uid program, and is recorded again"));
        let processes: BTreeSet<_> =
            family.threads().into_iter().map(|thread| thread.pid).collect();
        if let Some(watch) = &mut self.task_watch {
            watch.add(processes.iter().copied());
        }
        // A reader forgets the process at its false exit, so this must come just after.
        let id = self.perf_events.ids(self.evlist.tracking)[0];
        self.describe(SyntheticRecords::at_time(&attr, id, time + 1), processes)
    }

    fn describe(&self, mut records: SyntheticRecords, processes: BTreeSet<u32>) -> Vec<u8> {
        let synthesizer = Synthesizer::new(&self.evlist, &Target::Cpus(None));
        for pid in processes {
            synthesizer.describe(&mut records, pid);
        }
        records.as_bytes().to_vec()
    }
}
