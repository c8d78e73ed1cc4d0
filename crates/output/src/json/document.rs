//! The document of `perf data convert --to-json`, in perf's layout.

use std::sync::Arc;

use jiff::Timestamp;
use probeline_analysis::walk::{Consumer, Error, FrameCache, ResolvedSample};
use probeline_analysis::{EventFields, EventList, Frame, escaped, file_name};
use probeline_ctypes::payload::Value;
use probeline_perf_data::Metadata;
use probeline_perf_data::attr::SampleType;
use probeline_perf_data::tracepoint::Printer;

use super::Text;
use super::value::Json;
use crate::MAX_FIELDS_SIZE;
use crate::text::Text as _;

/// A field with one of these names would hide the sample's own member, so it gets a prefix.
const MEMBERS: [&str; 9] =
    ["timestamp", "pid", "tid", "cpu", "comm", "callchain", "event", "period", "raw"];

/// The [`Consumer`] for the samples between [`Self::start`] and [`Self::END`].
/// Each sample begins with a comma, which the caller must drop from the first one.
#[derive(Default)]
pub struct Document {
    events: Vec<(SampleType, Arc<EventFields>, Option<Printer>)>,
}

impl Document {
    /// What follows the samples.
    pub const END: &[u8] = b"\n\t]\n}\n";

    /// What precedes the samples. `captured_on` is the file's date.
    pub fn start(metadata: &Metadata, captured_on: Timestamp) -> Vec<u8> {
        let source = &metadata.header;
        let mut out = b"{\n\t\"linux-perf-json-version\": 1,\n\t\"headers\": {".to_vec();
        out.put("\n\t\t\"header-version\": 1");
        let text = |out: &mut Vec<u8>, name, text: &Option<Vec<u8>>| {
            if let Some(text) = text {
                key(out, 2, name).string(escaped(text));
            }
        };
        let number = |out: &mut Vec<u8>, name, number: u64| key(out, 2, name).number(number);
        key(&mut out, 2, "captured-on").string(format!("{captured_on:.0}"));
        let (data, [available, online]) =
            (source.data.clone().unwrap_or_default(), source.cpus.unwrap_or_default());
        number(&mut out, "data-offset", data.start);
        number(&mut out, "data-size", data.end.saturating_sub(data.start));
        number(&mut out, "feat-offset", data.end);
        text(&mut out, "hostname", &source.hostname);
        text(&mut out, "os-release", &metadata.os_release);
        text(&mut out, "arch", &metadata.arch);
        text(&mut out, "cpu-desc", &source.cpu_description);
        text(&mut out, "cpuid", &source.cpu_id);
        number(&mut out, "nrcpus-online", online.into());
        number(&mut out, "nrcpus-avail", available.into());
        if let Some(clock) = source.clock {
            number(&mut out, "clockid", clock.id.into());
            number(&mut out, "clock-time", clock.time);
            number(&mut out, "real-time", clock.wall_time);
        }
        text(&mut out, "perf-version", &source.version);
        key(&mut out, 2, "cmdline").push(b'[');
        for word in &source.command_line {
            out.put("\n\t\t\t");
            out.string(escaped(word));
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.put("\n\t\t]\n\t},\n\t\"samples\": [");
        out
    }
}

impl Consumer for Document {
    type Worker = FrameCache<Box<[u8]>>;
    type Chunk = Text;

    fn prepare(&mut self, metadata: &Metadata, list: &EventList, _: &[bool]) -> Result<(), Error> {
        self.events = (metadata.events.iter().zip(&list.fields))
            .map(|(it, fields)| (it.attr.sample_type, fields.clone(), list.printer(&it.attr)))
            .collect();
        Ok(())
    }

    fn sample(&self, cache: &mut Self::Worker, text: &mut Text, sample: &ResolvedSample<'_>) {
        let (out, origin) = (&mut text.bytes, sample.origin);
        let (sampled, fields, printer) = &self.events[sample.event];
        out.put(",\n\t\t{\n\t\t\t\"timestamp\": ");
        out.number(origin.time);
        key(out, 3, "pid").number(origin.pid);
        key(out, 3, "tid").number(origin.tid);
        if sampled.contains(SampleType::CPU) {
            key(out, 3, "cpu").number(origin.cpu);
        }
        key(out, 3, "comm").string(&*sample.shown_thread_name());
        key(out, 3, "event").string(sample.event_name());
        if sampled.intersects(SampleType::PERIOD | SampleType::READ) {
            key(out, 3, "period").number(sample.period);
        }
        key(out, 3, "callchain").push(b'[');
        sample.frames(cache, frame, |frame| out.put(frame));
        out.pop_if(|last| *last == b',');
        out.put("\n\t\t\t]");

        let (start, raw) = (out.len(), sample.raw);
        match printer {
            Some(printer) => tracepoint_fields(out, fields, printer, raw),
            None => payload_fields(out, sample),
        };
        if !raw.is_empty() && !(1..=MAX_FIELDS_SIZE).contains(&(out.len() - start)) {
            out.truncate(start);
            byte_array(key(out, 3, "raw"), raw);
        }
        out.put("\n\t\t}");
        text.samples += 1;
    }
}

/// Starts a member that is not its object's first.
#[inline]
fn key<'a>(out: &'a mut Vec<u8>, depth: usize, name: &str) -> &'a mut Vec<u8> {
    out.put(&b",\n\t\t\t\t\t"[..2 + depth]);
    out.string(name);
    out.put(": ");
    out
}

fn field_key<'a>(out: &'a mut Vec<u8>, name: &str) -> &'a mut Vec<u8> {
    if MEMBERS.contains(&name) { key(out, 3, &format!("field_{name}")) } else { key(out, 3, name) }
}

/// As in perf, every value is a string, and a number has the base that the format gives it.
fn tracepoint_fields(
    out: &mut Vec<u8>,
    fields: &EventFields,
    printer: &Printer,
    raw: &[u8],
) -> Option<()> {
    let (declared, machine) = fields.tracepoint()?;
    let (limit, mut number) = (out.len() + MAX_FIELDS_SIZE, Vec::new());
    for (field, of) in declared.iter().filter(|(field, _)| !field.is_common()) {
        let Some(bytes) = field.bytes(raw, machine).filter(|_| out.len() <= limit) else {
            continue;
        };
        let out = field_key(out, &field.name);
        number.clear();
        match (of.read(bytes), field.integer(raw, machine)) {
            (_, Some(_)) if printer.print_number(&mut number, field, raw).is_some() => {
                out.string(&number)
            }
            (_, Some(word)) if field.is_hexadecimal() => out.address(word),
            (Some(value), Some(_)) => as_string(out, value),
            (Some(Value::Text(text)), _) if field.is_string() => out.string(text),
            _ if field.is_string() => out.string(""),
            _ => byte_array(out, bytes),
        }
    }
    Some(())
}

fn payload_fields(out: &mut Vec<u8>, sample: &ResolvedSample<'_>) -> Option<()> {
    let limit = out.len() + MAX_FIELDS_SIZE;
    sample.fields().try_for_each(|(name, value)| {
        as_string(field_key(out, name), value);
        (out.len() <= limit).then_some(())
    })
}

fn as_string(out: &mut Vec<u8>, value: Value<'_>) {
    if let Value::Text(text) = value {
        return out.string(text);
    }
    let mut text = Vec::new();
    value.write(&mut text);
    out.string(text);
}

fn byte_array(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put("\"ARRAY[");
    out.hex_bytes(bytes, ", ");
    out.put("]\"");
}

/// An element of a call chain, with a comma after it.
fn frame(frame: &Frame<'_>) -> Box<[u8]> {
    let mut out = b"\n\t\t\t\t{\n\t\t\t\t\t\"ip\": ".to_vec();
    out.address(frame.address);
    if let Some((name, _)) = frame.location.symbol {
        key(&mut out, 5, "symbol").string(escaped(name));
        if let Some(object) = frame.location.object {
            key(&mut out, 5, "dso").string(file_name(object));
        }
    }
    if frame.inlined {
        key(&mut out, 5, "inlined").put("true");
    }
    out.put("\n\t\t\t\t},");
    out.into()
}
