//! `script`: every sample as text, in the layouts of perf 6.12.

mod bpf_output;
mod fields;
mod line;
mod memory;

use std::io::{self, Write};

use probeline_format::attr::{Attr, SampleType, pmu, software};
use probeline_format::{Batch, Damage, Entry, Metadata, Origin, Reader, Sample, SideBand, kind};
use probeline_payload::{PayloadPrinter, SavedMap};

use self::fields::Fields;
pub use self::fields::{FieldChoice, FieldError};
use self::line::{Layout, Scratch};
use crate::counters::Counters;
use crate::event_list::EventList;
use crate::loss::Losses;
use crate::state::State;
use crate::text::Text;
use crate::{Host, Resolver, Warning};

/// How much text is gathered for one write.
const WRITE_SIZE: usize = 64 << 10;

/// What to print.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The `-F` options, in order.
    pub fields: Vec<FieldChoice>,
    /// Nine decimals of time, not six.
    pub nanoseconds: bool,
    /// The sampled address alone, even if there is a chain.
    pub hide_call_graph: bool,
    /// A line for each `LOST` record.
    pub show_lost_events: bool,
    /// Only what perf prints: payloads as bytes, and no saved maps.
    pub untyped: bool,
}

/// Why the text is not complete.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Part of the recording is unreadable. The rest was printed.
    #[error(transparent)]
    Recording(#[from] probeline_format::Error),
    /// A saved map is unreadable. The rest was printed.
    #[error("cannot read a saved map")]
    SavedMap(#[from] probeline_payload::Malformed),
    /// The fields do not suit the recording's events.
    #[error(transparent)]
    Fields(#[from] FieldError),
    /// The text could not be written.
    #[error("cannot write the output")]
    Output(#[from] io::Error),
}

/// Prints one recording.
pub struct Script<'a> {
    options: Options,
    host: &'a dyn Host,
    /// The [`Metadata::revision`] that `events` and `layouts` were made for.
    revision: u64,
    events: EventList,
    layouts: Vec<Layout>,
    state: State,
    counters: Counters,
    losses: Losses,
    scratch: Scratch,
    text: Vec<u8>,
    damage: Option<probeline_format::Error>,
}

impl<'a> Script<'a> {
    /// Prepares to print, taking symbols from `host`.
    pub fn new(options: Options, host: &'a dyn Host) -> Self {
        Self {
            options,
            host,
            revision: 0,
            events: EventList::default(),
            layouts: Vec::new(),
            state: State::default(),
            counters: Counters::default(),
            losses: Losses::default(),
            scratch: Scratch::default(),
            text: Vec::new(),
            damage: None,
        }
    }

    /// Prints all that `reader` has left. `out` is flushed after each batch, to keep up with a pipe.
    pub fn run(&mut self, reader: &mut Reader<'_>, out: &mut dyn Write) -> Result<(), Error> {
        let fault = loop {
            match reader.next_batch() {
                Ok(Some(batch)) => self.print_batch(batch, out)?,
                end => break end.err(),
            }
        };
        let maps = self.print_maps(reader.metadata(), out);
        fault.or(self.damage.take()).map_or(maps, |error| Err(error.into()))
    }

    fn print_maps(&mut self, metadata: &Metadata, out: &mut dyn Write) -> Result<(), Error> {
        if self.options.untyped || self.options.fields.iter().any(FieldChoice::replaces_defaults) {
            return Ok(());
        }
        let mut outcome = Ok(());
        for bytes in &metadata.attachments.saved_maps {
            match SavedMap::decode(bytes) {
                Ok(map) => {
                    self.text.push(b'\n');
                    map.write(&mut self.text);
                    out.write_all(&self.text)?;
                    self.text.clear();
                }
                Err(error) => outcome = Err(error.into()),
            }
        }
        out.flush()?;
        outcome
    }

    /// What was lost, or could not be shown, in the records so far.
    pub fn warnings(&self) -> Vec<Warning> {
        let without_format = (self.layouts.iter().zip(&self.events.names))
            .filter(|(layout, _)| layout.fields.contains(Fields::TRACE) && layout.printer.is_none())
            .map(|(_, name)| Warning::NoFormat(name.clone()));
        (self.events.warning.clone().into_iter())
            .chain(without_format)
            .chain(self.events.bad_payloads.iter().cloned().map(Warning::BadPayloadTypes))
            .chain(self.state.warnings())
            .chain(self.scratch.could_not_unwind.then_some(Warning::CannotUnwind))
            .chain(self.losses.warnings(&self.events.names))
            .collect()
    }

    fn print_batch(&mut self, batch: Batch<'_>, out: &mut dyn Write) -> Result<(), Error> {
        if self.revision != batch.metadata.revision {
            self.lay_out(batch.metadata)?;
        }
        for entry in batch.entries() {
            let taken = match entry.record.kind {
                kind::SAMPLE => self.take_sample(entry, batch.metadata),
                _ => self.take_side_band(entry, batch.metadata),
            };
            if let Err(damage) = taken {
                self.damage.get_or_insert(damage.at(entry.offset));
            }
            if self.text.len() >= WRITE_SIZE {
                out.write_all(&self.text)?;
                self.text.clear();
            }
        }
        out.write_all(&self.text)?;
        self.text.clear();
        Ok(out.flush()?)
    }

    fn lay_out(&mut self, metadata: &Metadata) -> Result<(), FieldError> {
        let attrs: Vec<&Attr> = metadata.events.iter().map(|event| &event.attr).collect();
        let show_chains = !self.options.hide_call_graph;
        let mut events = EventList::new(metadata);
        if self.options.untyped {
            events.payloads.fill(None);
            events.bad_payloads.clear();
        }
        let choices = &self.options.fields;
        let plain = fields::choose(choices, &attrs, |_| false, show_chains)?;
        let is_typed = |index: usize| events.payloads[index].is_some();
        let typed = fields::choose(choices, &attrs, is_typed, show_chains)?;
        let width = events.names.iter().map(String::len).max().unwrap_or(0);
        let layout = |attr: &Attr, name: &String, fields: Fields| Layout {
            fields,
            label: " ".repeat(width - name.len()) + name + ": ",
            printer: (events.formats.as_ref())
                .filter(|_| fields.contains(Fields::TRACE) && attr.pmu == pmu::TRACEPOINT)
                .and_then(|formats| formats.printer(attr.config)),
            payload: None,
            typed: None,
            chain: show_chains
                && fields.contains(Fields::IP)
                && attr.sample_type.contains(SampleType::CALLCHAIN),
            names_addr: software::FAULTS.iter().any(|&config| attr.is_software(config)),
            split_weight: attr.sample_type.contains(SampleType::WEIGHT_STRUCT),
            nanoseconds: self.options.nanoseconds,
        };
        let both = |(index, attr): (usize, &Attr)| {
            let name = &events.names[index];
            let typed = events.payloads[index].clone().map(|payload| {
                let payload = Some(PayloadPrinter::new(payload));
                Box::new(Layout { payload, ..layout(attr, name, typed[index]) })
            });
            Layout { typed, ..layout(attr, name, plain[index]) }
        };
        self.layouts = attrs.into_iter().enumerate().map(both).collect();
        self.events = events;
        self.revision = metadata.revision;
        Ok(())
    }

    #[inline]
    fn take_sample(&mut self, entry: Entry<'_>, metadata: &Metadata) -> Result<(), Damage> {
        let sample = Sample::parse(entry.record, &metadata.events[entry.event].attr)?;
        let resolver = Resolver::new(&self.state, sample.origin.pid, metadata, self.host);
        self.counters.split(&metadata.events, entry.event, &sample, |event, period| {
            let layout = self.layouts[event].suiting(sample.raw);
            if !layout.fields.is_empty() {
                layout.write_sample(&mut self.text, &sample, period, resolver, &mut self.scratch);
            }
        })
    }

    fn take_side_band(&mut self, entry: Entry<'_>, metadata: &Metadata) -> Result<(), Damage> {
        match SideBand::parse(entry.record)? {
            SideBand::Lost { count, .. } => {
                self.losses.add_ring_loss(count);
                if self.options.show_lost_events {
                    let attr = &metadata.events[entry.event].attr;
                    let origin = Origin::from_trailer(entry.record, attr)?;
                    let resolver = Resolver::new(&self.state, origin.pid, metadata, self.host);
                    self.layouts[entry.event].write_origin(&mut self.text, &origin, resolver);
                    self.text.put("PERF_RECORD_LOST lost ");
                    self.text.decimal(count, 0, b' ');
                    self.text.push(b'\n');
                }
            }
            SideBand::LostSamples { count, filtered: false } => {
                self.losses.add_event_loss(entry.event, count);
            }
            _ if entry.record.kind == kind::THROTTLE => self.losses.add_throttle(entry.event),
            record => self.state.apply(&record),
        }
        Ok(())
    }
}
