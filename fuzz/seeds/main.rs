//! `seeds FOLDER`, in the checkout: fills `FOLDER/TARGET/` and writes `FOLDER/TARGET.dict`.
//! `scripts/fuzz` has put compiled programs in `FOLDER/object/`.

mod literals;
mod objects;
mod recordings;

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

// The instrumented crates call into it.
use libfuzzer_sys as _;
use probeline_fuzz::{COMMANDS, FORMAT, PAYLOAD};
use probeline_perf_data::tracepoint::tracing_data;

fn main() {
    let folder = env::args_os().nth(1).expect("usage: seeds FOLDER");
    let folder = Path::new(&folder);
    let write = |target: &str, words: &BTreeSet<String>, seeds: Vec<Vec<u8>>| {
        fs::create_dir_all(folder.join(target)).unwrap();
        fs::write(folder.join(format!("{target}.dict")), literals::dictionary(words)).unwrap();
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(folder.join(format!("{target}/{number}")), seed).unwrap();
        }
    };
    let as_seeds =
        |strings: &BTreeSet<String>| strings.iter().map(|it| it.clone().into()).collect();

    let mut types = objects::Types::default();
    for entry in folder.join("object").read_dir().unwrap() {
        types.add(&fs::read(entry.unwrap().path()).unwrap());
    }
    write("object", &literals::of(&["bpf/src/object", "payload/src/object"]), Vec::new());

    let mut chosen = Vec::new();
    for recording in recordings::all(&types) {
        let commands = (0..COMMANDS).chain([0x80]);
        chosen.extend(commands.map(|command| [&[command], &*recording].concat()));
    }
    write("recording", &literals::of(&["analysis/src/state", "trace/src/timeline.rs"]), chosen);
    let stored = [types.btf, types.payloads, types.maps].concat();
    write("payload", &literals::of(&["payload/src/types", "payload/src/saved"]), stored);

    let strings = literals::of(&["tracepoint"]);
    write("tracepoint", &strings, formats(&strings));
    let strings = literals::of(&["syntax", "filter", "analysis/src/walk/times.rs"]);
    write("syntax", &strings, as_seeds(&strings));
    let strings = literals::of(&["syntax/src/section.rs", "syntax/src/probe", "probes/tests"]);
    write("section", &strings, as_seeds(&strings));
    let strings = literals::of(&["symbols/tests"]);
    write("jitdump", &strings, as_seeds(&strings));
}

/// Each string as a whole format, as what one prints, and as an expression.
fn formats(strings: &BTreeSet<String>) -> Vec<Vec<u8>> {
    let mut seeds = vec![tracing_data::encode(4096, &[("a", FORMAT)], b"0xc0de : \"Start\"\n")];
    for text in strings {
        let format = match text {
            _ if text.starts_with("name:") => text.clone(),
            _ if text.starts_with('"') => format!("{FORMAT}{text}"),
            _ if text.starts_with('%') => format!("{FORMAT}\"{text}\", REC->words, REC->ip"),
            _ => format!("{FORMAT}\"%d\", {text}"),
        };
        seeds.push([format.as_bytes(), b"\0", PAYLOAD].concat());
    }
    seeds
}
