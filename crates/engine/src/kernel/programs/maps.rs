//! An object's maps in the kernel: made, filled before its programs run, and read at the end.

use std::os::fd::{AsFd, AsRawFd, RawFd};

use anyhow::{Context, Result, anyhow, bail};
use probeline_bpf::code::Sink;
use probeline_ctypes::payload::SavedMap;
use probeline_host::diagnostics::note;
use probeline_host::kernel;
use probeline_perf_data::attr::{Attr, Flags};
use probeline_perf_data::write::longest_payload;
use probeline_sys::bpf::{Map, OpenObject, PreparedObject, map_type};
use probeline_sys::perf_event::PerfEvent;

use super::rejection;
use crate::event::{Event, EventError, EventId, Events, Writer};
use crate::kernel::perf_events::PerfEvents;
use crate::plan::programs::{Connection, MapPlan};
use crate::target::Target;

pub struct Maps {
    pub plan: MapPlan,
    /// The maps in the kernel. The legacy ones come first.
    made: Vec<Map>,
}

impl Maps {
    pub fn create(
        mut plan: MapPlan,
        mut object: OpenObject,
        path: &str,
        image: &[u8],
    ) -> Result<(Self, PreparedObject)> {
        plan.complete_definitions()?;
        let (declared, legacy) = plan.definitions.split_at(plan.first_legacy);
        let refused = |name: &str| format!("the kernel refuses the definition of map '{name}'");
        for map in declared {
            object.resize_map(map).with_context(|| refused(&map.name))?;
        }
        let legacy =
            legacy.iter().map(|map| Map::create(map.clone()).with_context(|| refused(&map.name)));
        let mut made = legacy.collect::<Result<Vec<_>>>()?;
        let object = object
            .prepare()
            .map_err(|error| anyhow!(rejection::explain(path, image, &error, &[])))?;
        made.extend(object.maps()?);
        let maps = Self { plan, made };
        maps.set_values()?;
        Ok((maps, object))
    }

    pub fn legacy_descriptors(&self) -> Vec<RawFd> {
        let count = self.plan.definitions.len() - self.plan.first_legacy;
        self.made[..count].iter().map(Map::as_raw_fd).collect()
    }

    pub fn named(&self, name: &str) -> Result<&Map> {
        self.made
            .iter()
            .find(|map| map.definition().name == name)
            .with_context(|| format!("map '{name}' was not made"))
    }

    /// Each map of this type that leads to a bpf-output event, with the last such event.
    pub fn outputs(&self, map_type: u32, events: &Events) -> Vec<(&Map, EventId)> {
        let event_of = |map: &Map| {
            let own = self
                .plan
                .connections
                .iter()
                .filter(|connection| connection.map == map.definition().name);
            own.map(|connection| connection.event)
                .rfind(|&event| events[event].writer != Writer::Kernel)
        };
        let of_type = self.made.iter().filter(|map| map.definition().map_type == map_type);
        of_type.filter_map(|map| Some((map, event_of(map)?))).collect()
    }

    pub fn sinks(&self, map_type: u32, events: &Events) -> Vec<Sink> {
        let sink = |(map, event): (&Map, EventId)| {
            const MARKERS: usize = 8;
            let attr = &events[event].attr;
            let longest = longest_payload(attr, deepest_stack(attr) + MARKERS) as u32;
            Sink { map: map.as_raw_fd(), event: event.raw(), longest }
        };
        self.outputs(map_type, events).into_iter().map(sink).collect()
    }

    /// Puts the events into the maps, for all CPUs or for one that has come online.
    pub fn fill(
        &self,
        events: &Events,
        perf_events: &PerfEvents,
        target: &Target,
        only: Option<u32>,
    ) -> Result<(), EventError> {
        for connection in &self.plan.connections {
            let filled =
                self.put_event(connection, &events[connection.event], perf_events, target, only);
            filled
                .with_context(|| format!("cannot fill map '{}'", connection.map))
                .map_err(|error| connection.span.error(error))?;
        }
        Ok(())
    }

    fn set_values(&self) -> Result<()> {
        for (map, key, value) in &self.plan.entries {
            let set = self.named(map)?.set(&key.to_ne_bytes(), value);
            set.with_context(|| format!("cannot set key {key} of map '{map}'"))?;
        }
        for value in &self.plan.values {
            let map = self.named(&value.map)?;
            let size = map.definition().value_size as usize;
            let mut key = vec![0; map.definition().key_size as usize];
            for number in value.keys.iter().cloned().flatten() {
                probeline_bpf::assign::assign_key(value.key_type.as_ref(), number, &mut key)?;
                let mut bytes = map.get(&key)?.unwrap_or_default();
                bytes.resize(size, 0);
                value.apply(&mut bytes)?;
                map.set(&key, &bytes)
                    .with_context(|| format!("cannot set key {number} of map '{}'", value.map))?;
            }
        }
        Ok(())
    }

    fn put_event(
        &self,
        connection: &Connection,
        event: &Event,
        perf_events: &PerfEvents,
        target: &Target,
        only: Option<u32>,
    ) -> Result<()> {
        let map = self.named(&connection.map)?;
        if map.definition().map_type == map_type::RINGBUF {
            return Ok(());
        }
        let descriptors = perf_events.descriptors(connection.event);
        let is_recorded =
            |cpu: &i128| descriptors.iter().any(|descriptor| i128::from(descriptor.cpu) == *cpu);
        if let Some(cpu) =
            connection.cpus.iter().flatten().cloned().flatten().find(|cpu| !is_recorded(cpu))
        {
            bail!("slot {cpu} is for CPU {cpu}, which is not being recorded");
        }
        let is_chosen = |cpu: u32| {
            only.is_none_or(|only| only == cpu)
                && connection
                    .cpus
                    .as_ref()
                    .is_none_or(|chosen| chosen.iter().any(|range| range.contains(&cpu.into())))
        };
        let first_thread = descriptors.first().and_then(|first| first.tid);
        // The kernel lets programs read no counter that is inherited, or is another task's.
        let is_readable = !event.attr.flags.contains(Flags::INHERIT)
            && descriptors.iter().all(|d| d.tid == first_thread);
        let needs_own_counter = event.writer == Writer::Kernel && !is_readable;
        if needs_own_counter && only.is_none() && target.follows_tasks() {
            note(format_args!(
                "in map '{}', {} counts every task of each CPU; with no-inherit it counts a single thread",
                connection.map, event.name
            ));
        }
        for descriptor in descriptors.iter().filter(|d| is_chosen(d.cpu) && d.tid == first_thread) {
            let (attr, cpu) = (counting(&event.attr), descriptor.cpu);
            let own = needs_own_counter.then(|| match &event.cgroup {
                Some(cgroup) => PerfEvent::open_in_cgroup(&attr, cgroup.folder.as_fd(), cpu, None),
                None => PerfEvent::open(&attr, None, cpu, None),
            });
            // The slot keeps its event open.
            map.set_descriptor(
                descriptor.cpu,
                own.transpose()?.as_ref().unwrap_or(&descriptor.event).as_fd(),
            )?;
        }
        Ok(())
    }

    /// The `u64` at an offset in the value that a map has for a 4-byte key, if it has one.
    pub fn number(&self, map: &str, key: u32, offset: usize) -> Option<u64> {
        let value = self.named(map).ok()?.get(&key.to_ne_bytes()).ok()??;
        value.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    }

    /// Adds one to a value of a map of counts that no program is changing.
    pub fn count_in(&self, map: &str, key: u32) -> Result<()> {
        let count = self.number(map, key, 0).unwrap_or(0) + 1;
        Ok(self.named(map)?.set(&key.to_ne_bytes(), &count.to_ne_bytes())?)
    }

    fn has_counted(&self, name: &str) -> bool {
        let keys = self.plan.definition(name).map_or(0, |map| map.max_entries);
        (0..keys).any(|key| self.number(name, key, 0) > Some(0))
    }

    /// The maps that were asked for, as they are now.
    pub fn save(&self) -> impl Iterator<Item = Result<SavedMap>> {
        let is_wanted = |name: &str| !self.plan.rare.contains(&name) || self.has_counted(name);
        self.plan.saved.iter().filter(move |(name, _)| is_wanted(name)).map(|(name, empty)| {
            let map = self.named(name)?;
            let (copies, value_size) = (map.copies()? as u32, map.definition().value_size);
            let mut saved = SavedMap { copies, value_size, ..empty.clone() };
            for key in map.keys()? {
                saved.entries.extend(
                    map.get(&key)?.map(|values| [key, values].concat()).unwrap_or_default(),
                );
            }
            Ok(saved)
        })
    }
}

/// The most frames that a call chain is taken to have.
pub fn deepest_stack(attr: &Attr) -> usize {
    // Were room kept for more, few payloads would be allowed.
    const MOST_FRAMES: i64 = 2048;
    let frames = match attr.sample_max_stack {
        0 => kernel::setting("perf_event_max_stack").unwrap_or(MOST_FRAMES),
        frames => frames.into(),
    };
    frames.clamp(0, MOST_FRAMES) as usize
}

/// An event that counts what `sampled` does, from now on.
fn counting(sampled: &Attr) -> Attr {
    let Attr { pmu, config, config1, config2, config3, config4, bp_type, flags, .. } = *sampled;
    let kept =
        Flags::EXCLUDE_USER | Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_HV | Flags::EXCLUDE_IDLE;
    let flags = flags & (kept | Flags::EXCLUDE_GUEST | Flags::EXCLUDE_HOST);
    Attr { config1, config2, config3, config4, bp_type, flags, ..Attr::new(pmu, config) }
}
