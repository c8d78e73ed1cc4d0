//! Wraps an object's programs, and has the kernel verify them.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use anyhow::{Context as _, Result, anyhow, ensure};
use probeline_bpf::code::fallback::Substitutes;
use probeline_bpf::code::tally::TallyMaps;
use probeline_bpf::code::wrapper::{self, Variant, Verdict, Wrapper};
use probeline_bpf::code::{Context, Cookie, ProgramStats, tracker, usdt};
use probeline_bpf::object::link_legacy_maps;
use probeline_host::capabilities::Capabilities;
use probeline_host::features::Feature;
use probeline_host::{cpus, kernel, tasks};
use probeline_symbols::probes::Guard;
use probeline_sys::bpf::instruction::Instruction;
use probeline_sys::bpf::{
    Link, LoadedObject, Map, MapDefinition, OpenObject, PreparedObject, Program, ProgramType,
    map_type,
};

use super::cookies::CookieSource;
use super::emitters::Emitters;
use super::fallbacks::Fallbacks;
use super::gate::Gate;
use super::maps::Maps;
use super::rejection::{self, Listing};
use super::timer::Timer;
use super::{Attachments, RunningObject, RunningProgram};
use crate::event::{EventError, EventId, Events};
use crate::plan::programs::point::Point;
use crate::plan::programs::{ObjectPlan, PRINTK, ProgramPlan, Route, Trampolines, printk_fields};
use crate::target::Target;

/// How many calls can have a mark at once.
const MARKS: u32 = 32768;
/// An LRU hash sets up to this many entries aside for each CPU.
const SPARE_MARKS: u32 = 256;

/// What the wrappers of an object's programs share.
struct Wrapping<'a> {
    events: &'a Events,
    gate: &'a Gate,
    maps: &'a Maps,
    emitters: &'a mut Emitters,
    capabilities: Capabilities,
    every_cpu: bool,
    chooses_its_cpus: bool,
    marks: Option<RawFd>,
    nesting_counter: Option<RawFd>,
    /// The number of the spare statistics, which follow the programs'.
    spare: u32,
    pagers: Vec<Link>,
}

impl RunningObject {
    /// Makes the maps and has the programs verified.
    pub fn load(
        plan: ObjectPlan,
        events: &Events,
        target: &Target,
        capabilities: Capabilities,
        tally_maps: Option<TallyMaps>,
    ) -> Result<Self, EventError> {
        let span = plan.span.clone();
        Self::try_load(plan, events, target, capabilities, tally_maps)
            .map_err(|error| span.error(rejection::with_advice_on_memory(error)))
    }

    fn try_load(
        plan: ObjectPlan,
        events: &Events,
        target: &Target,
        capabilities: Capabilities,
        tally_maps: Option<TallyMaps>,
    ) -> Result<Self> {
        let has_tail_calls = plan.has_tail_calls();
        let ObjectPlan { span, path, mut object, image, programs, maps, printk, timer, .. } = plan;
        for program in &programs {
            set_type(&mut object, program, capabilities)?;
        }
        if let Some(timer) = timer.as_ref().filter(|_| capabilities.has_btf) {
            object.set_type(timer.iterator, ProgramType::Iterator, false)?;
            object
                .set_target(timer.iterator, c"task")
                .context("this kernel has no task iterator")?;
        }
        let mut gate =
            Gate::new(&programs, events.len(), target, plan.inherit, plan.cgroup, capabilities)?;
        let (maps, mut object) = Maps::create(maps, object, &path, &image)?;
        for map in &plan.thread_maps {
            gate.track(tracker::freed_tasks(maps.named(map)?.as_raw_fd()))?;
        }
        let mut fallbacks = Fallbacks::new(capabilities, has_tail_calls);
        let nesting_counter =
            printk.map(|_| Map::array("probeline_print", map_type::PERCPU_ARRAY, 8, 1));
        let (nesting_counter, marks) = (nesting_counter.transpose()?, make_marks(&programs)?);
        let (mut held_maps, arrays) = make_emitter_arrays(&programs)?;
        let (mut emitters, every_cpu) =
            (Emitters::new(capabilities, tally_maps), target.has_every_cpu());
        let chooses =
            |program: &ProgramPlan| wrapper::chooses_its_cpus(&object.code(program.index));
        let mut wrapping = Wrapping {
            events,
            gate: &gate,
            maps: &maps,
            emitters: &mut emitters,
            capabilities,
            every_cpu,
            chooses_its_cpus: programs.iter().any(chooses),
            marks: marks.as_ref().map(Map::as_raw_fd),
            nesting_counter: nesting_counter.as_ref().map(Map::as_raw_fd),
            spare: programs.len() as u32,
            pagers: Vec::new(),
        };

        let (mut listings, mut extras, mut first_slot) = (Vec::new(), Vec::new(), 0);
        for (number, (program, array)) in (0..).zip(programs.iter().zip(&arrays)) {
            let array = array.map(|array| held_maps[array].as_raw_fd());
            let substitutes =
                fallbacks.of_program(program, &object.code(program.index), first_slot)?;
            let (listing, trampoline_code) = wrapping
                .wrap(&mut object, program, number, first_slot, array, substitutes)
                .with_context(|| format!("cannot record program '{}'", program.name))?;
            listings.push(listing);
            extras.push((first_slot, trampoline_code, substitutes));
            first_slot += program.hooks.routes.len() as u32;
        }
        let listener = printk.map(|event| wrapping.listen_to_printk(wrapping.spare, event));
        let held_links =
            listener.transpose()?.into_iter().flatten().chain(wrapping.pagers).collect();
        let object = object
            .load()
            .map_err(|error| anyhow!(rejection::explain(&path, &image, &error, &listings)))?;

        for &(map, slot, program) in &maps.plan.tail_calls {
            let set = maps.named(map)?.set_descriptor(slot, object.program(program)?.as_fd());
            set.with_context(|| format!("cannot fill map '{map}'"))?;
        }
        let mut running = Vec::new();
        for (((plan, array), listing), extra) in
            programs.into_iter().zip(arrays).zip(&listings).zip(extras)
        {
            let (first_slot, trampoline_code, substitutes) = extra;
            let program = loaded_program(&object, &plan)?;
            for variant in listing.variants.iter().filter(|it| !it.emitter.is_empty()) {
                let Some(array) = array else { break };
                (program
                    .load_sibling("probeline_emit", &substitutes.apply(&variant.emitter)?.code))
                .and_then(|it| held_maps[array].set_descriptor(variant.cookie, it.as_fd()))
                .with_context(|| {
                    format!("the kernel refuses the code that records for '{}'", plan.name)
                })?;
            }
            running.push(RunningProgram {
                attached: Attachments::default(),
                cookie_source: CookieSource::of(&program, substitutes)?,
                program,
                plan,
                first_slot,
                trampoline_code,
            });
        }
        held_maps.extend(nesting_counter.into_iter().chain(marks));

        let timer = timer.map(|plan| {
            let iterator = capabilities.has_btf.then(|| object.program(plan.iterator));
            Timer::new(&plan, iterator.transpose()?.as_ref(), &maps)
        });
        Ok(Self {
            programs: running,
            timer: timer.transpose()?,
            _object: object,
            span,
            gate,
            maps,
            has_printk_event: printk.is_some(),
            _held_maps: held_maps,
            _held_links: held_links,
            emitters,
            every_cpu,
            fallbacks,
            has_late_cpu: false,
            is_armed_by_task: false,
            gaps: Default::default(),
        })
    }
}

impl Wrapping<'_> {
    fn stats(&self, program: u32) -> ProgramStats {
        ProgramStats { control: self.gate.control(), program, every_cpu: self.every_cpu }
    }

    /// Replaces a program by its wrapped form. `array` is the one for its emitters.
    ///
    /// If it prefers fentry or fexit, this also gives the code for that, for each of its routes.
    fn wrap(
        &mut self,
        object: &mut PreparedObject,
        program: &ProgramPlan,
        number: u32,
        first_slot: u32,
        array: Option<RawFd>,
        substitutes: Substitutes,
    ) -> Result<(Listing, Vec<Vec<Instruction>>)> {
        let (hooks, stats) = (&program.hooks, self.stats(number));
        let mut variants = Vec::new();
        for (cookie, route) in (first_slot..).zip(&hooks.routes) {
            let event = route.event.filter(|_| !program.is_sleepable);
            let emitter = event.map(|index| {
                let event = (index, &self.events[index]);
                self.emitters.assemble_for(stats, &hooks.context, event, (program, route))
            });
            variants.push(Variant {
                cookie,
                arguments: route.arguments.clone(),
                registers: route.registers.clone(),
                usdt: route.usdt.clone(),
                event: event.map(|index| index.raw()),
                emitter: emitter.transpose()?.unwrap_or_default(),
            });
        }
        let verdict = match array {
            _ if hooks.program_type == ProgramType::Sample => Verdict::Returned,
            None if program.is_tallied_in_place => Verdict::Tallied,
            None if program.overrides_return => Verdict::EmittedInPlace,
            None => Verdict::Ignored,
            Some(emitters) => {
                Verdict::Emitted { emitters, slot: (hooks.routes.len() == 1).then_some(first_slot) }
            }
        };
        let rings = self.maps.sinks(map_type::RINGBUF, self.events);
        let wrapper = Wrapper {
            stats,
            gate: self.gate.applied(program.gate),
            is_for_chosen_cpus: program.gate == wrapper::Gate::Target && !self.chooses_its_cpus,
            marks: self.marks.filter(|_| has_guards(program)),
            context: &hooks.context,
            variants: &variants,
            verdict,
            hides_cookie: hooks.has_cookies(),
            arrays: &self.maps.sinks(map_type::PERF_EVENT_ARRAY, self.events),
            rings: &rings,
            has_dynamic_pointers: rings.is_empty()
                || self.capabilities.has(Feature::DynamicPointers),
            namespace: tasks::nested_pid_namespace()?.map(super::for_code),
            nesting_counter: self.nesting_counter,
            throw: program.throws.then(|| kernel::function_id("bpf_throw", None)).flatten(),
        };

        let spare = self.stats(self.spare);
        self.pagers.extend(super::pagers::attach(program, &wrapper, spare, self.events)?);

        let mut code = object.code(program.index);
        link_legacy_maps(&mut code, &self.maps.legacy_descriptors());
        let functions = object.functions(program.index);
        if let Some(reader) = functions.iter().find(|function| function.name == usdt::READER) {
            usdt::empty_reader(&mut code, reader.code.clone());
        }
        if let Some(addresses) = object.descriptor_in_code(usdt::ADDRESSES)
            && substitutes.cookie.is_some()
        {
            usdt::mark_address_lookups(&mut code, addresses);
        }
        let starts: Vec<_> = functions.iter().map(|function| function.code.start).collect();
        let context = &Context::Trampoline { is_return: hooks.are_returns() };
        let mut for_trampoline = |(variant, route): (&Variant, &Route)| -> Result<_> {
            let mut variant = variant.clone();
            if program.trampolines == Trampolines::Paired {
                variant.registers.get_or_insert_default();
            }
            if let Some(event) = route.event.map(|index| (index, &self.events[index])) {
                variant.emitter =
                    self.emitters.assemble_for(stats, context, event, (program, route))?;
            }
            let wrapper = Wrapper { context, variants: &[variant], hides_cookie: false, ..wrapper };
            Ok(wrapper.wrap(&code, &starts)?.code)
        };
        let wrapped = wrapper.wrap(&code, &starts)?;
        let mut each = variants.iter().zip(&hooks.routes).map(&mut for_trampoline);
        let trampoline_code = match program.trampolines {
            Trampolines::Never => Vec::new(),
            // What needs a register that a trampoline lacks stays on its kprobe.
            Trampolines::Alone => each.next().and_then(Result::ok).into_iter().collect(),
            Trampolines::Paired => each.collect::<Result<_>>()?,
            Trampolines::Fprobe => vec![wrapped.code.clone()],
        };

        let wrapped = wrapped.then(substitutes.apply(&wrapped.code)?);
        let lines = object.source_lines(program.index);
        object.set_code(program.index, &wrapped.code, &wrapped.places)?;
        let program = program.name.clone();
        Ok((Listing { program, wrapped, lines, functions, variants }, trampoline_code))
    }

    /// Sends the text of `bpf_printk` to an event, while one of the object's programs runs.
    fn listen_to_printk(&mut self, number: u32, event: EventId) -> Result<Option<Link>> {
        let (stats, event) = (self.stats(number), (event, &self.events[event]));
        let (context, fields) = (Context::Arguments, printk_fields());
        let code = self.emitters.assemble(stats, &context, event, &fields, self.nesting_counter)?;
        let listen = || {
            Program::load("probeline_print", ProgramType::RawTracepoint, &code)?
                .attach_raw(Some(PRINTK))
        };
        (!code.is_empty()).then(listen).transpose().context("cannot listen to bpf_printk")
    }
}

fn has_guards(program: &ProgramPlan) -> bool {
    program.hooks.probes().any(|probe| probe.guard != Guard::None)
}

fn make_marks(programs: &[ProgramPlan]) -> Result<Option<Map>> {
    if !programs.iter().any(has_guards) {
        return Ok(None);
    }
    Ok(Some(Map::create(MapDefinition {
        name: "probeline_marks".into(),
        map_type: map_type::LRU_HASH,
        key_size: wrapper::MARK_SIZE,
        value_size: wrapper::MARK_VALUE_SIZE,
        max_entries: MARKS + SPARE_MARKS * cpus::possible()?,
        flags: 0,
    })?))
}

fn set_type(
    object: &mut OpenObject,
    program: &ProgramPlan,
    capabilities: Capabilities,
) -> Result<()> {
    let ProgramPlan { index, name, hooks, is_sleepable, .. } = program;
    object.set_type(*index, hooks.program_type, *is_sleepable)?;
    if let Some(target) = typed_target(program) {
        ensure!(
            capabilities.has_btf,
            "program '{name}' uses fentry, fexit or tp_btf, which require a kernel with its own BTF\n\
             Use a kprobe or a tracepoint, or a kernel with CONFIG_DEBUG_INFO_BTF."
        );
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

/// The program once it is loaded. An old kernel does not say what it was loaded for.
fn loaded_program(object: &LoadedObject, plan: &ProgramPlan) -> Result<Program> {
    let mut program = object.program(plan.index)?;
    if let Some(target) = typed_target(plan)
        && !program.knows_target()?
    {
        let name = match plan.hooks.program_type {
            ProgramType::BtfTracepoint => format!("btf_trace_{}", target.to_string_lossy()),
            _ => target.to_string_lossy().into_owned(),
        };
        let typedef = || Some(kernel::types().ok()?.named(&name).next()?.id);
        program.target_id = kernel::function_id(&name, None).or_else(typedef).unwrap_or(0);
    }
    Ok(program)
}

/// The function or tracepoint that a program names in the kernel's BTF.
fn typed_target(program: &ProgramPlan) -> Option<&CStr> {
    match program.hooks.routes.first()?.points.first()? {
        Point::Typed(target) => Some(target),
        _ => None,
    }
}

/// The arrays, and the index of each program's, if it selects samples.
///
/// An array holds programs of one kind. Those that may tail-call one another share theirs.
fn make_emitter_arrays(programs: &[ProgramPlan]) -> Result<(Vec<Map>, Vec<Option<usize>>)> {
    let slots: u32 = programs.iter().map(|program| program.hooks.routes.len() as u32).sum();
    ensure!(slots as usize <= Cookie::LIMIT, "an object may have at most {} hooks", Cookie::LIMIT);
    let (mut arrays, mut by_kind) = (Vec::new(), BTreeMap::new());
    let mut array_of = |program: &ProgramPlan| {
        let program_type = program.hooks.program_type;
        let is_tail_called = program.gate == wrapper::Gate::Open && program.hooks.has_cookies();
        let is_in_place = program.overrides_return || program.is_tallied_in_place;
        if program.is_sleepable || is_in_place || !(program.hooks.selects() || is_tail_called) {
            return Ok(None);
        }
        let kind = (program_type, (!program.hooks.has_cookies()).then_some(program.index));
        let index = *by_kind.entry(kind).or_insert(arrays.len());
        if index == arrays.len() {
            arrays.push(Map::array("probeline_emit", map_type::PROG_ARRAY, 4, slots)?);
        }
        Ok(Some(index))
    };
    let chosen = programs.iter().map(&mut array_of).collect::<Result<_>>()?;
    Ok((arrays, chosen))
}
