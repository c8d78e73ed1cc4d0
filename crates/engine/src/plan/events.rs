//! Parses and resolves the `-e` arguments, one by one.

use std::path::Path;

use probeline_bpf::builtins::{
    ARGUMENTS, LEAKS, LOCK_WAITS, RECORDED_CALLS, SCHEDULER, SLOW_CALLS_WITH_ARGUMENTS,
    TIMED_CALLS, Timing,
};
use probeline_host::diagnostics::warn;
use probeline_perf_data::attr::{Flags, SampleType, software};
use probeline_syntax::SyntaxError;
use probeline_syntax::event::terms::{CallGraph, Rate, Settings};
use probeline_syntax::event::{self as syntax, EventSource, Item, Modifiers, TracepointPattern};
use probeline_syntax::probe::{Point, Probe};

use super::config::Config;
use super::explaining;
use super::groups::{self, Group, Member};
use super::programs::ObjectPlan;
use super::static_probes::TargetFiles;
use crate::event::attr::Sampling;
use crate::event::pmus::Pmus;
use crate::event::{
    EXIT_TRACEPOINT, Event, EventError, EventId, Evlist, ResolvedEvent, RingKind, Span, Writer,
    attr, lookup, times,
};
use crate::plan::programs;

/// A `min=` of this many nanoseconds keeps a program's samples from coming in bursts.
const RARE_NS: u64 = 100_000;

/// Parses and resolves the events and the triggers, compiling what requires it.
///
/// A trigger that is spelled like one of the events is that one, and no second event.
pub fn resolve(
    config: &Config,
    sampling: &Sampling,
    pmus: Pmus,
    planner: programs::ProgramPlanner,
    files: TargetFiles,
) -> Result<(Evlist, Vec<ObjectPlan>), EventError> {
    let Config { events: arguments, triggers, .. } = config;
    let items = arguments.iter().chain(triggers).flat_map(|it| parse(it).unwrap_or_default());
    let is_program = |typed: &syntax::Event| {
        matches!(typed.source, EventSource::BpfSource(_) | EventSource::BpfObject(_))
    };
    let has_programs = { items }.any(|item| item.events().iter().any(is_program));
    let mut builder = Builder {
        evlist: Evlist::default(),
        objects: Vec::new(),
        sampling,
        pmus: Pmus { has_programs, ..pmus },
        planner,
        files,
        place: 0,
        is_trigger: false,
        is_explaining: false,
        shortest_call_ns: None,
        ignoring_rate: Vec::new(),
        is_rate_used: false,
        labels: Vec::new(),
    };
    let mut all: Vec<_> = arguments.iter().collect();
    for trigger in triggers {
        let position = all.iter().position(|&argument| argument == trigger);
        builder.evlist.triggers.push(position.unwrap_or(all.len()));
        if position.is_none() {
            all.push(trigger);
        }
    }
    for argument in all {
        let span = Span { argument: argument.clone(), offset: 0 };
        let first = builder.evlist.events.len();
        builder.is_trigger = triggers.contains(argument);
        builder.add_argument(&span)?;
        let events = &builder.evlist.events;
        let added: Vec<_> = events.indices().skip(first).collect();
        if builder.is_trigger && !added.iter().any(|&id| events[id].ring_kind == RingKind::Trigger)
        {
            return Err(span.error("it has no event, so it can never pull the trigger\nMake its program return 1, or send something."));
        }
        builder.evlist.arguments.push(added);
    }
    builder.is_trigger = false;
    if let Some(argument) = builder.planner.implied_event() {
        builder.add_argument(&Span { argument, offset: 0 })?;
    }
    if config.explains {
        builder.is_explaining = true;
        let has_frequency = matches!(sampling.defaults.rate, Some(Rate::Frequency(_)));
        for argument in explaining::events(builder.shortest_call_ns, has_frequency) {
            let span = Span { argument, offset: 0 };
            let items = parse(&span.argument).map_err(|error| span.syntax(error))?;
            for typed in items.iter().flat_map(Item::events) {
                builder.place += 1;
                builder.add(&span, typed, builder.place)?;
            }
        }
    }
    builder.finish()
}

pub fn parse(argument: &str) -> Result<Vec<Item>, SyntaxError> {
    syntax::parse(argument, |path| Path::new(path).is_file())
}

struct Builder<'a, 'b> {
    evlist: Evlist,
    objects: Vec<ObjectPlan>,
    sampling: &'a Sampling,
    pmus: Pmus,
    planner: programs::ProgramPlanner<'b>,
    files: TargetFiles<'a>,
    /// How many events have been typed so far.
    place: usize,
    /// Whether the argument at hand is a trigger.
    is_trigger: bool,
    /// Whether it is one that `--explain` adds.
    is_explaining: bool,
    /// The lowest threshold among the programs so far.
    shortest_call_ns: Option<u64>,
    /// The events that `-F` or `-c` cannot apply to, and whether it applies to any other.
    ignoring_rate: Vec<String>,
    is_rate_used: bool,
    /// For each event, what can tell it from another of its name, best first.
    labels: Vec<Vec<String>>,
}

impl Builder<'_, '_> {
    fn add_argument(&mut self, span: &Span) -> Result<(), EventError> {
        let items = parse(&span.argument).map_err(|error| span.syntax(error))?;
        let groups = groups::arrange(span, items, &self.pmus, &mut self.place)?;
        groups.into_iter().try_for_each(|group| self.add_group(span, group))
    }

    fn add_member(&mut self, argument: &Span, member: Member) -> Result<(), EventError> {
        let Member { typed, place, found, has_copies } = member;
        let span = argument.at(typed.span.start);
        let Some(found) = found else {
            let mut sources = self.sources(&typed).map_err(|error| span.error(error))?.into_iter();
            return sources.try_for_each(|source| {
                self.add(argument, &syntax::Event { source, ..typed.clone() }, place)
            });
        };
        let (settings, _) = Settings::take(&typed.terms).map_err(|error| span.syntax(error))?;
        let event = self.configure(found, &settings, &typed.modifiers);
        let mut event = Event { place: (place, 0), ..event.map_err(|error| span.error(error))? };
        // Counts stand side by side, with nothing but their names to tell them apart.
        if let (Some(name), Some(pmu)) = (settings.name, &event.pmu)
            && has_copies
            && self.sampling.counts_only
        {
            event.name = format!("{}/{name}/", pmu.name);
            event.sum_name = event.sum_name.and(Some(name));
        }
        self.labels.push(Vec::new());
        self.evlist.events.push(event);
        Ok(())
    }

    /// What a name stands for: itself, a kernel function, or some USDT probes.
    fn sources(&self, typed: &syntax::Event) -> anyhow::Result<Vec<EventSource>> {
        let probes = match &typed.source {
            EventSource::Named(name) if lookup::is_function(name) => {
                vec![Probe::function(name, false)]
            }
            EventSource::Probe(probe) if matches!(probe.point, Point::Static { .. }) => {
                self.files.expand(probe)?
            }
            // As in perf, a USDT probe that has been added by name is a tracepoint.
            EventSource::Tracepoint(pattern)
                if let Some(point) = Point::of_static(&pattern.to_string())
                    && lookup::tracepoints(pattern).is_err() =>
            {
                self.files.expand(&Probe { point, ..Probe::function("", false) })?
            }
            other => return Ok(vec![other.clone()]),
        };
        Ok(probes.into_iter().map(|probe| EventSource::Probe(probe.into())).collect())
    }

    /// The program behind an event, if it has one.
    fn program<'s>(&self, typed: &'s syntax::Event) -> Option<programs::Program<'s>> {
        let Sampling { is_for_totals, counts_only, .. } = *self.sampling;
        let has_arguments = typed.terms.iter().any(|term| term.key == ARGUMENTS.term);
        match &typed.source {
            EventSource::Named(name) if self.is_explaining && name == SCHEDULER.name => {
                Some(programs::Program::Builtin(&SCHEDULER))
            }
            EventSource::Named(name) if has_arguments && name == SLOW_CALLS_WITH_ARGUMENTS.name => {
                Some(programs::Program::Builtin(&SLOW_CALLS_WITH_ARGUMENTS))
            }
            EventSource::Named(name) if is_for_totals && name == TIMED_CALLS.name => {
                Some(programs::Program::Builtin(if counts_only {
                    &TIMED_CALLS
                } else {
                    &RECORDED_CALLS
                }))
            }
            EventSource::Tracepoint(pattern) if is_for_totals && counts_only => {
                Some(programs::Program::Tracepoint(pattern))
            }
            source => programs::Program::named(source),
        }
    }

    /// Adds the events of a name, pattern or program that is of no PMU.
    fn add(
        &mut self,
        argument: &Span,
        typed: &syntax::Event,
        place: usize,
    ) -> Result<(), EventError> {
        let span = argument.at(typed.span.start);
        let program = self.program(typed);
        let terms = match &program {
            Some(program) => program.terms(&span, typed, self.sampling)?,
            None => typed.terms.clone(),
        };
        let (settings, terms) = Settings::take(&terms).map_err(|error| span.syntax(error))?;
        let first = self.evlist.events.next_idx();
        let found = match program {
            Some(program) => {
                if self.is_trigger && program.is(&LEAKS) {
                    return Err(span.error(
                        "leaks has no samples until a file ends, so it cannot be a trigger\nGive it to -e instead.",
                    ));
                }
                let threshold = program.threshold_ns(&typed.terms);
                self.shortest_call_ns = self.shortest_call_ns.into_iter().chain(threshold).min();
                let mut found = self.plan(&span, program, &terms, first, &settings)?;
                if threshold > Some(0)
                    && program.timing() != Some(Timing::Sleeps)
                    && let Some(object) = self.objects.last_mut()
                {
                    object.maps.timed_call.get_or_insert_default().has_threshold = true;
                }
                if self.is_trigger && program.is(&LOCK_WAITS) {
                    warn(format_args!(
                        "lock-waits also pulls the trigger for an idle thread's wait on a condition \
                         variable, because only readers can tell those from waits for locks\n\
                         To catch a stall, trigger on slow-calls."
                    ));
                }
                for found in &mut found {
                    found.has_threshold = threshold >= Some(RARE_NS);
                    found.is_off_cpu =
                        program.timing() == Some(Timing::Sleeps) && !found.is_incidental;
                    found.is_leaks = program.is(&LEAKS) && !found.is_incidental;
                }
                found
            }
            None => {
                let found = lookup::find(&span, typed, &terms)?;
                self.keep_exits(&span, found, &settings, &typed.modifiers)?
            }
        };
        let named = found.iter().filter(|found| !found.is_incidental).count();
        let mut object = self.objects.last_mut().filter(|_| program.is_some());
        if let Some(name) = &settings.name
            && named != 1
            && !(named == 0 && object.as_mut().is_some_and(|object| object.name_maps(name)))
        {
            return Err(span.error(format_args!("one name cannot serve these {named} events")));
        }
        let is_named = typed.terms.iter().any(|term| term.key == "name");
        let label = object.filter(|_| !is_named).map(|object| object.label.clone());
        for (number, found) in found.into_iter().enumerate() {
            let labels = label.clone().map(|label| found.program.iter().cloned().chain([label]));
            self.labels.push(labels.into_iter().flatten().collect());
            let event = self.configure(found, &settings, &typed.modifiers);
            let event = event.map_err(|error| span.error(error))?;
            self.evlist.events.push(Event { place: (place, number), ..event });
        }
        Ok(())
    }

    /// Plans a program, whose events get the ids from `first`.
    fn plan(
        &mut self,
        span: &Span,
        program: programs::Program,
        terms: &[&syntax::Term],
        first: EventId,
        settings: &Settings,
    ) -> Result<Vec<ResolvedEvent>, EventError> {
        let inherit = self.sampling.inherits(settings);
        let (plan, found) = self.planner.plan(span, program, terms, first, inherit)?;
        self.objects.push(plan);
        Ok(found)
    }

    /// Has a program record the target's exits, which its own events no longer see.
    fn keep_exits(
        &mut self,
        span: &Span,
        mut found: Vec<ResolvedEvent>,
        settings: &Settings,
        modifiers: &Modifiers,
    ) -> Result<Vec<ResolvedEvent>, EventError> {
        let is_exit = |it: &ResolvedEvent| {
            it.tracepoint.as_ref().is_some_and(|it| it.name() == EXIT_TRACEPOINT)
        };
        if let Some(position) = found.iter().position(is_exit)
            && self.sampling.follows_tasks
            && !modifiers.has('S')
            && self.sampling.capabilities.may_load_bpf
            && self.sampling.capabilities.has_btf
        {
            let (system, name) = EXIT_TRACEPOINT.split_once(':').unwrap_or_default();
            let pattern = TracepointPattern { system: system.into(), name: name.into() };
            let first = self.evlist.events.next_idx() + position;
            let selected =
                self.plan(span, programs::Program::Tracepoint(&pattern), &[], first, settings)?;
            let name = found[position].name.clone();
            let renamed = selected.into_iter().map(|it| ResolvedEvent { name: name.clone(), ..it });
            found.splice(position..=position, renamed);
        }
        Ok(found)
    }

    fn configure(
        &mut self,
        found: ResolvedEvent,
        own: &Settings,
        modifiers: &Modifiers,
    ) -> anyhow::Result<Event> {
        let ResolvedEvent {
            name,
            attr,
            writer,
            tracepoint,
            cpus,
            in_user_space,
            is_incidental,
            ..
        } = found;
        let name = own.name.clone().filter(|_| !is_incidental).unwrap_or(name);
        let counts_only = self.sampling.counts_only;
        anyhow::ensure!(counts_only || attr.pmu != times::PMU, "only stat can measure {name}");
        // A program's events are counted by their samples, so those are all kept, and kept small.
        let own = if counts_only && writer != Writer::Kernel {
            if own.rate.is_some() {
                warn(format_args!("every hit of {name} is counted, whatever its sampling rate"));
            }
            &Settings::default()
        } else if found.has_no_stacks {
            &Settings { call_graph: Some(CallGraph::Off), ..own.clone() }
        } else {
            own
        };
        let ring_kind = match own.overwrite.or(self.sampling.defaults.overwrite) {
            _ if counts_only && writer == Writer::Kernel => RingKind::Counted,
            _ if self.is_trigger && !is_incidental => RingKind::Trigger,
            Some(true) if !attr.is_software(software::DUMMY) => RingKind::Overwritten,
            _ => RingKind::Ordinary,
        };
        anyhow::ensure!(
            ring_kind != RingKind::Trigger || own.overwrite != Some(true),
            "a trigger cannot be overwritten"
        );
        // The rate of the samples is not meant to make a trigger miss its moment.
        let mut rate =
            own.rate.or(self.sampling.defaults.rate.filter(|_| ring_kind != RingKind::Trigger));
        if (ring_kind == RingKind::Trigger || self.sampling.is_for_totals)
            && attr::is_software_hit(&attr)
        {
            rate = rate.or(Some(Rate::Period(1)));
        }
        if writer != Writer::Kernel {
            anyhow::ensure!(
                !modifiers.has('S'),
                "the S modifier does not work on a BPF program's events"
            );
            let can_skip = tracepoint.is_some() && matches!(rate, Some(Rate::Period(_)));
            if !can_skip && rate.take().is_some_and(|rate| rate != Rate::Period(1)) {
                match own.rate {
                    Some(_) => warn_of_ignored_rate(&name),
                    None => self.ignoring_rate.push(name.clone()),
                }
            }
        }
        self.is_rate_used |= own.rate.is_none() && rate.is_some() && ring_kind != RingKind::Trigger;
        let is_rare =
            ring_kind != RingKind::Overwritten && (found.has_threshold || attr::is_steady(&attr));
        let has_samples = !attr.is_software(software::DUMMY);
        let unwinding = self.sampling.unwinding(own, is_rare).filter(|_| has_samples);
        let mut attr = match ring_kind {
            RingKind::Counted => self.sampling.configure_counter(attr, own, modifiers)?,
            _ => self.sampling.configure(attr, own, rate, unwinding, modifiers)?,
        };
        if let Some(option) = self.sampling.branch_option(own)
            && !attr.sample_type.contains(SampleType::BRANCH_STACK)
        {
            warn(format_args!("{name} is no hardware event, so {option} gives it no branches"));
        }
        if let (Writer::Program, Some(tracepoint)) = (writer, &tracepoint) {
            // The kernel gives a program's samples period 0. Without the field, the attr's counts.
            attr.sample_type -= SampleType::PERIOD;
            // Since Linux 6.11 these show programs the kernel's frames, but perf's samples have none.
            attr.flags.set(Flags::EXCLUDE_CALLCHAIN_KERNEL, tracepoint.is_of_call());
        }
        if let Some(in_user_space) = in_user_space {
            let (excluded, level) = if in_user_space {
                (Flags::EXCLUDE_USER, "user space")
            } else {
                (Flags::EXCLUDE_KERNEL, "the kernel")
            };
            if attr.flags.contains(excluded) {
                warn(format_args!("{name} happens in {level}, so its modifiers exclude all of it"));
                attr.flags |= Flags::EXCLUDE_USER | Flags::EXCLUDE_KERNEL;
            }
        }
        let mut event = Event {
            name,
            attr,
            unwinding,
            writer,
            ring_kind,
            modifiers: modifiers.clone(),
            tracepoint,
            pmu: found.pmu,
            unit: found.unit,
            sum_name: found.sum_name,
            cpus,
            every_task: writer != Writer::Kernel || self.is_explaining,
            is_for_explaining: self.is_explaining,
            is_leaks: found.is_leaks,
            caller: found.caller,
            is_off_cpu: found.is_off_cpu,
            ..Event::default()
        };
        if self.is_explaining {
            event.attr.sample_type |= SampleType::CPU;
        }
        anyhow::ensure!(
            !event.is_leaks || (event.has_whole_stacks() && ring_kind == RingKind::Overwritten),
            "leaks has its answer only at the end of a recording, and requires whole stacks\n\
             Give it to record, without the terms call-graph and no-overwrite."
        );
        event.attr.flags.set(Flags::WRITE_BACKWARD, event.is_overwritten_in_kernel());
        Ok(event)
    }

    fn add_group(&mut self, span: &Span, group: Group) -> Result<(), EventError> {
        let Group { name, is_scheduled_together, members } = group;
        let first = self.evlist.events.len();
        members.into_iter().try_for_each(|member| self.add_member(span, member))?;
        if !is_scheduled_together {
            return Ok(());
        }
        let events = &mut self.evlist.events;
        // A program's events are always running, so they need no scheduling with the others.
        let mut scheduled =
            events.iter_mut_enumerated().skip(first).filter(|(_, e)| e.writer == Writer::Kernel);
        if let Some((event_id, leader)) = scheduled.next() {
            for (_, member) in scheduled {
                attr::join_group(&mut leader.attr, &mut member.attr);
                member.leader = Some(event_id);
            }
        }
        if events.len() > first + 1 {
            self.evlist.groups.push((name, first..events.len()));
        }
        Ok(())
    }

    fn finish(self) -> Result<(Evlist, Vec<ObjectPlan>), EventError> {
        let (mut evlist, mut objects) = (self.evlist, self.objects);
        for object in &mut objects {
            object.find_events(&mut evlist.events)?;
        }
        for (event_id, event) in evlist.events.iter_mut_enumerated() {
            // The records of a ring buffer and the members of a sampled group have no stacks.
            event.unwinding.take_if(|_| !event.attr.sample_type.contains(SampleType::STACK_USER));
            if event.attr.is_software(software::BPF_OUTPUT)
                && !objects.iter().any(|o| o.uses(event_id))
            {
                let name = &event.name;
                warn(format_args!(
                    "no program writes to {name}; connect one with PROGRAM/map:MAP.event={name}/"
                ));
            }
        }
        if !self.is_rate_used {
            self.ignoring_rate.iter().for_each(|name| warn_of_ignored_rate(name));
        }
        self.planner.warn_of_unused_options();
        evlist.make_names_unique(self.labels, &mut objects);

        evlist.add_side_band(self.sampling, &objects);
        Ok((evlist, objects))
    }
}

fn warn_of_ignored_rate(name: &str) {
    warn(format_args!(
        "{name} keeps every sample that its program gives, whatever the sampling rate"
    ));
}
