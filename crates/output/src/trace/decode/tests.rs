use probeline_perf_data::Origin;

use super::*;
use crate::trace::show::{CallLine, Outcome, json, text};
use crate::trace::{Call, Calls};

/// The text and the JSON of a call that has returned.
fn show(name: &str, values: [u64; RESULT], copies: &[u8], result: i64) -> [String; 2] {
    show_call(Calls::of("x86_64").named(name).unwrap(), values, copies, result)
}

fn show_call(call: Call, values: [u64; RESULT], copies: &[u8], result: i64) -> [String; 2] {
    let line = CallLine {
        origin: Origin { time: 1_234_567, tid: 7, ..Origin::default() },
        thread_name: "cat",
        call: &call,
        copied: RawCall {
            signature: call.signature,
            is_32_bit: call.is_32_bit(),
            values: &values,
            early: copies,
            late: &[],
        },
        decoder: &Decoder { is_native: true, ..Decoder::default() },
        has_entry: true,
        is_continued: false,
        outcome: Outcome::Returned { result, nanoseconds: Some(4_600) },
        stack: &[],
    };
    let (mut as_text, mut as_json) = (Vec::new(), Vec::new());
    text::call(&mut as_text, 0, &line);
    json::call(&mut as_json, &line);
    [as_text, as_json].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn a_line_has_perfs_layout() {
    let mut copies = Vec::new();
    ["", "passwd", "etc"]
        .iter()
        .for_each(|name| CopiedBytes::append(&mut copies, 0, name.as_bytes()));
    let [text, json] = show("close", [3, 0, 0, 0, 0, 0], &copies, -5);
    let call = "close(fd: 3</etc/passwd>)";
    assert_eq!(
        text,
        format!("     1.235 ( 0.005 ms): cat/7 {call:70} = -1 EIO (Input/output error)\n")
    );
    assert!(
        json.contains(r#""args":{"fd":{"fd":3,"path":"/etc/passwd"}},"result":-1,"errno":"EIO""#)
    );
}

#[test]
fn numbers_of_32_bit_calls_have_their_sign_and_both_halves() {
    let cases = [
        ("x86_64", 19, [3, 0xffff_fffe, 1, 0, 0, 0], "lseek(fd: 3, offset: -2, whence: CUR)"),
        ("x86_64", 194, [3, 5, 1, 0, 0, 0], "ftruncate64(fd: 3, length: 4294967301)"),
        ("aarch64", 194, [3, 9, 5, 1, 0, 0], "ftruncate64(fd: 3, length: 4294967301)"),
        ("x86_64", 91, [7 << 32 | 0x1000, 16, 0, 0, 0, 0], "munmap(addr: 0x1000, len: 16)"),
    ];
    for (architecture, number, values, expected) in cases {
        let [text, _] = show_call(Calls::of(architecture).get(32000 + number), values, &[], 0);
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn addresses_are_read_by_family() {
    let loopback = [&[10, 0, 0, 80][..], &[0; 19], &[1, 2, 0, 0, 0]].concat();
    let cases = [
        (&loopback[..], "{ family: INET6, port: 80, addr: ::1, scope_id: 2 }"),
        (&[2, 0, 1, 0, 10, 0, 0, 1], "{ family: INET, port: 256, addr: 10.0.0.1 }"),
        (b"\x01\0\0bus", "{ family: LOCAL, abstract: \"bus\" }"),
        (b"\x02\0ab", "{ family: INET, data: \"ab\" }"),
    ];
    for (bytes, expected) in cases {
        let mut copies = Vec::new();
        CopiedBytes::append(&mut copies, 1, bytes);
        let [text, _] = show("connect", [3, 1, 0, 0, 0, 0], &copies, 0);
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn any_bytes_give_one_harmless_line_and_valid_json() {
    let mut rng = fastrand::Rng::with_seed(7);
    for call in ["x86_64", "aarch64"].map(Calls::of).iter().flat_map(Calls::with_32_bits) {
        for _ in 0..10 {
            let mut copies = Vec::new();
            for _ in 0..rng.usize(..12) {
                let bytes: Vec<_> =
                    (0..rng.usize(..30)).map(|_| rng.u8(..) >> rng.u8(..8)).collect();
                let mark = copies.len() + 1;
                CopiedBytes::append(&mut copies, rng.usize(..7), &bytes);
                copies[mark] = rng.u8(..4);
            }
            copies.truncate(copies.len().saturating_sub(rng.usize(..3)));
            let values = std::array::from_fn(|_| rng.u64(..) >> rng.u32(..64));
            let [text, json] =
                show_call(call.clone(), values, &copies, rng.i64(..) >> rng.u32(..64));
            assert!(!text.trim_end_matches('\n').contains(char::is_control), "{text:?}");
            serde_json::from_str::<serde_json::Value>(&json).expect(&json);
        }
    }
}
