//! Gathers weighted stacks, each stored once.

mod group;
mod mappings;
mod measure;
mod profile;

use std::sync::{Mutex, MutexGuard, PoisonError};

use probeline_analysis::walk::{Consumer, Error, FrameCache, ResolvedSample, SideBandRecord};
use probeline_analysis::{EventList, Frame, Resolver, Site, escaped, file_name};
use probeline_format::Metadata;
use probeline_format::kind::{self, misc};
use probeline_payload::Type;
use rustc_hash::FxHashMap;

use self::group::Group;
use self::mappings::Change;
pub(crate) use self::measure::{Measure, Unit};
pub(crate) use self::profile::{Event, Key, Moment, Sampled, Total};
pub use self::profile::{Profile, Tally};
use crate::{IndexSet, fields};

/// What to gather.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A field, `period`, `samples` or `weight`. By default each event has what suits it.
    pub weight: Option<String>,
    /// `comm`, `pid`, `tid`, `cpu` or fields, whose values become the outermost frames.
    pub group_by: Vec<String>,
    /// Whether each address of a function is a place of its own, with its source line, and
    /// whether mappings are kept.
    pub addresses: bool,
    /// Whether each sample's time and fields are kept.
    pub timeline: bool,
}

/// What a frame is. Its names are escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub name: Option<String>,
    pub object: Option<String>,
    pub address: u64,
    /// A source file, and a line of it.
    pub line: Option<(String, u32)>,
    /// The line of its function's first instruction, or 0.
    pub start_line: u32,
    /// How far into its file, module or the kernel's image the address is.
    pub object_offset: Option<u64>,
    /// How far it is into the function that has a symbol.
    pub symbol_offset: u64,
    pub kind: Kind,
    pub inlined: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Kind {
    #[default]
    User,
    Kernel,
    /// Not code: a thread's name, or a value that samples are grouped by.
    Label,
}

impl Place {
    /// Its function or, failing that, its file in brackets.
    pub fn label(&self) -> String {
        match (&self.name, self.object.as_deref().map(file_name)) {
            (Some(name), _) => name.clone(),
            (None, Some(file)) if file.starts_with('[') => file.into(),
            (None, file) => format!("[{}]", file.unwrap_or("unknown")),
        }
    }

    /// Fills in where a frame is in its file and in its source.
    fn locate(&mut self, frame: &Frame<'_>, resolver: Resolver<'_>) {
        self.address = frame.address;
        self.object_offset = resolver.offset_in_object(frame.cpumode, frame.address);
        self.symbol_offset = frame.location.symbol.map_or(0, |(_, offset)| offset);
        let mut line = frame.line;
        if line.is_some() && !frame.inlined && frame.location.symbol.is_some() {
            // The last frame at an address is that of the function that has the symbol.
            let own_line_at = |address| {
                let site =
                    Site { address, cpumode: frame.cpumode, inline: true, follows_call: false };
                let mut last = None;
                resolver.frames_at(site, true, |frame| last = frame.line);
                last
            };
            if let Some(start) = own_line_at(frame.address.wrapping_sub(self.symbol_offset)) {
                self.start_line = start.line;
                // A function has one file, so code that was inlined from another counts at its call.
                if line.is_some_and(|line| line.path != start.path) {
                    line = own_line_at(frame.address).or(line);
                }
            }
        }
        self.line = line.map(|source| (escaped(source.path), source.line));
    }
}

/// The [`Consumer`] whose pieces a [`Tally`] adds up.
pub struct Stacks {
    options: Options,
    groups: Vec<Group>,
    events: Vec<Event>,
    places: Mutex<IndexSet<Place>>,
}

/// The numbers of the places that one core has met.
#[derive(Default)]
pub struct Numbers {
    of_frames: FrameCache<u32>,
    of_labels: FxHashMap<String, u32>,
}

/// Consecutive samples.
#[derive(Default)]
pub struct Run {
    samples: Vec<Taken>,
    /// Each sample's places, root first.
    places: Vec<u32>,
    /// The event of each sample that has no weight.
    unweighed: Vec<usize>,
    changes: Vec<Change>,
}

struct Taken {
    /// All but its stack.
    key: Key,
    places_end: usize,
    weight: u64,
    has_chain: bool,
    time: u64,
    /// As text, for a timeline.
    fields: Option<Box<str>>,
}

impl Stacks {
    /// Nothing is checked until the recording's events are known.
    pub fn new(options: Options) -> Self {
        Self { options, groups: Vec::new(), events: Vec::new(), places: Mutex::default() }
    }

    /// Gives names to what `tally` has added up.
    pub fn profile(&self, tally: Tally) -> Profile {
        let places = self.places().iter().cloned().collect();
        Profile { events: self.events.clone(), places, tally }
    }

    fn places(&self) -> MutexGuard<'_, IndexSet<Place>> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn number(&self, place: Place) -> u32 {
        self.places().insert_full(place).0 as u32
    }

    fn frame_number(&self, frame: &Frame<'_>, resolver: Resolver<'_>) -> u32 {
        let mut place = Place {
            name: frame.location.symbol.map(|(name, _)| escaped(name)),
            object: frame.location.object.map(String::from),
            kind: if frame.cpumode == misc::USER { Kind::User } else { Kind::Kernel },
            inlined: frame.inlined,
            ..Place::default()
        };
        if self.options.addresses {
            place.locate(frame, resolver);
        }
        self.number(place)
    }

    fn label_number(&self, numbers: &mut Numbers, label: &str) -> u32 {
        numbers.of_labels.get(label).copied().unwrap_or_else(|| {
            let place = Place { name: Some(label.into()), kind: Kind::Label, ..Place::default() };
            *numbers.of_labels.entry(label.into()).or_insert(self.number(place))
        })
    }
}

impl Consumer for Stacks {
    type Worker = Numbers;
    type Chunk = Run;

    fn prepare(
        &mut self,
        metadata: &Metadata,
        events: &EventList,
        selected: &[bool],
    ) -> Result<(), Error> {
        let described = metadata.events.iter().zip(&events.names).zip(&events.fields);
        let described: Vec<_> =
            described.map(|((it, name), fields)| (&it.attr, name, fields)).collect();
        let chosen = || described.iter().zip(selected).filter(|(_, kept)| **kept).map(|(it, _)| it);
        let choices = |suits: fn(&Type) -> bool| {
            let fields = chosen().flat_map(|(.., fields)| fields.types());
            let names: IndexSet<_> = fields.filter(|it| suits(it.1)).map(|it| it.0).collect();
            names.iter().take(40).map(|name| format!(", {}", escaped(name))).collect::<String>()
        };

        let weight = self.options.weight.as_deref();
        if let Some(path) = weight
            && chosen().all(|(attr, name, it)| Measure::of(attr, name, it, weight).is_none())
        {
            return Err(Error::unsuitable(format!(
                "--weight: no selected event has a whole number named '{path}'; \
                 the choices are period, samples{}",
                choices(measure::is_number)
            )));
        }
        self.groups = self.options.group_by.iter().map(|key| Group::named(key)).collect();
        for (group, key) in self.groups.iter().zip(&self.options.group_by) {
            if !chosen().any(|(attr, _, fields)| group.is_in(attr, fields)) {
                return Err(Error::unsuitable(format!(
                    "--group-by: no selected event has '{key}'; \
                     the choices are none, comm, pid, tid, cpu (record with --sample-cpu){}",
                    choices(|_| true)
                )));
            }
        }
        self.events = (described.iter())
            .map(|&(attr, name, fields)| Event {
                name: name.clone(),
                measure: Measure::of(attr, name, fields, weight),
                is_measure_chosen: weight.is_some(),
            })
            .collect();
        Ok(())
    }

    fn remembers_ended_threads(&self) -> bool {
        true
    }

    fn wants_lines(&self) -> bool {
        self.options.addresses
    }

    fn wants(&self, record: u32) -> bool {
        self.options.addresses
            && matches!(record, kind::MMAP | kind::MMAP2 | kind::COMM | kind::FORK)
    }

    fn side_band(&self, run: &mut Run, side_band: &SideBandRecord<'_>) {
        run.changes.extend(Change::of(&side_band.decoded));
    }

    fn sample(&self, numbers: &mut Numbers, run: &mut Run, sample: &ResolvedSample<'_>) {
        let Some(weight) =
            self.events[sample.event].measure.as_ref().and_then(|it| it.weigh(sample))
        else {
            return run.unweighed.push(sample.event);
        };
        for label in self.groups.iter().filter_map(|group| group.label(sample)) {
            run.places.push(self.label_number(numbers, &label));
        }
        let leaf = run.places.len();
        let make = |frame: &Frame<'_>| self.frame_number(frame, sample.resolver);
        sample.frames(&mut numbers.of_frames, make, |&place| run.places.push(place));
        if run.places.len() == leaf {
            run.places.push(self.number(Place::default()));
        }
        run.places[leaf..].reverse();

        let origin = sample.origin;
        let thread = self.label_number(numbers, &sample.shown_thread_name());
        run.samples.push(Taken {
            key: Key { event: sample.event, pid: origin.pid, tid: origin.tid, thread, stack: 0 },
            places_end: run.places.len(),
            weight,
            has_chain: sample.has_chain(),
            time: origin.time,
            fields: self.options.timeline.then(|| fields_as_text(sample)),
        });
    }
}

/// `bytes=5000 comm="dd"`.
fn fields_as_text(sample: &ResolvedSample<'_>) -> Box<str> {
    let mut text = Vec::new();
    for (name, value) in fields::all(sample).filter(|(name, _)| !fields::describes_probe(name)) {
        if text.len() > crate::MAX_FIELDS_SIZE {
            text.extend_from_slice(b" ...");
            break;
        }
        text.extend_from_slice(format!(" {}=", escaped(name)).as_bytes());
        match value {
            Some(value) => value.write(&mut text),
            None => text.extend_from_slice(fields::FAULT_TEXT.as_bytes()),
        }
    }
    String::from_utf8_lossy(&text).trim_start().into()
}
