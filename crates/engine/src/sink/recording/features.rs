//! What a recording says about its events and its machine.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use probeline_host::pmu::Pmu;
use probeline_host::tracefs::Tracefs;
use probeline_host::{clocks, cpus, kernel};
use probeline_perf_data::attr::{Attr, Flags};
use probeline_perf_data::feature;
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::write::{EventEntry, Features};
use probeline_syntax::section::PROBE_GROUP;
use probeline_sys::clock;

use crate::event::Evlist;

pub fn describe(evlist: &Evlist, entries: &[EventEntry]) -> Result<Features> {
    let mut features = Features::default();
    features.describe_events(entries);
    features.describe_groups(&evlist.groups);
    describe_tracepoints(&mut features, evlist);
    describe_machine(&mut features)?;
    // This makes `report` count branches in place of samples.
    if entries.iter().any(|it| it.attr.branch_sample_type != 0 && !it.attr.has_call_branches()) {
        features.replace(feature::BRANCH_STACK, &[0_u8; 0]);
    }

    features
        .add_string(feature::VERSION, concat!("probeline ", env!("CARGO_PKG_VERSION")).as_bytes());
    features.add(feature::CMDLINE, &(std::env::args_os().len() as u32));
    std::env::args_os().for_each(|word| features.add_string(feature::CMDLINE, word.as_bytes()));
    Ok(features)
}

/// Ties the events' clock to the wall clock, as it is now.
pub fn describe_clock(features: &mut Features, attr: &Attr) -> Result<()> {
    if attr.flags.contains(Flags::USE_CLOCKID) {
        const VERSION: i32 = 1;
        features.add(feature::CLOCKID, &clock::resolution(attr.clockid)?);
        features.add(feature::CLOCK_DATA, &[VERSION, attr.clockid]);
        features.add(
            feature::CLOCK_DATA,
            &[clock::now(clock::REALTIME)?, clocks::event_time(attr.clockid)?],
        );
    }
    Ok(())
}

fn describe_tracepoints(features: &mut Features, evlist: &Evlist) {
    let tracepoints = evlist.events.iter().filter_map(|event| event.tracepoint.as_ref());
    let by_id: BTreeMap<_, _> =
        tracepoints.map(|t| (t.format.id, (t.system.as_str(), t.text.as_str()))).collect();
    let formats: Vec<_> = by_id.into_values().collect();
    if formats.is_empty() {
        return;
    }
    let may_use_strings = formats.iter().any(|(system, _)| *system != PROBE_GROUP);
    let tracefs = may_use_strings.then(Tracefs::find).and_then(Result::ok);
    let strings = tracefs.map(|tracefs| tracefs.printk_formats()).unwrap_or_default();
    let page_size = rustix::param::page_size() as u32;
    features.add(feature::TRACING_DATA, &*tracing_data::encode(page_size, &formats, &strings));
}

fn describe_machine(features: &mut Features) -> Result<()> {
    let uname = rustix::system::uname();
    features.add_string(feature::HOSTNAME, uname.nodename().to_bytes());
    features.add_string(feature::OSRELEASE, uname.release().to_bytes());
    features.add_string(feature::ARCH, uname.machine().to_bytes());
    features.add(feature::NRCPUS, &[cpus::possible()?, cpus::online()?.len() as u32]);
    features.add(feature::TOTAL_MEM, &kernel::memory_kib());

    let pmus = Pmu::all();
    features.add(feature::PMU_MAPPINGS, &(pmus.len() as u32));
    for pmu in pmus {
        features.add(feature::PMU_MAPPINGS, &pmu.number);
        features.add_string(feature::PMU_MAPPINGS, pmu.name.as_bytes());
    }
    Ok(())
}
