//! The `map:` terms of one object: checked against its maps, and applied before its programs run.

use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use probeline_bpf::object::MapDefinition;
use probeline_format::attr::{Flags, software};
use probeline_syntax::SyntaxError;
use probeline_syntax::event::terms::{MapContent, MapSetting};
use probeline_sys::bpf::{Map, map_type};

use crate::events::{Event, Writer};
use crate::messages::warn;
use crate::session::Session;

pub struct MapSettings {
    maps: Vec<MapDefinition>,
    /// In the order typed, each with the index of the event that it names, once that is known.
    settings: Vec<(MapSetting, Option<usize>)>,
}

impl MapSettings {
    pub fn new(maps: Vec<MapDefinition>) -> Self {
        Self { maps, settings: Vec::new() }
    }

    pub fn add(&mut self, setting: MapSetting) -> Result<()> {
        let name = &setting.map;
        let Some(map) = self.maps.iter().find(|map| map.name == *name) else {
            // The others hold global variables.
            let declared =
                self.maps.iter().map(|map| &*map.name).filter(|name| !name.contains('.'));
            let names = declared.collect::<Vec<_>>().join(", ");
            bail!(
                "the object has no map '{name}'\nIt has {}.",
                if names.is_empty() { "none" } else { &names }
            );
        };
        match setting.content {
            MapContent::Event(_) => {
                ensure!(
                    map.map_type == map_type::PERF_EVENT_ARRAY,
                    "map '{name}' is not a perf event array"
                );
            }
            MapContent::Value(value) => {
                ensure!(map.map_type == map_type::ARRAY, "map '{name}' is not an array");
                encode(value, map.value_size)
                    .with_context(|| format!("cannot set map '{name}'"))?;
                let last = setting.indices.iter().flatten().map(|range| *range.end()).max();
                if let Some(last) = last.filter(|&last| last >= map.max_entries) {
                    bail!(
                        "index {last} is outside map '{name}', which has {} entries",
                        map.max_entries
                    );
                }
            }
        }
        self.settings.push((setting, None));
        Ok(())
    }

    pub fn warn_of_unconnected_outputs(&self, path: &str) {
        for MapDefinition { name, map_type, .. } in &self.maps {
            let is_set = self.settings.iter().any(|(setting, _)| setting.map == *name);
            if *map_type == map_type::PERF_EVENT_ARRAY && !is_set {
                warn(format_args!(
                    "what is written to map '{name}' is not recorded; \
                     connect it with -e bpf-output/name=NAME/ -e {path}/map:{name}.event=NAME/"
                ));
            } else if *map_type == map_type::RINGBUF {
                warn(format_args!("what is written to the ring buffer '{name}' is not recorded"));
            }
        }
    }

    pub fn find_events(&mut self, events: &mut [Event]) -> Result<(), SyntaxError> {
        for (setting, index) in &mut self.settings {
            let MapContent::Event(name) = &setting.content else { continue };
            let fault = |message| SyntaxError::new(setting.offset, message);
            let mut named = events.iter_mut().enumerate().filter(|(_, event)| event.name == *name);
            let (position, event) = named.next().ok_or_else(|| {
                fault(format!(
                    "no event is named '{name}'\nAdd one, such as -e bpf-output/name={name}/."
                ))
            })?;
            if named.next().is_some() {
                return Err(fault(format!(
                    "several events are named '{name}'\nTell them apart with name=."
                )));
            }
            if event.writer == Writer::Kernel {
                event.attr.flags -= Flags::INHERIT; // The kernel puts no inherited event in a map.
            } else if !event.attr.is_software(software::BPF_OUTPUT) {
                return Err(fault(format!(
                    "'{name}' is a program's own event, and cannot be put in a map"
                )));
            }
            *index = Some(position);
        }
        Ok(())
    }

    /// Each map that will hold an event, with that event's index.
    pub fn events(&self) -> impl Iterator<Item = (&str, usize)> {
        self.settings.iter().filter_map(|(setting, event)| Some((setting.map.as_str(), (*event)?)))
    }

    pub fn apply(&self, maps: &[Map], session: &Session) -> Result<()> {
        for (setting, event) in &self.settings {
            let name = &setting.map;
            for map in maps.iter().filter(|map| map.definition().name == *name) {
                fill(map, setting, *event, session)
                    .with_context(|| format!("cannot fill map '{name}'"))?;
            }
        }
        Ok(())
    }
}

fn fill(map: &Map, setting: &MapSetting, event: Option<usize>, session: &Session) -> Result<()> {
    let MapDefinition { value_size, max_entries, .. } = *map.definition();
    if let MapContent::Value(value) = setting.content {
        let value = encode(value, value_size)?;
        let indices =
            setting.indices.clone().unwrap_or_else(|| vec![0..=max_entries.saturating_sub(1)]);
        return Ok(indices
            .into_iter()
            .flatten()
            .try_for_each(|index| map.set(&index.to_ne_bytes(), &value))?);
    }
    let by_cpu = event.and_then(|event| session.by_cpu(event));
    let by_cpu = by_cpu.context("a counter can be put in a map only with -a or -C")?;
    let is_chosen =
        |cpu| setting.indices.as_ref().is_none_or(|ranges| ranges.iter().any(|r| r.contains(cpu)));
    if let Some(index) = setting
        .indices
        .iter()
        .flatten()
        .cloned()
        .flatten()
        .find(|i| by_cpu.iter().all(|(cpu, _)| cpu != i))
    {
        bail!("slot {index} is for CPU {index}, which is not being recorded");
    }
    let mut chosen = by_cpu.iter().filter(|(cpu, _)| is_chosen(cpu));
    Ok(chosen.try_for_each(|(cpu, event)| map.set_descriptor(*cpu, event.as_fd()))?)
}

/// A number as an integer of `size` bytes, signed or not.
fn encode(value: i128, size: u32) -> Result<Vec<u8>> {
    ensure!([1, 2, 4, 8].contains(&size), "it holds values of {size} bytes, not integers");
    let bits = 8 * size;
    ensure!(
        (-(1 << (bits - 1))..1 << bits).contains(&value),
        "{value} does not fit in {bits} bits"
    );
    Ok(value.to_le_bytes()[..size as usize].to_vec())
}
