//! `evlist`: a recording's events, in the layouts of perf 6.12.

mod attr_text;

use std::io::{self, Write};

use probeline_analysis::{EventList, escaped};
use probeline_ctypes::payload::{Payload, Variant};
use probeline_perf_data::Metadata;
use probeline_perf_data::attr::{Flags, pmu};

pub use self::attr_text::describe;

/// What to say about each event beside its name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether its whole attr is shown.
    pub verbose: bool,
    /// Whether its frequency or period is shown. `verbose` includes this.
    pub frequency: bool,
    /// Whether the fields of a tracepoint or a typed payload are shown.
    pub trace_fields: bool,
    /// Whether there is one line for each group, in place of all other details.
    pub groups: bool,
}

/// Lists the events, then hints at options that would show more.
pub fn write(metadata: &Metadata, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let list = EventList::new(metadata);
    if options.groups {
        write_groups(metadata, &list.names, out)?;
    } else {
        for (index, name) in list.names.iter().enumerate() {
            let details = details(index, options, metadata, &list);
            let colon = if details.is_empty() { "" } else { ": " };
            writeln!(out, "{name}{colon}{}", details.join(", "))?;
        }
    }
    let has_tracepoints = metadata.events.iter().any(|event| event.attr.pmu == pmu::TRACEPOINT);
    let hints = [
        (has_tracepoints && !options.trace_fields)
            .then_some("'probeline evlist --trace-fields' to show fields for tracepoint events"),
        (!metadata.groups.is_empty() && !options.groups)
            .then_some("'probeline evlist -g' to show group information"),
    ];
    hints.into_iter().flatten().try_for_each(|hint| writeln!(out, "# Tip: use {hint}"))
}

/// An event's whole attr.
pub(crate) fn attr_of(index: usize, metadata: &Metadata, list: &EventList) -> String {
    let attr = &metadata.events[index].attr;
    let pmu_name = metadata.pmu_names.get(&attr.pmu).map(escaped);
    describe(attr, pmu_name.as_deref(), list.tracepoint_name(attr).as_deref())
}

fn details(index: usize, options: Options, metadata: &Metadata, list: &EventList) -> Vec<String> {
    let attr = &metadata.events[index].attr;
    let mut details = Vec::new();
    if options.verbose {
        details.push(attr_of(index, metadata, list));
    } else if options.frequency {
        let unit = if attr.flags.contains(Flags::FREQ) { "freq" } else { "period" };
        details.push(format!("sample_{unit}={}", attr.sample_period));
    }
    if options.trace_fields {
        details.push(match list.tracepoint(attr) {
            Some(tracepoint) => {
                let names = tracepoint.format.own_fields().map(|field| escaped(&field.name));
                match names.collect::<Vec<_>>().join(",") {
                    none if none.is_empty() => "(no trace field)".into(),
                    names => format!("trace_fields: {names}"),
                }
            }
            None if attr.pmu == pmu::TRACEPOINT => "(no format recorded)".into(),
            None if list.bad_payloads.contains(&list.names[index]) => "(damaged types)".into(),
            None => list.fields[index].payload().map_or("(not a tracepoint)".into(), typed_fields),
        });
    }
    details
}

/// The fields of each of the types, with `|` between types.
fn typed_fields(payload: &Payload) -> String {
    let names = |variant: &Variant| {
        variant.of.fields().iter().map(|field| escaped(&field.name)).collect::<Vec<_>>().join(",")
    };
    let mut lists: Vec<_> = payload.variants().iter().map(names).collect();
    lists.dedup();
    format!("trace_fields: {}", lists.join(" | "))
}

fn write_groups(metadata: &Metadata, names: &[String], out: &mut dyn Write) -> io::Result<()> {
    let mut index = 0;
    while let Some(name) = names.get(index) {
        let group = metadata.groups.iter().find(|group| group.members.start == index);
        match group.and_then(|group| Some((group, names.get(group.members.clone())?))) {
            Some((group, members @ [_, _, ..])) => {
                let name = group.name.as_ref().map(escaped).unwrap_or_default();
                writeln!(out, "{name}{{{}}}", members.join(","))?;
                index += members.len();
            }
            _ => {
                writeln!(out, "{name}")?;
                index += 1;
            }
        }
    }
    Ok(())
}
