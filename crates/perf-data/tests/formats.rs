//! Formats, and the tracing data that carries them.

use fastrand::Rng;
use probeline_perf_data::tracepoint::FieldKind::{Array, DataLoc, RelLoc, Scalar};
use probeline_perf_data::tracepoint::{
    Format, FormatError, Machine, TracingData, TracingDataError, tracing_data,
};

const OPEN: &str = "name: open
ID: 41
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

\tfield:short mode;\toffset:2;\tsize:2;\tsigned:1;
\tfield:const char *const * argv;\toffset:4;\tsize:8;\tsigned:0;
\tfield:char comm[15 + 1];\toffset:12;\tsize:16;\tsigned:0;
\tfield:handle_t grid[2][sizeof(x[0])];\toffset:28;\tsize:8;\tsigned:0;
\tfield:handle_t ids[2];\toffset:36;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] path;\toffset:40;\tsize:4;\tsigned:0;
\tfield:__rel_loc u64[] pages;\toffset:44;\tsize:4;
\tfield:char rest;\toffset:48;\tsize:0;\tsigned:0;

print fmt: \"mode=%d\", REC->mode
";

const LABEL: &str = "name: label\nID: 7\nformat:\n\
    \tfield:const char * text;\toffset:0;\tsize:1;\tsigned:0;\n\nprint fmt: \"%s\", REC->text\n";

fn printed(data: &TracingData, id: u64, payload: &[u8]) -> String {
    let mut out = Vec::new();
    data.printer(id).unwrap().print(&mut out, payload, &mut |_, _| None);
    String::from_utf8(out).unwrap()
}

#[test]
fn declarations_give_names_kinds_and_types() {
    let format = Format::parse(OPEN).unwrap();
    assert_eq!((&*format.name, format.id, format.fields.len()), ("open", 41, 9));
    let machine = Machine { big_endian: false, long_size: 8 };
    let fields = format.own_fields().map(|field| (&*field.name, &*field.type_name, field.kind));
    assert_eq!(
        Vec::from_iter(fields),
        [
            ("mode", "short", Scalar),
            ("argv", "const char *const *", Scalar),
            ("comm", "char", Array),
            ("grid", "handle_t", Array),
            ("ids", "handle_t", Array),
            ("path", "char", DataLoc),
            ("pages", "u64", RelLoc),
            ("rest", "char", Array),
        ]
    );
    let element_size = |name| format.field(name).unwrap().element_size(machine);
    assert_eq!(
        ["comm", "grid", "ids", "pages"].map(element_size),
        [Some(1), None, Some(2), Some(8)]
    );
    let mode = format.field("mode").unwrap();
    assert_eq!(mode.integer(&[0, 0, 0xfe, 0xff], machine), Some((-2_i64).cast_unsigned()));
    assert_eq!(mode.integer(&[0, 0, 0xfe], machine), None);
}

#[test]
fn line_endings_change_nothing() {
    let saved = OPEN.replace('\n', "\r\n");
    assert_eq!(Format::parse(&saved), Ok(Format::parse(OPEN).unwrap()));
}

#[test]
fn a_bad_format_names_its_fault() {
    let field = "\tfield:int a;\toffset:0;\tsize:4;\n";
    for (text, error) in [
        (OPEN.replace("ID: 41\n", ""), FormatError::Missing("ID")),
        (OPEN.replace("ID: 41", "ID: x"), FormatError::Malformed(2)),
        (OPEN.replace("offset:2;", "offset:65536;"), FormatError::Malformed(6)),
        (field.repeat(1025), FormatError::TooManyFields),
        (" ".repeat(2 << 20), FormatError::TooLong),
    ] {
        assert_eq!(Format::parse(&text), Err(error));
    }
}

fn stored() -> Vec<u8> {
    let other = LABEL.replace("ID: 7", "ID: 8");
    let formats = [("fs", OPEN), ("ftrace", &other), ("demo", LABEL), ("fs", OPEN)];
    tracing_data::encode(4096, &formats, b"0x2a : \"a: \\\"b\\\"\"\nnoise\n")
}

#[test]
fn encoded_data_reads_back() {
    let data = TracingData::parse(&[stored(), vec![0; 7]].concat()).unwrap();
    assert_eq!(data.machine, Machine::NATIVE);
    let systems = data.tracepoints().map(|tracepoint| (tracepoint.format.id, &*tracepoint.system));
    assert_eq!(Vec::from_iter(systems), [(7, "demo"), (8, "ftrace"), (41, "fs")]);
    assert_eq!(data.get(41).unwrap().format, Format::parse(OPEN).unwrap());
    assert_eq!(printed(&data, 7, &[0x2a]), r#"a: \"b\""#);
    assert!(data.printer(9).is_none());
}

/// Version 0.5 from a big-endian recorder with 32-bit longs.
fn old_data(page_header: &str) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_be_bytes(), text.as_bytes()].concat();
    [
        &b"\x17\x08\x44tracing0.5\0\x01\x04\0\0\x10\0header_page\0"[..],
        &text(page_header),
        b"header_event\0",
        &text("skipped"),
        b"\0\0\0\0\0\0\0\x01fs\0\0\0\0\x01",
        &text(OPEN),
        b"\0\0\0\x03abc\0\0\0\0",
    ]
    .concat()
}

#[test]
fn data_from_another_machine_is_read_in_its_terms() {
    let data = TracingData::parse(&old_data("")).unwrap();
    assert_eq!(data.machine, Machine { big_endian: true, long_size: 4 });
    assert_eq!(printed(&data, 41, &[0, 41, 1, 2]), "mode=258");

    let wide_kernel = old_data("\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n");
    assert_eq!(TracingData::parse(&wide_kernel).unwrap().machine.long_size, 8);
}

#[test]
fn bad_data_names_its_fault() {
    let whole = old_data("");
    for length in 0..whole.len() {
        let error = TracingData::parse(&whole[..length]).unwrap_err();
        assert!(matches!(error, TracingDataError::Truncated(_)), "{length}: {error}");
    }
    for (at, error) in [
        (0, TracingDataError::Invalid("magic number")),
        (12, TracingDataError::Version("0.9".into())),
        (15, TracingDataError::Invalid("size of long")),
    ] {
        let mut bytes = whole.clone();
        bytes[at] = b'9';
        assert_eq!(TracingData::parse(&bytes).unwrap_err(), error);
    }
}

#[test]
fn damaged_data_is_refused_or_prints_harmless_text() {
    let (mut rng, whole, mut accepted) = (Rng::with_seed(5), stored(), 0);
    for _ in 0..4000 {
        let mut bytes = whole.clone();
        for _ in 0..rng.usize(1..4) {
            bytes[rng.usize(..whole.len())] = rng.choice(*b"\0\x1b\xff09[]; :*").unwrap();
        }
        let Ok(data) = TracingData::parse(&bytes) else { continue };
        accepted += 1;
        let payload: Vec<u8> = (0..rng.usize(..80)).map(|_| rng.u8(..32)).collect();
        for tracepoint in data.tracepoints() {
            assert!(!printed(&data, tracepoint.format.id, &payload).contains(char::is_control));
        }
    }
    assert!((400..3600).contains(&accepted), "{accepted} were accepted");
}
