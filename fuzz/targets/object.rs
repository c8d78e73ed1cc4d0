//! A BPF object: rewritten, surveyed, searched for its types, and wrapped.
#![no_main]

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object as _, ObjectSection, SectionKind};
use probeline_bpf::catalog::{Catalog, Inference};
use probeline_bpf::code::wrapper::{Gate, Variant, Verdict, Wrapper};
use probeline_bpf::code::{Context, ProgramStats, Sink};
use probeline_bpf::control::{Control, Layout, PidNamespace};
use probeline_bpf::object::{Object, link_legacy_maps};
use probeline_bpf::survey::Survey;
use probeline_ctypes::payload::Payload;
use probeline_symbols::probes::fetch::{Argument, Fetch, Memory, Shape, Start, Step};
use probeline_sys::bpf::instruction::Instruction;
use zerocopy::FromBytes;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(object) = Object::parse(input) else { return };
    assert_eq!(object.image.len(), input.len());
    if let Ok(elf) = ElfFile64::<LittleEndian>::parse(&*object.image) {
        let code = elf.sections().filter(|section| section.kind() == SectionKind::Text);
        code.filter_map(|section| section.data().ok()).take(8).for_each(wrap);
    }
    if let (Ok(survey), Ok(catalog)) = (Survey::of(input), Catalog::read(input)) {
        find_types(&survey, &catalog);
    }
});

fn find_types(survey: &Survey, catalog: &Catalog) {
    for map in survey.maps.keys() {
        catalog.map_types(map);
        // What is recorded must be readable.
        if let Inference::Typed(payload) = catalog.infer(survey, map) {
            assert!(Payload::decode(&payload.encode()).is_ok(), "{payload:?}");
        }
    }
    _ = catalog.payload_named(survey, "events", "struct event");
    for variable in catalog.variables().iter().take(8) {
        catalog.section_type(&variable.section);
        _ = variable.assign("", "1", &mut [0; 256]);
    }
}

fn wrap(code: &[u8]) {
    let slots = code.chunks_exact(size_of::<Instruction>());
    let mut program: Vec<_> = slots.map(|it| Instruction::read_from_bytes(it).unwrap()).collect();
    if program.is_empty() {
        return; // libbpf refuses it.
    }
    link_legacy_maps(&mut program, &[4, 5]);
    let layout =
        Layout { programs: 1, events: 2, has_target: true, has_cpus: true, namespace: None };
    let control = Control { map: 3, layout };
    let sinks = &[0, 1].map(|event| Sink { map: 4 + event as i32, event, longest: 4096 });
    let fetch = Fetch { start: Start::Register(8), steps: vec![Step::Load(Memory::Kernel, 8)] };
    let arguments = vec![Argument::new("count", fetch, Shape::Signed(8))];
    let probe = [Variant {
        cookie: 0,
        arguments,
        registers: None,
        usdt: None,
        event: Some(0),
        emitter: Vec::new(),
    }];
    let for_tracepoint = Wrapper {
        stats: ProgramStats { control, program: 0, every_cpu: true },
        gate: Gate::Target,
        is_for_chosen_cpus: true,
        marks: None,
        context: &Context::Tracepoint,
        variants: &[],
        verdict: Verdict::Emitted { emitters: 6, slot: None },
        hides_cookie: true,
        arrays: sinks,
        rings: sinks,
        has_dynamic_pointers: true,
        namespace: None,
        nesting_counter: None,
        throw: Some(1),
    };
    let for_probe = Wrapper {
        context: &Context::Kprobe,
        variants: &probe,
        verdict: Verdict::Returned,
        rings: &sinks[..1],
        has_dynamic_pointers: true,
        namespace: Some(PidNamespace { device: 1, inode: 2 }),
        nesting_counter: Some(7),
        ..for_tracepoint
    };
    let wrap = |wrapper: &Wrapper| wrapper.wrap(&program, &[]).ok();
    for wrapped in [for_tracepoint, for_probe].iter().filter_map(wrap) {
        assert_eq!(wrapped.places.len(), program.len());
        for (at, place) in wrapped.places.iter().enumerate() {
            assert_eq!(wrapped.original(place.start), Some(at));
        }
    }
}
