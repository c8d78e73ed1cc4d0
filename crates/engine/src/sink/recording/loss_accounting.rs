//! What became of each event's samples, counted file by file.

use anyhow::Result;
use probeline_host::diagnostics::warn_of_loss;
use probeline_perf_data::attachment::{EventAccount, Gap};
use probeline_perf_data::write::SyntheticRecords;

use crate::event::{Evlist, PerEvent, RingKind};
use crate::source::{EventCounts, Source};

pub struct LossAccounting {
    pub events: PerEvent<EventLosses>,
    is_first_file: bool,
    /// Why maps could not be saved, each reason once.
    pub map_errors: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub struct EventLosses {
    /// From the start of the run to the end of the last file.
    pub counts: EventCounts,
    /// Why more samples may be missing from the present file.
    gap_in_file: Gap,
    /// Why samples may be missing from any of the run's files.
    pub gap_in_run: Gap,
}

impl EventLosses {
    fn note(&mut self, gap: Gap) {
        self.gap_in_file = self.gap_in_file.max(gap);
        self.gap_in_run = self.gap_in_run.max(gap);
    }
}

impl LossAccounting {
    pub fn new(evlist: &Evlist) -> Self {
        let events = evlist.events.iter().map(|_| EventLosses::default()).collect();
        Self { events, is_first_file: true, map_errors: Vec::new() }
    }

    /// Notes that a ring has overwritten records since the last snapshot.
    pub fn note_overwritten(&mut self, evlist: &Evlist) {
        for (id, event) in evlist.events.iter_enumerated() {
            if event.ring_kind == RingKind::Overwritten && !event.is_leaks {
                self.events[id].note(Gap::Overwritten);
            }
        }
    }

    /// The records that end a file.
    pub fn close_file(
        &mut self,
        source: &mut impl Source,
        is_last: bool,
    ) -> Result<SyntheticRecords> {
        for (event, gap) in source.take_gaps() {
            self.events[event].note(gap);
        }
        let evlist = source.evlist();
        let mut records = SyntheticRecords::new(evlist.first_attr());
        for (id, mut now) in source.counts()?.into_iter_enumerated() {
            let (event, losses, record_id) =
                (&evlist.events[id], &mut self.events[id], source.ids(id)[0]);
            if now.is_evicted {
                losses.note(Gap::Evicted);
            }
            // An evicted event can no longer be read.
            now.lost_in_rings = now.lost_in_rings.max(losses.counts.lost_in_rings);
            let before = std::mem::replace(&mut losses.counts, now);
            if let lost @ 1.. = now.lost().saturating_sub(before.lost()) {
                records.lost_samples(&event.attr, record_id, lost);
                if !is_last {
                    let name = &event.name;
                    warn_of_loss(format_args!(
                        "the file that ends now lacks {lost} lost records of {name}"
                    ));
                }
            }
            if now.filtered > before.filtered {
                records.filtered_samples(&event.attr, record_id, now.filtered - before.filtered);
            }
            // While events run, their counts and the end of a file are not of one moment.
            let produced = if self.is_first_file && is_last { now.produced } else { None };
            let gap = std::mem::take(&mut losses.gap_in_file);
            if produced.is_some() || gap != Gap::None {
                records.event_account(record_id, EventAccount { produced, gap })?;
            }
        }
        self.is_first_file = false;

        let record_id = source.ids(evlist.tracking)[0];
        if is_last {
            for summary in source.object_reports().iter().flat_map(|object| &object.programs) {
                records.program_summary(record_id, summary)?;
            }
        }
        for saved in source.saved_maps() {
            if let Err(error) =
                saved.and_then(|map| Ok(records.saved_map(record_id, &map.encode())?))
            {
                let text = format!("a map could not be saved: {error:#}");
                if !self.map_errors.contains(&text) {
                    self.map_errors.push(text);
                }
            }
        }
        Ok(records)
    }
}
