//! The Firefox Profiler's processed format, which its readers upgrade from any earlier version.
//!
//! A thread has one track for each event, so no call tree adds up two of them. A sample that has
//! fields is a marker as well.

use std::collections::BTreeMap;
use std::io::{self, Write};

use probeline_analysis::{escaped, file_name};
use probeline_format::Metadata;
use serde_json::{Value, json};

use crate::stacks::{Kind, Moment, Profile, Sampled, Unit};
use crate::{IndexSet, command_line};

const VERSION: u32 = 55;
const NANOSECONDS_PER_MS: f64 = 1e6;
const MARKER_TYPE: &str = "Fields";
const LIBRARY_RESOURCE: u8 = 1;
/// The categories' names and colours. The grey one is the default.
const CATEGORIES: [(&str, &str); 3] = [("Other", "grey"), ("User", "yellow"), ("Kernel", "orange")];

/// Writes a profile that was gathered with a timeline. `warnings` go in its information panel.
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
        json!({
            "name": name, "path": path, "debugName": name, "debugPath": path,
            "breakpadId": "", "codeId": null, "arch": null,
        })
    });
    writeln!(out, "],\"libs\":{},\"pages\":[],\"counters\":[]}}", Value::from_iter(libraries))
}

fn start_of(moment: &Moment, event: &Sampled<'_>) -> u64 {
    moment.time.saturating_sub(if event.measure.is_duration() { moment.weight } else { 0 })
}

fn meta(metadata: &Metadata, events: &[Sampled<'_>], origin: u64, warnings: &[String]) -> Value {
    let wall_time = metadata.header.clock.map_or(0, |clock| clock.wall_time_of(origin));
    let is_clock =
        |it: &&Sampled<'_>| it.measure.unit == Unit::Nanoseconds && !it.measure.is_duration();
    let interval =
        events.iter().find(is_clock).map(|it| it.total.weight / u128::from(it.total.samples));
    let entry =
        |label: &str, value: &str| json!({ "label": label, "format": "string", "value": value });
    let weights =
        events.iter().map(|it| entry(&it.name, &format!("weighted by {}", it.measure.name())));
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

/// The samples of one event in one thread, and the tables that they refer to.
struct Track<'a> {
    profile: &'a Profile,
    event: &'a Sampled<'a>,
    origin: u64,
    /// The number of a place, and how deeply it is inlined.
    frames: IndexSet<(u32, usize)>,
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
        let mut depth = 0;
        self.profile.stack(&moment.key).iter().fold(None, |caller, &place| {
            depth = if self.profile.place(place).inlined { depth + 1 } else { 0 };
            let frame = self.frames.insert_full((place, depth)).0;
            Some(self.stacks.insert_full((caller, frame)).0)
        })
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
        let (mut functions, mut resources) = (IndexSet::default(), IndexSet::default());
        let (profile, frames) = (self.profile, std::mem::take(&mut self.frames));
        let function_of = |&(place, _): &(u32, usize)| {
            let place = profile.place(place);
            let resource = place.object.as_deref().map(|it| resources.insert_full(it).0 as i64);
            functions.insert_full((self.string(place.label()), resource.unwrap_or(-1))).0
        };
        let frame_table = json!({
            "length": frames.len(),
            "func": column(&frames, function_of),
            "category": column(&frames, |it| 1 + u8::from(profile.place(it.0).kind == Kind::Kernel)),
            "subcategory": column(&frames, |_| 0),
            "inlineDepth": column(&frames, |frame| frame.1),
            "address": column(&frames, |_| -1),
            "innerWindowID": column(&frames, |_| 0),
            "nativeSymbol": column(&frames, |_| ()),
            "line": column(&frames, |_| ()),
            "column": column(&frames, |_| ()),
        });
        json!({
            "frameTable": frame_table,
            "funcTable": {
                "length": functions.len(),
                "name": column(&functions, |function| function.0),
                "resource": column(&functions, |function| function.1),
                "isJS": column(&functions, |_| false),
                "relevantForJS": column(&functions, |_| false),
                "fileName": column(&functions, |_| ()),
                "lineNumber": column(&functions, |_| ()),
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
                "length": 0, "address": [], "functionSize": [], "libIndex": [], "name": [],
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

fn column<Row, Cell: Into<Value>>(
    rows: impl IntoIterator<Item = Row>,
    cell: impl FnMut(Row) -> Cell,
) -> Value {
    rows.into_iter().map(cell).collect()
}
