//! A system call as a line of JSON, in the same style as the lines of samples.

use probeline_ctypes::payload::Value;

use super::{CallLine, Outcome};
use crate::json::{Json, key, origin};
use crate::text::Text;
use crate::trace::calls::constants;
use crate::trace::decode::{Decoded, Member, errno};

pub fn call(out: &mut Vec<u8>, line: &CallLine<'_>) {
    out.put("{\"type\":\"syscall\"");
    origin(out, line.origin, true);
    key(out, "comm").string(line.thread_name);
    key(out, "name").string(&*line.call.name);
    if line.has_entry {
        let mut is_cut = false;
        let arguments = line.decoder.arguments(line.copied).map(|(_, argument)| argument);
        members(key(out, "args"), arguments, &mut is_cut);
        if is_cut {
            key(out, "truncated").put("true");
        }
    }
    if let Outcome::Returned { result, nanoseconds } = line.outcome {
        match (errno(result), line.decoder.result(line.copied, result)) {
            (Some(errno), _) => {
                key(out, "result").put("-1");
                let name = constants::errno(errno).map_or(format!("E{errno}"), Into::into);
                key(out, "errno").string(name);
            }
            (_, Decoded::Descriptor(number, path)) => {
                key(out, "result").number(number);
                if let Some(path) = path {
                    key(out, "path").string(path);
                }
            }
            (_, shown) => value(key(out, "result"), shown, &mut false),
        }
        if let Some(duration) = nanoseconds {
            key(out, "duration").number(duration);
        }
    }
    if let Some(frames) = line.stack.strip_suffix(b",") {
        key(out, "stack").put([b"[", frames, b"]"].concat());
    }
    out.put("}\n");
}

fn members<'a>(out: &mut Vec<u8>, all: impl IntoIterator<Item = Member<'a>>, is_cut: &mut bool) {
    out.push(b'{');
    for (index, (name, shown)) in all.into_iter().enumerate() {
        out.put(if index == 0 { "" } else { "," });
        out.string(name);
        out.push(b':');
        value(out, shown, is_cut);
    }
    out.push(b'}');
}

fn value(out: &mut Vec<u8>, shown: Decoded<'_>, is_cut: &mut bool) {
    match shown {
        Decoded::Plain(plain) => drop(out.value(plain, usize::MAX)),
        Decoded::Null => out.put("null"),
        Decoded::Truncated(text) => {
            *is_cut = true;
            out.string(text);
        }
        Decoded::Octal(number) => out.number(number),
        Decoded::Words(words) => out.string(words),
        Decoded::Descriptor(number, path) => {
            let path = path.as_deref().map(|path| ("path", Decoded::Plain(Value::Text(path))));
            let number = ("fd", Decoded::Plain(Value::Signed(number.into())));
            members(out, [number].into_iter().chain(path), is_cut);
        }
        Decoded::List(elements, is_truncated) => {
            *is_cut |= is_truncated;
            out.push(b'[');
            for (index, element) in elements.into_iter().enumerate() {
                out.put(if index == 0 { "" } else { "," });
                value(out, element, is_cut);
            }
            out.push(b']');
        }
        Decoded::Struct(own) => members(out, own, is_cut),
    }
}

/// Adds a member to the line that `out` ends with.
pub fn add_text(out: &mut Vec<u8>, text: &[u8]) {
    out.truncate(out.len() - "}\n".len());
    key(out, "text").string(text);
    out.put("}\n");
}
