//! Wraps an object's programs, and has the kernel verify them.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context as _, Result, anyhow};
use probeline_bpf::code::wrapper::{self, Variant, Verdict, Wrapper};
use probeline_bpf::code::{Ledger, usdt};
use probeline_bpf::instruction::link_legacy_maps;
use probeline_sys::bpf::{Map, OpenObject, ProgramType, map_type};

use super::gate::Gate;
use super::maps::Maps;
use super::rejection::{self, Listing};
use super::{RunningObject, RunningProgram};
use crate::events::{Event, EventError};
use crate::host::tasks;
use crate::programs::ObjectPlan;
use crate::programs::plan::ProgramPlan;
use crate::programs::point::Point;
use crate::session::Target;

impl RunningObject {
    /// Makes the maps and has the programs verified.
    pub fn load(plan: ObjectPlan, events: &[Event], target: &Target) -> Result<Self, EventError> {
        let place = plan.place.clone();
        Self::try_load(plan, events, target).map_err(|error| place.fault(error))
    }

    fn try_load(plan: ObjectPlan, events: &[Event], target: &Target) -> Result<Self> {
        let ObjectPlan { place, path, mut object, image, programs, maps, printk, inherit, cgroup } =
            plan;
        programs.iter().try_for_each(|program| set_type(&mut object, program))?;
        let gate = Gate::new(&programs, events.len(), target, inherit, cgroup.map(|it| it.id))?;
        let (maps, mut object) = Maps::create(maps, object, &path, &image)?;
        let presence = |event| {
            Map::array("probeline_print", map_type::PERCPU_ARRAY, 8, 1).map(|map| (event, map))
        };
        let printk = printk.map(presence).transpose()?;
        let (held_maps, emitters) = make_emitter_arrays(&programs)?;
        let namespace =
            (!tasks::in_first_pid_namespace()?).then(tasks::pid_namespace).transpose()?;
        let (arrays, rings) =
            (maps.sinks(map_type::PERF_EVENT_ARRAY, events), maps.sinks(map_type::RINGBUF, events));
        let every_cpu = target.has_every_cpu();

        let mut listings = Vec::new();
        let mut first_slots = vec![0];
        for (number, (program, array)) in (0..).zip(programs.iter().zip(&emitters)) {
            let (hooks, first_slot) = (&program.hooks, first_slots[number as usize]);
            first_slots.push(first_slot + hooks.routes.len() as u32);
            let variants = (first_slot..).zip(&hooks.routes).map(|(cookie, route)| Variant {
                cookie,
                arguments: route.arguments.clone(),
                registers: route.registers.clone(),
                usdt: route.usdt.clone(),
            });
            let variants: Vec<_> = variants.collect();
            let hides_cookie = has_cookies(hooks.program_type);
            let verdict = match *array {
                _ if hooks.program_type == ProgramType::Sample => Verdict::Returned,
                None => Verdict::Ignored,
                Some(array) => Verdict::Emitted {
                    emitters: held_maps[array].as_raw_fd(),
                    slot: (hooks.routes.len() == 1).then_some(first_slot),
                },
            };
            let wrapper = Wrapper {
                ledger: Ledger { control: gate.control(), program: number, every_cpu },
                gate: gate.applied(program.gate),
                context: &hooks.context,
                variants: &variants,
                verdict,
                hides_cookie,
                arrays: &arrays,
                rings: &rings,
                namespace,
                presence: printk.as_ref().map(|(_, map)| map.as_raw_fd()),
            };
            let mut code = object.code(program.index);
            link_legacy_maps(&mut code, &maps.legacy_descriptors());
            let functions = object.functions(program.index);
            if let Some(reader) = functions.iter().find(|function| function.name == usdt::READER) {
                usdt::empty_reader(&mut code, reader.code.clone());
            }
            let wrapped = wrapper
                .wrap(&code)
                .with_context(|| format!("cannot record program '{}'", program.name))?;
            let lines = object.source_lines(program.index);
            object.set_code(program.index, &wrapped)?;
            let program = program.name.clone();
            listings.push(Listing { program, wrapped, lines, functions, variants });
        }
        let object = object
            .load()
            .map_err(|error| anyhow!(rejection::explain(&path, &image, &error, &listings)))?;

        for &(map, slot, program) in &maps.plan.tail_calls {
            let set = maps.named(map)?.set_descriptor(slot, object.program(program)?.as_fd());
            set.with_context(|| format!("cannot fill map '{map}'"))?;
        }

        let programs = programs.into_iter().zip(emitters).zip(first_slots).map(
            |((plan, emitters), first_slot)| {
                let (links, hooks) = (Vec::new(), Vec::new());
                Ok(RunningProgram {
                    links,
                    hooks,
                    repairs: Vec::new(),
                    program: object.program(plan.index)?,
                    plan,
                    emitters,
                    first_slot,
                    judged: None,
                })
            },
        );
        let programs = programs.collect::<Result<_>>()?;
        Ok(Self {
            programs,
            _object: object,
            place,
            gate,
            maps,
            printk,
            held_maps,
            held_links: Vec::new(),
            outputs: Vec::new(),
            every_cpu,
            has_late_cpu: false,
        })
    }
}

fn set_type(object: &mut OpenObject, program: &ProgramPlan) -> Result<()> {
    let ProgramPlan { index, name, hooks, is_sleepable, .. } = program;
    object.set_type(*index, hooks.program_type, *is_sleepable)?;
    if let Some(Point::Typed(target)) = hooks.routes.first().and_then(|route| route.points.first())
    {
        let kind = if hooks.program_type == ProgramType::BtfTracepoint {
            "tracepoint"
        } else {
            "function"
        };
        object.set_target(*index, target).map_err(|_| {
            anyhow!(
                "the {kind} '{}' of program '{name}' is not in this kernel's BTF\n\
                 Name another with the term attach:{name}=NAME, or leave it out with skip={name}.",
                target.to_string_lossy()
            )
        })?;
    }
    Ok(())
}

/// Whether attachments of this type have cookies, and they are ours to choose.
fn has_cookies(program_type: ProgramType) -> bool {
    matches!(program_type, ProgramType::Tracepoint | ProgramType::Probe)
}

/// The arrays, and the index of each program's, if it selects samples.
///
/// An array holds programs of one kind. Those that may tail-call one another share theirs.
fn make_emitter_arrays(programs: &[ProgramPlan]) -> Result<(Vec<Map>, Vec<Option<usize>>)> {
    let slots = programs.iter().map(|program| program.hooks.routes.len() as u32).sum();
    let (mut arrays, mut by_kind) = (Vec::new(), BTreeMap::new());
    let mut array_of = |program: &ProgramPlan| {
        let program_type = program.hooks.program_type;
        let selects = program.hooks.routes.iter().any(|route| route.event.is_some());
        let is_tail_called = program.gate == wrapper::Gate::Open && has_cookies(program_type);
        if program.is_sleepable || !(selects || is_tail_called) {
            return Ok(None);
        }
        let kind = (program_type, (!has_cookies(program_type)).then_some(program.index));
        let index = *by_kind.entry(kind).or_insert(arrays.len());
        if index == arrays.len() {
            arrays.push(Map::array("probeline_emit", map_type::PROG_ARRAY, 4, slots)?);
        }
        Ok(Some(index))
    };
    let chosen = programs.iter().map(&mut array_of).collect::<Result<_>>()?;
    Ok((arrays, chosen))
}
