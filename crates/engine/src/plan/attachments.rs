//! Chooses the cheapest way to attach each program that gives the same answer as a plain probe.

use probeline_bpf::code::Context;
use probeline_bpf::code::tally::layout::KeySource;
use probeline_bpf::code::wrapper::Gate;
use probeline_host::capabilities::Capabilities;
use probeline_host::features::Feature;
use probeline_symbols::probes::{Architecture, Guard};
use probeline_sys::bpf::ProgramType;

use super::programs::point::ProbePoint;
use super::programs::{Hooks, ObjectPlan, ProgramPlan, Trampolines};
use crate::event::{EventTally, Events};

/// With more routes, a tail call finds the right tally sooner than a test of each.
const MOST_ROUTES_IN_PLACE: usize = 8;

pub fn choose(
    objects: &mut [ObjectPlan],
    events: &Events,
    follows_tasks: bool,
    capabilities: Capabilities,
) {
    for object in objects {
        let (is_ours, times_calls) = (object.is_built_in, object.timer.is_some());
        let has_tail_calls = object.has_tail_calls();
        for program in &mut object.programs {
            let routes = &program.hooks.routes;
            let tallies: Vec<_> =
                routes.iter().filter_map(|route| events[route.event?].tally.as_deref()).collect();
            let is_tallied = !routes.is_empty() && tallies.len() == routes.len();
            // A tracepoint refuses a program that could read past its own record.
            let most =
                if program.hooks.context == Context::Tracepoint { 1 } else { MOST_ROUTES_IN_PLACE };
            program.is_tallied_in_place =
                is_ours && is_tallied && (routes.len() <= most || times_calls);

            if program.is_wildcard && !has_tail_calls {
                let is_armed_by_task = follows_tasks && program.gate == Gate::Target;
                let link = multi_link(program, is_armed_by_task);
                if let Some((program_type, _)) = link.filter(|&(_, it)| capabilities.has(it)) {
                    program.hooks.program_type = program_type;
                }
            } else if program.is_tallied_in_place
                && !times_calls
                && suits_trampoline(program, &tallies)
            {
                program.trampolines = for_one_function(&program.hooks, capabilities);
            }
        }
        let is_tallied = object.programs.iter().any(|program| program.is_tallied_in_place);
        if times_calls && is_tallied && !capabilities.is_never_preempted {
            object.programs.iter_mut().for_each(|it| it.trampolines = Trampolines::Never);
        }
    }
}

/// While a task is preempted in fentry or fexit, the CPU's other tasks skip the program. Totals
/// must be exact, so they use those only in a kernel that does not preempt itself.
fn for_one_function(hooks: &Hooks, capabilities: Capabilities) -> Trampolines {
    if capabilities.is_never_preempted
        && capabilities.has_btf
        && capabilities.has(Feature::FunctionArguments)
    {
        Trampolines::Alone
    } else if !hooks.are_returns() && suits_fprobe(hooks) && capabilities.has(Feature::KprobeLinks)
    {
        Trampolines::Fprobe
    } else {
        Trampolines::Never
    }
}

/// A multi-kprobe link saves only the registers with which a function is called.
fn suits_fprobe(hooks: &Hooks) -> bool {
    let native = Architecture::NATIVE;
    let is_saved = |register| {
        [native.sp, native.ip].contains(&register) || native.arguments.contains(&register)
    };
    let arguments = hooks.routes.iter().flat_map(|it| it.fields.iter().chain(&it.arguments));
    arguments.flat_map(|argument| argument.fetch.registers()).all(is_saved)
}

/// The type of program that one link can attach to all of a program's probes, and what that requires.
fn multi_link(program: &ProgramPlan, is_armed_by_task: bool) -> Option<(ProgramType, Feature)> {
    let hooks = &program.hooks;
    let is_entry = |probe: &ProbePoint| probe.site.is_entry && probe.site.address.is_some();
    let is_plain = |probe: &ProbePoint| probe.guard == Guard::None && !probe.is_return;
    match hooks.context {
        _ if program.is_sleepable || program.overrides_return || hooks.probes().count() < 2 => None,
        Context::Kprobe if !suits_fprobe(hooks) => None,
        // For returns, such a link gives too few registers, and on most kernels too few slots.
        Context::Kprobe if hooks.probes().all(is_entry) && !hooks.are_returns() => {
            Some((ProgramType::KprobeMulti, Feature::KprobeLinks))
        }
        // Such a link cannot follow a process into its children.
        Context::Uprobe if !is_armed_by_task && hooks.probes().all(is_plain) => {
            Some((ProgramType::UprobeMulti, Feature::UprobeLinks))
        }
        _ => None,
    }
}

/// A trampoline is slow to attach, and has frames of its own in a stack.
fn suits_trampoline(program: &ProgramPlan, tallies: &[&EventTally]) -> bool {
    let mut parts = tallies.iter().flat_map(|it| &it.tally.key);
    program.hooks.context == Context::Kprobe
        && program.hooks.probes().count() == 1
        && parts.all(|part| part.source != KeySource::KernelStack)
}
