//! The text of payloads, one feature of `print fmt` at a time.

mod support;

use probeline_perf_data::tracepoint::{CompileError, Machine};
use support::{Event, print};

fn numbers() -> Event {
    Event::new()
        .field("int minus", true, &(-7_i32).to_le_bytes())
        .field("short small", true, &(-2_i16).to_le_bytes())
        .field("u32 flags", false, &0x8000_0013_u32.to_le_bytes())
        .field("unsigned long ip", false, &0x1010_u64.to_le_bytes())
        .field("void * null", false, &[0; 8])
        .field("const char * label", false, &0xc0de_u64.to_le_bytes())
}

#[track_caller]
fn check(event: &Event, cases: &[(&str, &str)]) {
    for (print_fmt, expected) in cases {
        assert_eq!(event.print(print_fmt), *expected, "{print_fmt}");
    }
}

#[test]
fn expressions_have_the_meaning_of_c() {
    let event = numbers();
    for (expression, expected) in [
        ("1 + 2 * 3 - 4", 3),
        ("20 - 5 - 3", 12),
        ("1 << 2 + 1 | 1 ^ 3 & 6", 11),
        ("010 + 0x10 + 0b10 + 'A' + '\\n'", 101),
        ("REC->minus / 2", -3),
        ("REC->minus % 2", -1),
        ("REC->minus >> 1", -4),
        ("(REC)->minus < 0", 1),
        ("REC->minus < 0U", 0),
        ("REC->minus < 0x80000000", 0),
        ("REC->minus < 2147483648", 1),
        ("REC->minus <= -7 && REC->minus >= -7 && !(REC->minus > -7)", 1),
        ("REC->flags + REC->flags", 0x26),
        ("(u64)REC->flags + REC->flags", 0x1_0000_0026),
        ("(unsigned char)REC->minus", 249),
        ("(int)REC->flags", -0x7fff_ffed),
        ("(long)(unsigned short)REC->small", 65534),
        ("(bool)REC->ip", 1),
        ("(some_flags_t)4 | ( other)(1)", 5),
        ("-REC->small + +1", 3),
        ("~REC->flags", 0x7fff_ffec),
        ("REC->minus ? -1 : 0U", 0xffff_ffff),
        ("REC->ip == 1 ? 10 : REC->ip != 2 ? 20 : 30", 20),
        ("REC->flags & (4 | 8)", 0),
        ("REC->null && 1 / 0", 0),
        ("REC->ip || 1 / 0", 1),
        ("__builtin_expect(!!(REC->ip), 0)", 1),
        ("sizeof(u16) + sizeof(long long) + sizeof(REC->minus) + sizeof(struct page *)", 22),
    ] {
        let text = event.print(&format!("\"%lld\", (long long)({expression})"));
        assert_eq!(text, i64::to_string(&expected), "{expression}");
    }
}

/// The texts are those of perf 7.2.
#[test]
fn the_data_of_a_system_call_prints_as_its_bytes() {
    let write = r#""buf: (%s), count: 0x%08lx", __print_dynamic_array(__buf_val, 1), 4UL"#;
    let event = |data| Event::new().dynamic("__data_loc char[] __buf_val", data);
    assert_eq!(event(b"a\0\xff\n").print(write), "buf: ({0x61,0x0,0xff,0xa}), count: 0x00000004");
    assert_eq!(event(b"").print(write), "buf: ({}), count: 0x00000004");
    check(
        &event(b"\x01\x02\x03\x04\x05"),
        &[
            (r#""%s", __print_dynamic_array(__buf_val, sizeof(u16))"#, "{0x201,0x403}"),
            (r#""%s", __print_dynamic_array(__buf_val, 0)"#, r"__buf_val=\x01\x02\x03\x04\x05"),
        ],
    );
}

#[test]
fn numbers_are_laid_out_as_by_printf() {
    check(
        &numbers(),
        &[
            (r#""%d %u %x", REC->minus, REC->minus, REC->minus"#, "-7 4294967289 fffffff9"),
            (r#""%d %x %hhd %hu", REC->small, REC->small, 255, -1"#, "-2 fffe -1 65535"),
            (r#""%5d|%-5d|%05d|%5.3d", -7, -7, -7, -7"#, "   -7|-7   |-0007| -007"),
            (r#""%+d|% d|%.0d|%i", 7, 7, 0, 7"#, "+7| 7||7"),
            (r#""%#x|%#x|%#06X|%o|%#o|%#o", 0, 171, 171, 8, 8, 0"#, "0|0xab|0X00AB|10|010|0"),
            (r#""%08lx|%018Lx|%2zx", REC->ip, -1LL, 1"#, "00001010|00ffffffffffffffff| 1"),
            (r#""%*d|%*d|%0*llx|%.*d", 3, 1, -3, 1, 4, 10, 2, 1"#, "  1|1  |000a|01"),
            (r#""100%% %c%2c" "\t\"\101\x42\"\n", 'o', 'k'"#, "100% o k\t\"AB\"\n"),
        ],
    );
}

#[test]
fn addresses_resolve_to_symbols_and_constant_strings() {
    check(
        &numbers(),
        &[
            (
                r#""%ps %pS %pf", REC->ip, (void *)REC->ip, REC->ip"#,
                "vfs_read vfs_read+0x10 vfs_read",
            ),
            (r#""%p %p %pS %ps", REC->ip, REC->null, REC->null, 5"#, "0x1010 (nil) 0x0 0x5"),
            (r#""%s %s %s", REC->label, 0xc0df, REC->ip"#, "Start End 1010"),
            (r#""%s %pa", REC->null ? "set" : REC->label, &REC->ip"#, "Start 0x1010"),
        ],
    );
}

#[test]
fn tables_name_flags_and_values() {
    check(
        &numbers(),
        &[
            (
                r#""%s", __print_flags(REC->flags, "|", {0, "Z"}, {3, "AB"}, {1, "A"})"#,
                "AB|0x80000010",
            ),
            (r#""%s", __print_flags(REC->flags, "", {1 << 31, "T"}, {19, "L"}, {})"#, "TL"),
            (r#""[%s]", __print_flags_u64(REC->null, "|", {UNKNOWN, "U"}, {1, "A"})"#, "[]"),
            (r#""%s", __print_symbolic(REC->minus, {1, "A"}, {-7, "B"}, {-7, "C"})"#, "B"),
            (r#""%s", __print_symbolic(REC->minus, {-1, ((void *)0)})"#, "0xfffffff9"),
            (r#""%s", __print_symbolic(REC->flags, {0x180000013, "WIDE"})"#, "0x80000013"),
            (r#""%s", __print_symbolic(REC->null, {(UNKNOWN), "U"})"#, "0x0"),
            (r#""%-4s|", __print_symbolic_u64(REC->ip, {0x1010ULL, "A" "B"}, )"#, "AB  |"),
        ],
    );
}

#[test]
fn strings_and_arrays_are_read_where_they_lie() {
    let event = Event::new()
        .field("char comm[4]", true, b"bash")
        .field("u16 pair[]", false, &[1, 0, 2, 1])
        .dynamic("__data_loc char[] path", b"/etc\0junk")
        .dynamic("__rel_loc char[] near", b"here\0")
        .dynamic("__data_loc u8[] data", &[0x0f, 1, 0, 0, 0, 0, 0, 0x80])
        .field("char tail[]", true, b"");
    check(
        &event,
        &[
            (
                r#""%s %s %s.%s", REC->comm, __get_str(path), __get_rel_str(near), REC->tail"#,
                "bash /etc here.",
            ),
            (
                r#""%6s|%.2s|%.*s|%s", REC->comm, REC->comm, 3, REC->comm, REC->comm + 1"#,
                "  bash|ba|bas|ash",
            ),
            (r#""%u %u %zu", REC->pair[0], REC->pair[REC->pair[0]], sizeof(REC->pair)"#, "1 258 4"),
            (
                r#""%x %x", ((u32 *)__get_dynamic_array(data))[1], *(u16 *)REC->comm"#,
                "80000000 6162",
            ),
            (
                r#""%s %s", __print_hex(REC->pair, 3), __print_hex_str(&REC->pair[1], 2)"#,
                "01 00 02 0201",
            ),
            (r#""%s", __print_array(REC->pair, __get_dynamic_array_len(data) / 4, 2)"#, "1 258"),
            (r#""%s %s", __get_bitmask(data), __get_cpumask(data)"#, "80000000,0000010f 0-3,8,63"),
            (r#""%*phC %2phN %phD", 3, REC->comm, REC->comm, REC->comm"#, "62:61:73 6261 62"),
        ],
    );
}

#[test]
fn a_probe_prints_its_array_of_strings() {
    let mut event =
        Event::new().field("__data_loc char[][2] argv", true, &[10, 0, 3, 0, 13, 0, 3, 0]);
    event.payload.extend_from_slice(b"ls\0-l\0");
    let print_fmt = r#""argv={\"%s\",\"%s\"}", __get_str(argv[0]), __get_str(argv[1])"#;
    assert_eq!(event.print(print_fmt), r#"argv={"ls","-l"}"#);
}

#[test]
fn pointer_extensions_print_addresses_and_identifiers() {
    let counting: Vec<u8> = (0xa0..0xb0).collect();
    let loopback = [&[10, 0, 0, 80][..], &[0; 19], &[1], &[0; 4]].concat();
    let event = Event::new()
        .field("u8 id[16]", false, &counting)
        .field("__be32 ip", false, &[10, 0, 0, 1])
        .field("u8 four[8]", false, &[2, 0, 1, 187, 127, 0, 0, 1])
        .field("u8 six[sizeof(struct sockaddr_in6)]", false, &loopback);
    check(
        &event,
        &[
            (
                r#""%pI4 %pi4 %pI4h", &REC->ip, &REC->ip, &REC->ip"#,
                "10.0.0.1 010.000.000.001 1.0.0.10",
            ),
            (r#""%pI6", REC->id"#, "a0a1:a2a3:a4a5:a6a7:a8a9:aaab:acad:aeaf"),
            (r#""%pi6", REC->id"#, "a0a1a2a3a4a5a6a7a8a9aaabacadaeaf"),
            (
                r#""%pISpc %pISpc %pISc", REC->four, REC->six, REC->six"#,
                "127.0.0.1:443 [::1]:80 ::1",
            ),
            (r#""%pM %pmR", REC->id, REC->id"#, "a0:a1:a2:a3:a4:a5 a5a4a3a2a1a0"),
            (r#""%pU", REC->id"#, "a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf"),
            (r#""%pUL", REC->id"#, "A3A2A1A0-A5A4-A7A6-A8A9-AAABACADAEAF"),
        ],
    );
}

#[test]
fn an_ipv4_tail_follows_compressed_zeros_directly() {
    for expected in ["::ffff:1.2.3.4", "fe80::5efe:1.2.3.4", "1:2:3:4:200:5efe:1.2.3.4"] {
        let address: std::net::Ipv6Addr = expected.parse().unwrap();
        let event = Event::new().field("u8 ip[16]", false, &address.octets());
        assert_eq!(event.print(r#""%pI6c", REC->ip"#), expected);
    }
}

#[test]
fn other_machines_have_their_own_longs_and_byte_order() {
    let event = Event::on(Machine { big_endian: true, long_size: 4 })
        .field("long result", true, &(-2_i32).to_be_bytes())
        .dynamic("__data_loc unsigned long[] cpus", &[0, 0, 0, 1, 0, 0, 0, 2]);
    check(
        &event,
        &[
            (
                r#""%ld %lx %llx %zu", REC->result, REC->result, -1UL, sizeof(long)"#,
                "-2 fffffffe ffffffff 4",
            ),
            (r#""%s %s", __get_cpumask(cpus), __get_bitmask(cpus)"#, "0,33 00000002,00000001"),
            ("", "result=-2 cpus={0x1,0x2}"),
        ],
    );
}

#[test]
fn names_cannot_act_on_a_terminal() {
    let event = Event::new().field("char comm[9]", true, b"\x1b\n\xc3\xa9\xc2\x9b\xff\x7fa");
    check(
        &event,
        &[
            (r#""%s", REC->comm"#, r"\x1b\x0aé\xc2\x9b\xff\x7fa"),
            (r#""%.3s %c", REC->comm, REC->comm[0]"#, r"\x1b\x0a\xc3 \x1b"),
            (r#""\033[2J%s", "\r""#, r"\x1b[2J\x0d"),
            ("", r"comm=\x1b\x0aé\xc2\x9b\xff\x7fa"),
        ],
    );
}

#[test]
fn big_endian_fields_are_listed_by_value() {
    let event = Event::new().field("__be16 port", false, &[1, 187]);
    let event = event.field("__be16 ports[2]", false, &[0, 80, 0, 22]);
    assert_eq!(event.print(r#""%d", REC->absent"#), "port=443 ports={80,22}");
}

#[test]
fn what_cannot_be_evaluated_prints_every_field() {
    let event = numbers().field("u8 raw[2]", false, &[1, 0xab]);
    let fields = "minus=-7 small=-2 flags=2147483667 ip=0x1010 null=0x0 label=Start raw=[01ab]";
    for (print_fmt, compiles) in [
        (r#""%lu", jiffies - REC->ip"#, false),
        (r#""%s", kernel_function(REC->ip)"#, false),
        (r#""%p", (struct page *)REC->ip + 1"#, false),
        (r#""%d", REC->absent"#, false),
        (r#""%d %d", 1"#, false),
        (r#""%pV", REC->raw"#, false),
        (r#""%n", 1"#, false),
        (r#""unclosed"#, false),
        (r#""first %d then %d", 1, 1 / REC->null"#, true),
        (r#""%d", 1 << REC->flags"#, true),
        (r#""%d", REC->raw[2]"#, true),
        (r#""%d", REC->raw[REC->minus]"#, true),
        (r#""%pI4", REC->raw"#, true),
        (r#""%s", __print_hex(REC->raw, 3)"#, true),
        (r#""%s", __print_array(REC->raw, 1, 0)"#, true),
        (r#""%*d", REC->flags, 1"#, true),
        (r#""%.*d", 4097, 1"#, true),
    ] {
        assert_eq!(event.printer(print_fmt).compile_error().is_none(), compiles, "{print_fmt}");
        assert_eq!(event.print(print_fmt), fields, "{print_fmt}");
    }
}

#[test]
fn a_short_payload_shows_the_fields_that_it_has() {
    let event = Event::new().field("u8 a", false, &[1]).dynamic("__data_loc char[] b", b"text\0");
    let printer = event.printer(r#""%d:%s", REC->a, __get_str(b)"#);
    assert_eq!(print(&printer, &event.payload), "1:text");
    for length in 3..event.payload.len() {
        assert_eq!(print(&printer, &event.payload[..length]), "a=1 b=<truncated>");
    }
}

#[test]
fn limits_are_enforced() {
    let event = Event::new().field("u8 a", false, &[1]);
    let argument = |text: String| format!("\"%d\", {text}");
    for (print_fmt, limit) in [
        (argument("(".repeat(50_000)), "nesting"),
        (argument("1||1&&1|1^1&1==1<1<<1+1*(".repeat(5_000)), "nesting"),
        (argument("-".repeat(50_000)), "nesting"),
        (argument("(int)".repeat(50_000)), "nesting"),
        (argument("sizeof ".repeat(50_000)), "nesting"),
        (argument("1?1:".repeat(50_000)), "nesting"),
        (argument("__print_hex(".repeat(50_000)), "nesting"),
        (argument("REC->a+".repeat(50_000)), "operators"),
        (argument("1,".repeat(50_000)), "arguments"),
        (format!("\"{}\"", "a".repeat(20_000)), "the length of a string"),
        (r#""%99999999999999999999d", 1"#.to_owned(), "width"),
    ] {
        assert_eq!(event.printer(&print_fmt).compile_error(), Some(&CompileError::Limit(limit)));
    }
    assert_eq!(event.print(&argument("REC->a+".repeat(512) + "1")), "513");
    assert_eq!(event.print(&argument("(".repeat(127) + "5" + &")".repeat(127))), "5");
    let wide = |count| format!("\"{}\"{}", "%4096d".repeat(count), ",1".repeat(count));
    assert_eq!(event.print(&wide(256)).len(), 1 << 20);
    assert_eq!(event.print(&wide(257)), "a=1");
}

#[test]
fn a_printer_can_be_shared_between_threads() {
    let event = numbers();
    let printer = std::sync::Arc::new(event.printer(r#""%d", REC->minus"#));
    let thread = std::thread::spawn(move || print(&printer, &event.payload));
    assert_eq!(thread.join().unwrap(), "-7");
}
