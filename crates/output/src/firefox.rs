//! The Firefox Profiler's processed format, which its readers upgrade from any earlier version.
//!
//! A thread has one track for each event, so no call tree adds up two of them. A sample that has
//! fields is a marker as well.

use std::collections::BTreeMap;
use std::io::{self, Write};

use probeline_analysis::{escaped, file_name};
use probeline_format::Metadata;
use serde_json::{Value, json};

use crate::stacks::{Kind, Moment, Place, Profile, Sampled, Total, Unit};
use crate::{IndexMap, IndexSet, command_line};

const VERSION: u32 = 55;
const NANOSECONDS_PER_MS: f64 = 1e6;
const MARKER_TYPE: &str = "Fields";
const LIBRARY_RESOURCE: u8 = 1;
/// The categories' names and colours. The grey one is the default.
const CATEGORIES: [(&str, &str); 3] = [("Other", "grey"), ("User", "yellow"), ("Kernel", "orange")];

/// Writes a profile that was gathered with a timeline and addresses. `warnings` go in its information panel.
pub fn write(
    profile: &Profile,
    metadata: &Metadata,
    warnings: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let events = profile.sampled();
    let event_of = |index| &events[events.partition_point(|event| event.index < index)];
    let mut tracks = BTreeMap::<_, Vec<&Moment>>::new();
    let mut origin = u64::MAX;
    for moment @ Moment { key, .. } in &profile.tally.timeline {
        tracks.entry((key.pid, key.tid != key.pid, key.tid, key.event)).or_default().push(moment);
        origin = origin.min(start_of(moment, event_of(key.event)));
    }

    write!(out, "{{\"meta\":{},\"threads\":[", meta(metadata, &events, origin, warnings))?;
    let mut libraries = IndexSet::default();
    let mut previous: Option<(i32, i32, String)> = None;
    for ((pid, _, tid, event), mut moments) in tracks {
        moments.sort_by_key(|moment| moment.time);
        let event = event_of(event);
        let comm = profile.place(moments[moments.len() - 1].key.thread).label();
        let same_process = previous.as_ref().filter(|(before, ..)| *before == pid);
        let is_repeat = same_process.is_some_and(|(_, before, _)| *before == tid);
        let process = same_process.map_or(&comm, |(.., name)| name).clone();

        let mut track = Track::new(profile, event, origin).tables(&moments, &mut libraries);
        track["name"] =
            if events.len() > 1 { format!("{comm} ({})", event.name) } else { comm }.into();
        track["processName"] = process.clone().into();
        track["pid"] = pid.to_string().into();
        track["tid"] =
            if is_repeat { format!("{tid}.{}", event.index) } else { tid.to_string() }.into();
        track["isMainThread"] = (pid == tid && !is_repeat).into();
        write!(out, "{}{track}", if previous.is_some() { "," } else { "" })?;
        previous = Some((pid, tid, process));
    }
    let libraries = libraries.into_iter().map(|path| {
        let name = file_name(path);
        let build_id = profile.tally.mappings.build_id(path, metadata);
        json!({
            "name": name, "path": path, "debugName": name, "debugPath": path,
            "breakpadId": "", "codeId": build_id, "arch": null,
        })
    });
    writeln!(out, "],\"libs\":{},\"pages\":[],\"counters\":[]}}", Value::from_iter(libraries))
}

fn start_of(moment: &Moment, event: &Sampled<'_>) -> u64 {
    moment.time.saturating_sub(if event.measure.is_duration() { moment.weight } else { 0 })
}

/// The viewer calls any count "samples". So periods are scaled to add up to the number of samples,
/// unless they were asked for.
fn is_counted_in_samples(event: &Sampled<'_>) -> bool {
    event.measure.is_period() && event.measure.unit == Unit::Count && !event.is_measure_chosen
}

fn meta(metadata: &Metadata, events: &[Sampled<'_>], origin: u64, warnings: &[String]) -> Value {
    let wall_time = metadata.header.clock.map_or(0, |clock| clock.wall_time_of(origin));
    let is_clock =
        |it: &&Sampled<'_>| it.measure.unit == Unit::Nanoseconds && !it.measure.is_duration();
    let interval =
        events.iter().find(is_clock).map(|it| it.total.weight / u128::from(it.total.samples));
    let entry =
        |label: &str, value: &str| json!({ "label": label, "format": "string", "value": value });
    let weights = events.iter().map(|it| {
        let scale = if is_counted_in_samples(it) { ", as a multiple of the mean" } else { "" };
        entry(&it.name, &format!("weighted by {}{scale}", it.measure.name()))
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

/// `place` and `host` are numbers of places.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    place: u32,
    /// The function that it is inlined into, through any others, or else itself.
    host: u32,
    inline_depth: usize,
}

/// The samples of one event in one thread, and the tables that they refer to.
struct Track<'a> {
    profile: &'a Profile,
    event: &'a Sampled<'a>,
    origin: u64,
    frames: IndexSet<Frame>,
    /// A caller's stack, and a frame.
    stacks: IndexSet<(Option<usize>, usize)>,
    strings: IndexSet<String>,
}

impl<'a> Track<'a> {
    fn new(profile: &'a Profile, event: &'a Sampled<'a>, origin: u64) -> Self {
        let (frames, stacks, strings) = Default::default();
        Self { profile, event, origin, frames, stacks, strings }
    }

    fn milliseconds(&self, time: u64) -> f64 {
        (time - self.origin) as f64 / NANOSECONDS_PER_MS
    }

    fn string(&mut self, text: impl Into<String>) -> usize {
        self.strings.insert_full(text.into()).0
    }

    fn stack(&mut self, moment: &Moment) -> Option<usize> {
        let (mut stack, mut caller) = (None, None);
        for &place in self.profile.stack(&moment.key) {
            let frame = match caller {
                Some(Frame { host, inline_depth, .. }) if self.profile.place(place).inlined => {
                    Frame { place, host, inline_depth: inline_depth + 1 }
                }
                _ => Frame { place, host: place, inline_depth: 0 },
            };
            caller = Some(frame);
            stack = Some(self.stacks.insert_full((stack, self.frames.insert_full(frame).0)).0);
        }
        stack
    }

    fn tables(mut self, moments: &[&Moment], libraries: &mut IndexSet<&'a str>) -> Value {
        let stacks: Vec<_> = moments.iter().map(|moment| self.stack(moment)).collect();
        let mut track = self.code(libraries);
        track["samples"] = self.samples(moments, &stacks);
        track["markers"] = self.markers(moments, &stacks);
        track["stackTable"] = json!({
            "length": self.stacks.len(),
            "prefix": column(&self.stacks, |stack| stack.0),
            "frame": column(&self.stacks, |stack| stack.1),
        });
        track["stringArray"] = self.strings.into_iter().collect();
        track
    }

    fn samples(&self, moments: &[&Moment], stacks: &[Option<usize>]) -> Value {
        let unit = self.event.measure.unit;
        let (weight_type, weights) = match unit.nanoseconds().map(f64::from) {
            Some(one) => {
                ("tracing-ms", column(moments, |it| it.weight as f64 * one / NANOSECONDS_PER_MS))
            }
            None if unit == Unit::Bytes => ("bytes", column(moments, |it| it.weight)),
            None if is_counted_in_samples(self.event) => {
                let Total { samples, weight } = self.event.total;
                let share = |it: &&Moment| match weight {
                    0 => 1.0,
                    _ => it.weight as f64 * samples as f64 / weight as f64,
                };
                ("samples", column(moments, share))
            }
            None => ("samples", column(moments, |it| it.weight)),
        };
        json!({
            "length": moments.len(),
            "stack": stacks,
            "time": column(moments, |moment| self.milliseconds(moment.time)),
            "weight": weights,
            "weightType": weight_type,
        })
    }

    fn markers(&mut self, moments: &[&Moment], stacks: &[Option<usize>]) -> Value {
        let marked = moments.iter().zip(stacks).filter(|(moment, _)| !moment.fields.is_empty());
        let marked: Vec<_> = marked.collect();
        let (event, name) = (self.event, self.string(&self.event.name));
        let is_interval = event.measure.is_duration();
        json!({
            "length": marked.len(),
            "name": column(&marked, |_| name),
            "category": column(&marked, |_| 0),
            "phase": column(&marked, |_| u8::from(is_interval)),
            "startTime": column(&marked, |(it, _)| self.milliseconds(start_of(it, event))),
            "endTime": column(&marked, |(it, _)| is_interval.then(|| self.milliseconds(it.time))),
            "data": column(&marked, |(moment, stack)| {
                json!({ "type": MARKER_TYPE, "fields": moment.fields, "cause": { "stack": stack } })
            }),
        })
    }

    /// The frames, their functions and those functions' files, with all that no track varies.
    fn code(&mut self, libraries: &mut IndexSet<&'a str>) -> Value {
        let (profile, frames) = (self.profile, std::mem::take(&mut self.frames));
        // By name and resource, each has its file and first line.
        let mut functions = IndexMap::<(usize, i64), (Option<usize>, Option<u32>)>::default();
        let (mut resources, mut symbols) = (IndexSet::default(), IndexSet::default());
        let (mut frame_functions, mut frame_symbols) = (Vec::new(), Vec::new());
        for frame in &frames {
            let (place, host) = (profile.place(frame.place), profile.place(frame.host));
            let resource = place.object.as_deref().map(|it| resources.insert_full(it).0 as i64);
            let function = functions.entry((self.string(place.label()), resource.unwrap_or(-1)));
            frame_functions.push(function.index());
            let (file, start_line) = function.or_default();
            if let Some((path, _)) = &place.line {
                file.get_or_insert_with(|| self.string(path));
            }
            if place.start_line > 0 {
                start_line.get_or_insert(place.start_line);
            }
            frame_symbols.push(NativeSymbol::of(host).map(|it| symbols.insert_full(it).0));
        }
        let place = |frame: &Frame| profile.place(frame.place);
        let frame_table = json!({
            "length": frames.len(),
            "func": frame_functions,
            "category": column(&frames, |it| 1 + u8::from(place(it).kind == Kind::Kernel)),
            "subcategory": column(&frames, |_| 0),
            "inlineDepth": column(&frames, |frame| frame.inline_depth),
            "address": column(&frames, |it| address_in_library(place(it)).map_or(-1, i64::from)),
            "innerWindowID": column(&frames, |_| 0),
            "nativeSymbol": frame_symbols,
            "line": column(&frames, |it| place(it).line.as_ref().map(|(_, line)| *line).filter(|&line| line > 0)),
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

/// A function that has code of its own.
#[derive(PartialEq, Eq, Hash)]
struct NativeSymbol<'a> {
    library: &'a str,
    name: &'a str,
    address: u32,
}

impl<'a> NativeSymbol<'a> {
    fn of(place: &'a Place) -> Option<Self> {
        let address =
            address_in_library(place)?.checked_sub(place.symbol_offset.try_into().ok()?)?;
        Some(Self { library: place.object.as_deref()?, name: place.name.as_deref()?, address })
    }
}

/// The viewer keeps these in 31 bits. Generated code has no library to be relative to.
fn address_in_library(place: &Place) -> Option<u32> {
    i32::try_from(place.object_offset?).ok()?.try_into().ok()
}

fn column<Row, Cell: Into<Value>>(
    rows: impl IntoIterator<Item = Row>,
    cell: impl FnMut(Row) -> Cell,
) -> Value {
    rows.into_iter().map(cell).collect()
}
