//! Reads an object, and works out its events and hooks.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use probeline_bpf::object::{MapDefinition, Object, ObjectError, SIZE_LIMIT};
use probeline_format::attr::{Attr, pmu};
use probeline_syntax::event::{self as syntax, Source, Term};
use probeline_syntax::section::{self, Section};
use probeline_sys::bpf::{OpenObject, ProgramInfo, ProgramType};

use super::hook::{Hook, Point, probe_format};
use super::map_settings::MapSettings;
use super::rejection;
use crate::compile::{CompileArgs, Compiler};
use crate::events::{self, Event, EventError, Found, Place, Writer};
use crate::host::kernel;
use crate::host::tracefs::Tracepoint;
use crate::messages::warn;

/// An object, and what is to be done with it.
pub struct ObjectPlan {
    pub(super) place: Place,
    pub(super) path: String,
    pub(super) object: OpenObject,
    pub(super) legacy_maps: Vec<MapDefinition>,
    pub(super) programs: Vec<(ProgramInfo, ProgramType)>,
    pub(super) hooks: Vec<Hook>,
    pub(super) map_settings: MapSettings,
    /// Whether the target's children are in the target.
    pub(super) inherit: bool,
}

impl ObjectPlan {
    /// Resolves the events that `map:` terms name, which may come later on the command line.
    pub fn find_map_events(&mut self, events: &mut [Event]) -> Result<(), EventError> {
        self.map_settings.find_events(events).map_err(|error| self.place.syntax(error))
    }

    /// Whether one of the object's maps will hold the event with this index.
    pub fn uses(&self, event: usize) -> bool {
        self.map_settings.events().any(|(_, used)| used == event)
    }
}

/// Plans a run's objects.
pub struct Reader<'a> {
    compile_args: &'a CompileArgs,
    /// Made on first use, since only sources need clang and the configuration.
    compiler: Option<Compiler>,
    will_load: bool,
}

impl<'a> Reader<'a> {
    pub fn new(compile_args: &'a CompileArgs, will_load: bool) -> Self {
        Self { compile_args, compiler: None, will_load }
    }

    pub fn warn_of_unused_options(&self) {
        if self.compiler.is_none() && self.compile_args.is_given() {
            warn("--clang-path and --clang-opt have no effect, since no event is a .c file");
        }
    }

    /// The plan for the object that `typed` names, and its events, which get the indices from `first_event`.
    pub fn plan(
        &mut self,
        place: &Place,
        typed: &syntax::Event,
        terms: &[&Term],
        first_event: usize,
        inherit: bool,
    ) -> Result<(ObjectPlan, Vec<Found>), EventError> {
        let (path, object, legacy_maps) =
            self.open(&typed.source).map_err(|error| place.fault(error))?;
        let mut map_settings = MapSettings::new([object.maps(), legacy_maps.clone()].concat());
        events::apply_terms(
            place,
            terms,
            &["map:NAME.value".into(), "map:NAME.event".into()],
            |term| {
                term.map_setting()?
                    .map_or(Ok(false), |setting| map_settings.add(setting).map(|()| true))
            },
        )?;
        map_settings.warn_of_unconnected_outputs(&path);

        // Checked before the hooks are looked up, which would fail less clearly.
        if self.will_load && !kernel::may_load_bpf() {
            return Err(place.fault(
                "no permission to load BPF programs\nRun probeline as root, or with CAP_BPF and CAP_PERFMON.",
            ));
        }
        let (place, programs, hooks) = (place.clone(), Vec::new(), Vec::new());
        let mut plan =
            ObjectPlan { place, path, object, legacy_maps, programs, hooks, map_settings, inherit };
        let found = plan.find_hooks(first_event).map_err(|error| plan.place.fault(error))?;
        Ok((plan, found))
    }

    fn open(&mut self, source: &Source) -> Result<(String, OpenObject, Vec<MapDefinition>)> {
        let (path, bytes) = match source {
            Source::BpfSource(path) => {
                let text = read("source", path)?;
                let compiler =
                    self.compiler.take().map_or_else(|| Compiler::new(self.compile_args), Ok)?;
                (path, self.compiler.insert(compiler).compile(path, &text)?)
            }
            Source::BpfObject(path) => (path, read("object", path)?),
            _ => bail!("not a BPF program"),
        };
        let Object { image, legacy_maps } = Object::parse(&bytes).map_err(|error| {
            let advice = match error {
                ObjectError::Truncated { .. } | ObjectError::Empty => "Copy or compile it again.",
                _ => "Name the program's .c file instead, or compile it with clang -target bpf -O2 -g -c.",
            };
            anyhow!("BPF object file '{path}' {error}\n{advice}")
        })?;
        let name = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
        let object = OpenObject::open(&name, &image).map_err(|error| {
            anyhow!("BPF object file '{path}' is invalid: {}", rejection::libbpf_reason(&error))
        })?;
        Ok((path.clone(), object, legacy_maps))
    }
}

fn read(kind: &str, path: &str) -> Result<Vec<u8>> {
    let file = format!("BPF {kind} file '{path}'");
    let status = match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            bail!(
                "{file} not found\nCheck the path. A relative one starts from the current folder."
            )
        }
        status => status.with_context(|| format!("{file} cannot be read"))?,
    };
    ensure!(status.is_file(), "{file} is not a regular file");
    ensure!(
        status.len() <= SIZE_LIMIT,
        "{file} is larger than the limit of {} MiB",
        SIZE_LIMIT >> 20
    );
    fs::read(path).with_context(|| format!("{file} cannot be read"))
}

impl ObjectPlan {
    fn find_hooks(&mut self, first_event: usize) -> Result<Vec<Found>> {
        let mut events = Vec::new();
        for (program, info) in self.object.programs().into_iter().enumerate() {
            let section = section::parse(&info.section).map_err(|fault| {
                anyhow!(
                    "program '{}' is in the unknown section '{}'\nThere, {fault}.",
                    info.name,
                    info.section
                )
            })?;
            let next_event = first_event + events.len();
            let mut hook = |point, tracepoint: Tracepoint| {
                self.hooks.push(Hook { program, point, event: first_event + events.len() });
                events.push(Found {
                    name: tracepoint.name(),
                    attr: Attr::new(pmu::TRACEPOINT, tracepoint.format.id),
                    writer: Writer::Program,
                    tracepoint: Some(tracepoint),
                    cpus: None,
                });
            };
            let program_type = match section {
                Section::TailCalled => ProgramType::Tracepoint,
                Section::Tracepoint(pattern) => {
                    for tracepoint in events::tracepoints(&pattern)? {
                        hook(Point::Tracepoint(tracepoint.format.id), tracepoint);
                    }
                    ProgramType::Tracepoint
                }
                Section::Probe { name, function } => {
                    let format = probe_format(name.as_ref().unwrap_or(&info.name), next_event)?;
                    hook(Point::Function(function), format);
                    ProgramType::Probe
                }
            };
            self.object.set_type(program, program_type)?;
            self.programs.push((info, program_type));
        }
        ensure!(
            !events.is_empty(),
            "'{}' has no program to attach\n\
             Put a function in a section named for its hook, such as SEC(\"syscalls:sys_enter_write\").",
            self.path
        );
        Ok(events)
    }
}
