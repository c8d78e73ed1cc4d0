//! pprof's protocol buffer, before compression. Each event has two sample types of its own.

mod messages;

use std::io::{self, Write};

use probeline_format::Metadata;
use prost::Message;

use self::messages::{Function, Label, Line, Location, Mapping, Sample, ValueType};
use crate::stacks::{Kind, Place, Profile};
use crate::{IndexSet, command_line};

/// Writes a profile that was gathered with addresses. `warnings` become comments.
pub fn write(
    profile: &Profile,
    metadata: &Metadata,
    warnings: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let events = profile.sampled();
    if let Some(event) = events.iter().find(|event| i64::try_from(event.total.weight).is_err()) {
        return Err(io::Error::other(format!(
            "the weights of '{}' add up to more than pprof can hold; use --weight samples",
            event.name
        )));
    }
    let mut tables = Tables::new(profile);
    // Messages that follow one another merge, so samples need not all be held at once.
    for (key, total) in &profile.tally.totals {
        let mut values = vec![0; 2 * events.len()];
        let at = 2 * events.partition_point(|event| event.index < key.event);
        values[at..at + 2].copy_from_slice(&[total.samples as i64, total.weight as i64]);
        let thread = profile.place(key.thread).label();
        let labels = [("comm", thread), ("pid", key.pid.to_string()), ("tid", key.tid.to_string())]
            .map(|(key, text)| Label { key: tables.string(key), text: tables.string(&text) });
        let calls = profile.stack(key).chunk_by(|_, &callee| profile.place(callee).inlined);
        let location_ids = calls.rev().map(|places| id(&mut tables.locations, places)).collect();
        let samples = vec![Sample { location_ids, values, labels: labels.into() }];
        out.write_all(&messages::Profile { samples, ..Default::default() }.encode_to_vec())?;
    }

    let mut rest = messages::Profile::default();
    for event in &events {
        let samples = (&*format!("{}_samples", event.name), "count");
        for (name, unit) in [samples, (&event.name, event.measure.unit.name())] {
            rest.sample_types
                .push(ValueType { name: tables.string(name), unit: tables.string(unit) });
        }
    }
    rest.default_sample_type = rest.sample_types.get(1).map_or(0, |first| first.name);
    let command = Some(command_line(metadata)).filter(|command| !command.is_empty());
    rest.comments = command.iter().chain(warnings).map(|text| tables.string(text)).collect();
    if let Some(times) = &metadata.sample_times {
        rest.duration_nanos = (times.end() - times.start()).try_into().unwrap_or(0);
        let start = metadata.header.clock.map(|clock| clock.wall_time_of(*times.start()));
        rest.time_nanos = start.and_then(|start| start.try_into().ok()).unwrap_or(0);
    }
    tables.finish(&mut rest);
    out.write_all(&rest.encode_to_vec())
}

/// Ids start at 1.
fn id<T: std::hash::Hash + Eq>(table: &mut IndexSet<T>, entry: T) -> u64 {
    table.insert_full(entry).0 as u64 + 1
}

struct Tables<'a> {
    profile: &'a Profile,
    strings: IndexSet<String>,
    /// The places at one address, outermost first.
    locations: IndexSet<&'a [u32]>,
}

impl<'a> Tables<'a> {
    fn new(profile: &'a Profile) -> Self {
        let strings = IndexSet::from_iter([String::new()]);
        Self { profile, strings, locations: IndexSet::default() }
    }

    fn string(&mut self, text: &str) -> i64 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.into()).0) as i64
    }

    fn finish(mut self, message: &mut messages::Profile) {
        let (profile, locations) = (self.profile, std::mem::take(&mut self.locations));
        let (mut objects, mut functions) = (IndexSet::default(), IndexSet::default());
        // pprof takes the first mapping for the program.
        let hosts = locations.iter().map(|places| profile.place(places[0]));
        objects.extend(hosts.filter_map(program).take(1));
        for (places, location_id) in locations.into_iter().zip(1..) {
            let host = profile.place(places[0]);
            let lines = places.iter().rev().map(|&place| {
                let place = profile.place(place);
                let (file, line) =
                    place.line.as_ref().map_or(("", 0), |(file, line)| (file, *line));
                let function = (self.string(&place.label()), self.string(file));
                Line { function_id: id(&mut functions, function), line: line.into() }
            });
            message.locations.push(Location {
                id: location_id,
                lines: lines.collect(),
                mapping_id: id(&mut objects, host.object.as_deref().unwrap_or("[unknown]")),
                address: host.address,
            });
        }
        // These flags stop pprof from seeking names in whatever files now have the paths.
        message.mappings.extend(objects.into_iter().zip(1..).map(|(path, id)| Mapping {
            id,
            memory_limit: u64::MAX,
            filename: self.string(path),
            has_functions: true,
            has_inline_frames: true,
        }));
        let functions = functions.into_iter().zip(1..);
        message.functions.extend(functions.map(|((name, filename), id)| Function {
            id,
            name,
            filename,
        }));
        message.strings = self.strings.into_iter().collect();
    }
}

fn program(place: &Place) -> Option<&str> {
    let path = place.object.as_deref().filter(|_| place.kind == Kind::User)?;
    (path.starts_with('/') && !path.contains(".so")).then_some(path)
}
