//! Random input, checked against the standard library or for the absence of harm.

mod support;

use std::net::Ipv6Addr;

use fastrand::Rng;
use probeline_ctypes::payload::text::escape_into;
use support::{Event, print};

#[test]
fn numbers_agree_with_the_standard_library() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let (n, w) = (rng.u64(..) >> rng.u32(..64), rng.usize(1..24));
        let event = Event::new().field("u64 n", false, &n.to_le_bytes());
        let conversions = format!("%llu %0{w}llx %-{w}llX %{w}llo %+0{w}d %hhd");
        let (int, byte) = (n as i32, n as i8);
        assert_eq!(
            event.print(&format!("\"{conversions}\"{}", ", REC->n".repeat(6))),
            format!("{n} {n:0w$x} {n:<w$X} {n:w$o} {int:+0w$} {byte}")
        );
    }
}

#[test]
fn compressed_ipv6_agrees_with_the_standard_library() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let groups = [(); 8].map(|()| [0, 0, 0, 1, 0xabc, 0xffff][rng.usize(..6)]);
        let address = Ipv6Addr::from(groups);
        let event = Event::new().field("u8 ip[16]", false, &address.octets());
        assert_eq!(event.print(r#""%pI6c", REC->ip"#), address.to_string());
    }
}

#[test]
fn escaping_loses_nothing_and_leaves_no_control_character() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..5000 {
        let bytes: Vec<u8> =
            (0..rng.usize(..12)).map(|_| rng.u8(..)).filter(|&byte| byte != b'\\').collect();
        let mut out = Vec::new();
        escape_into(&mut out, &bytes);
        let text = String::from_utf8(out).unwrap();
        assert!(!text.contains(char::is_control), "{text:?}");
        let mut parts = text.split("\\x");
        let mut restored = parts.next().unwrap().as_bytes().to_vec();
        for part in parts {
            restored.push(u8::from_str_radix(&part[..2], 16).unwrap());
            restored.extend_from_slice(&part.as_bytes()[2..]);
        }
        assert_eq!(restored, bytes);
    }
}

fn pick<'a>(rng: &mut Rng, words: &'a str) -> &'a str {
    rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
}

/// Mostly a number, so that most formats compile.
fn number(rng: &mut Rng, depth: usize) -> String {
    if rng.u8(..60) == 0 {
        return pick(rng, "REC->c __get_cpumask(d) \"é\" name &REC->a *REC->b (void*)1").to_owned();
    }
    if depth == 0 {
        let leaves = "REC->a REC->b __get_dynamic_array_len(d) 0 1 2 64 -1 (1LL<<63)";
        return pick(rng, leaves).to_owned();
    }
    let [a, b, c] = [(); 3].map(|()| number(rng, depth - 1));
    match rng.u8(..6) {
        0 => format!("{}({a})", pick(rng, "- ~ ! sizeof (s8) (long) (bool)")),
        1 => format!("({a} ? {b} : {c})"),
        2 => format!("REC->c[{a}]"),
        _ => format!("({a} {} {b})", pick(rng, "+ - * / % << >> < == & | ^ && ||")),
    }
}

fn print_fmt(rng: &mut Rng) -> String {
    let [a, b] = [rng.usize(..3), rng.usize(..3)].map(|depth| number(rng, depth));
    let data = pick(rng, "REC->c __get_str(d) &REC->b");
    let (conversions, arguments) = match rng.u8(..8) {
        0 => ("d llx #o c s pS *d .*hu", format!("{a}, {b}")),
        1 => ("s -9.3s pI4 pI6c pISpc pU pM pa", format!("{data} + {a}")),
        2 => ("*ph .*s *s", format!("{a}, {data}")),
        3 => ("s", format!("__print_array({data}, {a}, {b})")),
        4 => ("s", format!("__print_hex({data} - {a}, {b})")),
        5 => ("s", format!("__print_flags({a}, \"|\", {{{b}, \"B\"}})")),
        6 => ("s", format!("__print_symbolic({a}, {{{b}, \"B\"}})")),
        _ => ("s", format!("{a} ? __get_cpumask(d) : __get_bitmask(d)")),
    };
    format!("\"%{}\", {arguments}", pick(rng, conversions))
}

#[test]
fn any_format_and_any_payload_print_harmless_text() {
    let mut rng = Rng::with_seed(4);
    let event = Event::new()
        .field("int a", true, &[0; 4])
        .field("s64 b", true, &[0; 8])
        .field("u16 c[14]", false, &[0; 28])
        .dynamic("__data_loc char[] d", &[0; 16]);
    let mut compiled = 0;
    for _ in 0..6000 {
        let mut print_fmt: Vec<char> = print_fmt(&mut rng).chars().collect();
        if rng.u8(..4) == 0 {
            let at = rng.usize(..print_fmt.len());
            print_fmt[at] = rng.choice(['"', '\'', '\\', '(', ')', '%', 'é', '\x1b', '9']).unwrap();
        }
        let print_fmt = String::from_iter(print_fmt);
        let printer = event.printer(&print_fmt);
        compiled += usize::from(printer.compile_error().is_none());
        for _ in 0..4 {
            let mut payload = event.payload.clone();
            for _ in 0..rng.usize(..40) {
                payload[rng.usize(..event.payload.len())] =
                    rng.choice([1, 2, 10, 0x1b, 0x80, 0xff]).unwrap();
            }
            payload.truncate(rng.usize(..3 * payload.len()));
            let text = print(&printer, &payload);
            assert!(
                !text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'),
                "{print_fmt}"
            );
        }
    }
    assert!(compiled > 3000, "only {compiled} formats reached the evaluator");
}
