//! JSON Lines: an object for each sample, loss and saved map.

use std::io::{self, Write};

use probeline_analysis::walk::{Consumer, Error, FrameCache, ResolvedSample, SideBandRecord};
use probeline_analysis::{EventFields, EventList, Frame, escaped};
use probeline_ctypes::payload::{Malformed, MapKind, SavedMap, Type};
use probeline_perf_data::attr::SampleType;
use probeline_perf_data::{Metadata, Origin, SideBand, kind};

use super::Text;
use super::value::Json;
use crate::MAX_FIELDS_SIZE;
use crate::text::Text as _;

/// The [`Consumer`] that gives a line for each record. It needs no end, so it suits live events.
#[derive(Default)]
pub struct Lines {
    all: bool,
    has_only_arguments: bool,
    /// For each event, what its samples hold and its name as a member.
    events: Vec<(SampleType, Vec<u8>)>,
}

impl Lines {
    /// With `all`, the records of tasks and mappings get lines too.
    pub fn new(all: bool) -> Self {
        Self { all, ..Self::default() }
    }

    /// Leaves out the fields that describe a probe itself.
    pub(crate) fn with_only_probe_arguments(self) -> Self {
        Self { has_only_arguments: true, ..self }
    }

    /// Writes a line for each map that the recording saved, and says if any was unreadable.
    pub fn write_maps(metadata: &Metadata, out: &mut dyn Write) -> io::Result<Option<Malformed>> {
        let (mut out, mut damage) = (io::BufWriter::new(out), None);
        for stored in &metadata.attachments.saved_maps {
            match SavedMap::decode(stored) {
                Ok(map) => write_map(&map, &mut out)?,
                Err(error) => damage = Some(error),
            }
        }
        out.flush()?;
        Ok(damage)
    }
}

impl Consumer for Lines {
    type Worker = FrameCache<Box<[u8]>>;
    type Chunk = Text;

    fn prepare(&mut self, metadata: &Metadata, list: &EventList, _: &[bool]) -> Result<(), Error> {
        let events = metadata.events.iter().zip(&list.names).map(|(event, name)| {
            let mut member = Vec::new();
            key(&mut member, "event").string(name);
            (event.attr.sample_type, member)
        });
        self.events = events.collect();
        Ok(())
    }

    fn sample(&self, cache: &mut Self::Worker, text: &mut Text, sample: &ResolvedSample<'_>) {
        use SampleType as S;
        let (sampled, event) = &self.events[sample.event];
        let has = |field| sampled.intersects(field);
        let out = &mut text.bytes;
        out.put("{\"type\":\"sample\"");
        out.put(event);
        origin(out, sample.origin, has(S::TIME));
        key(out, "comm").string(&*sample.shown_thread_name());
        let numbers = [
            (S::PERIOD | S::READ, "period", sample.period),
            (S::WEIGHT | S::WEIGHT_STRUCT, "weight", sample.hardware_weight()),
            (S::CGROUP, "cgroup", sample.cgroup),
            (S::DATA_PAGE_SIZE, "data_page_size", sample.data_page_size),
            (S::CODE_PAGE_SIZE, "code_page_size", sample.code_page_size),
        ];
        for (_, name, number) in numbers.into_iter().filter(|it| has(it.0)) {
            key(out, name).number(number);
        }
        if let Some(path) = sample.cgroup().filter(|_| has(S::CGROUP)) {
            key(out, "cgroup_path").string(path);
        }
        let words = [
            (S::IP, "ip", sample.ip),
            (S::ADDR, "addr", sample.addr),
            (S::PHYS_ADDR, "phys_addr", sample.phys_addr),
            (S::DATA_SRC, "data_src", sample.data_src),
            (S::TRANSACTION, "transaction", sample.transaction),
        ];
        for (_, name, word) in words.into_iter().filter(|it| has(it.0)) {
            key(out, name).address(word);
        }
        payload(out, sample, self.has_only_arguments);
        key(out, "stack").push(b'[');
        sample.frames(cache, frame, |frame| out.put(frame));
        out.pop_if(|last| *last == b',');
        out.put("]}\n");
        text.samples += 1;
    }

    fn wants(&self, record: u32) -> bool {
        use kind::{COMM, EXIT, FORK, LOST, LOST_SAMPLES, MMAP, MMAP2};
        matches!(record, LOST | LOST_SAMPLES)
            || self.all && matches!(record, COMM | FORK | EXIT | MMAP | MMAP2)
    }

    fn side_band(&self, text: &mut Text, side_band: &SideBandRecord<'_>) {
        let out = &mut text.bytes;
        let start = |out: &mut Vec<u8>, name| {
            out.put("{\"type\":");
            out.string(name);
            origin(out, subject(side_band), side_band.origin.time != 0);
        };
        match side_band.decoded {
            SideBand::Lost { count, .. } => {
                start(out, "lost");
                key(out, "count").number(count);
            }
            SideBand::LostSamples { count: count @ 1.., filtered: false } => {
                out.put("{\"type\":\"lost_samples\"");
                out.put(&self.events[side_band.event].1);
                key(out, "count").number(count);
            }
            SideBand::Comm { name, exec, .. } => {
                start(out, "comm");
                key(out, "comm").string(escaped(name));
                key(out, "exec").put(if exec { "true" } else { "false" });
            }
            SideBand::Fork(task) | SideBand::Exit(task) => {
                start(out, if side_band.record.kind == kind::FORK { "fork" } else { "exit" });
                key(out, "ppid").number(task.ppid);
                key(out, "ptid").number(task.ptid);
            }
            SideBand::Mmap(mmap) => {
                start(out, "mmap");
                for (name, word) in
                    [("start", mmap.start), ("len", mmap.len), ("pgoff", mmap.pgoff)]
                {
                    key(out, name).address(word);
                }
                key(out, "path").string(escaped(mmap.path));
            }
            _ => return,
        }
        out.put("}\n");
    }
}

/// The task that a record is about, which need not be the one that wrote it.
fn subject(side_band: &SideBandRecord<'_>) -> Origin {
    let [pid, tid] = match side_band.decoded {
        SideBand::Mmap(mmap) if mmap.kernel => [-1, -1],
        _ => side_band.subject(),
    };
    // A record that was synthesized for a task that was already running has no time and no CPU.
    let cpu = if side_band.origin.time == 0 { -1 } else { side_band.origin.cpu };
    Origin { pid, tid, cpu, ..side_band.origin }
}

/// Starts a member that is not its object's first.
#[inline]
pub fn key<'a>(out: &'a mut Vec<u8>, name: &str) -> &'a mut Vec<u8> {
    out.put(",\"");
    out.put(name);
    out.put("\":");
    out
}

/// The members that say when and where.
pub fn origin(out: &mut Vec<u8>, origin: Origin, has_time: bool) {
    if has_time {
        key(out, "time").number(origin.time);
    }
    for (name, number) in [("pid", origin.pid), ("tid", origin.tid), ("cpu", origin.cpu)] {
        if number != -1 {
            key(out, name).number(number);
        }
    }
}

/// The fields, or else the raw data.
fn payload(out: &mut Vec<u8>, sample: &ResolvedSample<'_>, has_only_arguments: bool) {
    let is_shown =
        |(name, _): &(&str, _)| !(has_only_arguments && EventFields::describes_probe(name));
    let (start, mut all) = (out.len(), sample.checked_fields().peekable());
    if all.peek().is_some()
        && key(out, "fields").object(all.filter(is_shown), start + MAX_FIELDS_SIZE).is_some()
    {
        return;
    }
    out.truncate(start);
    if !sample.raw.is_empty() {
        raw(key(out, "raw"), sample.raw);
    }
}

fn raw(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    out.hex_bytes(bytes, "");
    out.push(b'"');
}

/// An element of a stack, with a comma after it.
pub fn frame(frame: &Frame<'_>) -> Box<[u8]> {
    let mut out = b"{\"ip\":".to_vec();
    out.address(frame.address);
    if let Some((name, offset)) = frame.location.symbol {
        key(&mut out, "symbol").string(escaped(name));
        key(&mut out, "offset").number(offset);
    }
    if let Some(object) = frame.location.object {
        key(&mut out, "dso").string(object);
    }
    if frame.inlined {
        key(&mut out, "inlined").put("true");
    }
    out.put("},");
    out.into()
}

/// A per-CPU map has `values` in place of `value`.
fn write_map(map: &SavedMap, out: &mut impl Write) -> io::Result<()> {
    let typed = |out: &mut Vec<u8>, of: &Option<Type>, bytes: &[u8]| {
        let start = out.len();
        let value = of.as_ref().and_then(|of| of.read(bytes));
        if value.and_then(|value| out.value(value, start + MAX_FIELDS_SIZE)).is_none() {
            out.truncate(start);
            raw(out, bytes);
        }
    };
    let (key_type, value_type) = (map.key_or_integer(), map.value_or_integer());
    let mut text = b"{\"type\":\"map\"".to_vec();
    key(&mut text, "name").string(escaped(&map.name));
    key(&mut text, "entries").push(b'[');
    let is_used = |values: &[u8]| map.kind != MapKind::Array || values.iter().any(|&it| it != 0);
    for (index, (entry, values)) in map.iter().filter(|(_, values)| is_used(values)).enumerate() {
        text.put(if index == 0 { "{\"key\":" } else { ",{\"key\":" });
        typed(&mut text, &key_type, entry);
        text.put(if map.copies == 1 { ",\"value\":" } else { ",\"values\":[" });
        for (cpu, value) in values.chunks(map.value_size as usize).enumerate() {
            text.put(if cpu == 0 { "" } else { "," });
            typed(&mut text, &value_type, value);
            out.write_all(&text)?;
            text.clear();
        }
        text.put(if map.copies == 1 { "}" } else { "]}" });
    }
    text.put("]}\n");
    out.write_all(&text)
}
