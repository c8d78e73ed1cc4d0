//! pprof's protocol buffer, before compression. Each event has two sample types of its own.

mod messages;

use std::io::{self, Write};

use probeline_analysis::profile::{Profile, StackFrame};
use probeline_perf_data::Metadata;
use prost::Message;

use self::messages::{Function, Label, Line, Location, Mapping, Sample, ValueType};
use crate::thread::Thread;
pub use crate::thread::profile_options;
use crate::{IndexMap, IndexSet, command_line};

/// Writes a profile. `warnings` become comments.
pub fn write(
    profile: &Profile,
    metadata: &Metadata,
    warnings: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let events = profile.sampled_events();
    if let Some(event) = events.iter().find(|event| i64::try_from(event.total.weight).is_err()) {
        return Err(io::Error::other(format!(
            "the weights of '{}' add up to more than pprof can hold; use --weight samples",
            event.name
        )));
    }
    let mut tables = Tables::new(profile);
    // Messages that follow one another merge, so samples need not all be held at once.
    for (stack, total) in &profile.stacks {
        let mut values = vec![0; 2 * events.len()];
        let at = 2 * events.partition_point(|event| event.index < stack.event());
        values[at..at + 2].copy_from_slice(&[total.samples as i64, total.weight as i64]);
        let labels = tables.labels(&Thread::of(stack, profile));
        let calls = stack.frames().chunk_by(|&callee, _| profile.frame(callee).inlined);
        let location_ids = calls.map(|frames| id(&mut tables.locations, frames)).collect();
        let samples = vec![Sample { location_ids, values, labels }];
        out.write_all(&messages::Profile { samples, ..Default::default() }.encode_to_vec())?;
    }

    let mut rest = messages::Profile::default();
    for event in &events {
        let samples = (&*format!("{}_samples", event.name), "count");
        for (name, unit) in [samples, (&event.name, event.weight.unit.name())] {
            rest.sample_types
                .push(ValueType { name: tables.string(name), unit: tables.string(unit) });
        }
    }
    rest.default_sample_type = rest.sample_types.get(1).map_or(0, |first| first.name);
    if let Some(first) = events.first() {
        // This is what one sample weighs on average, since sampling by frequency varies it.
        let (name, unit) = (tables.string(&first.name), tables.string(first.weight.unit.name()));
        rest.period_type = Some(ValueType { name, unit });
        rest.period = (first.total.weight / u128::from(first.total.samples)) as i64;
    }
    let command = command_line(metadata);
    if !command.is_empty() {
        rest.comments.push(tables.string(&command));
    }
    rest.comments.extend(warnings.iter().map(|text| tables.string(text)));
    if let Some(times) = &profile.times {
        rest.duration_nanos = (times.end() - times.start()).try_into().unwrap_or(0);
        let start = metadata.header.clock.map(|clock| clock.wall_time_of(*times.start()));
        rest.time_nanos = start.and_then(|start| start.try_into().ok()).unwrap_or(0);
    }
    tables.finish(metadata, &mut rest);
    out.write_all(&rest.encode_to_vec())
}

/// Ids start at 1.
fn id<T: std::hash::Hash + Eq>(table: &mut IndexSet<T>, entry: T) -> u64 {
    table.insert_full(entry).0 as u64 + 1
}

struct Tables<'a> {
    profile: &'a Profile,
    strings: IndexSet<String>,
    /// The frames at one address, innermost first.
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

    fn labels(&mut self, thread: &Thread<'_>) -> Vec<Label> {
        let name = self.string(thread.name);
        let mut labels = vec![Label { key: self.string("comm"), text: name, ..Label::default() }];
        for (name, id) in [("pid", thread.pid), ("tid", thread.tid)] {
            if id != -1 {
                let key = self.string(name);
                // pprof drops a zero that has no unit, and takes a missing unit to be the key.
                let unit = if id == 0 { key } else { 0 };
                labels.push(Label { key, number: id.into(), unit, ..Label::default() });
            }
        }
        labels
    }

    fn finish(mut self, metadata: &Metadata, message: &mut messages::Profile) {
        let (profile, locations) = (self.profile, std::mem::take(&mut self.locations));
        // Each has whether any of its locations has a line. pprof takes the first for the program.
        let mut regions = IndexMap::<Region<'_>, bool>::default();
        if let Some(program) = main_program(profile) {
            let mut all =
                locations.iter().map(|it| Region::of(profile.frame(it[it.len() - 1]), profile));
            regions
                .insert(all.find(|it| it.path == program).unwrap_or(Region::whole(program)), false);
        }
        // By name and file, each has its first line.
        let mut functions = IndexMap::<(i64, i64), u32>::default();
        for (frames, location_id) in locations.into_iter().zip(1..) {
            let lines = frames.iter().map(|&frame| {
                let frame = profile.frame(frame);
                let (file, line) =
                    frame.line.as_ref().map_or(("", 0), |(file, line)| (file, *line));
                let function = functions.entry((self.string(&frame.label()), self.string(file)));
                let function_id = function.index() as u64 + 1;
                let start_line = function.or_default();
                *start_line = frame.start_line.max(*start_line);
                Line { function_id, line: line.into() }
            });
            let host = profile.frame(frames[frames.len() - 1]);
            let region = regions.entry(Region::of(host, profile));
            message.locations.push(Location {
                id: location_id,
                lines: lines.collect(),
                mapping_id: region.index() as u64 + 1,
                address: host.address,
            });
            *region.or_default() |= host.line.is_some();
        }
        for ((region, has_lines), id) in regions.into_iter().zip(1..) {
            let build_id = profile.mappings.build_id(region.path, metadata);
            message.mappings.push(Mapping {
                id,
                memory_start: region.start,
                memory_limit: region.limit,
                file_offset: region.file_offset,
                filename: self.string(region.path),
                build_id: self.string(&build_id.unwrap_or_default()),
                // This stops pprof from seeking names in whatever file now has the path.
                has_functions: true,
                has_filenames: has_lines,
                has_line_numbers: has_lines,
                has_inline_frames: true,
            });
        }
        for (((name, filename), start_line), id) in functions.into_iter().zip(1..) {
            message.functions.push(Function { id, name, filename, start_line: start_line.into() });
        }
        message.strings = self.strings.into_iter().collect();
    }
}

/// Where a part of a file was in memory.
#[derive(PartialEq, Eq, Hash)]
struct Region<'a> {
    path: &'a str,
    start: u64,
    limit: u64,
    file_offset: u64,
}

impl<'a> Region<'a> {
    /// For code that no file backs, such as the kernel's.
    fn whole(path: &'a str) -> Self {
        Self { path, start: 0, limit: u64::MAX, file_offset: 0 }
    }

    fn of(frame: &'a StackFrame, profile: &Profile) -> Self {
        let path = frame.object.as_deref().unwrap_or("[unknown]");
        let mapped = frame.object_offset.and_then(|offset| {
            let segment = profile.mappings.segment(path, offset)?;
            let start = frame.address.checked_sub(offset - segment.offset)?;
            let limit = start.checked_add(segment.length)?;
            Some(Self { path, start, limit, file_offset: segment.offset })
        });
        mapped.unwrap_or(Self::whole(path))
    }
}

/// The program whose processes have the most samples.
fn main_program(profile: &Profile) -> Option<&str> {
    let mut samples = IndexMap::<&str, u64>::default();
    for (stack, total) in &profile.stacks {
        if let Some(program) = profile.mappings.program_of(Thread::of(stack, profile).pid) {
            *samples.entry(program).or_default() += total.samples;
        }
    }
    samples.into_iter().max_by_key(|&(_, count)| count).map(|(program, _)| program)
}
