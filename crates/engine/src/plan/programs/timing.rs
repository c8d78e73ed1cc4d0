//! Places the two programs that time a function's calls, so that they see the same functions.

use std::path::PathBuf;

use anyhow::Result;
use probeline_bpf::builtins::{LATENCY_FIELD, TIMED_CALLS, Timing};
use probeline_bpf::code::Context;
use probeline_bpf::probe_format::Heading;
use probeline_symbols::probes::fetch::{Argument, Fetch, Shape, Start};
use probeline_symbols::probes::{Architecture, Language, ResultType, Site};

use super::events::ObjectEvents;
use super::hooks::Hooks;
use super::probes::{user_context, user_points};
use crate::plan::programs::point::ProbePoint;

const NATIVE: &Architecture = Architecture::NATIVE;

/// What the recorder needs to report the waits or calls that have not ended.
pub struct TimerPlan {
    pub timing: Timing,
    /// The index of the program that visits every thread.
    pub iterator: usize,
    /// The map that holds `min_ns`, and its offset there.
    pub threshold: Option<(String, usize)>,
}

pub struct TimedFunctions {
    pub sites: Vec<Site>,
    /// The program or library, unless they are the kernel's.
    pub file: Option<PathBuf>,
}

impl TimedFunctions {
    /// Whether their calls belong to goroutines. It holds for all of them or for none.
    pub fn are_go(&self) -> bool {
        self.sites.iter().any(|site| site.language == Language::Go)
    }

    /// Whether they are the kernel's, and fentry has the registers that their arguments require.
    pub fn suit_trampolines(&self) -> bool {
        let arguments = self.sites.iter().flat_map(|site| &site.arguments);
        let mut registers = arguments.flat_map(|argument| argument.fetch.registers());
        self.file.is_none() && registers.all(|it| NATIVE.arguments.contains(&it))
    }

    pub fn hooks(&self, is_return: bool) -> Hooks {
        let arguments = |site: &Site| if is_return { Vec::new() } else { site.arguments.clone() };
        let sites =
            self.sites.iter().map(|site| Site { arguments: arguments(site), ..site.clone() });
        let (context, points) = match &self.file {
            Some(file) => {
                let points: Vec<_> =
                    sites.flat_map(|site| user_points(site, file, is_return, false)).collect();
                (user_context(is_return, &points), points)
            }
            None => {
                let point = |site| ProbePoint { is_return, ..ProbePoint::new(site, None) };
                (Context::Kprobe, sites.map(point).collect())
            }
        };
        Hooks::of_probes(context, points, |site| is_return.then(|| self.registers_at_return(site)))
    }

    /// Gives the hooks at the returns an event with the time of each call, and its result if every
    /// function has one.
    pub fn add_event(&self, hooks: &mut Hooks, events: &mut ObjectEvents) -> Result<()> {
        let results = || self.sites.iter().map(|site| &site.result);
        let has_no_sign =
            results().all(|it| matches!(it, ResultType::Unsigned(_) | ResultType::Pointer));
        let shape = if has_no_sign { Shape::Unsigned(8) } else { Shape::Signed(8) };
        let shape = results().all(|it| *it != ResultType::None).then_some(shape);
        for route in &mut hooks.routes {
            let from_result = Fetch { start: Start::Constant(0), steps: Vec::new() };
            route.fields = vec![Argument::new(LATENCY_FIELD, from_result, Shape::Unsigned(8))];
            let result =
                route.registers.iter().flatten().find(|(it, _)| *it == NATIVE.return_value);
            route.fields.extend(
                result
                    .zip(shape)
                    .map(|((_, it), shape)| Argument::new("result", it.clone(), shape)),
            );
        }
        let fields = hooks.routes.first().map_or(&[][..], |route| &route.fields);
        let event =
            events.add_probe(TIMED_CALLS.name, Heading::None, fields, self.file.is_some())?;
        hooks.routes.iter_mut().for_each(|route| route.event = Some(event));
        Ok(())
    }

    /// The result, extended to a whole register, and its `enum result_type` as the second argument.
    fn registers_at_return(&self, site: &Site) -> Vec<(u16, Fetch)> {
        let from = |start| Fetch { start, steps: Vec::new() };
        let whole = || from(Start::Register(NATIVE.return_value));
        let (result, result_type) = match &site.result {
            ResultType::None => (from(Start::Constant(0)), 0),
            ResultType::Unknown => (whole(), 1),
            ResultType::Signed(fetch) => (fetch.clone(), 1),
            ResultType::Unsigned(fetch) => (fetch.clone(), 2),
            ResultType::Pointer => (whole(), 3),
        };
        let mut registers = vec![
            (NATIVE.return_value, result),
            (NATIVE.arguments[1], from(Start::Constant(result_type))),
        ];
        if self.file.is_some() {
            registers.extend([NATIVE.ip, NATIVE.sp].map(|it| (it, from(Start::Register(it)))));
        }
        registers
    }
}
