//! From a program's section and terms to the places where it runs, and the events that it selects.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use probeline_bpf::builtins::{LATENCY_FIELD, LEAKS, NOTING_PREFIX, Timing};
use probeline_bpf::code::Context;
use probeline_bpf::code::usdt::UsdtArguments;
use probeline_bpf::code::wrapper::Gate;
use probeline_bpf::probe_format::{self, Heading};
use probeline_bpf::survey;
use probeline_host::diagnostics::warn;
use probeline_host::features::Feature;
use probeline_host::{files, modules};
use probeline_symbols::probes::Architecture;
use probeline_symbols::probes::fetch::{Argument, Fetch, Start};
use probeline_syntax::event::TracepointPattern;
use probeline_syntax::probe::{self, Probe};
use probeline_syntax::section::{self, Kind, Section};
use probeline_sys::bpf::{ProgramInfo, ProgramType};

use super::allocators::Allocators;
use super::arguments;
use super::choice::ProgramChoice;
use super::events::ObjectEvents;
use super::probes::{self, ProbeResolver};
use super::request::{BuiltinRequest, Findings};
use super::usdt;
use crate::event::lookup::tracepoints;
use crate::event::{Caller, EventId};
use crate::plan::programs::Program;
use crate::plan::programs::point::{Point, ProbePoint, c_string};

/// One of the programs that are loaded.
pub struct ProgramPlan {
    /// Its index in its object.
    pub index: usize,
    pub name: String,
    pub is_sleepable: bool,
    /// Whether it overrides a function's result, and so may make no tail call.
    pub overrides_return: bool,
    pub throws: bool,
    /// Whether it is built in, and only keeps notes for the other programs of its object.
    pub only_notes: bool,
    pub trampolines: Trampolines,
    /// Whether it names its functions by a pattern.
    pub is_wildcard: bool,
    /// Whether its events' tallies are part of its own code, and not behind a tail call.
    pub is_tallied_in_place: bool,
    /// The field of its event whose value is its result.
    pub result_field: Option<&'static str>,
    pub gate: Gate,
    pub hooks: Hooks,
}

/// Whether a program for kprobes is attached in a cheaper way instead, where that works.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trampolines {
    Never,
    /// With fentry or fexit.
    Alone,
    /// The same for one of two that time calls. Each function must get the same kind for both.
    Paired,
    /// With a multi-kprobe link, in which no task is preempted.
    Fprobe,
}

/// Where a program runs.
pub struct Hooks {
    pub program_type: ProgramType,
    pub context: Context,
    pub routes: Vec<Route>,
}

impl Hooks {
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.routes.iter().flat_map(|route| &route.points)
    }

    pub fn probes(&self) -> impl Iterator<Item = &ProbePoint> {
        self.points().filter_map(|point| match point {
            Point::Probe(probe) => Some(&**probe),
            _ => None,
        })
    }

    /// Whether an event gets the hits that the program selects.
    pub fn selects(&self) -> bool {
        self.routes.iter().any(|route| route.event.is_some())
    }

    /// Whether their attachments have cookies, and those are ours to choose.
    pub fn has_cookies(&self) -> bool {
        matches!(self.program_type, ProgramType::Tracepoint | ProgramType::Probe)
            || self.has_one_link()
    }

    /// Whether one link attaches a program to all of them.
    pub fn has_one_link(&self) -> bool {
        matches!(self.program_type, ProgramType::KprobeMulti | ProgramType::UprobeMulti)
    }

    /// Whether they are where functions return.
    pub fn are_returns(&self) -> bool {
        matches!(self.context, Context::UserReturn(_)) || self.probes().any(|it| it.is_return)
    }
}

/// The places at which a program is called in one way, and gives one kind of sample.
#[derive(Default)]
pub struct Route {
    pub points: Vec<Point>,
    /// Whether the program is seen to read beyond the last field of this tracepoint.
    pub reads_past_end: bool,
    /// What the program is called with.
    pub arguments: Vec<Argument>,
    pub registers: Option<Vec<(u16, Fetch)>>,
    pub usdt: Option<UsdtArguments>,
    pub repairs: Vec<usdt::SemaphoreRepair>,
    /// The index of the event that gets the hits it selects, and the fields of those samples.
    pub event: Option<EventId>,
    pub fields: Vec<Argument>,
}

/// Plans one program.
pub struct HookPlanner<'a> {
    pub info: &'a ProgramInfo,
    pub choice: &'a ProgramChoice,
    pub survey: &'a survey::ProgramFacts,
    /// Whether one of the object's program arrays holds it.
    pub is_tail_called: bool,
    /// Where its object comes from. That can name a hook, whatever its section says.
    pub source: Program<'a>,
    pub resolver: &'a ProbeResolver,
    pub events: &'a mut ObjectEvents,
    pub request: &'a BuiltinRequest<'a>,
    pub findings: &'a mut Findings,
    /// Becomes true if its probe is a pattern.
    pub is_wildcard: bool,
}

impl HookPlanner<'_> {
    /// The plan, and whether it took the target of a bare `attach=`.
    pub fn plan(mut self, index: usize) -> Result<(ProgramPlan, bool)> {
        let ProgramInfo { name, section: text, .. } = self.info;
        let unknown = |text: &str, error| {
            anyhow!(
                "program '{name}' is in the unknown section '{text}'\nThere, {error}. The term skip={name} leaves it out."
            )
        };
        let mut section = section::parse(text).map_err(|error| unknown(text, error))?;
        let mut took_default = false;
        match (&mut section, &self.choice.target) {
            (Section::Libbpf { target, .. }, Some(chosen)) => *target = Some(chosen.clone()),
            (Section::Libbpf { target: target @ None, .. }, None) if !self.is_tail_called => {
                target.clone_from(&self.choice.default_target);
                took_default = target.is_some();
            }
            (_, Some(chosen)) => {
                section = section::parse(chosen).map_err(|error| unknown(chosen, error))?
            }
            (_, None) => {}
        }
        let is_sleepable = matches!(section, Section::Libbpf { is_sleepable: true, .. });
        let (mut trampolines, mut result_field) = (Trampolines::Never, None);
        let hooks = match section {
            Section::Libbpf { kind: Kind::Kprobe { is_return }, target: Some(target), .. }
                if took_default && self.source.timing() == Some(Timing::Calls) =>
            {
                let functions = match &mut self.findings.timed {
                    Some(known) => known,
                    unknown => {
                        let probe = function_named(name, Kind::Kprobe { is_return }, &target)?;
                        self.findings.call_name = Some(probe.point.to_string());
                        let probe = arguments::add_to(probe, self.request.arguments)?;
                        unknown.insert(self.resolver.timed_functions(&probe)?)
                    }
                };
                if functions.suit_trampolines() && self.resolver.has_safe_trampolines() {
                    trampolines = Trampolines::Paired;
                }
                let mut hooks = functions.hooks(is_return);
                if is_return && self.source.returns_latency() {
                    functions.add_event(&mut hooks, self.events)?;
                    result_field = Some(LATENCY_FIELD);
                }
                self.keeping_arguments(hooks, is_return)
            }
            Section::Libbpf { kind: Kind::Kprobe { is_return }, target: None, .. }
                if let Some(ends) = self.request.span =>
            {
                let hooks = self.on_end_of_span(ends[usize::from(is_return)], is_return)?;
                self.keeping_arguments(hooks, is_return)
            }
            Section::Libbpf { kind: Kind::Uprobe { is_return }, .. } if self.source.is(&LEAKS) => {
                let allocators = match &mut self.findings.allocators {
                    Some(known) => known,
                    unknown => unknown
                        .insert(Allocators::find(self.request.files, self.request.allocator)?),
                };
                allocators.take_hooks(is_return)
            }
            _ if let Program::Tracepoint(pattern) = self.source => {
                self.on_tracepoints(pattern, true)?
            }
            _ if let Program::Probe(probe) = self.source => {
                self.events.group = probe.event_group();
                let mut hooks = self.on_probe(probe, Some(&probe.event_name(None)))?;
                if let (Some(name), Some(event)) =
                    (probe.pattern_name(), hooks.routes.first().and_then(|route| route.event))
                {
                    self.events.get(event).name = name;
                }
                // Only the sample needs them.
                hooks.routes.iter_mut().for_each(|route| route.arguments.clear());
                hooks
            }
            Section::TailCalled => unattached(ProgramType::Tracepoint, Context::Tracepoint),
            Section::Tracepoint(pattern) => self.on_tracepoints(&pattern, true)?,
            Section::Probe(probe) => self.on_probe(&probe, Some(&event_name(&probe, name)))?,
            Section::Libbpf { kind, target, .. } => {
                // Few of these select anything, and an event without samples is only clutter.
                let may_select = !self.survey.always_returns_zero;
                if may_select && is_sleepable {
                    warn(format_args!(
                        "program '{name}' is sleepable, so its result selects no samples"
                    ));
                }
                self.on_libbpf_target(kind, target.as_deref(), may_select && !is_sleepable)?
            }
        };
        let gate = if hooks.routes.is_empty() || hooks.context == Context::Sample {
            Gate::Open
        } else if self.choice.all_tasks {
            Gate::Recording
        } else {
            Gate::Target
        };
        let survey::ProgramFacts { overrides_return, throws, .. } = *self.survey;
        let plan = ProgramPlan {
            index,
            name: name.clone(),
            only_notes: matches!(self.source, Program::Builtin(_))
                && name.starts_with(NOTING_PREFIX),
            is_sleepable,
            overrides_return,
            throws,
            trampolines,
            is_wildcard: self.is_wildcard,
            is_tallied_in_place: false,
            result_field,
            gate,
            hooks,
        };
        Ok((plan, took_default))
    }

    /// Has the program at a call's beginning called as `arguments.h` expects, if it keeps any.
    fn keeping_arguments(&mut self, mut hooks: Hooks, is_end: bool) -> Hooks {
        if self.request.arguments.is_some() && !is_end {
            for route in &mut hooks.routes {
                self.findings.arguments.clone_from(&route.arguments);
                route.arguments = arguments::for_program(&route.arguments);
            }
        }
        hooks
    }

    /// The hooks of `from=` or `to=`, which is a USDT probe, a tracepoint or any other probe.
    fn on_end_of_span(&mut self, text: &str, is_end: bool) -> Result<Hooks> {
        let wanted = self.request.arguments.filter(|_| !is_end);
        let is_static = probe::Point::of_static(text).is_some();
        let parsed = match section::parse(text) {
            Ok(Section::Tracepoint(pattern)) if !is_static => {
                ensure!(
                    wanted.is_none(),
                    "args= requires a probe in from=, and {text} is a tracepoint"
                );
                self.findings.call_name.get_or_insert(text.into());
                return self.on_tracepoints(&pattern, false);
            }
            _ => probe::parse(text).map_err(|error| anyhow!("in '{text}', {}", error.message))?,
        };
        let mut probe = arguments::add_to(parsed, wanted)?;
        if let probe::Point::Static { .. } = probe.point {
            let mut found = self.request.files.expand(&probe)?;
            ensure!(
                found.len() == 1,
                "{text} matches {} probes, and a span has one at each end\nName its file too, as in 'exec=FILE;{}'.",
                found.len(),
                probe.point
            );
            probe = found.swap_remove(0);
        }
        self.findings.call_name.get_or_insert(match &probe.point {
            probe::Point::Static { name, .. } => name.clone(),
            other => other.to_string(),
        });
        let mut hooks = self.resolver.place(&probe, &survey::ProgramFacts::default())?;
        // A USDT probe that names no arguments gets them all.
        hooks.routes.iter_mut().filter(|_| wanted.is_none()).for_each(|it| it.arguments.clear());
        Ok(hooks)
    }

    fn on_libbpf_target(
        &mut self,
        kind: Kind,
        target: Option<&str>,
        selects: bool,
    ) -> Result<Hooks> {
        let (name, form) = (self.info.name.as_str(), kind.target_form());
        let target = match (kind, target) {
            (Kind::PerfEvent, event) => {
                let point = Point::Sample(event.map(Into::into), EventId::new(0));
                return self.on_point(ProgramType::Sample, Context::Sample, point, None);
            }
            (_, Some(target)) => target,
            (Kind::Kprobe { .. } | Kind::Syscall { .. } | Kind::Uprobe { .. }, None)
                if self.is_tail_called =>
            {
                return Ok(unattached(ProgramType::Probe, Context::Kprobe));
            }
            (Kind::Tracepoint, None) if self.is_tail_called => {
                return Ok(unattached(ProgramType::Tracepoint, Context::Tracepoint));
            }
            (Kind::RawTracepoint, None) if self.is_tail_called => {
                return Ok(unattached(ProgramType::RawTracepoint, Context::Arguments));
            }
            (_, None) => bail!(
                "the section of program '{name}' names no target\nAdd the term attach:{name}={form}, or skip={name}."
            ),
        };
        let malformed = || malformed(name, kind, target);
        let event = selects.then_some(name);
        match kind {
            Kind::Kprobe { .. } => self.on_probe(&function_named(name, kind, target)?, event),
            Kind::Uprobe { .. } => {
                let probe =
                    Some(function_named(name, kind, target)?).filter(|it| it.exec.is_some());
                self.on_probe(&probe.ok_or_else(malformed)?, event)
            }
            Kind::Syscall { .. } => {
                // Where libbpf cannot try a kprobe, it tells the program that calls have no wrapper.
                let prefix = if self.resolver.capabilities.has_kprobes {
                    Architecture::NATIVE.syscall_prefix
                } else {
                    "sys_"
                };
                self.on_probe(&function_named(name, kind, &format!("{prefix}{target}"))?, event)
            }
            Kind::Tracepoint => {
                self.on_tracepoints(&section::tracepoint(target).ok_or_else(malformed)?, selects)
            }
            Kind::RawTracepoint => {
                let point = Point::RawTracepoint(c_string(target)?);
                self.on_point(ProgramType::RawTracepoint, Context::Arguments, point, event)
            }
            Kind::BtfTracepoint => self.on_point(
                ProgramType::BtfTracepoint,
                Context::Arguments,
                Point::Typed(c_string(target)?),
                event,
            ),
            Kind::Trampoline { is_return } => {
                let program_type = if is_return { ProgramType::Fexit } else { ProgramType::Fentry };
                self.on_point(
                    program_type,
                    Context::Trampoline { is_return },
                    Point::Typed(c_string(target)?),
                    event,
                )
            }
            Kind::Usdt | Kind::PerfEvent => {
                let parts: Vec<_> = target.rsplitn(3, ':').collect();
                let &[probe, provider, file] = &parts[..] else { return Err(malformed()) };
                let mut hooks = usdt::place(file, provider, probe, None)?;
                let (heading, fields) = probes::heading(&hooks.context, false);
                let event = event.map(|name| self.events.add_probe(name, heading, &fields, true));
                let event = event.transpose()?;
                for route in &mut hooks.routes {
                    (route.event, route.fields) = (event, fields.clone());
                }
                Ok(hooks)
            }
        }
    }

    fn on_point(
        &mut self,
        program_type: ProgramType,
        context: Context,
        point: Point,
        event: Option<&str>,
    ) -> Result<Hooks> {
        let (heading, fields) = match context {
            Context::Arguments | Context::Sample => (Heading::None, Vec::new()),
            _ => probes::heading(&context, false),
        };
        let event = event
            .map(|name| self.events.add_probe(name, heading, &fields, context == Context::Uprobe));
        let route =
            Route { points: vec![point], event: event.transpose()?, fields, ..Route::default() };
        Ok(Hooks { program_type, context, routes: vec![route] })
    }

    fn on_tracepoints(&mut self, pattern: &TracepointPattern, selects: bool) -> Result<Hooks> {
        let routes = tracepoints(pattern)?.into_iter().map(|tracepoint| Route {
            points: vec![Point::Tracepoint(tracepoint.format.id, tracepoint.name())],
            reads_past_end: (tracepoint.format.fields.iter())
                .all(|field| field.offset + field.size <= self.survey.furthest_context_read),
            event: selects.then(|| self.events.add_tracepoint(tracepoint)),
            ..Route::default()
        });
        Ok(Hooks {
            program_type: ProgramType::Tracepoint,
            context: Context::Tracepoint,
            routes: routes.collect(),
        })
    }

    fn on_probe(&mut self, probe: &Probe, event: Option<&str>) -> Result<Hooks> {
        let mut hooks = self.resolver.place(probe, self.survey)?;
        self.is_wildcard = probe.is_wildcard();
        let (heading, mut headed) = probes::heading(&hooks.context, probe.is_return);
        if let (Context::Kprobe, [_, caller]) = (&hooks.context, &mut headed[..])
            && self.resolver.lacks(Feature::ReturnAddress)
        {
            caller.fetch.start = Start::Constant(0);
        }
        hooks
            .routes
            .iter_mut()
            .for_each(|route| route.fields = [&*headed, &route.arguments].concat());
        let fields = probe_format::merge(hooks.routes.iter().map(|route| &*route.fields));
        let fields = &fields.context("the probe matches no place")?;
        let event = event
            .map(|name| self.events.add_probe(name, heading, fields, probe.exec.is_some()))
            .transpose()?;
        if let (Some(event), Context::UserReturn(_)) = (event, &hooks.context) {
            self.events.get(event).caller = Some(Caller::InFields);
        }
        hooks.routes.iter_mut().for_each(|route| route.event = event);
        Ok(hooks)
    }
}

fn malformed(program: &str, kind: Kind, target: &str) -> anyhow::Error {
    anyhow!(
        "program '{program}' requires a target of the form {}, not '{target}'",
        kind.target_form()
    )
}

/// The probe that the target of a section of this kind stands for.
fn function_named(program: &str, kind: Kind, target: &str) -> Result<Probe> {
    use Kind::{Kprobe, Syscall, Uprobe};
    let is_return = matches!(
        kind,
        Kprobe { is_return: true } | Uprobe { is_return: true } | Syscall { is_return: true }
    );
    let probe = section::function(target, is_return)
        .map_err(|error| anyhow!("{}\nThere, {error}.", malformed(program, kind, target)))?;
    // In `NAME:FUNCTION`, the name is a module's, unless there is only a program of that name.
    let is_program = |name: &str| !modules::is_loaded(name) && files::find(name).is_ok();
    let may_be_module =
        matches!(kind, Kprobe { .. }) && !probe.exec.as_deref().is_some_and(is_program);
    Ok(if may_be_module { section::in_module(probe) } else { probe })
}

/// The name of the event of a program whose section is `probe`.
pub fn event_name(probe: &Probe, program: &str) -> String {
    let suffix = if probe.is_return { "__return" } else { "" };
    format!("{}{suffix}", probe.name.as_deref().unwrap_or(program))
}

fn unattached(program_type: ProgramType, context: Context) -> Hooks {
    Hooks { program_type, context, routes: Vec::new() }
}
