use std::collections::HashMap;

use probeline_symbols::jit::{DumpError, JitDump, MapLookup, PerfMap, Written, is_dump_path};
use probeline_symbols::{Detail, Spelling};

use crate::support::*;

const MAP: &str = "1000 20 LazyCompile:*f café.js:1\n2000 10 Lfoo;::bar (I)V\n1010 8 later\n";

/// The function at an address once all of the map has been written, and the offset into it.
fn function_at(map: &PerfMap, address: u64) -> Option<(&str, u64)> {
    match map.lookup(address, Written { at_least: u64::MAX, at_most: u64::MAX }) {
        MapLookup::Function(symbol) => Some((symbol.name, symbol.offset)),
        MapLookup::Nothing | MapLookup::Several => None,
    }
}

#[test]
fn a_reused_address_is_named_only_if_the_size_of_the_map_tells_by_whom() {
    // Each line has 10 bytes.
    let map = PerfMap::parse(b"10 4 aaaa\n20 4 else\n10 4 bbbb\n10 8 bbbb\n");
    let name =
        |map: &PerfMap, at_least, at_most| match map.lookup(0x11, Written { at_least, at_most }) {
            MapLookup::Function(symbol) => symbol.name.to_owned(),
            other => format!("{other:?}"),
        };
    let sizes = [(0, 0), (0, 20), (10, 29), (20, 30), (0, u64::MAX), (30, 40), (40, 40)];
    let expected = ["aaaa", "aaaa", "aaaa", "Several", "Several", "bbbb", "bbbb"];
    assert_eq!(sizes.map(|(before, after)| name(&map, before, after)), expected);

    let excerpt = map.excerpt(|addresses| addresses.contains(&0x11));
    assert_eq!(excerpt.map.text().len(), 30);
    let shrunk = sizes.map(|(before, after)| (excerpt.size_at(before), excerpt.size_at(after)));
    assert_eq!(shrunk.map(|(before, after)| name(&excerpt.map, before, after)), expected);
}

#[test]
fn a_file_that_is_read_in_pieces_gives_the_same() {
    let (mut random, whole) = (fastrand::Rng::with_seed(9), dump(0x40));
    for _ in 0..200 {
        let mut map = PerfMap::default();
        MAP.as_bytes().chunks(random.usize(1..40)).for_each(|piece| map.extend(piece));
        assert_eq!(function_at(&map, 0x1001), Some(("LazyCompile:*f café.js:1", 1)));
        assert_eq!((function_at(&map, 0x1017), map.first_bad_line()), (Some(("later", 7)), None));

        let mut dump = JitDump::parse(whole[..40].to_vec()).unwrap();
        whole[40..].chunks(random.usize(1..300)).for_each(|piece| dump.extend(piece));
        assert_eq!((dump.code().len(), dump.history(0x6001).count(), dump.fault), (2, 1, None));
    }
}

#[test]
fn a_resaved_map_gives_the_same_names() {
    for text in [
        MAP.to_owned(),
        MAP.replace('\n', "\r\n"),
        MAP.replace('\n', " \n\n"),
        MAP.trim_end().to_owned(),
        MAP.replace("1000 20 ", "0x0000000000001000\t0X20\t").replace("2000 10 ", "  2000  10  "),
    ] {
        let map = PerfMap::parse(text.as_bytes());
        let at = |address| function_at(&map, address);
        assert_eq!(at(0x1001), Some(("LazyCompile:*f café.js:1", 1)), "{text:?}");
        assert_eq!(at(0x1017), Some(("later", 7)));
        assert_eq!(at(0x1018), Some(("LazyCompile:*f café.js:1", 0x18)));
        assert_eq!(at(0x200f), Some(("Lfoo;::bar (I)V", 15)));
        assert_eq!((at(0xfff), at(0x2010), map.first_bad_line()), (None, None, None));
    }
}

#[test]
fn a_map_tells_of_lines_that_it_cannot_read() {
    for bad in ["start size name", "3000 10", "ffffffffffffffff 2 wraps"] {
        let map = PerfMap::parse(format!("{MAP}{bad}\n3000 1 last").as_bytes());
        assert_eq!((map.first_bad_line(), function_at(&map, 0x3000).unwrap().0), (Some(4), "last"));
    }
    let utf16: Vec<u8> = MAP.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(PerfMap::parse(&utf16).first_bad_line(), Some(1));
}

#[test]
fn only_a_file_named_for_a_process_is_a_dump() {
    assert!(is_dump_path(b"/a b/jit-12.dump"));
    assert!(
        !["/jit-.dump", "/jit-1x.dump", "/jit-1.dump/a"]
            .iter()
            .any(|it| is_dump_path(it.as_bytes()))
    );
}

/// A function with lines whose addresses are `skew` too high, which then moves.
fn dump(skew: u64) -> Vec<u8> {
    dump_with_lines([0, 8, 200].map(|offset| offset + skew))
}

fn dump_with_lines(offsets: [u64; 3]) -> Vec<u8> {
    let mut file = Vec::new();
    put(&mut file, &[(0x4a69_5444, 4), (1, 4), (40, 4), (62, 8), (7, 4), (0, 8), (0, 8)]);
    let mut record = |kind, time, parts: &[(&[u64], &[u8])]| {
        let mut body = Vec::new();
        for (words, bytes) in parts {
            words.iter().for_each(|&word| put(&mut body, &[(word, 8)]));
            body.extend(*bytes);
        }
        put(&mut file, &[(kind, 4), (16 + body.len() as u64, 4), (time, 8)]);
        file.append(&mut body);
    };
    let [first, second, third] = offsets.map(|offset| 0x5000 + offset);
    record(
        2,
        10,
        &[
            (&[0x5000, 3, first, 300], b"a.js\0"),
            (&[second, 2], b"\xff\0"),
            (&[third, 5], b"b.js\0"),
        ],
    );
    record(0, 11, &[(&[7, 0x5000, 0x5000, 256, 1], b"_Z1fv\0"), (&[], &[0x90; 256])]);
    record(99, 12, &[(&[], b"a later kind")]);
    record(1, 13, &[(&[7, 0x6000, 0x5000, 0x6000, 256, 1], b"")]);
    file
}

#[test]
fn a_dump_gives_names_and_lines_wherever_a_function_has_been() {
    for skew in [0, 0x40] {
        let dump = JitDump::parse(dump(skew)).unwrap();
        assert_eq!(dump.fault, None);
        for (start, time) in [(0x5000, 11), (0x6000, 13)] {
            for (offset, place) in [(7, ("a.js", 300)), (8, ("a.js", 2)), (255, ("b.js", 5))] {
                let (code, within) = dump.history(start + offset).next().unwrap();
                assert_eq!((code.time, within), (time, offset));
                let binary = dump.binary(code, Spelling::Demangled).unwrap();
                let at = JitDump::CODE_OFFSET + offset;
                assert_eq!(name_at(binary, at), Some(("f()", offset)));
                assert_eq!(binary.build_id().unwrap(), dump.build_id(code));
                let line = binary.source_frames(&Folder(HashMap::new()), at, Detail::Lines)[0].line;
                assert_eq!(line.map(|it| (it.path, it.line)), Some(place));
            }
            assert_eq!(dump.history(start + 256).count(), 0);
        }
    }
}

#[test]
fn a_first_line_that_begins_late_is_no_sign_of_skew() {
    let dump = JitDump::parse(dump_with_lines([64, 69, 200])).unwrap();
    let binary = dump.binary(&dump.code()[0], Spelling::Demangled).unwrap();
    let line = |offset| {
        let at = JitDump::CODE_OFFSET + offset;
        Some(binary.source_frames(&Folder(HashMap::new()), at, Detail::Lines).first()?.line?.line)
    };
    assert_eq!([0, 64, 69, 255].map(line), [None, Some(300), Some(2), Some(5)]);
}

#[test]
fn a_damaged_dump_gives_what_comes_before_the_damage() {
    let whole = dump(0);
    let cut = JitDump::parse(whole[..whole.len() - 1].to_vec()).unwrap();
    assert_eq!((cut.code().len(), cut.fault), (1, Some(DumpError::Damaged(whole.len() - 64))));
    assert_eq!(JitDump::parse(MAP.into()).err(), Some(DumpError::NotADump));

    let (mut random, mut loaded) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..5000 {
        let mut bytes = whole.clone();
        let (at, value) = (random.usize(..bytes.len() - 8), random.u64(..));
        let value = random.choice([0, u64::MAX, value]).unwrap().to_le_bytes();
        let width = random.choice([1, 4, 8]).unwrap();
        bytes[at..at + width].copy_from_slice(&value[..width]);
        let Ok(dump) = JitDump::parse(bytes) else { continue };
        for code in dump.code() {
            assert!(dump.mapped_size(code) >= code.addresses.end - code.addresses.start);
            let binary = dump.binary(code, Spelling::Demangled).unwrap();
            binary.source_frames(&Folder(HashMap::new()), JitDump::CODE_OFFSET, Detail::Lines);
            loaded += 1;
        }
    }
    assert!(loaded > 5000, "{loaded}");
}
