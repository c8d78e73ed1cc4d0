//! The least that a recording of `true` takes: events, rings and the command.

use std::process::Command;

use anyhow::Result;
use probeline_perf_data::attr::{Attr, Flags, pmu};
use probeline_sys::deferred_close::DeferredClose;
use probeline_sys::perf_event::PerfEvent;
use probeline_sys::ring::Ring;

pub fn record_true(tracepoints: &[u64]) -> Result<()> {
    let (mut events, mut rings) = (Vec::<PerfEvent>::new(), Vec::new());
    for cpu in 0..crate::run::cpus() {
        let owner = events.len();
        for &id in tracepoints {
            let attr =
                Attr { sample_period: 1, flags: Flags::INHERIT, ..Attr::new(pmu::TRACEPOINT, id) };
            let event = PerfEvent::open(&attr, Some(0), cpu as u32, None)?;
            match events.get(owner) {
                Some(owner) => event.share_ring(owner)?,
                None => rings.push(Ring::map(&event, 128)?),
            }
            events.push(event);
        }
    }
    Command::new("true").status()?;
    let closer = DeferredClose::of_tracepoints(tracepoints, 0)?;
    drop((rings, events, closer));
    Ok(())
}
