//! The events of this machine.

use anyhow::Result;
use probeline_engine::times;
use probeline_host::pmu::Pmu;
use probeline_host::tracefs::Tracefs;
use probeline_perf_data::attr::{Attr, Flags, pmu};
use probeline_perf_data::tracepoint::{Field, FieldKind};
use probeline_syntax::event::names;
use probeline_syntax::section;
use probeline_sys::perf_event::{ANY_CPU, PerfEvent};

use super::item::ListItem;

/// Whether the CPU can count the event of this name.
fn can_count(name: &str) -> bool {
    let Some((number, config)) = names::lookup(name) else { return false };
    let flags = Flags::DISABLED | Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_HV;
    match PerfEvent::open(&Attr { flags, ..Attr::new(number, config) }, Some(0), ANY_CPU, None) {
        // Then it can only be told whether there is a PMU for the cores at all.
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            Pmu::all().iter().any(|it| it.number == pmu::RAW || it.is_of_cores())
        }
        opened => opened.is_ok(),
    }
}

fn named(number: u32, kind: &'static str) -> impl Iterator<Item = ListItem> {
    let own =
        names::synonyms().filter(move |all| names::lookup(all[0]).is_some_and(|it| it.0 == number));
    own.map(move |all| ListItem {
        alias: all.get(1).map(|&alias| alias.into()),
        ..ListItem::new(all[0], kind)
    })
}

/// Here and below, `is_wanted` spares the kernel a question about each of the others.
pub fn hardware(is_wanted: impl Fn(&ListItem) -> bool) -> Vec<ListItem> {
    named(pmu::HARDWARE, "Hardware event")
        .filter(|it| is_wanted(it) && can_count(&it.name))
        .collect()
}

pub fn caches(is_wanted: impl Fn(&ListItem) -> bool) -> Vec<ListItem> {
    let all = names::caches().into_iter().map(|name| ListItem::new(name, "Hardware cache event"));
    all.filter(|it| is_wanted(it) && can_count(&it.name)).collect()
}

pub fn software() -> Vec<ListItem> {
    named(pmu::SOFTWARE, "Software event")
        .chain(times::NAMES.map(|name| ListItem::new(name, "Tool event")))
        .collect()
}

/// An event that all the PMUs of a kind have is listed once, by the name that stands for them all.
pub fn of_pmus() -> Vec<ListItem> {
    let (all, mut items) = (Pmu::all(), Vec::new());
    for pmu in &all {
        let is_akin = |other: &&Pmu| other.family() == pmu.family() && !other.is_of_cores();
        let family: Vec<_> = all.iter().filter(is_akin).collect();
        for event in pmu.events() {
            let is_shared =
                family.len() > 1 && family.iter().all(|it| it.definition(&event).is_some());
            if !is_shared || family[0].name == pmu.name {
                let name = if is_shared { pmu.family() } else { &pmu.name };
                let item = ListItem::new(format!("{name}/{event}/"), "Kernel PMU event");
                items.push(item.described(pmu.definition(&event)));
            }
        }
    }
    items
}

pub fn builtins() -> Vec<ListItem> {
    let item = |builtin: &probeline_bpf::builtins::Builtin| {
        let terms = builtin.settings.iter().map(|it| format!("; {}= is {}", it.term, it.meaning));
        ListItem::new(builtin.name, "Built-in program")
            .described(builtin.summary.to_owned() + &String::from_iter(terms))
    };
    probeline_bpf::builtins::ALL.iter().map(item).collect()
}

pub fn tracepoints(
    is_wanted: impl Fn(&ListItem) -> bool,
    with_fields: bool,
) -> Result<Vec<ListItem>> {
    let tracefs = Tracefs::find()?;
    let mut names = tracefs.names()?;
    names.sort();
    let all = names.into_iter().map(|name| ListItem::new(name, "Tracepoint event"));
    let mut items: Vec<_> = all.filter(is_wanted).collect();
    for item in items.iter_mut().filter(|_| with_fields) {
        let found =
            section::tracepoint(&item.name).map(|name| tracefs.matching(&name)).transpose()?;
        let format = found.and_then(|mut found| found.pop()).map(|tracepoint| tracepoint.format);
        item.members = format.map(|format| format.own_fields().map(member).collect());
    }
    Ok(items)
}

fn member(field: &Field) -> (String, String) {
    let length = field.length.map(|length| length.to_string()).unwrap_or_default();
    let bounds =
        if field.kind == FieldKind::Scalar { String::new() } else { format!("[{length}]") };
    (field.type_name.clone() + &bounds, field.name.clone())
}
