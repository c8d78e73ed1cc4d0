//! The result of a recording: what became of each event, and what is missing.

use anyhow::Result;
use probeline_analysis::Account;
use probeline_perf_data::attachment::{Gap, ProgramSummary};
use probeline_perf_data::attr::{Flags, software};

use super::loss_accounting::LossAccounting;
use super::perf_data::OutputTotals;
use crate::event::{Event, Writer};
use crate::source::{EventCounts, Source, gap_warnings};
use crate::stacks::StackCounts;

/// What a run has recorded, in all of its files.
#[derive(Default)]
pub struct Summary {
    /// The files.
    pub written: OutputTotals,
    /// Each event's name, and what became of its samples.
    pub events: Vec<(String, Account)>,
    /// For each filter that has counts: a line with those, and a note if it kept nothing.
    pub filters: Vec<(String, Option<String>)>,
    /// What each BPF program did.
    pub programs: Vec<ProgramSummary>,
    /// For each object that timed calls which did not return: how many, and why.
    pub unfinished_calls: Vec<String>,
    /// What became of the stacks that the recorder unwound.
    pub stacks: StackCounts,
    /// What programs made that nobody asked to record, and how to get better stacks.
    pub notes: Vec<String>,
    /// What is missing, and why.
    pub warnings: Vec<String>,
}

impl Summary {
    pub(super) fn new(
        written: OutputTotals,
        accounting: &LossAccounting,
        stacks: StackCounts,
        source: &impl Source,
    ) -> Result<Self> {
        let evlist = source.evlist();
        let notes = stacks.remarks.iter().chain(&written.advice).cloned().collect();
        let mut summary = Self {
            written,
            stacks,
            notes,
            warnings: accounting.map_errors.clone(),
            ..Self::default()
        };
        let mut had_full_rings = false;
        for (id, event) in evlist.events.iter_enumerated() {
            let (counts, gap) = (accounting.events[id].counts, accounting.events[id].gap_in_run);
            had_full_rings |= counts.lost_in_rings > 0 && !event.is_overwritten_in_kernel();
            summary.warn_of_losses(event, counts);
            if !event.attr.is_software(software::DUMMY) {
                let samples = summary.written.samples.as_ref();
                let recorded = samples.map(|each| each.get(id.index()).copied().unwrap_or(0));
                let EventCounts { produced, filtered, .. } = counts;
                let account = Account { produced, recorded, lost: counts.lost(), filtered, gap };
                summary.events.push((event.name.clone(), account));
            }
        }
        if had_full_rings {
            let pages = source.ring_sizes().pages * 4;
            summary
                .warnings
                .push(format!("use larger rings, such as -m {pages} (in pages), or record less"));
        }
        // An evicted event has a warning of its own.
        let gaps = accounting.events.iter_enumerated().map(|(id, losses)| (id, losses.gap_in_run));
        summary.warnings.extend(gap_warnings(evlist, gaps.filter(|&(_, gap)| gap != Gap::Evicted)));

        for outcome in source.filter_outcomes()? {
            let event = &evlist.events[outcome.event];
            if let Some(line) = outcome.summary(event) {
                summary.filters.push((line, outcome.note(event)));
            }
            summary.warnings.extend(outcome.warning(event));
        }
        for object in source.object_reports() {
            for ProgramSummary { name, missed, .. } in &object.programs {
                if let Some(count @ 1..) = missed {
                    summary.warnings.push(format!("the kernel skipped program '{name}' {count} times, in any task: another program was running on the CPU, one of its own runs had been preempted there, or too many calls were waiting to return"));
                }
            }
            summary.programs.extend(object.programs);
            summary.unfinished_calls.extend(object.unfinished_calls);
            summary.notes.extend(object.unrecorded);
            summary.warnings.extend(object.failures);
        }
        Ok(summary)
    }

    fn warn_of_losses(&mut self, event: &Event, counts: EventCounts) {
        let name = &event.name;
        if counts.is_evicted {
            self.warnings
                .push(format!("{name} is pinned and found no counter, so it stopped early"));
        }
        let in_rings = match event.is_overwritten_in_kernel() {
            true => "while their rings were paused for a snapshot",
            false => "to full rings",
        };
        let unsent = match event.writer {
            Writer::Recorder => {
                "to a full ring buffer; enlarge it with the term map:NAME.size=BYTES"
            }
            _ => "before they reached a ring",
        };
        let oversized =
            "that, with their stacks, could be longer than the 64 KiB that a sample can be";
        let causes = [
            (counts.lost_in_rings, in_rings),
            (counts.unsent, unsent),
            (counts.oversized, oversized),
        ];
        for (count, cause) in causes.into_iter().filter(|&(count, _)| count > 0) {
            self.warnings.push(if event.attr.flags.contains(Flags::MMAP) {
                format!(
                    "lost {count} records of tasks and mappings {cause}; some names may be wrong"
                )
            } else {
                format!("lost {count} samples of {name} {cause}")
            });
        }
    }
}
