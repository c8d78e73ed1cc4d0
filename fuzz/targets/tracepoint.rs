//! A tracepoint's format, then a NUL and a payload; or a recording's whole tracing data.
#![no_main]

use std::sync::Arc;

use probeline_fuzz::{assert_harmless, text_and_bytes};
use probeline_perf_data::tracepoint::{ConstantStrings, Format, Machine, Printer, TracingData};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(data) = TracingData::parse(input) {
        for format in data.tracepoints().map(|tracepoint| &tracepoint.format) {
            print(format, &data.printer(format.id).unwrap(), data.machine, input);
        }
    }
    let (text, payload) = text_and_bytes(input);
    let Ok(format) = Format::parse(&text) else { return };
    let strings = Arc::new(ConstantStrings::parse(b"0xc0de : \"Start\x1b\"\n"));
    for machine in [Machine::NATIVE, Machine { big_endian: true, long_size: 4 }] {
        print(&format, &Printer::new(&format, machine, strings.clone()), machine, payload);
    }
});

fn print(format: &Format, printer: &Printer, machine: Machine, payload: &[u8]) {
    let mut text = Vec::new();
    printer.print(&mut text, payload, &mut |address, name| {
        (address % 2 == 0).then(|| {
            name.extend(b"vfs_read");
            address >> 8
        })
    });
    for field in &format.fields {
        printer.print_number(&mut text, field, payload);
        field.integer(payload, machine);
        field.element_size(machine);
    }
    assert_harmless(&text);
}
