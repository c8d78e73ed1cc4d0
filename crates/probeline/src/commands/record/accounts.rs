//! What became of each event's samples, counted file by file.

use anyhow::Result;
use probeline_format::attachment::{EventAccount, Gap};
use probeline_format::attr::{Flags, pmu, software};
use probeline_format::write::SyntheticRecords;

use crate::events::{Event, Lane, Writer};
use crate::messages::always;
use crate::sources::Sources;

pub struct Accounts {
    pub ring_pages: usize,
    /// For each event, as of the end of the last file.
    pub counts: Vec<Counts>,
    /// Why more of each event's samples may be missing: from the present file, and from any.
    pub gaps: Vec<(Gap, Gap)>,
    is_first_file: bool,
    pub warnings: Vec<String>,
}

/// Since the start of the run.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub produced: Option<u64>,
    pub in_rings: u64,
    /// What a program could not send, and what was too long for a sample.
    pub unsent: u64,
    pub oversized: u64,
    pub filtered: u64,
}

impl Counts {
    pub fn lost(self) -> u64 {
        self.in_rings + self.unsent + self.oversized
    }
}

impl Accounts {
    pub fn new(sources: &Sources, ring_pages: usize) -> Self {
        let events = sources.selection.events.len();
        let (counts, gaps) =
            (vec![Counts::default(); events], vec![(Gap::None, Gap::None); events]);
        Self { ring_pages, counts, gaps, is_first_file: true, warnings: Vec::new() }
    }

    fn note_gap(&mut self, sources: &Sources, gap: Gap, applies: impl Fn(usize, &Event) -> bool) {
        let events = sources.selection.events.iter().enumerate().zip(&mut self.gaps);
        for (_, gaps) in events.filter(|((index, event), _)| applies(*index, event)) {
            *gaps = (gaps.0.max(gap), gaps.1.max(gap));
        }
    }

    pub fn note_snapshot(&mut self, sources: &Sources, has_gap: bool) {
        self.note_gap(sources, Gap::Overwritten, |_, event| {
            has_gap && event.lane == Lane::Overwritten
        });
    }

    /// The records that end a file. Each descriptor is asked, since a ring reports a loss only in
    /// front of a later record.
    pub fn close_file(&mut self, sources: &mut Sources, is_last: bool) -> Result<SyntheticRecords> {
        for (index, gap) in sources.take_gaps() {
            self.note_gap(sources, gap, |other, _| other == index);
        }
        let sources = &*sources;
        let Sources { selection, session, objects, .. } = sources;
        let mut records = SyntheticRecords::new(&selection.events[0].attr);
        let filters = sources.filters.outcomes()?;
        for (index, event) in selection.events.iter().enumerate() {
            let (id, read) = (session.ids(index)[0], session.counts(index, &event.attr)?);
            let ring_buffers = sources.ring_buffers.iter().filter(|ring| ring.event == index);
            let now = Counts {
                produced: produced(sources, index, read.hits).filter(|_| !read.is_evicted),
                in_rings: read.lost.max(self.counts[index].in_rings),
                unsent: objects.iter().map(|object| object.unsent(index)).sum(),
                oversized: (ring_buffers.map(|ring| ring.oversized))
                    .chain(objects.iter().map(|object| object.oversized(index)))
                    .sum(),
                filtered: filters
                    .iter()
                    .filter(|it| it.event == index)
                    .map(|it| it.dropped())
                    .sum(),
            };
            if read.is_evicted {
                self.note_gap(sources, Gap::Evicted, |other, _| other == index);
            }
            self.warnings.extend((read.is_evicted && is_last).then(|| {
                format!("{} is pinned and found no counter, so it stopped early", event.name)
            }));
            let before = std::mem::replace(&mut self.counts[index], now);
            if now.lost() > before.lost() {
                records.lost_samples(&event.attr, id, now.lost() - before.lost());
                if !is_last {
                    let (name, lost) = (&event.name, now.lost() - before.lost());
                    always(format_args!(
                        "warning: the file that ends now lacks {lost} lost records of {name}"
                    ));
                }
            }
            if now.filtered > before.filtered {
                records.filtered_samples(&event.attr, id, now.filtered - before.filtered);
            }
            // While events run, their counts and the end of a file are not of one moment.
            let produced = now.produced.filter(|_| self.is_first_file && is_last);
            let gap = std::mem::replace(&mut self.gaps[index].0, Gap::None);
            if produced.is_some() || gap != Gap::None {
                records.event_account(id, EventAccount { produced, gap })?;
            }
        }
        self.is_first_file = false;

        let id = session.ids(selection.tracking)[0];
        for object in objects {
            for summary in object.summaries().iter().filter(|_| is_last) {
                records.program_summary(id, summary)?;
            }
            for saved in object.saved_maps() {
                if let Err(error) =
                    saved.and_then(|saved| Ok(records.saved_map(id, &saved.encode())?))
                {
                    let text = format!("a map could not be saved: {error:#}");
                    self.warnings.extend(Some(text).filter(|text| !self.warnings.contains(text)));
                }
            }
        }
        Ok(records)
    }
}

/// How many samples an event has produced, where something other than its rings has counted them.
fn produced(sources: &Sources, index: usize, hits: u64) -> Option<u64> {
    let Event { name, attr, writer, lane, .. } = &sources.selection.events[index];
    if *writer != Writer::Kernel {
        let writers = sources.objects.iter().filter(|object| object.events().contains(&index));
        return writers
            .map(|object| object.produced())
            .sum::<Option<_>>()
            .filter(|_| *lane == Lane::Overwritten);
    }
    let counts_hits = match attr.pmu {
        // These count nanoseconds.
        pmu::TRACEPOINT => !sources.selection.events[index]
            .tracepoint
            .as_ref()
            .map_or(name, |it| &it.format.name)
            .starts_with("sched_stat_"),
        pmu::SOFTWARE => ((software::TASK_CLOCK + 1)..software::DUMMY).contains(&attr.config),
        other => other == pmu::BREAKPOINT,
    };
    let is_judged = sources.objects.iter().any(|object| object.judges(index));
    (counts_hits && attr.sample_period == 1 && !attr.flags.contains(Flags::FREQ) && !is_judged)
        .then_some(hits)
}
