//! The Firefox Profiler's processed format, which its readers upgrade from any earlier version.
//!
//! A thread has one track for each event, so no call tree adds up two of them. A sample that has
//! fields is a marker as well.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::iter;

use probeline_analysis::profile::{self, Profile, SampledEvent, StackFrame, TimedSample, Unit};
use probeline_analysis::{EventFields, escaped, file_name};
use probeline_perf_data::Metadata;
use probeline_perf_data::kind::misc;
use serde_json::{Value, json};

use crate::json::{open_object, write_array};
use crate::text::write_field;
use crate::thread::{self, Thread};
use crate::{IndexMap, IndexSet, MAX_FIELDS_SIZE, command_line, rank};

const VERSION: u32 = 55;
const NANOSECONDS_PER_MS: f64 = 1e6;
const MARKER_TYPE: &str = "Fields";
const LIBRARY_RESOURCE: u8 = 1;
/// The categories' names and colours. The grey one is the default.
const CATEGORIES: [(&str, &str); 3] = [("Other", "grey"), ("User", "yellow"), ("Kernel", "orange")];

/// The options of the profile that [`write`] requires.
pub fn profile_options(weight: Option<String>) -> profile::Options {
    profile::Options { timeline: true, ..thread::profile_options(weight) }
}

/// Writes a profile. `warnings` go in its information panel.
pub fn write(
    profile: &Profile,
    metadata: &Metadata,
    warnings: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let events = profile.sampled_events();
    let event_of = |index| &events[events.partition_point(|event| event.index < index)];
    let mut tracks = BTreeMap::<_, Vec<&TimedSample>>::new();
    let mut origin = u64::MAX;
    for sample in &profile.timeline {
        let (Thread { pid, tid, .. }, event) =
            (Thread::of(&sample.stack, profile), sample.stack.event());
        // A process's main thread comes first.
        tracks.entry((pid, tid != pid, tid, event)).or_default().push(sample);
        origin = origin.min(start_of(sample, event_of(event)));
    }

    write!(out, "{{\"meta\":{},\"threads\":[", meta(metadata, &events, origin, warnings))?;
    let (_, ranks) = rank(&profile.frames);
    let mut libraries = IndexSet::default();
    // The previous track's thread, with the name of its process.
    let mut previous: Option<Thread<'_>> = None;
    for ((pid, _, tid, event), mut samples) in tracks {
        samples.sort_by_key(|sample| sample.time);
        let event = event_of(event);
        let comm = Thread::of(&samples[samples.len() - 1].stack, profile).name;
        let same_process = previous.as_ref().filter(|before| before.pid == pid);
        let is_repeat = same_process.is_some_and(|before| before.tid == tid);
        let process = same_process.map_or(comm, |before| before.name);

        let mut track = Track::new(profile, event, origin);
        let stacks = track.add_stacks(&samples, &ranks);
        let mut tables = track.code(&mut libraries);
        tables["name"] =
            if events.len() > 1 { format!("{comm} ({})", event.name) } else { comm.into() }.into();
        tables["processName"] = process.into();
        tables["pid"] = pid.to_string().into();
        tables["tid"] =
            if is_repeat { format!("{tid}.{}", event.index) } else { tid.to_string() }.into();
        tables["isMainThread"] = (pid == tid && !is_repeat).into();
        write!(out, "{}{}", if previous.is_some() { "," } else { "" }, open_object(&tables))?;
        track.write_samples(&samples, &stacks, out)?;
        track.write_markers(&samples, &stacks, out)?;
        track.finish(out)?;
        previous = Some(Thread { pid, tid, name: process });
    }
    let libraries = libraries.into_iter().map(|path| {
        let name = file_name(path);
        let build_id = profile.mappings.build_id(path, metadata);
        json!({
            "name": name, "path": path, "debugName": name, "debugPath": path,
            "breakpadId": "", "codeId": build_id, "arch": null,
        })
    });
    writeln!(out, "],\"libs\":{},\"pages\":[],\"counters\":[]}}", Value::from_iter(libraries))
}

fn start_of(sample: &TimedSample, event: &SampledEvent<'_>) -> u64 {
    sample.time.saturating_sub(if event.weight.is_duration() { sample.weight } else { 0 })
}

/// The viewer calls any count "samples". So periods are scaled to add up to the number of samples,
/// unless they were asked for.
fn is_counted_in_samples(event: &SampledEvent<'_>) -> bool {
    event.weight.is_period() && event.weight.unit == Unit::Count && !event.weight.is_chosen
}

fn meta(
    metadata: &Metadata,
    events: &[SampledEvent<'_>],
    origin: u64,
    warnings: &[String],
) -> Value {
    let wall_time = metadata.header.clock.map_or(0, |clock| clock.wall_time_of(origin));
    let is_clock =
        |it: &&SampledEvent<'_>| it.weight.unit == Unit::Nanoseconds && !it.weight.is_duration();
    let interval =
        events.iter().find(is_clock).map(|it| it.total.weight / u128::from(it.total.samples));
    let entry =
        |label: &str, value: &str| json!({ "label": label, "format": "string", "value": value });
    let weights = events.iter().map(|it| {
        let scale = if is_counted_in_samples(it) { ", as a multiple of the mean" } else { "" };
        entry(&it.name, &format!("weighted by {}{scale}", it.weight.name()))
    });
    let entries = weights.chain(warnings.iter().map(|warning| entry("Warning", warning)));
    let release = escaped(metadata.os_release.as_deref().unwrap_or_default());
    json!({
        "version": 24,
        "preprocessedProfileVersion": VERSION,
        "product": "probeline",
        "arguments": command_line(metadata),
        "oscpu": format!("Linux {release}").trim_end(),
        "startTime": wall_time as f64 / NANOSECONDS_PER_MS,
        "interval": interval.filter(|&it| it > 0).map_or(1.0, |it| it as f64 / NANOSECONDS_PER_MS),
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "symbolicationNotSupported": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "categories": CATEGORIES.map(|(name, color)| {
            json!({ "name": name, "color": color, "subcategories": ["Other"] })
        }),
        "markerSchema": [{
            "name": MARKER_TYPE,
            "display": ["marker-chart", "marker-table"],
            "chartLabel": "{marker.data.fields}",
            "tableLabel": "{marker.data.fields}",
            "fields": [{ "key": "fields", "label": "Fields", "format": "string", "searchable": true }],
        }],
        "extra": [{ "label": "Recording", "entries": Value::from_iter(entries) }],
    })
}

/// A frame in a track. `frame` and `host` are indices of the profile's frames.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TrackFrame {
    frame: u32,
    /// The function that it is inlined into, through any others, or else itself.
    host: u32,
    inline_depth: usize,
}

/// A row of a track's stack table.
struct StackNode {
    /// The row of the caller, or [`NO_CALLER`].
    caller: u32,
    frame: u32,
}

const NO_CALLER: u32 = u32::MAX;

/// The samples of one event in one thread, and the tables that they refer to.
struct Track<'a> {
    profile: &'a Profile,
    event: &'a SampledEvent<'a>,
    origin: u64,
    frames: IndexSet<TrackFrame>,
    stack_table: Vec<StackNode>,
    strings: IndexSet<String>,
}

impl<'a> Track<'a> {
    fn new(profile: &'a Profile, event: &'a SampledEvent<'a>, origin: u64) -> Self {
        let (frames, stack_table, strings) = Default::default();
        Self { profile, event, origin, frames, stack_table, strings }
    }

    fn milliseconds(&self, time: u64) -> f64 {
        (time - self.origin) as f64 / NANOSECONDS_PER_MS
    }

    fn string(&mut self, text: impl Into<String>) -> usize {
        self.strings.insert_full(text.into()).0
    }

    /// Fills the stack table, and returns the row of each sample. `ranks` orders the profile's frames.
    ///
    /// In sorted order, a stack shares callers only with the one before it, so the table needs no index.
    fn add_stacks(&mut self, samples: &[&TimedSample], ranks: &[u32]) -> Vec<u32> {
        let mut rows: IndexMap<&[u32], u32> = IndexMap::default();
        for sample in samples {
            rows.insert(sample.stack.frames(), 0);
        }
        rows.sort_unstable_by(|a, _, b, _| {
            let rank = |&frame: &u32| ranks[frame as usize];
            a.iter().rev().map(rank).cmp(b.iter().rev().map(rank))
        });
        // The frames of the previous stack with their rows, root first.
        let mut path: Vec<(TrackFrame, u32)> = Vec::new();
        for (frames, row) in &mut rows {
            let both = path.iter().zip(frames.iter().rev());
            path.truncate(both.take_while(|((before, _), now)| before.frame == **now).count());
            for &frame in frames.iter().rev().skip(path.len()) {
                let new = match path.last() {
                    Some((caller, _)) if self.profile.frame(frame).inlined => {
                        TrackFrame { frame, inline_depth: caller.inline_depth + 1, ..*caller }
                    }
                    _ => TrackFrame { frame, host: frame, inline_depth: 0 },
                };
                let caller = path.last().map_or(NO_CALLER, |&(_, row)| row);
                path.push((new, self.stack_table.len() as u32));
                self.stack_table
                    .push(StackNode { caller, frame: self.frames.insert_full(new).0 as u32 });
            }
            *row = path[path.len() - 1].1;
        }
        samples.iter().map(|sample| rows[sample.stack.frames()]).collect()
    }

    fn write_samples(
        &self,
        samples: &[&TimedSample],
        stacks: &[u32],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (unit, total) = (self.event.weight.unit, self.event.total);
        let weight_type = match unit {
            Unit::Bytes => "bytes",
            Unit::Count => "samples",
            Unit::Nanoseconds | Unit::Microseconds | Unit::Milliseconds => "tracing-ms",
        };
        let weight = |&&TimedSample { weight, .. }: &&TimedSample| match unit.nanoseconds() {
            Some(one) => Value::from(weight as f64 * f64::from(one) / NANOSECONDS_PER_MS),
            None if !is_counted_in_samples(self.event) => weight.into(),
            None if total.weight == 0 => 1.0.into(),
            None => (weight as f64 * total.samples as f64 / total.weight as f64).into(),
        };
        write!(out, r#","samples":{{"length":{},"weightType":"{weight_type}""#, samples.len())?;
        write_array(out, "stack", stacks.iter().copied())?;
        write_array(out, "time", samples.iter().map(|sample| self.milliseconds(sample.time)))?;
        write_array(out, "weight", samples.iter().map(weight))?;
        out.write_all(b"}")
    }

    fn write_markers(
        &mut self,
        samples: &[&TimedSample],
        stacks: &[u32],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (event, name) = (self.event, self.string(&self.event.name));
        let fields = &*self.profile.events[event.index].fields;
        let mut marked: Vec<_> = samples.iter().zip(stacks).collect();
        marked.retain(|(sample, _)| shown_fields(sample, fields).next().is_some());
        let is_interval = event.weight.is_duration();
        let starts = marked.iter().map(|(sample, _)| self.milliseconds(start_of(sample, event)));
        let ends = marked.iter().map(|(it, _)| is_interval.then(|| self.milliseconds(it.time)));
        let data = marked.iter().map(|(sample, stack)| {
            let text = fields_as_text(sample, fields);
            json!({ "type": MARKER_TYPE, "fields": text, "cause": { "stack": stack } })
        });
        write!(out, r#","markers":{{"length":{}"#, marked.len())?;
        write_array(out, "name", iter::repeat_n(name, marked.len()))?;
        write_array(out, "category", iter::repeat_n(0, marked.len()))?;
        write_array(out, "phase", iter::repeat_n(u8::from(is_interval), marked.len()))?;
        write_array(out, "startTime", starts)?;
        write_array(out, "endTime", ends)?;
        write_array(out, "data", data)?;
        out.write_all(b"}")
    }

    /// Writes the stack table and the strings, and closes the track's object.
    fn finish(self, out: &mut dyn Write) -> io::Result<()> {
        let caller = |node: &StackNode| match node.caller {
            NO_CALLER => Value::Null,
            row => row.into(),
        };
        write!(out, r#","stackTable":{{"length":{}"#, self.stack_table.len())?;
        write_array(out, "prefix", self.stack_table.iter().map(caller))?;
        write_array(out, "frame", self.stack_table.iter().map(|node| node.frame))?;
        out.write_all(b"}")?;
        write_array(out, "stringArray", self.strings)?;
        out.write_all(b"}")
    }

    /// The frames, their functions and those functions' files, with all that no track varies.
    fn code(&mut self, libraries: &mut IndexSet<&'a str>) -> Value {
        let (profile, frames) = (self.profile, std::mem::take(&mut self.frames));
        // By name and resource, each has its file and first line.
        let mut functions = IndexMap::<(usize, i64), (Option<usize>, Option<u32>)>::default();
        let (mut resources, mut symbols) = (IndexSet::default(), IndexSet::default());
        let (mut frame_functions, mut frame_symbols) = (Vec::new(), Vec::new());
        for frame in &frames {
            let (code, host) = (profile.frame(frame.frame), profile.frame(frame.host));
            let resource = code.object.as_deref().map(|it| resources.insert_full(it).0 as i64);
            let function = functions.entry((self.string(code.label()), resource.unwrap_or(-1)));
            frame_functions.push(function.index());
            let (file, start_line) = function.or_default();
            if let Some((path, _)) = &code.line {
                file.get_or_insert_with(|| self.string(path));
            }
            if code.start_line > 0 {
                start_line.get_or_insert(code.start_line);
            }
            frame_symbols.push(NativeSymbol::of(host).map(|it| symbols.insert_full(it).0));
        }
        let code = |frame: &TrackFrame| profile.frame(frame.frame);
        let frame_table = json!({
            "length": frames.len(),
            "func": frame_functions,
            "category": column(&frames, |it| 1 + u8::from(code(it).cpumode != misc::USER)),
            "subcategory": column(&frames, |_| 0),
            "inlineDepth": column(&frames, |frame| frame.inline_depth),
            "address": column(&frames, |it| address_in_library(code(it)).map_or(-1, i64::from)),
            "innerWindowID": column(&frames, |_| 0),
            "nativeSymbol": frame_symbols,
            "line": column(&frames, |it| code(it).line.as_ref().map(|(_, line)| *line).filter(|&line| line > 0)),
            "column": column(&frames, |_| ()),
        });
        json!({
            "frameTable": frame_table,
            "funcTable": {
                "length": functions.len(),
                "name": column(functions.keys(), |(name, _)| *name),
                "resource": column(functions.keys(), |(_, resource)| *resource),
                "isJS": column(&functions, |_| false),
                "relevantForJS": column(&functions, |_| false),
                "fileName": column(functions.values(), |(file, _)| *file),
                "lineNumber": column(functions.values(), |(_, line)| *line),
                "columnNumber": column(&functions, |_| ()),
            },
            "resourceTable": {
                "length": resources.len(),
                "lib": column(&resources, |path| libraries.insert_full(path).0),
                "name": column(&resources, |path| self.string(file_name(path))),
                "host": column(&resources, |_| ()),
                "type": column(&resources, |_| LIBRARY_RESOURCE),
            },
            "nativeSymbols": {
                "length": symbols.len(),
                "address": column(&symbols, |symbol| symbol.address),
                "functionSize": column(&symbols, |_| ()),
                "libIndex": column(&symbols, |symbol| libraries.insert_full(symbol.library).0),
                "name": column(&symbols, |symbol| self.string(symbol.name)),
            },
            "processType": "default",
            "processStartupTime": 0,
            "processShutdownTime": null,
            "registerTime": 0,
            "unregisterTime": null,
            "pausedRanges": [],
        })
    }
}

fn shown_fields<'a>(
    sample: &'a TimedSample,
    fields: &'a EventFields,
) -> impl Iterator<Item = (&'a str, Option<probeline_ctypes::payload::Value<'a>>)> {
    let all = fields.checked_values(sample.raw.as_deref().unwrap_or_default());
    all.filter(|(name, _)| !EventFields::describes_probe(name))
}

/// A sample's fields in the form `bytes=5000 comm="dd"`.
fn fields_as_text(sample: &TimedSample, fields: &EventFields) -> String {
    let mut text = Vec::new();
    for (name, value) in shown_fields(sample, fields) {
        if text.len() > MAX_FIELDS_SIZE {
            text.extend_from_slice(b" ...");
            break;
        }
        write_field(&mut text, name, value);
    }
    String::from_utf8_lossy(&text).trim_start().into()
}

/// A function that has code of its own.
#[derive(PartialEq, Eq, Hash)]
struct NativeSymbol<'a> {
    library: &'a str,
    name: &'a str,
    address: u32,
}

impl<'a> NativeSymbol<'a> {
    fn of(code: &'a StackFrame) -> Option<Self> {
        let address = address_in_library(code)?.checked_sub(code.symbol_offset.try_into().ok()?)?;
        Some(Self { library: code.object.as_deref()?, name: code.symbol.as_deref()?, address })
    }
}

/// The viewer keeps these in 31 bits. Generated code has no library to be relative to.
fn address_in_library(code: &StackFrame) -> Option<u32> {
    i32::try_from(code.object_offset?).ok()?.try_into().ok()
}

fn column<Row, Cell: Into<Value>>(
    rows: impl IntoIterator<Item = Row>,
    cell: impl FnMut(Row) -> Cell,
) -> Value {
    rows.into_iter().map(cell).collect()
}
