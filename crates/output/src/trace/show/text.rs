//! perf's layout: `TIME (DURATION): THREAD/TID NAME(ARGUMENTS) = RESULT`.

use std::io::{self, Write};

use probeline_analysis::walk::ResolvedSample;
use probeline_analysis::{EventFields, FAULT_TEXT, Frame, escaped};
use probeline_ctypes::payload::text::{escape_into, until_nul};
use probeline_ctypes::payload::{PayloadPrinter, Value};
use probeline_perf_data::Origin;

use super::{CallLine, Outcome};
use crate::text::Text;
use crate::trace::calls::constants;
use crate::trace::decode::{Decoded, Member, errno};

/// The room for a call and its arguments.
const CALL_WIDTH: usize = 70;
const FRAME_INDENT: usize = 39;
/// The kernel's own errors, which a program sees as a restart or as `EINTR`.
const INTERRUPTIONS: std::ops::RangeInclusive<u32> = 512..=516;
/// A forged format can have any number of fields.
const LONGEST_LINE: usize = 1 << 20;

fn milliseconds(out: &mut Vec<u8>, nanoseconds: u64, width: usize) {
    let microseconds = nanoseconds.saturating_add(500) / 1000;
    out.decimal(microseconds / 1000, width - 4, b' ');
    out.push(b'.');
    out.decimal(microseconds % 1000, 3, b'0');
}

/// `epoch` is the time that is shown as 0.
fn start(out: &mut Vec<u8>, epoch: u64, origin: Origin, duration: Option<u64>, thread_name: &str) {
    milliseconds(out, origin.time.saturating_sub(epoch), 10);
    out.put(" (");
    match duration {
        Some(duration) => {
            milliseconds(out, duration, 6);
            out.put(" ms");
        }
        None => out.padded("", 9, b' '),
    }
    out.put("): ");
    out.put(thread_name);
    out.push(b'/');
    out.number(origin.tid);
    out.push(b' ');
}

pub fn call(out: &mut Vec<u8>, epoch: u64, line: &CallLine<'_>) {
    let CallLine { copied, decoder, is_continued, .. } = *line;
    let duration = match line.outcome {
        Outcome::Returned { nanoseconds, .. } => nanoseconds,
        _ => None,
    };
    start(out, epoch, line.origin, duration, line.thread_name);
    let column = out.len() + CALL_WIDTH;
    out.put(if is_continued { " ... [continued]: " } else { "" });
    out.put(&*line.call.name);
    out.push(b'(');
    let arguments = decoder.arguments(copied);
    let news = arguments.filter(|&(slot, _)| !is_continued || copied.changed_on_return(slot));
    members(out, news.map(|(_, argument)| argument));
    out.put(if is_continued { "))" } else { ")" });
    out.resize(out.len().max(column), b' ');
    match line.outcome {
        Outcome::Unfinished => return out.put(" ...\n"),
        Outcome::Final => out.put(" = ?"),
        Outcome::Returned { result, .. } => {
            out.put(" = ");
            match errno(result) {
                Some(errno) => failure(out, errno),
                None => value(out, decoder.result(copied, result)),
            }
        }
    }
    out.push(b'\n');
    out.put(line.stack);
}

fn failure(out: &mut Vec<u8>, errno: u32) {
    let message = io::Error::from_raw_os_error(errno as i32).to_string();
    let message = if INTERRUPTIONS.contains(&errno) {
        "Interrupted by a signal"
    } else {
        message.split(" (os error").next().unwrap_or_default()
    };
    // Writing to memory cannot fail.
    let _ = match constants::errno(errno) {
        Some(name) => write!(out, "-1 {name} ({message})"),
        None => write!(out, "-1 E{errno} ({message})"),
    };
}

fn members<'a>(out: &mut Vec<u8>, members: impl IntoIterator<Item = Member<'a>>) {
    let limit = out.len() + LONGEST_LINE;
    for (index, (name, shown)) in members.into_iter().enumerate() {
        out.put(if index == 0 { "" } else { ", " });
        if out.len() > limit {
            return out.put("...");
        }
        escape_into(out, name.as_bytes());
        out.put(": ");
        value(out, shown);
    }
}

fn value(out: &mut Vec<u8>, shown: Decoded<'_>) {
    match shown {
        Decoded::Plain(Value::Pointer(0)) | Decoded::Octal(0) => out.push(b'0'),
        Decoded::Plain(plain) => plain.write(out),
        Decoded::Null => out.put("NULL"),
        Decoded::Truncated(text) => {
            Value::Text(text).write(out);
            out.put("...");
        }
        Decoded::Octal(number) => out.put(format!("0{number:o}")),
        Decoded::Words(words) => escape_into(out, words.as_bytes()),
        Decoded::Descriptor(number, path) => {
            out.number(number);
            if let Some(path) = path {
                out.push(b'<');
                escape_into(out, &path);
                out.push(b'>');
            }
        }
        Decoded::List(elements, is_truncated) => {
            out.push(b'[');
            let more = is_truncated.then(|| Decoded::Words("...".into()));
            for (index, element) in elements.into_iter().chain(more).enumerate() {
                out.put(if index == 0 { "" } else { ", " });
                value(out, element);
            }
            out.push(b']');
        }
        Decoded::Struct(own) if own.is_empty() => out.put("{}"),
        Decoded::Struct(own) => {
            out.put("{ ");
            members(out, own);
            out.put(" }");
        }
    }
}

/// The text in a payload, without the newline that ends it.
pub fn printed(raw: &[u8]) -> &[u8] {
    let text = until_nul(raw);
    text.strip_suffix(b"\n").unwrap_or(text)
}

/// How an event's raw data is shown.
pub enum PayloadStyle {
    /// By its tracepoint's fields or, if it has none, as bytes.
    Fields,
    Typed(PayloadPrinter),
    Text,
}

/// A sample that is no system call.
pub fn event(out: &mut Vec<u8>, epoch: u64, sample: &ResolvedSample<'_>, payload: &PayloadStyle) {
    start(out, epoch, sample.origin, None, &sample.shown_thread_name());
    out.put(sample.event_name());
    out.push(b'(');
    let (raw, mut all) = (sample.raw, sample.checked_fields().peekable());
    match payload {
        PayloadStyle::Text => escape_into(out, printed(raw)),
        PayloadStyle::Typed(printer) if printer.knows(raw) => {
            let first = out.len();
            printer.print(out, raw);
            if out.get(first) == Some(&b' ') {
                out.remove(first);
            }
        }
        _ if all.peek().is_some() => {
            let own = all.filter(|(name, _)| !EventFields::describes_probe(name));
            let fault = || Decoded::Words(FAULT_TEXT.into());
            let own = own.map(|(name, value)| (name, value.map_or_else(fault, Decoded::Plain)));
            let function =
                sample.function_of_pattern().map(|it| ("func", Decoded::Words(escaped(it))));
            members(out, function.into_iter().chain(own));
        }
        _ if raw.is_empty() => {
            let place = sample.resolver.locate(sample.cpumode, sample.ip).symbol;
            let place = place.map(|(name, offset)| Decoded::Words(format!("{name}+{offset:#x}")));
            members(out, [("ip", place.unwrap_or(Decoded::Plain(Value::Pointer(sample.ip))))]);
        }
        _ => Value::Text(raw).write(out),
    }
    out.put(")\n");
}

pub fn frame(frame: &Frame<'_>) -> Box<[u8]> {
    let name = match frame.location.symbol {
        Some((name, _)) => escaped(name),
        None => format!("[{:#x}]", frame.address),
    };
    let object =
        if frame.inlined { "inlined" } else { frame.location.object.unwrap_or("[unknown]") };
    format!("{:FRAME_INDENT$}{name} ({object})\n", "").into_bytes().into()
}
