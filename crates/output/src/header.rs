//! `--header`: the machine, the command and the events of a recording, in perf's layout.

use std::fmt::{self, Write};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use probeline_analysis::{EventList, escaped};
use probeline_perf_data::{Capabilities, Metadata, feature};

use crate::evlist;
use crate::text::{date_and_time, exact_seconds, seconds};

/// By number.
const CLOCKS: &str = "realtime monotonic process_cputime thread_cputime monotonic_raw \
    realtime_coarse monotonic_coarse boottime realtime_alarm boottime_alarm sgi_cycle tai";

/// The header, as comment lines. A recording has no date of its own, so `captured` is its file's.
pub fn text(metadata: &Metadata, captured: Option<Timestamp>, zone: &TimeZone) -> String {
    let mut lines = CommentLines(String::new());
    lines.add("========");
    if let Some(time) = captured {
        let time = zone.to_datetime(time).strftime("%a %b %e %T %Y");
        lines.add(format_args!("captured on    : {time}"));
    }
    lines.add("header version : 1");
    let data = metadata.header.data.clone().unwrap_or_default();
    lines.add(format_args!("data offset    : {}", data.start));
    lines.add(format_args!("data size      : {}", data.end - data.start));
    lines.add(format_args!("feat offset    : {}", data.end));
    lines.machine(metadata);
    lines.events(metadata);
    lines.times(metadata, zone);
    lines.add("========");
    lines.0 + "#\n"
}

struct CommentLines(String);

impl CommentLines {
    fn add(&mut self, text: impl fmt::Display) {
        let _ = writeln!(self.0, "# {text}");
    }

    fn named(&mut self, name: &str, value: Option<impl fmt::Display>) {
        if let Some(value) = value {
            self.add(format_args!("{name} : {value}"));
        }
    }

    fn machine(&mut self, metadata: &Metadata) {
        let (header, text) =
            (&metadata.header, |text: &Option<Vec<u8>>| text.as_ref().map(escaped));
        self.named("hostname", text(&header.hostname));
        self.named("os release", text(&metadata.os_release));
        self.named("perf version", text(&header.version));
        self.named("arch", text(&metadata.arch));
        self.named("nrcpus online", header.cpus.map(|[_, online]| online));
        self.named("nrcpus avail", header.cpus.map(|[available, _]| available));
        self.named("cpudesc", text(&header.cpu_description));
        self.named("cpuid", text(&header.cpu_id));
        self.named("total memory", header.total_memory.map(|size| format!("{size} kB")));
        let words = header.command_line.iter().map(|word| escaped(word) + " ");
        if !header.command_line.is_empty() {
            self.named("cmdline", Some(String::from_iter(words)));
        }
    }

    fn events(&mut self, metadata: &Metadata) {
        let list = EventList::new(metadata);
        for (index, event) in metadata.events.iter().enumerate() {
            let ids: Vec<_> = event.ids.iter().map(u64::to_string).collect();
            let ids = (!ids.is_empty()).then(|| format!(", id = {{ {} }}", ids.join(", ")));
            let attr = evlist::attr_of(index, metadata, &list).replace(": ", " = ");
            let (name, ids) = (&list.names[index], ids.unwrap_or_default());
            self.add(format_args!("event : name = {name}, {ids}, {attr}"));
        }
        let has = |number| metadata.header.features.contains(&number);
        if has(feature::BRANCH_STACK) {
            self.add("contains samples with branch stack");
        }
        if !metadata.pmu_names.is_empty() {
            let mut pmus: Vec<_> = metadata.pmu_names.iter().map(|(n, name)| (name, n)).collect();
            pmus.sort();
            let pmus: Vec<_> =
                pmus.iter().map(|(name, n)| format!("{} = {n}", escaped(name))).collect();
            self.add(format_args!("pmu mappings: {}", pmus.join(", ")));
        }
        for group in &metadata.groups {
            if let Some(members @ [_, _, ..]) = list.names.get(group.members.clone()) {
                let name = group.name.as_ref().map(escaped).unwrap_or_default();
                self.add(format_args!("group: {name}{{{}}}", members.join(",")));
            }
        }
        if has(feature::AUXTRACE) {
            self.add("contains AUX area data (e.g. instruction trace)");
        }
    }

    fn times(&mut self, metadata: &Metadata, zone: &TimeZone) {
        let header = &metadata.header;
        if let Some(times) = &metadata.sample_times {
            self.named("time of first sample", Some(seconds(*times.start())));
            self.named("time of last sample", Some(seconds(*times.end())));
            let duration = (times.end() - times.start()) as f64 / 1e6;
            self.add(format_args!("sample duration : {duration:10.3} ms"));
        }
        if let Some(resolution) = header.clock_resolution.filter(|&it| it > 0) {
            self.add(format_args!("clockid frequency: {} MHz", 1000 / resolution));
        }
        if let Some([kind, level, ratio]) = header.compression {
            let kind = if kind == 1 { "Zstd" } else { "Unknown" };
            self.add(format_args!("compressed : {kind}, level = {level}, ratio = {ratio}"));
        }
        self.capabilities(b"cpu", &header.cpu_capabilities);
        if let Some(clock) = header.clock {
            let name = CLOCKS.split(' ').nth(clock.id as usize).unwrap_or("unknown");
            self.add(format_args!("clockid: {name} ({})", clock.id));
            self.add(format_args!(
                "reference time: {} = {} (TOD) = {} ({name})",
                date_and_time(clock.wall_time, zone, false),
                seconds(clock.wall_time),
                exact_seconds(Duration::from_nanos(clock.time)),
            ));
        }
        header.pmu_capabilities.iter().for_each(|(pmu, list)| self.capabilities(pmu, list));
    }

    fn capabilities(&mut self, pmu: &[u8], list: &Capabilities) {
        let pairs: Vec<_> = list.iter().map(|pair| escaped(pair.join(&b'='))).collect();
        if !pairs.is_empty() {
            self.add(format_args!("{} pmu capabilities: {}", escaped(pmu), pairs.join(", ")));
        }
    }
}
