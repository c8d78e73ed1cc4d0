//! Works out what an object and its terms ask for.

mod allocators;
mod arguments;
mod builtin;
mod choice;
mod events;
mod hooks;
mod maps;
mod outline;
pub mod point;
mod probes;
mod request;
mod source;
mod system_calls;
mod timing;
mod usdt;
mod variables;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use probeline_bpf::builtins::{SCHEDULER, THREAD_MAP_MARK, Timing};
use probeline_bpf::catalog::Catalog;
use probeline_bpf::code::wrapper::Gate;
use probeline_bpf::object::{Object, ObjectError};
use probeline_bpf::survey::Survey;
use probeline_ctypes::payload::Payload;
use probeline_host::capabilities::Capabilities;
use probeline_host::cgroups::Cgroup;
use probeline_host::diagnostics::{note, warn};
use probeline_host::features::Feature;
use probeline_host::kernel;
use probeline_output::trace::capture;
use probeline_perf_data::attr::{pmu, software};
use probeline_syntax::event::Term;
use probeline_syntax::event::object_terms::ObjectTerm;
use probeline_syntax::section;
use probeline_sys::bpf::{OpenObject, map_type};

pub(crate) use self::arguments::LARGEST_PAYLOAD;
use self::events::ObjectEvents;
pub(crate) use self::events::{PRINTK, printk_fields};
use self::hooks::HookPlanner;
pub(crate) use self::hooks::{Hooks, ProgramPlan, Route, Trampolines};
pub(crate) use self::maps::{Connection, MapPlan};
pub use self::outline::Outline;
use self::point::Point;
pub use self::point::any_cpu;
use self::probes::ProbeResolver;
use self::request::{BuiltinRequest, Findings};
pub use self::source::Program;
pub use self::system_calls::CallRequest;
pub(crate) use self::timing::TimerPlan;
pub(crate) use self::usdt::SemaphoreRepair;
use super::static_probes::TargetFiles;
use crate::compile::{CompileOptions, Compiler};
use crate::event::{
    Caller, Event, EventError, EventId, Events, ResolvedEvent, Span, Writer, libbpf_reason,
};

/// An object, and what is to be done with it.
pub struct ObjectPlan {
    pub(crate) span: Span,
    pub(crate) path: String,
    /// Whether it ships inside probeline.
    pub(crate) is_built_in: bool,
    /// Whether `--explain` has added it, so that no target confines it.
    pub(crate) is_for_explaining: bool,
    pub(crate) object: OpenObject,
    /// The ELF file, for explaining why it is refused.
    pub(crate) image: Vec<u8>,
    pub(crate) programs: Vec<ProgramPlan>,
    pub(crate) maps: MapPlan,
    /// The index of the event that gets the text of `bpf_printk`.
    pub(crate) printk: Option<EventId>,
    /// Whether the target's children are in the target.
    pub inherit: bool,
    pub(crate) timer: Option<TimerPlan>,
    /// The hash maps that stand in for task storage.
    pub(crate) thread_maps: Vec<String>,
    /// What tells it from another object that has the same names: a function, or a file.
    pub label: String,
    /// The cgroup that its programs are confined to.
    pub cgroup: Option<Arc<Cgroup>>,
}

impl ObjectPlan {
    /// Resolves the events that its terms name, which may come later on the command line.
    pub fn find_events(&mut self, events: &mut Events) -> Result<(), EventError> {
        self.maps.find_events(events)?;
        for program in &mut self.programs {
            for point in program.hooks.routes.iter_mut().flat_map(|route| &mut route.points) {
                if let Point::Sample(name, index) = point {
                    *index = sampling_event(&program.name, name.as_deref(), events)
                        .map_err(|error| self.span.error(error))?;
                }
            }
        }
        Ok(())
    }

    /// Whether one of the object's maps leads to the event with this index.
    pub fn uses(&self, event: EventId) -> bool {
        self.maps.connections.iter().any(|connection| connection.event == event)
    }

    /// The types that these objects send to an event, if they are known and all the same.
    pub(crate) fn payload_in(objects: &[Self], event: EventId) -> Option<&Payload> {
        let mut sent = objects.iter().flat_map(|Self { maps, .. }| {
            let own = maps.connections.iter().filter(move |it| it.event == event);
            own.map(|connection| maps.payloads.get(&connection.map))
        });
        let first = sent.next()?;
        first.filter(|_| sent.all(|other| other == first))
    }

    fn points(&self) -> impl Iterator<Item = &Point> {
        self.programs.iter().flat_map(|program| program.hooks.points())
    }

    /// Whether one of its programs keeps or drops the samples of this event.
    pub(crate) fn runs_on_samples_of(&self, event: EventId) -> bool {
        self.points().any(|it| matches!(*it, Point::Sample(_, own) if own == event))
    }

    /// Whether its programs can jump to one another, and so must all be of one type.
    pub(crate) fn has_tail_calls(&self) -> bool {
        self.maps.definitions.iter().any(|map| map.map_type == map_type::PROG_ARRAY)
    }

    /// Whether it can give samples of tasks outside the target.
    pub fn samples_all_tasks(&self) -> bool {
        let sends = self.printk.is_some() || self.maps.connections.iter().any(|it| it.is_output);
        self.programs
            .iter()
            .any(|it| it.gate == Gate::Recording && !it.only_notes && (sends || it.hooks.selects()))
    }

    /// Whether it has user probes that only the target needs.
    pub fn probes_target(&self) -> bool {
        self.programs
            .iter()
            .any(|it| it.gate == Gate::Target && it.hooks.context.is_in_user_space())
    }

    /// The names of its programs and of its saved maps, as the recording will have them.
    pub fn recorded_names(&mut self) -> [Vec<&mut String>; 2] {
        let programs = self.programs.iter_mut().map(|program| &mut program.name);
        [programs.collect(), self.maps.saved.values_mut().map(|map| &mut map.name).collect()]
    }

    /// Gives the first map that it saves this name, and adds that to the names of the others.
    /// False if it saves none.
    pub fn name_maps(&mut self, name: &str) -> bool {
        for (position, map) in self.maps.saved.values_mut().enumerate() {
            map.name = if position == 0 { name.into() } else { format!("{}@{name}", map.name) };
        }
        !self.maps.saved.is_empty()
    }

    /// The id and name of each tracepoint that its programs are on.
    pub fn tracepoints(&self) -> impl Iterator<Item = (u64, &str)> {
        self.points().filter_map(|point| match point {
            Point::Tracepoint(id, name) => Some((*id, name.as_str())),
            _ => None,
        })
    }
}

fn sampling_event(program: &str, name: Option<&str>, events: &Events) -> Result<EventId> {
    let takes_programs = |event: &Event| {
        event.writer == Writer::Kernel
            && event.attr.pmu != pmu::TRACEPOINT
            && !event.attr.is_software(software::DUMMY)
    };
    let candidates: Vec<_> =
        events.indices().filter(|&index| takes_programs(&events[index])).collect();
    ensure!(
        !candidates.is_empty(),
        "program '{program}' runs on the samples of a hardware or software event, and there is none\n\
         Add one, such as -e cpu-clock."
    );
    let names: Vec<_> = candidates.iter().map(|&index| events[index].name.as_str()).collect();
    let mut chosen =
        candidates.into_iter().filter(|&index| name.is_none_or(|name| events[index].name == name));
    chosen.next().filter(|_| chosen.next().is_none()).with_context(|| {
        format!("program '{program}' requires one event\nAdd the term attach:{program}=EVENT, with one of: {}.", listed(&names))
    })
}

/// All that is read from an object file.
struct ParsedObject<'a> {
    elf: Object,
    object: OpenObject,
    survey: Survey,
    catalog: Catalog<'a>,
}

impl<'a> ParsedObject<'a> {
    fn parse(path: &str, bytes: &'a [u8]) -> Result<Self> {
        let unusable = |error| anyhow!(unusable(path, &error));
        let elf = Object::parse(bytes).map_err(unusable)?;
        let object = open(path, &elf.image)?;
        let survey = Survey::of(bytes).map_err(unusable)?;
        Ok(Self { elf, object, survey, catalog: Catalog::read(bytes).map_err(unusable)? })
    }
}

/// Plans a run's objects.
pub struct ProgramPlanner<'a> {
    compile_options: &'a CompileOptions,
    /// Made on first use, since only sources need clang and the configuration.
    compiler: Option<Compiler>,
    resolver: ProbeResolver,
    lacks_permission: bool,
    calls: CallRequest,
    files: TargetFiles<'a>,
}

impl<'a> ProgramPlanner<'a> {
    /// Unless the objects `will_load`, planning puts nothing into the kernel and requires no privilege.
    pub fn new(options: &'a CompileOptions, capabilities: Capabilities, will_load: bool) -> Self {
        Self {
            compile_options: options,
            compiler: None,
            resolver: ProbeResolver::new(will_load, capabilities),
            lacks_permission: will_load && !capabilities.may_load_bpf,
            calls: CallRequest::default(),
            files: TargetFiles::default(),
        }
    }

    pub(crate) fn for_run(self, calls: CallRequest, files: TargetFiles<'a>) -> Self {
        Self { calls, files, ..self }
    }

    /// The event that is still needed for system calls, after all that were typed.
    pub(crate) fn implied_event(&self) -> Option<String> {
        self.calls.is_implied.then(|| capture::PROGRAM.into())
    }

    /// Warns if options for clang were given and no source needed them.
    pub fn warn_of_unused_options(&self) {
        if self.compiler.is_none() && self.compile_options.is_given() {
            warn("--clang-path and --clang-opt have no effect, since no event is a .c file");
        }
    }

    /// The plan for an object, and its events, which get the indices from `first_event`.
    pub(crate) fn plan(
        &mut self,
        span: &Span,
        program: Program,
        terms: &[&Term],
        first_event: EventId,
        inherit: bool,
    ) -> Result<(ObjectPlan, Vec<ResolvedEvent>), EventError> {
        let (path, at_span) = (program.name(), |error| span.error(error));
        let (typed_terms, terms) = (terms, program.object_terms(span, terms)?);
        let request = BuiltinRequest::new(typed_terms, self.files).map_err(at_span)?;
        let bytes = match program {
            Program::Builtin(builtin) if self.resolver.lacks(Feature::TaskStorageAndLoops) => {
                builtin.fallback_object.to_vec()
            }
            _ => program.object(|| self.compiler()).map_err(at_span)?,
        };
        let ParsedObject { elf, mut object, survey, catalog } =
            ParsedObject::parse(path, &bytes).map_err(at_span)?;
        let Object { image, legacy_maps, tail_called } = elf;

        let mut infos = object.programs();
        if let Program::Builtin(_) = program {
            choice::take_optional_hooks(&mut infos);
            system_calls::avoid_preemption(&mut infos, &self.resolver);
        }
        let choices = choice::choose(&infos, &terms)?;
        variables::assign(&mut object, &catalog, &terms)?;
        let mut maps = MapPlan::new(&mut object, legacy_maps, &catalog, &survey, &terms)?;
        let mut timer = None;
        if let Program::Builtin(builtin) = program {
            maps.complete_for(builtin, &catalog).map_err(at_span)?;
            maps.dropped = variables::counter(&object, &catalog, "dropped");
            let iterator = infos.iter().position(|info| info.section.ends_with("iter/task"));
            timer = builtin.timing.zip(iterator).map(|(timing, iterator)| TimerPlan {
                timing,
                iterator,
                threshold: variables::counter(&object, &catalog, "min_ns"),
            });
        }
        maps.infer_payloads(&catalog, &survey);
        // Checked before the hooks are looked up, which would fail less clearly.
        if self.lacks_permission {
            return Err(span.error(
                "no permission to load BPF programs\nRun probeline as root, or with CAP_BPF and CAP_PERFMON.",
            ));
        }

        let mut events = ObjectEvents::starting_at(first_event);
        let (mut programs, mut has_taken_default, mut prints) = (Vec::new(), false, false);
        let mut findings = Findings::default();
        for (index, (info, choice)) in infos.iter().zip(&choices).enumerate() {
            if !choice.is_loaded || timer.as_ref().is_some_and(|it| it.iterator == index) {
                object.skip(index).map_err(|error| span.error(error))?;
                continue;
            }
            let unknown = probeline_bpf::survey::ProgramFacts {
                reads_context: true,
                may_see_caller: true,
                ..Default::default()
            };
            let survey = survey.programs.get(&info.name).unwrap_or(&unknown);
            let is_tail_called = tail_called.contains(&info.name);
            let planner = HookPlanner {
                info,
                choice,
                survey,
                is_tail_called,
                source: program,
                resolver: &self.resolver,
                events: &mut events,
                request: &request,
                findings: &mut findings,
                is_wildcard: false,
            };
            let (plan, took_default) = planner.plan(index).map_err(at_span)?;
            for event in plan.hooks.routes.iter().filter_map(|route| route.event) {
                events.get(event).program = Some(plan.name.clone());
            }
            programs.push(plan);
            has_taken_default |= took_default;
            prints |= survey.calls_printk;
        }
        if probeline_bpf::object::is_deliberately_empty(&bytes) {
            warn(format_args!("'{path}' has no program, so it records nothing"));
        } else if programs.iter().all(|program| program.hooks.routes.is_empty()) {
            return Err(span.error(format_args!(
                "'{path}' has no program to attach\n\
                 Put a function in a section named for its hook, such as SEC(\"syscalls:sys_enter_write\")."
            )));
        }
        let call_name = findings.call_name.clone();
        if let Program::Builtin(own) = program {
            builtin::complete(&request, own, findings, (&mut object, &catalog), &mut maps)
                .map_err(at_span)?;
        }
        usdt::describe_arguments(&mut programs, &mut maps, &catalog).map_err(at_span)?;
        maps.connect_outputs(span, &survey, &programs, &mut events);
        if let Program::Builtin(own) = program {
            builtin::describe_side_events(own, &mut events);
        }
        if program.timing() == Some(Timing::Calls) {
            maps.connections.iter_mut().for_each(|it| it.caller = Some(Caller::InTrailer));
        }
        match program {
            Program::Builtin(_) if path == capture::PROGRAM => {
                self.calls.configure_builtin(&mut maps)
            }
            _ => self.calls.configure_augmenter(&mut maps, &infos, &programs),
        }
        .map_err(at_span)?;
        self.calls.is_implied &= maps.kernel_types.is_none();

        let mut printk = None;
        for (span, term) in &terms {
            match term {
                ObjectTerm::Attach(None, _) if !has_taken_default => {
                    return Err(span.error("every program's section names its target\nTo replace one, write attach:PROGRAM=TARGET."));
                }
                ObjectTerm::Printk if !prints => {
                    note(format_args!("'{path}' never calls bpf_printk"))
                }
                ObjectTerm::Printk if printk.is_none() => {
                    printk = Some(events.add_printk().map_err(at_span)?)
                }
                _ => {}
            }
        }
        let plan = ObjectPlan {
            span: span.clone(),
            path: path.to_owned(),
            is_built_in: !matches!(program, Program::Source(_) | Program::Object(_)),
            is_for_explaining: program.is(&SCHEDULER),
            label: call_name.unwrap_or_else(|| label(program, &terms)),
            object,
            image,
            programs,
            maps,
            printk,
            inherit,
            timer,
            thread_maps: (catalog.variables().iter())
                .filter_map(|it| Some(it.name.strip_suffix(THREAD_MAP_MARK)?.to_owned()))
                .collect(),
            cgroup: None,
        };
        Ok((plan, events.found))
    }

    fn compiler(&mut self) -> Result<&Compiler> {
        let compiler =
            self.compiler.take().map_or_else(|| Compiler::new(self.compile_options), Ok)?;
        Ok(self.compiler.insert(compiler))
    }
}

/// The probe's name, the function that a term attaches the object to, or else its file's name.
fn label(program: Program, terms: &[(Span, ObjectTerm)]) -> String {
    let path = match program {
        Program::Probe(probe) => return probe.event_name(None),
        _ => program.name(),
    };
    let target = terms.iter().rev().find_map(|(_, term)| match term {
        ObjectTerm::Attach(None, target) => Some(target.as_str()),
        _ => None,
    });
    let stem = || Path::new(path).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let function = target.and_then(|target| section::function(target, false).ok());
    function.map_or_else(stem, |probe| probe.point.to_string())
}

fn unusable(path: &str, error: &ObjectError) -> String {
    let advice = match error {
        ObjectError::Truncated { .. } | ObjectError::Empty => "Copy or compile it again.",
        _ => "Name the program's .c file instead, or compile it with clang -target bpf -O2 -g -c.",
    };
    format!("BPF object file '{path}' {error}\n{advice}")
}

fn open(path: &str, image: &[u8]) -> Result<OpenObject> {
    let name = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
    // A named file is checked here, because libbpf reads it by itself.
    let btf_file = kernel::btf_file().map(|file| kernel::btf().and(point::c_string(file)));
    let mut object =
        OpenObject::open(&name, image, btf_file.transpose()?.as_deref()).map_err(|error| {
            anyhow!("BPF object file '{path}' is invalid: {}", libbpf_reason(&error))
        })?;
    for map in object.unpin_maps() {
        note(format_args!("map '{map}' is not pinned, since nothing may outlive the recording"));
    }
    Ok(object)
}

/// Names for a message.
fn listed(names: &[&str]) -> String {
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
