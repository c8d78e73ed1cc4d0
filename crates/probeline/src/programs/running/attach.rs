//! Leads each program to its events, and attaches it to its hooks.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use anyhow::{Context as _, Result, anyhow};
use probeline_bpf::code::emitter::{Emitter, SCRATCH_BUFFERS, SCRATCH_SIZE};
use probeline_bpf::code::{Context, Ledger, Sink};
use probeline_bpf::control::Control;
use probeline_bpf::instruction::Instruction;
use probeline_format::attr::Flags;
use probeline_probes::fetch::Argument;
use probeline_sys::bpf::{Map, Program, ProgramType, map_type};
use probeline_sys::perf_event::PerfEvent;
use rustix::io::Errno;

use super::{RunningObject, RunningProgram};
use crate::events::{Event, EventError};
use crate::host::cpus;
use crate::messages::{verbose, warn};
use crate::programs::plan::{PRINTK, printk_fields};
use crate::programs::point::{NOT_SUPPORTED, Point, any_cpu};
use crate::session::{DescriptorId, Session, Target};

/// Makes an object's emitters.
struct Emitters<'a> {
    events: &'a [Event],
    session: &'a Session,
    control: Control,
    every_cpu: bool,
    scratch: Option<Map>,
    outputs: Vec<(usize, Map)>,
}

impl RunningObject {
    /// Fills the maps, leads each hook to its event, and attaches the programs.
    pub fn connect(
        &mut self,
        events: &[Event],
        session: &Session,
        target: &Target,
    ) -> Result<(), EventError> {
        self.maps.fill(events, session, target, None)?;
        self.attach(events, session).map_err(|error| self.place.fault(error))
    }

    fn attach(&mut self, events: &[Event], session: &Session) -> Result<()> {
        let (control, every_cpu) = (self.gate.control(), self.every_cpu);
        let mut emitters =
            Emitters { events, session, control, every_cpu, scratch: None, outputs: Vec::new() };
        for (number, running) in (0..).zip(&mut self.programs) {
            let hooks = &running.plan.hooks;
            for (slot, route) in (running.first_slot..).zip(&hooks.routes) {
                let (Some(event), Some(array)) = (route.event, running.emitters) else { continue };
                let Some(code) =
                    emitters.assemble(number, &hooks.context, event, &route.fields, None)?
                else {
                    continue;
                };
                (running.program.load_sibling("probeline_emit", &code))
                    .and_then(|emitter| self.held_maps[array].set_descriptor(slot, emitter.as_fd()))
                    .with_context(|| {
                        format!("the kernel refuses the code that records {}", events[event].name)
                    })?;
            }
            running.attach(session)?;
        }
        if let Some((event, presence)) = &self.printk {
            // Its counts go to the spare tallies behind the programs'.
            let (number, presence) = (self.programs.len() as u32, Some(presence.as_raw_fd()));
            if let Some(code) = emitters.assemble(
                number,
                &Context::Arguments,
                *event,
                &printk_fields(),
                presence,
            )? {
                let listener = Program::load("probeline_print", ProgramType::RawTracepoint, &code);
                let link = listener.and_then(|listener| listener.attach_raw(Some(PRINTK)));
                self.held_links.push(link.context("cannot listen to bpf_printk")?);
            }
        }
        self.held_maps.extend(emitters.scratch);
        self.outputs = emitters.outputs;
        Ok(())
    }

    /// Leads the programs to descriptors that were added to the session, for tasks or for a CPU.
    pub fn connect_again(
        &mut self,
        events: &[Event],
        session: &Session,
        target: &Target,
        added: &[DescriptorId],
        cpu: Option<u32>,
    ) -> Result<()> {
        if cpu.is_some() {
            self.has_late_cpu = true;
            self.maps.fill(events, session, target, cpu)?;
        }
        let new = |event| {
            added.iter().filter(move |id| id.event == event).map(|&id| session.descriptor(id))
        };
        for (event, output) in &self.outputs {
            new(*event).try_for_each(|it| output.set_descriptor(it.cpu, it.event.as_fd()))?;
        }
        for running in &mut self.programs {
            for descriptor in running.judged.into_iter().flat_map(new) {
                running.links.push(running.program.attach(&descriptor.event, 0)?);
            }
        }
        Ok(())
    }
}

impl Emitters<'_> {
    /// `None` if the event's modifiers exclude all of it.
    fn assemble(
        &mut self,
        program: u32,
        context: &Context,
        index: usize,
        fields: &[Argument],
        presence: Option<RawFd>,
    ) -> Result<Option<Vec<Instruction>>> {
        let Event { name, attr, tracepoint, .. } = &self.events[index];
        if attr.flags.contains(Flags::EXCLUDE_USER | Flags::EXCLUDE_KERNEL) {
            return Ok(None);
        }
        let new =
            || Map::array("probeline_build", map_type::PERCPU_ARRAY, SCRATCH_SIZE, SCRATCH_BUFFERS);
        let scratch = self.scratch.take().map_or_else(new, Ok)?;
        let scratch = self.scratch.insert(scratch).as_raw_fd();
        let output = Map::array("probeline_out", map_type::PERF_EVENT_ARRAY, 4, cpus::possible()?)?;
        for descriptor in self.session.descriptors(index) {
            output.set_descriptor(descriptor.cpu, descriptor.event.as_fd())?;
        }
        let emitter = Emitter {
            ledger: Ledger { control: self.control, program, every_cpu: self.every_cpu },
            context,
            format: &tracepoint.as_ref().context("a program's event has no format")?.format,
            fields,
            period: attr.sample_period,
            scratch,
            output: Sink { map: output.as_raw_fd(), event: index as u32 },
            presence,
        };
        let code = emitter.assemble().with_context(|| format!("cannot record {name}"))?;
        self.outputs.push((index, output));
        Ok(Some(code))
    }
}

impl RunningProgram {
    /// Of a probe's several places, those that the kernel refuses are left out with a warning.
    fn attach(&mut self, session: &Session) -> Result<()> {
        let repairs = self.plan.hooks.routes.iter().flat_map(|route| &route.repairs);
        self.repairs = repairs.filter_map(super::semaphore::RunningRepair::start).collect();
        let (mut refusals, mut total) = (Vec::new(), 0);
        for (slot, route) in (self.first_slot..).zip(0..self.plan.hooks.routes.len()) {
            for mut point in std::mem::take(&mut self.plan.hooks.routes[route].points) {
                total += 1;
                match self.attach_to(&mut point, slot, session) {
                    Err(refusal) if matches!(point, Point::Probe(_)) => refusals.push(refusal),
                    attached => attached?,
                }
            }
        }
        refusals.iter().for_each(|refusal| verbose(format_args!("{refusal:#}")));
        let refused = refusals.len();
        match refusals.into_iter().next() {
            Some(first) if refused == total => return Err(first),
            Some(first) => warn(format_args!(
                "program '{}' is missing from {refused} of its {total} places (-v lists them): {}",
                self.plan.name,
                first.to_string().lines().next().unwrap_or_default()
            )),
            None => {}
        }
        Ok(())
    }

    fn attach_to(&mut self, point: &mut Point, slot: u32, session: &Session) -> Result<()> {
        let (program, name) = (&self.program, &self.plan.name);
        match point {
            Point::Tracepoint(id, tracepoint) => {
                let hook = PerfEvent::tracepoint_hook(*id, any_cpu())
                    .with_context(|| format!("cannot open {tracepoint}"))?;
                let link = program.attach(&hook, slot.into()).map_err(|error| {
                    match Errno::from_io_error(&error) {
                        Some(Errno::INVAL) => anyhow!(
                            "cannot attach program '{name}' to {tracepoint}, which is a named probe and no tracepoint\n\
                             Put the probe's own text in the section."
                        ),
                        _ => refusal(name, tracepoint, &error),
                    }
                });
                self.links.push(link?);
                self.hooks.push(hook);
            }
            Point::Probe(probe) => {
                let hook = probe
                    .opened
                    .take()
                    .map_or_else(|| probe.open(), Ok)
                    .map_err(|error| probe.refusal(&error))?;
                self.links.push(
                    program
                        .attach(&hook, slot.into())
                        .map_err(|error| refusal(name, &probe.site.function, &error))?,
                );
                self.hooks.push(hook);
            }
            Point::RawTracepoint(target) | Point::Typed(target) => {
                let named = (self.plan.hooks.program_type == ProgramType::RawTracepoint)
                    .then_some(&**target);
                self.links.push(
                    program
                        .attach_raw(named)
                        .map_err(|error| refusal(name, &target.to_string_lossy(), &error))?,
                );
            }
            Point::Sample(_, event) => {
                self.judged = Some(*event);
                for descriptor in session.descriptors(*event) {
                    self.links.push(
                        program
                            .attach(&descriptor.event, 0)
                            .map_err(|error| refusal(name, "its event", &error))?,
                    );
                }
            }
        }
        Ok(())
    }
}

fn refusal(program: &str, hook: &str, error: &io::Error) -> anyhow::Error {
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
        Some(Errno::PROTO) => "it takes the stack of a precise event that records none\nAdd -g.",
        Some(Errno::BUSY) => "ftrace cannot trace that function\nProbe one of its callers.",
        _ if error.raw_os_error() == Some(NOT_SUPPORTED) => {
            "fentry and fexit cannot pass that function's arguments on this kernel\nUse a kprobe."
        }
        _ => &error.to_string(),
    };
    anyhow!("cannot attach program '{program}' to {hook}: {reason}")
}
