//! Leads each program to its events, and attaches it to its hooks.

use std::collections::HashSet;
use std::ffi::CStr;
use std::io;
use std::os::fd::AsFd;

use anyhow::{Context as _, Result, anyhow};
use probeline_bpf::code::fallback::{Source, Substitutes};
use probeline_bpf::code::wrapper::Gate;
use probeline_bpf::code::{Context, address_request};
use probeline_host::diagnostics::{verbose, warn};
use probeline_host::features::Feature;
use probeline_host::kernel;
use probeline_symbols::probes::ProbeAddress;
use probeline_sys::bpf::{NOT_SUPPORTED, Program, ProgramType};
use probeline_sys::perf_event::PerfEvent;
use rustix::io::Errno;

use super::cookies::CookieSource;
use super::fallbacks::Fallbacks;
use super::semaphore::RunningRepair;
use super::{RunningObject, RunningProgram};
use crate::event::{EventError, EventId, Events};
use crate::kernel::perf_events::{DescriptorId, PerfEvents};
use crate::kernel::programs::opener::{Hook, ProbeOpener};
use crate::plan::programs::Trampolines;
use crate::plan::programs::point::{Point, ProbePoint, any_cpu, c_string};
use crate::target::Target;

/// What is needed to attach one of an object's programs.
struct Attacher<'a> {
    perf_events: &'a PerfEvents,
    opener: &'a mut ProbeOpener,
    /// Whether the target is some tasks, and not whole CPUs.
    has_tasks: bool,
    /// The functions whose returns have got an fexit program, and whose entries must follow suit.
    on_trampolines: HashSet<ProbeAddress>,
}

impl RunningObject {
    /// Fills the maps, leads each hook to its event, and attaches the programs.
    pub fn connect(
        &mut self,
        events: &Events,
        perf_events: &PerfEvents,
        target: &Target,
        opener: &mut ProbeOpener,
    ) -> Result<(), EventError> {
        self.maps.fill(events, perf_events, target, None)?;
        self.attach_relays();
        let (known, has_tasks) = (opener.unarmed.len(), target.follows_tasks());
        let attacher = Attacher { perf_events, opener, has_tasks, on_trampolines: HashSet::new() };
        self.attach(attacher).map_err(|error| self.span.error(error))?;
        self.is_armed_by_task = opener.unarmed.len() > known;
        Ok(())
    }

    fn attach(&mut self, mut attacher: Attacher) -> Result<()> {
        for (event, output) in &self.emitters.outputs {
            let mut descriptors = attacher.perf_events.descriptors(*event).iter();
            descriptors.try_for_each(|it| output.set_descriptor(it.cpu, it.event.as_fd()))?;
        }
        // Of two uprobes on one instruction the later runs first, and a function may have only one.
        let mut programs: Vec<_> = self.programs.iter_mut().collect();
        programs.sort_by_key(|running| !running.plan.hooks.are_returns());
        programs.into_iter().try_for_each(|running| running.attach(&mut attacher, &self.fallbacks))
    }

    /// Leads the programs to descriptors that were opened late, for tasks or for a CPU.
    pub fn connect_again(
        &mut self,
        events: &Events,
        perf_events: &mut PerfEvents,
        target: &Target,
        added: &[DescriptorId],
        cpu: Option<u32>,
    ) -> Result<()> {
        if cpu.is_some() {
            self.has_late_cpu = true;
            self.maps.fill(events, perf_events, target, cpu)?;
        }
        for (event, output) in &self.emitters.outputs {
            for &id in added.iter().filter(|id| id.event == *event) {
                let descriptor = perf_events.descriptor(id);
                output.set_descriptor(descriptor.cpu, descriptor.event.as_fd())?;
            }
        }
        for RunningProgram { attached, program, .. } in &self.programs {
            if let Some(event) = attached.filtered_event {
                perf_events.attach_added(event, program, added)?;
            }
        }
        Ok(())
    }
}

impl RunningProgram {
    /// Of a probe's several places, those that the kernel refuses are left out with a warning.
    fn attach(&mut self, attacher: &mut Attacher, fallbacks: &Fallbacks) -> Result<()> {
        let is_for_tasks = attacher.has_tasks && self.plan.gate == Gate::Target;
        for repair in self.plan.hooks.routes.iter_mut().flat_map(|route| &mut route.repairs) {
            let open = |point: &mut _| attacher.opener.open(point, is_for_tasks, 1);
            self.attached.repairs.extend(RunningRepair::start(repair, open));
        }
        let count = self.plan.hooks.probes().count();
        let places: HashSet<_> = self.plan.hooks.probes().map(ProbePoint::place).collect();
        let mut points = Vec::new();
        for (index, route) in self.plan.hooks.routes.iter_mut().enumerate() {
            points.extend(route.points.drain(..).map(|point| (index, point)));
        }
        let mut failures = Vec::new();
        if self.plan.hooks.has_one_link() {
            self.attach_together(&std::mem::take(&mut points), &mut failures);
        }
        for (route, point) in points {
            let slot = self.first_slot + route as u32;
            let cookie = point.cookie(slot);
            let substitutes = fallbacks.at(&point, slot, &self.plan)?;
            match point {
                Point::Probe(mut probe) => {
                    let on_trampoline =
                        self.try_trampoline(&probe, route, cookie, attacher, fallbacks);
                    let attached = on_trampoline.unwrap_or_else(|| {
                        let hook = attacher.opener.open(&mut probe, is_for_tasks, count)?;
                        self.attach_to_hook(hook, cookie, substitutes).map_err(|error| {
                            attach_error(&self.plan.name, &probe.site.function, &error)
                        })
                    });
                    failures.extend(attached.err().map(|error| (probe.place(), error)));
                }
                Point::Tracepoint(id, name) => {
                    self.attach_to_tracepoint(id, &name, cookie, substitutes)?
                }
                Point::RawTracepoint(target) | Point::Typed(target) => {
                    self.attach_by_name(&target, route, fallbacks)?;
                }
                Point::Sample(_, event) => self.attach_to_samples(event, attacher.perf_events)?,
            }
        }
        let (mut first_error, mut refused) = (None, HashSet::new());
        for (_, error) in failures.into_iter().filter(|(place, _)| refused.insert(place.clone())) {
            verbose(format_args!("{error:#}"));
            first_error.get_or_insert(error);
        }
        match first_error {
            Some(first) if refused.len() == places.len() => return Err(first),
            Some(first) => warn(format_args!(
                "program '{}' is missing from {} of its {} places (-v lists them): {}",
                self.plan.name,
                refused.len(),
                places.len(),
                first.to_string().lines().next().unwrap_or_default()
            )),
            None => {}
        }
        Ok(())
    }

    /// Attaches a copy with fentry, fexit or a link. `None` if the function is to get a kprobe instead.
    fn try_trampoline(
        &mut self,
        probe: &ProbePoint,
        route: usize,
        cookie: u64,
        attacher: &mut Attacher,
        fallbacks: &Fallbacks,
    ) -> Option<Result<()>> {
        let (code, place) = (self.trampoline_code.get(route)?, &probe.site.place);
        let ProbeAddress::KernelSymbol { module, name, offset: 0 } = place else { return None };
        let must_follow = self.plan.trampolines == Trampolines::Paired && !probe.is_return;
        if must_follow && !attacher.on_trampolines.contains(place) {
            return None;
        }
        let attached = if self.plan.trampolines == Trampolines::Fprobe {
            let function = c_string(name).ok().filter(|_| module.is_none())?;
            let code = &Substitutes::default().apply(code).ok()?.code;
            let copy = Program::load(&self.plan.name, ProgramType::KprobeMulti, code);
            copy.and_then(|copy| Ok((copy.attach_to_function(&function, cookie)?, copy)))
        } else {
            let (module, name) = (module.as_deref(), name.as_str());
            let id = kernel::function_id(name, module)?;
            let substitutes = Substitutes {
                cookie: Some(Source::Constant(cookie)),
                ..fallbacks.at_function(name, module, true).ok()?
            };
            let code = &substitutes.apply(code).ok()?.code;
            let kind = if probe.is_return { ProgramType::Fexit } else { ProgramType::Fentry };
            let copy = Program::load_for_function(&self.plan.name, kind, code, id, module);
            copy.and_then(|copy| Ok((copy.attach_raw(None)?, copy)))
        };
        match attached {
            Ok((link, copy)) => {
                attacher.on_trampolines.insert(place.clone());
                self.attached.links.push(link);
                self.attached.copies.push(copy);
                Some(Ok(()))
            }
            Err(error) if !must_follow => {
                verbose(format_args!("{name} gets a kprobe, since its trampoline fails: {error}"));
                None
            }
            Err(error) => Some(Err(attach_error(&self.plan.name, name, &error))),
        }
    }

    fn attach_to_hook(&mut self, hook: Hook, cookie: u64, place: Substitutes) -> io::Result<()> {
        let context = &self.plan.hooks.context;
        let link = self.cookie_source.attach(&self.program, &hook.event, cookie, place, context)?;
        self.attached.links.push(link);
        self.attached.hooks.push(hook);
        Ok(())
    }

    fn attach_to_tracepoint(
        &mut self,
        id: u64,
        tracepoint: &str,
        cookie: u64,
        place: Substitutes,
    ) -> Result<()> {
        let open = || {
            PerfEvent::tracepoint_hook(id, any_cpu())
                .with_context(|| format!("cannot open {tracepoint}"))
        };
        let mut attached =
            self.attach_to_hook(Hook { event: open()?, kretprobe: None }, cookie, place);
        if attached.is_ok() && matches!(self.cookie_source, CookieSource::Stub(..)) {
            // The kernel compares only a program that is attached with the size of the record.
            attached = self.program.attach(&open()?, 0).map(drop);
        }
        let name = &self.plan.name;
        attached.map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::INVAL) => anyhow!(
                "cannot attach program '{name}' to {tracepoint}, which is a named probe and no tracepoint\n\
                 Put the probe's own text in the section."
            ),
            _ => attach_error(name, tracepoint, &error),
        })
    }

    /// Attaches to a raw tracepoint, or to what the program was loaded for.
    fn attach_by_name(&mut self, target: &CStr, route: usize, fallbacks: &Fallbacks) -> Result<()> {
        let (program, hooks, links) = (&self.program, &self.plan.hooks, &mut self.attached.links);
        let refused = |error| attach_error(&self.plan.name, &target.to_string_lossy(), &error);
        let named = (hooks.program_type == ProgramType::RawTracepoint).then_some(target);
        links.push(program.attach_raw(named).map_err(refused)?);
        if let (Context::Trampoline { .. }, Some(_)) = (&hooks.context, hooks.routes[route].event)
            && fallbacks.capabilities.has(Feature::FunctionAddress)
        {
            let request = program.load_sibling("probeline_ip", &address_request());
            links.push(request.and_then(|it| it.attach_raw(None)).map_err(refused)?);
        }
        Ok(())
    }

    fn attach_to_samples(&mut self, event: EventId, perf_events: &PerfEvents) -> Result<()> {
        self.attached.filtered_event = Some(event);
        let links = perf_events.attach(event, &self.program);
        let refused = |error| attach_error(&self.plan.name, "its event", &error);
        self.attached.links.extend(links.map_err(refused)?);
        Ok(())
    }
}

fn attach_error(program: &str, hook: &str, error: &io::Error) -> anyhow::Error {
    let reason = match Errno::from_io_error(error) {
        Some(Errno::ACCESS) => {
            "it reads past the tracepoint's last field\n\
             Compare its context struct with the tracepoint's format file in /sys/kernel/tracing/events."
        }
        Some(Errno::TOOBIG) => "too many programs are attached there already\nStop another tracer.",
        Some(Errno::NOENT) => {
            "this kernel has no such hook\nName another with the term attach:PROGRAM=TARGET."
        }
        Some(Errno::EXIST) => {
            "that has a program already\nGive each program an event of its own, with attach:PROGRAM=EVENT."
        }
        Some(Errno::PROTO) => "it reads the stack of a precise event that records none\nAdd -g.",
        Some(Errno::BUSY) => "ftrace cannot trace that function\nProbe one of its callers.",
        _ if error.raw_os_error() == Some(NOT_SUPPORTED) => {
            "this kernel cannot attach fentry or fexit there, or cannot pass that function's arguments\nUse a kprobe."
        }
        _ => &error.to_string(),
    };
    anyhow!("cannot attach program '{program}' to {hook}: {reason}")
}
