//! Puts an object into the kernel.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, anyhow};
use probeline_bpf::code::emitter::{Emitter, SCRATCH_SIZE};
use probeline_bpf::code::wrapper::Wrapper;
use probeline_bpf::instruction::link_legacy_maps;
use probeline_format::attr::Flags;
use probeline_sys::bpf::{Link, LoadedObject, Map, Program, ProgramInfo, ProgramType, map_type};
use probeline_sys::perf_event::PerfEvent;
use rustix::io::Errno;

use super::ObjectPlan;
use super::gate::Gate;
use super::hook::Hook;
use super::map_settings::MapSettings;
use super::rejection::{self, Listing};
use crate::events::{Event, EventError, Place};
use crate::host::cpus;
use crate::messages::warn;
use crate::session::{Session, Target};

/// An object in the kernel. Its programs do nothing until it is connected and started.
pub struct RunningObject {
    // Dropped first, so that the programs are detached before what they use goes.
    links: Vec<Link>,
    place: Place,
    gate: Gate,
    programs: Vec<(ProgramInfo, ProgramType, Program)>,
    hooks: Vec<(Hook, PerfEvent)>,
    /// The hooks' emitters. One array can hold programs of only one type.
    emitters: BTreeMap<ProgramType, Map>,
    /// The object's own maps. Like ours below, they lose their descriptors when they are closed.
    maps: Vec<Map>,
    outputs: Vec<Map>,
    map_settings: MapSettings,
}

impl RunningObject {
    /// Makes the maps and has the programs verified.
    pub fn load(plan: ObjectPlan, target: &Target) -> Result<Self, EventError> {
        let place = plan.place.clone();
        Self::try_load(plan, target).map_err(|error| place.fault(error))
    }

    fn try_load(plan: ObjectPlan, target: &Target) -> Result<Self> {
        let ObjectPlan {
            place,
            path,
            mut object,
            mut legacy_maps,
            programs,
            hooks,
            map_settings,
            inherit,
        } = plan;
        let any_cpu = cpus::online()?.first().copied().unwrap_or(0);
        let hooks =
            hooks.into_iter().map(|hook| hook.point.open(any_cpu).map(|point| (hook, point)));
        let hooks = hooks.collect::<Result<Vec<_>>>()?;
        let gate = Gate::new(hooks.len(), target, inherit)?;

        // A program may have been compiled for a machine with fewer CPUs.
        let slots = cpus::possible()?;
        for (name, _) in map_settings.events() {
            let declared = object.maps().into_iter().find(|map| map.name == name);
            if declared.is_some_and(|map| map.max_entries < slots) {
                object.resize_map(name, slots)?;
            }
            let legacy = legacy_maps.iter_mut().filter(|map| map.name == name);
            legacy.for_each(|map| map.max_entries = map.max_entries.max(slots));
        }
        let legacy_maps = legacy_maps.into_iter().map(|definition| {
            let failure = format!("the kernel refuses the definition of map '{}'", definition.name);
            Map::create(definition).context(failure)
        });
        let mut maps = legacy_maps.collect::<Result<Vec<_>>>()?;
        let legacy_fds: Vec<_> = maps.iter().map(Map::as_raw_fd).collect();

        let mut object =
            object.prepare().map_err(|error| anyhow!(rejection::explain(&path, &error, &[])))?;
        let mut emitters = BTreeMap::new();
        let mut listings = Vec::new();
        for (index, (info, program_type)) in programs.iter().enumerate() {
            let emitters = match emitters.entry(*program_type) {
                Entry::Occupied(array) => array.into_mut(),
                Entry::Vacant(slot) => slot.insert(Map::array(
                    "probeline_emit",
                    map_type::PROG_ARRAY,
                    4,
                    hooks.len() as u32,
                )?),
            };
            let is_attached = hooks.iter().any(|(hook, _)| hook.program == index);
            let wrapper = Wrapper {
                gate: is_attached.then(|| gate.control()),
                emitters: emitters.as_raw_fd(),
            };
            let mut code = object.code(index);
            link_legacy_maps(&mut code, &legacy_fds);
            let wrapped = (wrapper.wrap(&code, info.entry_length))
                .with_context(|| format!("cannot record program '{}'", info.name))?;
            listings.push(Listing {
                program: info.name.clone(),
                shift: wrapped.shift,
                lines: object.source_lines(index),
            });
            object.set_code(index, &wrapped)?;
        }
        let LoadedObject { programs: loaded, maps: declared } =
            object.load().map_err(|error| anyhow!(rejection::explain(&path, &error, &listings)))?;

        maps.extend(declared);
        let programs = programs
            .into_iter()
            .zip(loaded)
            .map(|((info, kind), loaded)| (info, kind, loaded))
            .collect();
        let (links, outputs) = (Vec::new(), Vec::new());
        Ok(Self { links, place, gate, programs, hooks, emitters, maps, outputs, map_settings })
    }

    /// Fills the maps, leads each hook to its event, and attaches the programs.
    pub fn connect(&mut self, events: &[Event], session: &Session) -> Result<(), EventError> {
        self.try_connect(events, session).map_err(|error| self.place.fault(error))
    }

    fn try_connect(&mut self, events: &[Event], session: &Session) -> Result<()> {
        self.map_settings.apply(&self.maps, session)?;
        let scratch = Map::array("probeline_build", map_type::PERCPU_ARRAY, SCRATCH_SIZE, 1)?;
        let slots = cpus::possible()?;
        for (number, (hook, point)) in (0..).zip(&self.hooks) {
            let (info, program_type, program) = &self.programs[hook.program];
            let event = &events[hook.event];
            let tracepoint =
                event.tracepoint.as_ref().context("a program's event has no format")?;

            // As in perf, only system calls count as happening in user space.
            if event.attr.flags.contains(Flags::EXCLUDE_KERNEL) && tracepoint.system != "syscalls" {
                warn(format_args!(
                    "{} happens in the kernel, so its modifiers exclude all of it",
                    event.name
                ));
            } else {
                let output = Map::array("probeline_out", map_type::PERF_EVENT_ARRAY, 4, slots)?;
                for (cpu, descriptor) in session.by_cpu(hook.event).unwrap_or_default() {
                    output.set_descriptor(cpu, descriptor.as_fd())?;
                }
                let emitter = Emitter {
                    format: &tracepoint.format,
                    origin: hook.point.origin(),
                    hook: number,
                    period: event.attr.sample_period,
                    control: self.gate.control(),
                    scratch: scratch.as_raw_fd(),
                    output: output.as_raw_fd(),
                    every_cpu: session.has_every_cpu(),
                };
                Program::load("probeline_emit", *program_type, &emitter.assemble())
                    .and_then(|emitter| {
                        self.emitters[program_type].set_descriptor(number, emitter.as_fd())
                    })
                    .with_context(|| {
                        format!("the kernel refuses the code that records {}", event.name)
                    })?;
                self.outputs.push(output);
            }
            let link = program.attach(point, number.into());
            self.links.push(link.map_err(|error| attach_refusal(&info.name, &event.name, &error))?);
        }
        Ok(())
    }

    pub fn set_running(&self, running: bool) {
        self.gate.set_open(running);
    }

    /// For the index of each of its events, how many samples were lost before they reached a ring.
    pub fn unsent(&self) -> impl Iterator<Item = (usize, u64)> {
        self.hooks
            .iter()
            .enumerate()
            .map(|(number, (hook, _))| (hook.event, self.gate.unsent(number)))
    }

    /// Each program that the kernel skipped, and how often.
    pub fn skipped_runs(&self) -> impl Iterator<Item = (&str, u64)> {
        let counts = self
            .programs
            .iter()
            .map(|(info, _, program)| (&*info.name, program.skipped_runs().unwrap_or(0)));
        counts.filter(|&(_, count)| count > 0)
    }
}

fn attach_refusal(program: &str, event: &str, error: &io::Error) -> anyhow::Error {
    let reason = match Errno::from_io_error(error) {
        Some(Errno::ACCESS) => "it reads past the tracepoint's last field\n\
             Compare its context struct with the tracepoint's format file in /sys/kernel/tracing/events."
            .into(),
        Some(Errno::TOOBIG) => "64 programs are attached there already\nStop another tracer.".into(),
        _ => error.to_string(),
    };
    anyhow!("cannot attach program '{program}' to {event}: {reason}")
}
