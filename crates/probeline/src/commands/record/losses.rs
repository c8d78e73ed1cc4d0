//! Counts what a run lost, for the recording and for the user.

use std::io;

use probeline_format::write::SyntheticRecords;

use crate::events::Selection;
use crate::programs::RunningObject;
use crate::session::Session;

pub struct Losses {
    pub records: SyntheticRecords,
    /// One line for each kind of loss.
    pub report: Vec<String>,
}

impl Losses {
    /// Asks each descriptor, since a ring reports a loss only in front of a later record.
    pub fn count(
        selection: &Selection,
        session: &Session,
        objects: &[RunningObject],
        ring_pages: usize,
    ) -> io::Result<Self> {
        let events = &selection.events;
        let mut losses =
            Self { records: SyntheticRecords::new(&events[0].attr), report: Vec::new() };
        for (index, event) in events.iter().enumerate() {
            let mut total = 0;
            for (id, count) in
                session.losses(index, &event.attr)?.into_iter().filter(|&(_, count)| count > 0)
            {
                losses.records.lost_samples(&event.attr, id, count);
                total += count;
            }
            losses.report.extend((total > 0).then(|| match index == selection.tracking() {
                true => format!("lost {total} records of tasks and mappings to full rings; some names may be wrong"),
                false => format!("lost {total} samples of {} to full rings", event.name),
            }));
        }
        if !losses.report.is_empty() {
            losses
                .report
                .push(format!("use larger rings, such as -m {}, or record less", ring_pages * 4));
        }

        for (index, count) in
            objects.iter().flat_map(RunningObject::unsent).filter(|&(_, count)| count > 0)
        {
            losses.records.lost_samples(&events[index].attr, session.ids(index)[0], count);
            losses.report.push(format!(
                "lost {count} samples of {} on CPUs that had no ring",
                events[index].name
            ));
        }
        for (program, count) in objects.iter().flat_map(RunningObject::skipped_runs) {
            losses.report.push(format!(
                "the kernel skipped program '{program}' {count} times, when another BPF program was running on the CPU"
            ));
        }
        Ok(losses)
    }
}
