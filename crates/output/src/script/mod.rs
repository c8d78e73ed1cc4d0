//! `script`: every sample as text, in the layouts of perf 6.12.

mod bpf_output;
mod branches;
mod dump;
mod fields;
mod line;
mod location;
mod memory;
mod registers;
mod side_band;

use std::io::Write;
use std::sync::Arc;

use jiff::tz::TimeZone;
use probeline_analysis::walk::{Consumer, Error, ResolvedSample, SideBandRecord};
use probeline_analysis::{EventList, Warning};
use probeline_ctypes::arch::Architecture;
use probeline_ctypes::payload::{PayloadPrinter, SavedMap};
use probeline_perf_data::Metadata;
use probeline_perf_data::attr::{Attr, SampleType, software};

pub use self::dump::Dump;
use self::fields::Fields;
pub use self::fields::{FieldChoice, FieldError};
use self::line::{EventLayout, ScriptWorker, SharedLayout};
pub use self::side_band::ShownRecords;

/// What to print.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The `-F` options, in order.
    pub fields: Vec<FieldChoice>,
    /// Whether times have nine decimals in place of six.
    pub nanoseconds: bool,
    /// Whether only the sampled address is printed, even if there is a chain.
    pub hide_call_graph: bool,
    /// The records to print beside samples.
    pub shown: ShownRecords,
    /// The time zone of `tod`, which is UTC by default.
    pub zone: Option<TimeZone>,
    /// Whether to print only what perf does: payloads as bytes, and no saved maps.
    pub untyped: bool,
}

/// Turns samples into text.
pub struct Script {
    options: Options,
    layouts: Vec<EventLayout>,
    /// The fields of any layout.
    all_fields: Fields,
    warnings: Vec<Warning>,
}

impl Consumer for Script {
    type Worker = ScriptWorker;
    type Chunk = Vec<u8>;

    fn prepare(
        &mut self,
        metadata: &Metadata,
        events: &EventList,
        selected: &[bool],
    ) -> Result<(), Error> {
        self.lay_out(metadata, events, selected).map_err(Error::unsuitable)
    }

    #[inline]
    fn sample(&self, scratch: &mut ScriptWorker, out: &mut Vec<u8>, sample: &ResolvedSample<'_>) {
        let layout = self.layouts[sample.event].suiting(sample.raw);
        if !layout.fields.is_empty() {
            layout.write_sample(out, sample, scratch);
        }
    }

    fn wants_lines(&self) -> bool {
        self.all_fields.contains(Fields::SRCLINE)
    }

    /// perf pads this field to the widest so far.
    fn needs_one_core(&self) -> bool {
        self.all_fields.contains(Fields::DATA_SRC)
    }

    fn wants(&self, kind: u32) -> bool {
        self.options.shown.includes(kind)
    }

    fn side_band(&self, out: &mut Vec<u8>, side_band: &SideBandRecord<'_>) {
        let SideBandRecord { event, origin, thread_name, record, .. } = *side_band;
        if record.is_from_kernel() {
            self.layouts[event].write_origin(out, &origin, thread_name, record);
        }
        // Writing to memory cannot fail.
        let _ = side_band::write(out, side_band);
    }
}

impl Script {
    /// Prepares to print.
    pub fn new(options: Options) -> Self {
        Self { options, layouts: Vec::new(), all_fields: Fields::empty(), warnings: Vec::new() }
    }

    /// Prints the saved maps, which follow the samples. One that is unreadable is an error at the end.
    pub fn write_maps(&self, metadata: &Metadata, out: &mut dyn Write) -> Result<(), Error> {
        if self.options.untyped || self.options.fields.iter().any(FieldChoice::replaces_defaults) {
            return Ok(());
        }
        let mut outcome = Ok(());
        for bytes in &metadata.attachments.saved_maps {
            match SavedMap::decode(bytes) {
                Ok(map) => {
                    let mut text = vec![b'\n'];
                    map.write(&mut text);
                    out.write_all(&text)?;
                }
                Err(error) => {
                    outcome = Err(Error::unsuitable(format!("cannot read a saved map: {error}")));
                }
            }
        }
        outcome
    }

    /// What could not be shown.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.warnings.iter().cloned()
    }

    fn lay_out(
        &mut self,
        metadata: &Metadata,
        events: &EventList,
        selected: &[bool],
    ) -> Result<(), FieldError> {
        let options = &self.options;
        let attrs: Vec<&Attr> = metadata.events.iter().map(|event| &event.attr).collect();
        let show_chains = !options.hide_call_graph;
        let payload = |index: usize| events.fields[index].payload().filter(|_| !options.untyped);
        let choose = |is_typed: &dyn Fn(usize) -> bool| {
            fields::choose(&options.fields, &attrs, &events.names, is_typed, show_chains)
        };
        let (plain, typed) = (choose(&|_| false)?, choose(&|index| payload(index).is_some())?);
        self.all_fields = plain.iter().chain(&typed).copied().collect();
        if self.all_fields.contains(Fields::TOD) && metadata.header.clock.is_none() {
            return Err(FieldError::NoClock);
        }
        let arch = metadata.arch.as_deref().unwrap_or(Architecture::NATIVE.name.as_bytes());
        let common = Arc::new(SharedLayout {
            nanoseconds: options.nanoseconds,
            clock: metadata.header.clock,
            zone: options.zone.clone().unwrap_or(TimeZone::UTC),
            register_names: registers::names(arch),
        });
        let width = events.names.iter().map(String::len).max().unwrap_or(0);
        let layout = |index: usize, fields: Fields| {
            let (attr, name) = (attrs[index], &events.names[index]);
            EventLayout {
                id: metadata.revision << 32 | (index as u64) << 1,
                fields,
                label: if fields.contains(Fields::EVENT) {
                    " ".repeat(width - name.len()) + name + ": "
                } else {
                    String::new()
                },
                printer: events.printer(attr).filter(|_| fields.contains(Fields::TRACE)),
                payload: None,
                typed: None,
                chain: show_chains
                    && fields.contains(Fields::IP)
                    && attr.sample_type.contains(SampleType::CALLCHAIN),
                names_addr: software::FAULTS.iter().any(|&config| attr.is_software(config)),
                common: Arc::clone(&common),
            }
        };
        let both = |index: usize| {
            let typed = payload(index).cloned().map(|payload| {
                let layout = layout(index, typed[index]);
                let payload = Some(PayloadPrinter::new(payload));
                Box::new(EventLayout { id: layout.id | 1, payload, ..layout })
            });
            EventLayout { typed, ..layout(index, plain[index]) }
        };
        self.layouts = (0..attrs.len()).map(both).collect();
        self.warnings = (self.layouts.iter().enumerate())
            .filter(|(_, layout)| layout.fields.contains(Fields::TRACE) && layout.printer.is_none())
            .filter(|&(index, _)| selected[index])
            .map(|(index, _)| Warning::NoFormat(events.names[index].clone()))
            .collect();
        Ok(())
    }
}
