//! Attaches the programs that page in the strings and buffers of selected system calls.

use anyhow::{Context as _, Result};
use probeline_bpf::code::call_data::pager;
use probeline_bpf::code::wrapper::{Verdict, Wrapper};
use probeline_bpf::code::{Context, ProgramStats};
use probeline_host::diagnostics::verbose;
use probeline_host::tracefs;
use probeline_sys::bpf::{Link, Program, ProgramType};
use probeline_sys::perf_event::PerfEvent;

use crate::event::Events;
use crate::plan::programs::ProgramPlan;
use crate::plan::programs::point::any_cpu;

/// Gives a pager to each of a program's tracepoints that needs one, behind the gate of its `wrapper`.
///
/// A tracepoint's programs run in the order of their attachment, so this comes before the program's.
pub fn attach(
    program: &ProgramPlan,
    wrapper: &Wrapper,
    stats: ProgramStats,
    events: &Events,
) -> Result<Vec<Link>> {
    if program.hooks.context != Context::Tracepoint {
        return Ok(Vec::new());
    }
    let wrapper = Wrapper { stats, verdict: Verdict::Ignored, nesting_counter: None, ..*wrapper };
    let mut links = Vec::new();
    let selected = program.hooks.routes.iter().filter_map(|route| Some(&events[route.event?]));
    for event in selected.filter(|event| event.tally.is_none()) {
        let of_call = event.tracepoint.as_ref().filter(|it| it.is_of_call());
        let Some(format) = of_call.map(|it| &it.format) else { continue };
        let Some(code) = pager(format, tracefs::call_data_limit()) else { continue };
        let code = wrapper.wrap(&code, &[])?.code;
        match Program::load_sleepable("probeline_page", ProgramType::Tracepoint, &code) {
            Ok(pager) => links.push(
                PerfEvent::tracepoint_hook(format.id, any_cpu())
                    .and_then(|hook| pager.attach(&hook, 0))
                    .with_context(|| format!("cannot attach to {}", event.name))?,
            ),
            // The kernels that let no program sleep here make their own copy before programs run.
            Err(error) => {
                verbose(format_args!("the data of {} is not paged in: {error}", event.name));
                break;
            }
        }
    }
    Ok(links)
}
