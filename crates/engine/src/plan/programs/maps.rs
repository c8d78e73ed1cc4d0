//! An object's maps, and the `map:` terms: checked here, and applied before its programs run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use probeline_bpf::builtins::{Builtin, EVENTS_MAP};
use probeline_bpf::catalog::{Catalog, Inference, MapTypes};
use probeline_bpf::survey::Survey;
use probeline_ctypes::payload::{MapKind, Payload, SavedMap, Style, Type};
use probeline_host::cpus;
use probeline_host::diagnostics::{note, warn};
use probeline_perf_data::attachment::TimedCall;
use probeline_perf_data::attr::{Flags, SampleType, software};
use probeline_syntax::event::object_terms::{Assignment, Keys, MapSetting, ObjectTerm};
use probeline_sys::bpf::{MapDefinition, OpenObject, map_type};

use super::ProgramPlan;
use super::events::ObjectEvents;
use crate::event::{Caller, Event, EventError, EventId, Events, Span, Writer};

/// The size of a stack trace of `kernel.perf_event_max_stack`'s default depth.
const DEFAULT_STACK_TRACE: u32 = 127 * 8;

#[derive(Default)]
pub struct MapPlan {
    /// The maps that libbpf makes, and then the legacy ones, from this index on.
    pub definitions: Vec<MapDefinition>,
    pub first_legacy: usize,
    /// The `.value` terms, in the order in which they were typed.
    pub values: Vec<MapValue>,
    pub connections: Vec<Connection>,
    /// What is sent through each map, where that is known.
    pub payloads: BTreeMap<String, Payload>,
    /// The maps to save, still empty, by the name of the map that will give the entries.
    pub saved: BTreeMap<String, SavedMap>,
    /// The saved maps that are left out unless they have counted something.
    pub rare: &'static [&'static str],
    /// Where a built-in program counts the events that it could not keep track of.
    pub dropped: Option<(String, usize)>,
    /// What we put into maps of known names, before any `values`: each map, key and value.
    pub entries: Vec<(&'static str, u32, Vec<u8>)>,
    /// Each program array, slot and index of a program.
    pub tail_calls: Vec<(&'static str, u32, usize)>,
    /// How many bytes of arguments `slow-calls` keeps for each call.
    pub arguments_size: Option<u32>,
    /// What a built-in program times.
    pub timed_call: Option<TimedCall>,
    /// Where `leaks` has its `age=`.
    pub least_age: Option<(String, usize)>,
    /// Encoded, if the object traces system calls.
    pub kernel_types: Option<Vec<u8>>,
}

/// A `.value` term.
pub struct MapValue {
    pub map: String,
    pub keys: Vec<RangeInclusive<i128>>,
    pub key_type: Option<Type>,
    of: Option<Type>,
    assignment: Assignment,
}

/// An event that a map leads to.
#[derive(Default)]
pub struct Connection {
    pub span: Span,
    pub map: String,
    pub cpus: Keys,
    /// Until all events are known, only its name may be.
    pub event: EventId,
    name: Option<String>,
    /// Whether programs write to the event, and do not read it.
    pub is_output: bool,
    /// Where its payloads name a call, if they do.
    pub caller: Option<Caller>,
}

impl MapValue {
    /// Changes one copy of an entry's value.
    pub fn apply(&self, bytes: &mut [u8]) -> Result<()> {
        let Assignment { path, text } = &self.assignment;
        match &self.of {
            Some(of) => probeline_bpf::assign::assign(of, path, text, bytes)?,
            None if path.is_empty() => probeline_bpf::assign::assign_integer(text, bytes)?,
            None => bail!("its values have no type, so '{path}' means nothing"),
        }
        Ok(())
    }
}

impl MapPlan {
    pub fn new(
        object: &mut OpenObject,
        legacy: Vec<MapDefinition>,
        catalog: &Catalog,
        survey: &Survey,
        terms: &[(Span, ObjectTerm)],
    ) -> Result<Self, EventError> {
        let declared = object.maps();
        let mut plan = Self {
            first_legacy: declared.len(),
            definitions: [declared, legacy].concat(),
            ..Self::default()
        };
        let is_size = |term: &ObjectTerm| matches!(term, ObjectTerm::Map(_, MapSetting::Size(_)));
        let (sizes, others): (Vec<_>, Vec<_>) = terms.iter().partition(|(_, term)| is_size(term));
        for (span, term) in sizes.into_iter().chain(others) {
            match term {
                ObjectTerm::Map(name, setting) => plan.add(span, name, setting, catalog, survey),
                ObjectTerm::SaveMaps => plan.save_all(object, catalog),
                _ => Ok(()),
            }
            .map_err(|error| span.error(error))?;
        }
        Ok(plan)
    }

    /// Adds what a built-in program says of its own maps.
    pub fn complete_for(&mut self, builtin: &Builtin, catalog: &Catalog) -> Result<()> {
        self.rare = builtin.rare_maps;
        if !builtin.payloads.is_empty() && !self.payloads.contains_key(EVENTS_MAP) {
            self.payloads.insert(EVENTS_MAP.into(), catalog.payloads_named(builtin.payloads)?);
        }
        for side in builtin.side_events {
            self.payloads
                .insert(side.name.replace('-', "_"), catalog.payloads_named(&[side.payload])?);
        }
        Ok(())
    }

    /// Works out what is sent to each map that has no type yet.
    pub fn infer_payloads(&mut self, catalog: &Catalog, survey: &Survey) {
        for map in self.definitions.iter().filter(|map| is_output(map)) {
            if self.payloads.contains_key(&map.name) {
                continue;
            }
            match catalog.infer(survey, &map.name) {
                Inference::Typed(payload) => drop(self.payloads.insert(map.name.clone(), payload)),
                Inference::Untyped => {}
                Inference::Ambiguous(types) => note(format_args!(
                    "what is sent to map '{0}' may be {1}; to see its fields, add the term map:{0}.type=NAME",
                    map.name,
                    types.join(" or ")
                )),
            }
        }
    }

    fn add(
        &mut self,
        span: &Span,
        name: &str,
        setting: &MapSetting,
        catalog: &Catalog,
        survey: &Survey,
    ) -> Result<()> {
        let Some(map) = self.definitions.iter_mut().find(|map| map.name == name) else {
            let names: Vec<_> = self.declared().map(|map| &*map.name).collect();
            bail!("the object has no map '{name}'\nIt has {}.", super::listed(&names));
        };
        let needs_output = || format!("map '{name}' is not a perf event array or a ring buffer");
        match setting {
            &MapSetting::Size(size) => map.max_entries = size,
            MapSetting::Value(keys, assignment) => {
                let MapTypes { key: key_type, value: of } = catalog.map_types(name);
                let keys = checked_keys(map, key_type.as_ref(), keys)?;
                let value = MapValue {
                    map: name.into(),
                    keys,
                    key_type,
                    of,
                    assignment: assignment.clone(),
                };
                (value.apply(&mut vec![0; map.value_size.min(1 << 24) as usize]))
                    .with_context(|| format!("cannot set map '{name}'"))?;
                self.values.push(value);
            }
            MapSetting::Event(cpus, event) => {
                ensure!(is_output(map), needs_output());
                ensure!(
                    cpus.is_none() || map.map_type != map_type::RINGBUF,
                    "a ring buffer has no slots"
                );
                let (cpus, event) = (cpus.clone(), Some(event.clone()));
                self.connections.push(Connection {
                    cpus,
                    name: event,
                    ..Connection::new(span, name)
                });
            }
            MapSetting::Type(of) => {
                ensure!(is_output(map), needs_output());
                self.payloads.insert(name.into(), catalog.payload_named(survey, name, of)?);
            }
            MapSetting::Save(style) => {
                let saved =
                    SavedMap { style: parse_style(style.as_deref())?, ..empty_copy(map, catalog)? };
                saved.check().with_context(|| format!("cannot save map '{name}'"))?;
                self.saved.insert(name.into(), saved);
            }
        }
        Ok(())
    }

    /// The event that a built-in program calls its own.
    pub fn own_event(&self) -> Option<EventId> {
        self.connections.iter().rfind(|it| it.map == EVENTS_MAP).map(|it| it.event)
    }

    pub fn definition(&self, name: &str) -> Option<&MapDefinition> {
        self.definitions.iter().find(|map| map.name == name)
    }

    /// Adds the entries that fit, if the object has such a map.
    pub fn offer(&mut self, name: &'static str, entries: impl IntoIterator<Item = (u32, Vec<u8>)>) {
        let takes_them =
            |map: &&MapDefinition| map.key_size == 4 && map_type::DATA.contains(&map.map_type);
        let Some(map) = self.definition(name).filter(takes_them).cloned() else { return };
        for (key, mut value) in entries {
            if key < map.max_entries || !map_type::ARRAYS.contains(&map.map_type) {
                value.resize(map.value_size.min(1 << 16) as usize, 0);
                self.entries.push((name, key, value));
            }
        }
    }

    /// The others hold global variables.
    fn declared(&self) -> impl Iterator<Item = &MapDefinition> {
        self.definitions.iter().filter(|map| !map.name.contains('.'))
    }

    fn save_all(&mut self, object: &OpenObject, catalog: &Catalog) -> Result<()> {
        let plain = self
            .declared()
            .filter_map(|map| Some((map.name.clone(), empty_copy(map, catalog).ok()?)));
        let sections = catalog.variables().iter().map(|variable| variable.section.as_str());
        let sections: BTreeSet<_> =
            sections.filter(|section| !section.starts_with(".rodata")).collect();
        let globals = sections.into_iter().filter_map(|section| {
            let name = object.map_of_section(section)?;
            let copy =
                empty_copy(self.definitions.iter().find(|map| map.name == name)?, catalog).ok()?;
            let value_type = catalog.section_type(section);
            Some((
                name,
                SavedMap { name: section.into(), kind: MapKind::Globals, value_type, ..copy },
            ))
        });
        let all: Vec<_> = plain.chain(globals).collect();
        ensure!(!all.is_empty(), "the object has no map or variable to save");
        for (name, copy) in all {
            self.saved.entry(name).or_insert(copy);
        }
        Ok(())
    }

    /// Gives an event of its own to each output that no term has connected.
    pub fn connect_outputs(
        &mut self,
        span: &Span,
        survey: &Survey,
        loaded: &[ProgramPlan],
        events: &mut ObjectEvents,
    ) {
        for MapDefinition { name, .. } in self.definitions.iter().filter(|map| is_output(map)) {
            if self.connections.iter().any(|connection| connection.map == *name) {
                continue;
            }
            if let Some(readers) = survey.maps.get(name).filter(|readers| !readers.is_empty()) {
                if loaded.iter().any(|program| readers.contains(&program.name)) {
                    warn(format_args!(
                        "no counter is in map '{name}'; add one with the term map:{name}.event=EVENT"
                    ));
                }
                continue;
            }
            let event = events.add_output(name);
            self.connections.push(Connection {
                event,
                is_output: true,
                ..Connection::new(span, name)
            });
        }
    }

    pub fn find_events(&mut self, events: &mut Events) -> Result<(), EventError> {
        for connection in &mut self.connections {
            let is_ring = self
                .definitions
                .iter()
                .any(|map| map.name == connection.map && map.map_type == map_type::RINGBUF);
            connection.find_event(events, is_ring).map_err(|error| connection.span.error(error))?;
        }
        Ok(())
    }

    /// Fills in what a map's definition may leave to its loader.
    pub fn complete_definitions(&mut self) -> Result<()> {
        let slots = cpus::possible()?;
        for map in &mut self.definitions {
            match map.map_type {
                // It may have been compiled for a machine with fewer CPUs.
                map_type::PERF_EVENT_ARRAY => {
                    (map.key_size, map.value_size, map.max_entries) =
                        (4, 4, map.max_entries.max(slots));
                }
                // Its value's type only says what is sent through it.
                map_type::RINGBUF => map.value_size = 0,
                map_type::STACK_TRACE if map.value_size == 0 => {
                    map.value_size = DEFAULT_STACK_TRACE
                }
                _ => {}
            }
            let needs_size =
                map_type::DATA.contains(&map.map_type) || map.map_type == map_type::RINGBUF;
            ensure!(
                map.max_entries > 0 || !needs_size,
                "map '{0}' is declared with no size\nAdd the term map:{0}.size=N.",
                map.name
            );
        }
        Ok(())
    }
}

impl Connection {
    fn new(span: &Span, map: &str) -> Self {
        Self { span: span.clone(), map: map.into(), ..Self::default() }
    }

    fn find_event(&mut self, events: &mut Events, is_ring: bool) -> Result<()> {
        if let Some(name) = &self.name {
            let mut named = events.indices().filter(|&index| events[index].name == *name);
            self.event = named.next().with_context(|| {
                format!("no event is named '{name}'\nAdd one, such as -e bpf-output/name={name}/.")
            })?;
            ensure!(
                named.next().is_none(),
                "several events are named '{name}'\nTell them apart with name=."
            );
        }
        let Event { name, attr, writer, caller, .. } = &mut events[self.event];
        *caller = caller.or(self.caller);
        let is_output = attr.is_software(software::BPF_OUTPUT);
        self.is_output = is_output;
        ensure!(is_output || !is_ring, "a ring buffer can lead only to a bpf-output event");
        ensure!(
            is_output || *writer == Writer::Kernel,
            "'{name}' is a program's own event, and cannot be put in a map"
        );
        if is_ring {
            if attr.sample_type.contains(SampleType::CALLCHAIN) {
                warn(format_args!(
                    "{name} comes from a ring buffer, whose records have no stacks; a perf event array's do"
                ));
            }
            use SampleType as S;
            let kept = S::IDENTIFIER | S::IP | S::TID | S::TIME | S::CPU | S::PERIOD | S::RAW;
            if !(kept | S::CALLCHAIN | S::REGS_USER | S::STACK_USER).contains(attr.sample_type) {
                warn(format_args!(
                    "{name} comes from a ring buffer, whose records have no addresses or weights"
                ));
            }
            attr.sample_type &= kept;
            attr.flags -= Flags::EXCLUDE_CALLCHAIN_USER;
            (attr.sample_regs_user, attr.sample_stack_user, attr.sample_max_stack) = (0, 0, 0);
            *writer = Writer::Recorder;
        }
        Ok(())
    }
}

pub fn is_output(map: &MapDefinition) -> bool {
    [map_type::PERF_EVENT_ARRAY, map_type::RINGBUF].contains(&map.map_type)
}

fn checked_keys(
    map: &MapDefinition,
    key_type: Option<&Type>,
    keys: &Keys,
) -> Result<Vec<RangeInclusive<i128>>> {
    let (name, entries) = (&map.name, i128::from(map.max_entries));
    ensure!(
        map_type::DATA.contains(&map.map_type) && map.map_type != map_type::STACK_TRACE,
        "map '{name}' is not an array or a hash"
    );
    let is_array = map_type::ARRAYS.contains(&map.map_type);
    let keys = keys.clone().or_else(|| is_array.then(|| vec![0..=entries - 1]));
    let keys = keys.with_context(|| {
        format!("map '{name}' is a hash\nName the keys, as in map:{name}.value[1,2]=VALUE.")
    })?;
    for key in keys.iter().flat_map(|range| [range.start(), range.end()]) {
        ensure!(
            !is_array || (0..entries).contains(key),
            "index {key} is outside map '{name}', which has {entries} entries"
        );
        probeline_bpf::assign::assign_key(
            key_type,
            *key,
            &mut vec![0; map.key_size.min(512) as usize],
        )
        .with_context(|| format!("map '{name}' cannot have the key {key}"))?;
    }
    let count: i128 = keys.iter().map(|range| range.end() - range.start() + 1).sum();
    ensure!(is_array || count <= entries, "map '{name}' has room for {entries} keys, not {count}");
    Ok(keys)
}

fn parse_style(text: Option<&str>) -> Result<Style> {
    let Some(text) = text else { return Ok(Style::Plain) };
    let (style, unit) = text.split_once(':').unwrap_or((text, ""));
    ensure!(style == "log2" && unit.len() <= 32, "a saved map's style is log2 or log2:UNIT");
    Ok(Style::Log2 { unit: unit.into() })
}

fn empty_copy(map: &MapDefinition, catalog: &Catalog) -> Result<SavedMap> {
    ensure!(map_type::DATA.contains(&map.map_type), "map '{}' is not an array or a hash", map.name);
    let types = catalog.map_types(&map.name);
    Ok(SavedMap {
        name: map.name.clone(),
        kind: if map_type::ARRAYS.contains(&map.map_type) { MapKind::Array } else { MapKind::Hash },
        key_type: types.key,
        value_type: types.value,
        key_size: map.key_size,
        value_size: map.value_size,
        copies: 1,
        style: Style::Plain,
        entries: Vec::new(),
    })
}
