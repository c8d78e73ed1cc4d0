//! Signs and byte order, which plain BTF does not always record.

use probeline_bpf::assign::{assign, assign_key};
use probeline_bpf::catalog::Catalog;
use probeline_bpf::survey::Survey;
use probeline_ctypes::payload::{MapKind, Payload, PayloadPrinter, SavedMap, Style};

use crate::{compile, text, type_in};

const TYPES: &str = "typedef u16 __be16; typedef u32 __be32; typedef u64 __be64;
    typedef const __be16 port_t; typedef int s32;
    enum step { BACK = -1, FORTH = 1 };
    struct peer { __be32 address; port_t ports[2]; __be64 cookie; enum step step; u16 plain; };";
const GLOBALS: &str = "struct peer peer; __be16 port; s32 slot;";

const BYTES: &[u8] = b"\x7f\0\0\x01\0\x50\x01\xbb\0\0\0\0\0\0\0\x05\xfe\xff\xff\xff\x50\0\0\0";
const TEXT: &str = "address=2130706433 ports=[80,443] cookie=5 step=-2 plain=80";

#[test]
fn btf_dwarf_and_a_recording_keep_the_byte_order() {
    for uses in [GLOBALS, "PROGRAM(p) { struct peer local; return !lookup(0, &local); }"] {
        let object = compile(&[TYPES, uses].concat(), &["-g"]);
        let catalog = Catalog::read(&object).unwrap();
        let payload = catalog.payload_named(&Survey::default(), "", "peer").unwrap();
        let stored = PayloadPrinter::new(Payload::decode(&payload.encode()).unwrap());
        assert_eq!(text(|out| stored.print(out, BYTES)), TEXT);
    }
}

#[test]
fn settings_are_stored_in_their_types_order() {
    let source = [TYPES, GLOBALS].concat();
    let (peer, mut bytes) = (type_in(&source, "peer"), [0; 24]);
    for setting in
        ["address=0x7f000001", "ports[0]=80", "ports[1]=443", "cookie=5", "step=-2", "plain=80"]
    {
        let (path, value) = setting.split_once('=').unwrap();
        assign(&peer, path, value, &mut bytes).unwrap();
    }
    assert_eq!(bytes, BYTES);

    let (port, mut key) = (type_in(&source, "__be16"), [0; 2]);
    assign_key(Some(&port), 80, &mut key).unwrap();
    assert_eq!(key, [0, 80]);
    assert!(assign_key(Some(&port), -1, &mut key).is_err());
}

#[test]
fn saved_maps_follow_their_types() {
    let source = [TYPES, GLOBALS].concat();
    let print = |key: &str, style, entries: &[(&[u8], [i64; 2])]| {
        let key_type = type_in(&source, key);
        let entry = |(key, copies): &(&[u8], [i64; 2])| {
            [key, copies.map(i64::to_le_bytes).as_flattened()].concat()
        };
        let map = SavedMap {
            name: "map".into(),
            kind: MapKind::Hash,
            key_size: key_type.size(),
            key_type: Some(key_type),
            value_type: None,
            value_size: 8,
            copies: 2,
            style,
            entries: entries.iter().flat_map(entry).collect(),
        };
        text(|out| SavedMap::decode(&map.encode()).unwrap().write(out))
    };
    // One CPU counted up, and the other down.
    assert_eq!(print("__be16", Style::Plain, &[(&[0, 80], [5, -3])]), "map:\n  [80] = 2\n");
    let bars = || Style::Log2 { unit: String::new() };
    assert!(print("__be16", bars(), &[(&[0, 3], [1, 0])]).contains("[8, 16)"));
    assert!(print("s32", bars(), &[(&[0xff; 4], [1, 0])]).contains("slot -1 "));
}
