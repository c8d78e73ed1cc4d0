//! Gathers weighted stacks, each stored once.

mod group;
mod measure;
mod profile;

use std::sync::{Mutex, MutexGuard, PoisonError};

use probeline_analysis::walk::{Consumer, Error, FrameCache, Hit};
use probeline_analysis::{EventList, Frame, escaped, file_name};
use probeline_format::Metadata;
use probeline_format::kind::misc;
use probeline_payload::Type;
use rustc_hash::FxHashMap;

use self::group::Group;
pub(crate) use self::measure::{Measure, Unit};
pub(crate) use self::profile::{Event, Key, Moment, Sampled, Total};
pub use self::profile::{Profile, Tally};
use crate::IndexSet;

/// What to gather.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A field, `period`, `samples` or `weight`. By default each event has what suits it.
    pub weight: Option<String>,
    /// `comm`, `pid`, `tid`, `cpu` or fields, whose values become the outermost frames.
    pub group_by: Vec<String>,
    /// Whether each address of a function is a place of its own, with its source line.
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
}

struct Taken {
    /// All but its stack.
    key: Key,
    places_end: usize,
    weight: u64,
    has_chain: bool,
    /// Its time, and its fields as text.
    moment: Option<(u64, Box<str>)>,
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

    fn frame_number(&self, frame: &Frame<'_>) -> u32 {
        self.number(Place {
            name: frame.location.symbol.map(|(name, _)| escaped(name)),
            object: frame.location.object.map(String::from),
            address: if self.options.addresses { frame.address } else { 0 },
            line: frame.line.map(|source| (escaped(source.path), source.line)),
            kind: if frame.cpumode == misc::USER { Kind::User } else { Kind::Kernel },
            inlined: frame.inlined,
        })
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
    type Piece = Run;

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

    fn sample(&self, numbers: &mut Numbers, run: &mut Run, hit: &Hit<'_>) {
        let Some(weight) = self.events[hit.event].measure.as_ref().and_then(|it| it.weigh(hit))
        else {
            return run.unweighed.push(hit.event);
        };
        for label in self.groups.iter().filter_map(|group| group.label(hit)) {
            run.places.push(self.label_number(numbers, &label));
        }
        let leaf = run.places.len();
        let make = |frame: &Frame<'_>| self.frame_number(frame);
        hit.frames(&mut numbers.of_frames, make, |&place| run.places.push(place));
        if run.places.len() == leaf {
            run.places.push(self.number(Place::default()));
        }
        run.places[leaf..].reverse();

        let origin = hit.sample.origin;
        let thread = self.label_number(numbers, &hit.shown_thread_name());
        run.samples.push(Taken {
            key: Key { event: hit.event, pid: origin.pid, tid: origin.tid, thread, stack: 0 },
            places_end: run.places.len(),
            weight,
            has_chain: hit.has_chain(),
            moment: self.options.timeline.then(|| (origin.time, fields_as_text(hit))),
        });
    }
}

/// `bytes=5000 comm="dd"`.
fn fields_as_text(hit: &Hit<'_>) -> Box<str> {
    let mut text = Vec::new();
    for (name, value) in hit.fields() {
        if text.len() > crate::MAX_FIELDS_SIZE {
            text.extend_from_slice(b" ...");
            break;
        }
        text.extend_from_slice(format!(" {}=", escaped(name)).as_bytes());
        value.write(&mut text);
    }
    String::from_utf8_lossy(&text).trim_start().into()
}
