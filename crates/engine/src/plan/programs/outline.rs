//! What an object has in it, told without asking the kernel anything.

use anyhow::Result;
use probeline_bpf::catalog::{Inference, MapTypes, Variable};
use probeline_bpf::survey::Survey;
use probeline_syntax::section::{self, Kind, PROBE_GROUP, Section};
use probeline_sys::bpf::{MapDefinition, ProgramInfo};

use super::{ParsedObject, Program, ProgramPlanner, hooks, maps};

/// What an object holds.
pub struct Outline {
    /// Each program, with the event that gets the hits it selects or the pattern of those events.
    pub programs: Vec<(ProgramInfo, Option<String>)>,
    /// Each map, with the types of its keys and values.
    pub maps: Vec<(MapDefinition, MapTypes)>,
    /// The maps that become events, and what is sent through each.
    pub outputs: Vec<(String, Inference)>,
    /// Each global variable, with its initial bytes.
    pub variables: Vec<(Variable, Vec<u8>)>,
}

impl ProgramPlanner<'_> {
    /// Compiles the program if it is a source, and lists what its object holds.
    pub fn outline(&mut self, program: Program) -> Result<Outline> {
        let bytes = program.object(|| self.compiler())?;
        let ParsedObject { elf, mut object, survey, catalog } =
            ParsedObject::parse(program.name(), &bytes)?;

        // A dot marks the maps of global variables, and the static variables of functions.
        let mut declared = [object.maps(), elf.legacy_maps].concat();
        declared.retain(|map| !map.name.contains('.'));
        let is_sent_to = |map: &&MapDefinition| {
            maps::is_output(map)
                && survey.maps.get(&map.name).is_none_or(|readers| readers.is_empty())
        };
        let outputs = declared.iter().filter(is_sent_to);
        let outputs =
            outputs.map(|map| (map.name.clone(), catalog.infer(&survey, &map.name))).collect();
        let variables = catalog.variables().iter().filter(|variable| !variable.name.contains('.'));
        let variables = variables.map(|variable| {
            let section = object.globals(&variable.section);
            let own = section
                .and_then(|all| all.get(variable.offset as usize..)?.get(..variable.size as usize));
            (variable.clone(), own.unwrap_or_default().to_vec())
        });
        let variables = variables.collect();
        let programs = object.programs().into_iter().map(|info| {
            let event = event_of(&info, &survey);
            (info, event)
        });
        let maps = declared.iter().map(|map| (map.clone(), catalog.map_types(&map.name)));
        Ok(Outline { programs: programs.collect(), maps: maps.collect(), outputs, variables })
    }
}

fn event_of(ProgramInfo { name, section, .. }: &ProgramInfo, survey: &Survey) -> Option<String> {
    let never_selects = survey.programs.get(name).is_some_and(|it| it.always_returns_zero);
    match section::parse(section).ok()? {
        Section::Tracepoint(pattern) => Some(pattern.to_string()),
        Section::Probe(probe) => Some(format!("{PROBE_GROUP}:{}", hooks::event_name(&probe, name))),
        Section::TailCalled | Section::Libbpf { kind: Kind::PerfEvent, .. } => None,
        Section::Libbpf { is_sleepable, .. } if is_sleepable || never_selects => None,
        Section::Libbpf { kind: Kind::Tracepoint, target, .. } => {
            Some(section::tracepoint(&target?)?.to_string())
        }
        Section::Libbpf { .. } => Some(format!("{PROBE_GROUP}:{name}")),
    }
}
