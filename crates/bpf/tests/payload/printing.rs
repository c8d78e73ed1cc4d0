use object::{Object, ObjectSection};
use probeline_bpf::catalog::Catalog;
use probeline_bpf::survey::Survey;
use probeline_ctypes::payload::{Malformed, Payload, PayloadPrinter, Printer};

use crate::{EVERYTHING, EVERYTHING_TEXT, compile, damage, text, type_in};

fn sample() -> Vec<u8> {
    let object = compile(EVERYTHING, &[]);
    let file = object::File::parse(&*object).unwrap();
    file.section_by_name(".data").unwrap().data().unwrap().to_vec()
}

fn payload(source: &str, name: &str) -> Payload {
    let object = compile(source, &["-g"]);
    Catalog::read(&object).unwrap().payload_named(&Survey::default(), "", name).unwrap()
}

#[test]
fn btf_dwarf_and_a_recording_give_the_same_text() {
    let types = EVERYTHING.split_once("struct everything sample").unwrap().0;
    let local = format!("{types} PROGRAM(p) {{ struct everything e; return !lookup(0, &e); }}");
    for source in [EVERYTHING, &local] {
        let payload = payload(source, "everything");
        assert_eq!(Payload::decode(&payload.encode()).as_ref(), Ok(&payload));
        assert_eq!(text(|out| PayloadPrinter::new(payload).print(out, &sample())), EVERYTHING_TEXT);
    }
}

#[test]
fn parts_are_read_by_their_paths() {
    let (of, bytes) = (type_in(EVERYTHING, "everything"), sample());
    let read = |path| of.place(path).unwrap().read(&bytes).unwrap().as_integer();
    let paths = ["peers[1].port", ".grid[1][1]", "low", "mode", "comm"];
    assert_eq!(paths.map(read), [Some(443), Some(-4), Some(-2), Some(2), None]);
}

#[test]
fn short_and_long_payloads_print_what_is_there() {
    let source = "struct a { u32 n; struct { u32 x, y; } in; char name[8]; } a;
        struct b { u16 n; char mark[0]; u16 items[]; } b;";
    let print = |name, bytes: &[u8]| {
        text(|out| PayloadPrinter::new(payload(source, name)).print(out, bytes))
    };
    let bytes = b"\x01\0\0\0\x02\0\0\0\x03\0\0\0abcdefghijklmnop";
    assert_eq!(print("a", &bytes[..4]), "n=1");
    assert_eq!(print("a", &bytes[..10]), "n=1 in={x=2}");
    assert_eq!(print("a", &bytes[..15]), "n=1 in={x=2 y=3} name=\"abc\"");
    assert_eq!(print("a", bytes), "n=1 in={x=2 y=3} name=\"abcdefgh\" (+8 bytes)");
    assert_eq!(print("b", &bytes[..12]), "n=1 items=[0,2,0,3,0]");
}

#[test]
fn forged_types_are_refused_or_print_as_their_values_do() {
    let (whole, bytes) = (payload(EVERYTHING, "everything").encode(), sample());
    let (mut random, mut printed) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..5_000 {
        let Ok(payload) = Payload::decode(&damage(&mut random, &whole)) else { continue };
        let of = &payload.variants()[0].of;
        let bytes = &damage(&mut random, &bytes)[..random.usize(1..=bytes.len())];
        let planned = text(|out| Printer::new(of).print(out, bytes));
        assert_eq!(planned, text(|out| of.read(bytes).unwrap().write(out)));
        assert!(!planned.contains(char::is_control));
        printed += 1;
    }
    assert!(printed > 200, "{printed}");
    assert!((0..whole.len()).all(|end| Payload::decode(&whole[..end]) == Err(Malformed)));
}

#[test]
fn types_that_multiply_are_refused_or_cut_short() {
    let mut source = "union u0 { u16 many[30000]; };".to_owned();
    for level in 1..=30 {
        source += &format!("union u{level} {{ union u{} a, b; }};", level - 1);
    }
    let object = compile(&(source + "union u30 top;"), &["-g"]);
    let catalog = Catalog::read(&object).unwrap();
    assert!(catalog.type_named("u30").unwrap_err().to_string().contains("too large"));
    let printed =
        text(|out| Printer::new(&catalog.type_named("u10").unwrap()).print(out, &[0; 60_000]));
    assert!(printed.ends_with("...") && printed.len() < (1 << 20) + 100);
}
