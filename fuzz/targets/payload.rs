//! Types as BTF or as a recording stores them, and values of them. The input is both.
#![no_main]

use std::collections::BTreeSet;

use probeline_bpf::assign::assign;
use probeline_ctypes::btf::Btf;
use probeline_ctypes::payload::{KernelTypes, Payload, PayloadPrinter, Printer, SavedMap, Type};
use probeline_fuzz::assert_harmless;

const TEXTS: [&str; 5] = ["1", "-129", "true", "1.5", "text"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut text = Vec::new();
    let values = &input.iter().rev().copied().cycle().take(1024).collect::<Vec<_>>();
    if let Ok(payload) = Payload::decode(input) {
        assert!(Payload::decode(&payload.encode()).is_ok());
        let printer = PayloadPrinter::new(payload.clone());
        for variant in payload.variants() {
            let padded = (variant.size.unwrap_or(60) as usize + 4).next_multiple_of(8) - 4;
            printer.print(&mut text, values.get(..padded).unwrap_or(values));
            use_type(&variant.of, values, &mut text);
        }
    }
    if let Ok(map) = SavedMap::decode(input) {
        assert!(SavedMap::decode(&map.encode()).is_ok());
        map.write(&mut text);
    }
    _ = KernelTypes::decode(input);
    if let Ok(btf) = Btf::parse(input) {
        let mut names = BTreeSet::new();
        for id in btf.ids().take(64) {
            _ = (btf.spell(id), btf.members(id), btf.resolve(id), btf.has_tag(id, "user"));
            names.extend(btf.get(id).map(|found| found.name));
        }
        let types = KernelTypes::find(&btf, &names);
        for of in names.iter().filter_map(|name| types.get(name)) {
            use_type(of, values, &mut text);
        }
        assert!(KernelTypes::decode(&types.encode()).is_ok());
    }
    assert_harmless(&text);
});

fn use_type(of: &Type, values: &[u8], text: &mut Vec<u8>) {
    Printer::new(of).print(text, values);
    let Some(bytes) = values.get(..of.size() as usize) else { return };
    let mut bytes = bytes.to_vec();
    let fields = of.fields().iter().take(16);
    let paths =
        fields.flat_map(|field| [format!(".{}", field.name), format!(".{}[1]", field.name)]);
    for (path, value) in paths.chain([String::new()]).zip(TEXTS.iter().cycle()) {
        _ = assign(of, &path, value, &mut bytes);
        if let Some(value) = of.place(&path).ok().and_then(|place| place.read(&bytes)) {
            value.write(text);
        }
    }
}
