//! A jitdump file, down to the lines of its functions; or a perf map or kallsyms.
#![no_main]

use probeline_fuzz::recordings::Machine;
use probeline_symbols::jit::{JitDump, PerfMap, Written};
use probeline_symbols::{Detail, Spelling, kallsyms};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(dump) = JitDump::parse(input.to_vec()) else { return read_as_text(input) };
    for code in dump.code().iter().take(16) {
        assert!(dump.history(code.addresses.start).any(|(found, _)| std::ptr::eq(found, code)));
        dump.mapped_size(code);
        let Some(binary) = dump.binary(code, Spelling::default()) else { continue };
        assert_eq!(binary.build_id(), Some(&*dump.build_id(code)));
        for offset in [0, 1, 9].map(|offset| JitDump::CODE_OFFSET + offset) {
            binary.lookup(offset);
            binary.source_frames(&Machine, offset, Detail::Lines);
        }
    }
});

fn read_as_text(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (map, kernel) = (PerfMap::parse(input), kallsyms::parse(&text));
    let words = text.split_whitespace();
    for address in words.filter_map(|word| u64::from_str_radix(word, 16).ok()) {
        map.lookup(address, Written::UNKNOWN);
        kernel.as_ref().map(|kernel| kernel.lookup(address));
    }
}
