//! The Common Trace Format, version 1.8, with perf's names for events and fields.
//!
//! Every number is little-endian and starts on a byte, and the metadata says so.

mod classes;
mod members;
mod metadata;
mod streams;

use probeline_analysis::EventList;
use probeline_analysis::walk::{Consumer, Error, ResolvedSample, SideBandRecord};
use probeline_perf_data::{Metadata, Origin, SideBand, kind};

use self::classes::{Class, SampleClasses, SideBandClasses};
pub use self::streams::{Sink, Streams, is_trace_file};
use crate::IndexSet;

/// The name of the file that [`Trace::metadata`] goes in.
pub const METADATA_FILE: &str = "metadata";

/// What goes into a trace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether the records of tasks and mappings are included.
    pub all: bool,
    /// Whether times are times of day, in place of the recording's own clock.
    pub time_of_day: bool,
}

/// The [`Consumer`] whose chunks go into [`Streams`].
pub struct Trace {
    options: Options,
    /// The classes by id. Earlier ones are kept when a pipe describes its events further.
    classes: IndexSet<Class>,
    samples: Vec<SampleClasses>,
    side_band: Option<SideBandClasses>,
}

/// Consecutive events, encoded.
#[derive(Default)]
pub struct Events {
    bytes: Vec<u8>,
    marks: Vec<Mark>,
}

/// The end of an event, or a loss.
struct Mark {
    cpu: u32,
    time: u64,
    end: usize,
    what: MarkKind,
}

#[derive(Clone, Copy)]
enum MarkKind {
    Sample,
    /// A sample that lacks some of its event's fields, and so has only its raw data.
    UnfitSample,
    SideBand,
    /// The number of records that a ring dropped on this CPU at this time.
    Lost(u64),
    /// An event's losses in all, at any time and on any CPU. They include those above.
    LostInAll(u64),
}

impl Events {
    fn mark(&mut self, origin: Origin, what: MarkKind) {
        let (cpu, end) = (origin.cpu.try_into().unwrap_or(0), self.bytes.len());
        self.marks.push(Mark { cpu, time: origin.time, end, what });
    }
}

impl Trace {
    /// Nothing is checked until the recording's events are known.
    pub fn new(options: Options) -> Self {
        let mut classes = IndexSet::default();
        let side_band = options.all.then(|| SideBandClasses::new(&mut classes));
        Self { options, classes, samples: Vec::new(), side_band }
    }

    /// The description of all that has been walked.
    pub fn metadata(&self, recording: &Metadata) -> String {
        metadata::text(recording, self.options.time_of_day, &self.classes)
    }
}

impl Consumer for Trace {
    type Worker = ();
    type Chunk = Events;

    fn prepare(&mut self, metadata: &Metadata, list: &EventList, _: &[bool]) -> Result<(), Error> {
        if self.options.time_of_day && metadata.header.clock.is_none() {
            let advice = "record with -k CLOCK_MONOTONIC";
            return Err(Error::unsuitable(format!(
                "--tod: the recording has no time of day; {advice}"
            )));
        }
        let events = metadata.events.iter().zip(&list.names).zip(&list.fields);
        self.samples = events
            .map(|((it, name), fields)| {
                SampleClasses::new(&it.attr, name, fields, &mut self.classes)
            })
            .collect();
        Ok(())
    }

    fn sample(&self, _: &mut (), events: &mut Events, sample: &ResolvedSample<'_>) {
        let what = self.samples[sample.event].encode(&mut events.bytes, sample);
        events.mark(sample.origin, what);
    }

    fn wants(&self, record: u32) -> bool {
        matches!(record, kind::LOST | kind::LOST_SAMPLES)
            || self.side_band.as_ref().is_some_and(|it| it.id_of(record).is_some())
    }

    fn side_band(&self, events: &mut Events, side_band: &SideBandRecord<'_>) {
        if let SideBand::Lost { count, .. } = side_band.decoded {
            events.mark(side_band.origin, MarkKind::Lost(count));
        } else if let SideBand::LostSamples { count, filtered: false } = side_band.decoded {
            events.mark(side_band.origin, MarkKind::LostInAll(count));
        } else if let Some(classes) = &self.side_band
            && classes.encode(&mut events.bytes, side_band).is_some()
        {
            events.mark(side_band.origin, MarkKind::SideBand);
        }
    }
}
