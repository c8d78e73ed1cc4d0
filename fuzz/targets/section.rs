//! The name of a program's section, and the probes that it can define.
#![no_main]

use probeline_syntax::probe::{self, Probe};
use probeline_syntax::section::{self, Section};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = &*String::from_utf8_lossy(input);
    match section::parse(text) {
        Ok(Section::Probe(probe)) => check_names(&probe),
        Ok(Section::Libbpf { target: Some(target), .. }) => {
            section::tracepoint(&target);
            section::function(&target, target.len() % 2 == 0).iter().for_each(check_names);
        }
        Ok(_) => {}
        Err(message) => assert!(!message.is_empty()),
    }
    match probe::parse(text) {
        Ok(probe) => check_names(&probe),
        Err(error) => assert!(text.is_char_boundary(error.offset), "{error:?}"),
    }
});

/// These are written to tracefs, where any other character would end them.
fn check_names(probe: &Probe) {
    for name in [probe.event_group(), probe.event_name(None)] {
        assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'), "{name:?}");
    }
}
