//! What a run lost and what its programs did, for the recording and for the user.

use std::io;

use anyhow::Result;
use probeline_format::attachment::ProgramSummary;
use probeline_format::write::SyntheticRecords;

use crate::events::{Event, Selection, Writer};
use crate::filters::Outcome;
use crate::programs::{RingBufferEvent, RunningObject};
use crate::session::Session;

pub struct Results<'a> {
    selection: &'a Selection,
    session: &'a Session,
    pub records: SyntheticRecords,
    pub summary: Vec<String>,
    /// One line for each kind of loss.
    pub warnings: Vec<String>,
}

impl<'a> Results<'a> {
    pub fn new(selection: &'a Selection, session: &'a Session) -> Self {
        let records = SyntheticRecords::new(&selection.events[0].attr);
        Self { selection, session, records, summary: Vec::new(), warnings: Vec::new() }
    }

    /// Asks each descriptor, since a ring reports a loss only in front of a later record.
    pub fn count_ring_losses(&mut self, ring_pages: usize) -> io::Result<()> {
        let before = self.warnings.len();
        for (index, Event { name, attr, .. }) in self.selection.events.iter().enumerate() {
            let mut total = 0;
            for (id, count) in
                self.session.losses(index, attr)?.into_iter().filter(|&(_, count)| count > 0)
            {
                self.records.lost_samples(attr, id, count);
                total += count;
            }
            self.warnings.extend((total > 0).then(|| match index == self.selection.tracking {
                true => format!("lost {total} records of tasks and mappings to full rings; some names may be wrong"),
                false => format!("lost {total} samples of {name} to full rings"),
            }));
        }
        if self.warnings.len() > before {
            self.warnings
                .push(format!("use larger rings, such as -m {}, or record less", ring_pages * 4));
        }
        Ok(())
    }

    /// The losses that the kernel does not count.
    pub fn count_unsent(&mut self, objects: &[RunningObject], ring_buffers: &[RingBufferEvent]) {
        for (index, event) in self.selection.events.iter().enumerate() {
            let cause = match event.writer {
                Writer::Recorder => {
                    "to a full ring buffer; enlarge it with the term map:NAME.size=BYTES"
                }
                _ => "before they reached a ring",
            };
            self.lose(index, objects.iter().map(|object| object.unsent(index)).sum(), cause);
        }
        for ring in ring_buffers {
            self.lose(
                ring.event,
                ring.oversized,
                "that were longer than the 64 KiB that a sample can be",
            );
        }
    }

    fn lose(&mut self, event: usize, count: u64, cause: &str) {
        let Event { name, attr, .. } = &self.selection.events[event];
        if count > 0 {
            self.records.lost_samples(attr, self.session.ids(event)[0], count);
            self.warnings.push(format!("lost {count} samples of {name} {cause}"));
        }
    }

    /// What a filter dropped, which is no loss.
    pub fn count_filtered(&mut self, outcome: &Outcome) {
        let event = &self.selection.events[outcome.event];
        if outcome.dropped() > 0 {
            let id = self.session.ids(outcome.event)[0];
            self.records.filtered_samples(&event.attr, id, outcome.dropped());
        }
        self.summary.extend(outcome.summary(event));
        self.summary.extend(outcome.note(event).map(|text| format!("note: {text}")));
        self.warnings.extend(outcome.warning(event));
    }

    /// Adds an object's counts, and the maps that were asked for.
    pub fn describe(&mut self, object: &RunningObject) -> Result<()> {
        let id = self.session.ids(self.selection.tracking)[0];
        for summary in object.summaries() {
            self.records.program_summary(id, &summary)?;
            let ProgramSummary { name, runs, emitted, lost, missed } = summary;
            let [runs, emitted, lost, missed_text] = [runs, emitted, lost, missed]
                .map(|count| count.map_or("unknown".into(), |count| count.to_string()));
            self.summary.push(format!("[ program {name}: {runs} runs, {emitted} emitted, {lost} lost, {missed_text} missed ]"));
            self.warnings.extend(missed.filter(|&count| count > 0).map(|count| {
                format!("the kernel skipped program '{name}' {count} times, in any task: another program was running on the CPU, or too many calls were waiting to return")
            }));
        }
        self.summary.extend(object.unseen().map(|text| format!("note: {text}")));
        self.warnings.extend(object.failures());
        for saved in object.saved_maps() {
            if let Err(error) =
                saved.and_then(|saved| Ok(self.records.saved_map(id, &saved.encode())?))
            {
                self.warnings.push(format!("a map could not be saved: {error:#}"));
            }
        }
        Ok(())
    }
}
