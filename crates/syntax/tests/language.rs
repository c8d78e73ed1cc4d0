//! What filters mean, and what is said of those that mean nothing.

use probeline_perf_data::attr::{Attr, Flags, SampleType, pmu, software};
use probeline_perf_data::tracepoint::Format;
use probeline_perf_data::write::{OutputSample, SyntheticRecords};
use probeline_perf_data::{Origin, Sample};
use probeline_syntax::SyntaxError;
use probeline_syntax::filter::sample::Word;
use probeline_syntax::filter::{
    Expression, Rule, UserSpaceFilter, Verdicts, fields, sample, steps,
};

fn parse(text: &str) -> Result<Expression<sample::Test>, SyntaxError> {
    sample::parse(text, &|path| if path == "/a@1.slice" { Ok(7) } else { Err("absent".into()) })
}

#[track_caller]
fn assert_fault<T: std::fmt::Debug>(result: Result<T, SyntaxError>, at: usize, message: &str) {
    let error = result.unwrap_err();
    assert!(error.offset == at && error.message.contains(message), "{error:?}");
}

#[test]
fn terms_constants_units_and_precedence() {
    let sample = Sample {
        origin: Origin { pid: 10, tid: 11, time: 1_500_000_000, cpu: 3, id: 5, stream_id: 6 },
        ip: u64::MAX,
        period: 10_000,
        addr: 4096,
        cgroup: 7,
        weight: 3 << 48 | 2 << 32 | 1,
        // A locked store that missed the first TLB, was forwarded and came from remote RAM.
        data_src: 4 | 2 << 24 | 12 << 26 | 13 << 33 | 1 << 37 | 1 << 38 | 4 << 40 | 2 << 43,
        ..Sample::default()
    };
    let holds = |text| parse(text).unwrap().holds(&|test| test.passes(&sample, b"cc1plus\0junk"));
    for text in [
        "pid == 10, tid == 011, cpu == 3, id == 5, ip > 0X8000000000000000",
        "period==10us&&period<=10k&&PERIOD>=0.01ms\r\n",
        "addr == 4k, addr == 4KiB, addr & 0x1001, time == 1.5s",
        "weight == 1, weight1 == 1, ins_lat == 2, weight2 == 2, retire_lat == 3, p_stage_cyc == 3",
        "mem_op == store, mem_lock == locked, mem_dtlb == l1_miss, mem_dtlb & any_miss",
        "mem_lvl == ram, mem_remote == remote, mem_snoop == fwd, mem_blk == by_addr, mem_hops == hops1",
        "comm == cc1plus, comm != 'cc1', comm ~ \"cc?**s\", cgroup == /a@1.slice",
        "cpu == 3 || cpu == 0 && pid == 0",
        "!cpu == 0 && !!(pid == 10) && !(cpu == 3, pid == 0)",
    ] {
        assert!(holds(text), "{text}");
    }
    for text in [
        "cpu == 3 || cpu == 0, pid == 0",
        "(cpu == 3 || cpu == 0) && pid == 0",
        "period < 10000",
        "period > 10000",
        "mem_snoop & na",
        "comm ~ cc",
        "cgroup != /a@1.slice",
    ] {
        assert!(!holds(text), "{text}");
    }
}

#[test]
fn faults_point_at_their_place() {
    for (text, at, message) in [
        ("", 0, "expected a comparison"),
        ("cpu == 1,", 9, "expected a comparison"),
        ("5 < cpu", 0, "expected a comparison"),
        ("cpu = 1", 4, "expected one of =="),
        ("cpu && pid", 4, "expected one of =="),
        ("cpu === 1", 6, "expected a value"),
        ("cpu == 1 | pid == 2", 9, "expected &&"),
        ("(cpu == 1", 0, "not closed"),
        ("cpu == 1)", 8, "closes no parenthesis"),
        ("comm == \"é", 8, "quote is not closed"),
        ("comm < a", 5, "comm accepts only ==, != and ~"),
        ("comm == systemd-journald", 8, "comm ~ \"systemd-journal*\""),
        ("cpu ~ 1", 4, "cpu accepts only"),
        ("cpu == -1", 7, "not an unsigned"),
        ("time > 0.5ns", 7, "not an unsigned"),
        ("addr > 16777216t", 7, "not an unsigned"),
        ("mem_op == lod", 10, "are na, load, store"),
        ("cgroup > /", 7, "accepts only == and !="),
        ("cgroup == /b", 10, "absent"),
        (&"(".repeat(60_000), 32, "at most 32 deep"),
        (&"ip>1,".repeat(10_000), 5 * 256, "at most 256 comparisons"),
        (&" ".repeat(100_000), 0, "at most 65536 bytes"),
    ] {
        assert_fault(parse(text), at, message);
    }
}

#[test]
fn the_kernel_gets_what_it_can_judge() {
    let filter = parse("uid == 0, cpu == 1 || !(time > 5), comm ~ '*a', pid > 3").unwrap();
    let division = steps::divide(&filter, &|word| word != Word::Time);
    let words: Vec<_> = division.steps.iter().map(|step| step.check.word).collect();
    assert_eq!(words, [Word::Uid, Word::Pid]);
    assert_eq!(division.rest, parse("cpu == 1 || !(time > 5), comm ~ '*a'").unwrap());
    assert_eq!(division.deferred, ["comm", "time"]);
}

fn demo() -> Format {
    let fields = [
        ("int ret", 0, 4, 1),
        ("u16 mode", 4, 2, 0),
        ("char rwbs[2]", 6, 2, 0),
        ("__data_loc char[] path", 8, 4, 0),
        ("const char * name", 12, 8, 0),
        ("u8 mac[6]", 20, 6, 0),
        ("__be16 port", 4, 2, 0),
    ];
    let lines = fields.map(|(declaration, offset, size, signed)| {
        format!("field:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
    });
    Format::parse(&format!("name: demo\nID: 1\nformat:\n{}", lines.concat())).unwrap()
}

#[test]
fn fields_mean_what_they_mean_to_the_kernel() {
    let numbers = [&(-2_i32).to_ne_bytes()[..], &0o644_u16.to_ne_bytes()].concat();
    let raw =
        [&numbers[..], b"WS", &(5_u32 << 16 | 26).to_ne_bytes(), &[0; 14], b"/a/b\0"].concat();
    let origin = Origin { cpu: 2, ..Origin::default() };
    let sample = Sample { raw: &raw, origin, ..Sample::default() };
    for (text, for_kernel, holds) in [
        ("ret<-1", "ret < -1", true),
        ("ret == 0xfffffffe", "ret == 4294967294", true),
        ("mode == 0644, mode < 1k", "(mode == 420 && mode < 1024)", true),
        ("rwbs ~ \"*W*\" && path ~ '/*b'", "(rwbs ~ \"*W*\" && path ~ \"/*b\")", true),
        ("path ~ '!/a*'", "!(path ~ \"/a*\")", false),
        ("!(CPU == 2, comm == 'a\"b')", "(!(CPU == 2) || !(comm == 'a\"b'))", false),
    ] {
        let filter = fields::parse(text, &demo()).unwrap();
        assert_eq!(fields::kernel_text(&filter), for_kernel);
        assert_eq!(filter.holds(&|test| test.passes(&sample, b"a\"b")), holds, "{text}");
    }
    for text in ["name.ustring ~ \"a*\"", "name.function == f", "ret & CPUS{1,3-4}"] {
        assert_eq!(Rule::Fields(fields::parse(text, &demo()).unwrap()).needs_kernel(), Some(text));
    }
    for (text, at, message) in [
        ("ret > 0 && mod == 1", 11, "Did you mean mode?"),
        ("mode == -1", 8, "mode has no sign"),
        ("mode == 65616", 8, "mode holds numbers from 0 to 65535"),
        ("ret < 0xfffffffe", 6, "ret holds numbers from -2147483648 to 2147483647"),
        ("mode == 09", 8, "mode is a number"),
        ("path > 1", 5, "accepts only ==, != and ~"),
        ("mac == 1", 0, "neither a number nor a string"),
        ("ret.ustring == 1", 0, "suffix"),
    ] {
        assert_fault(fields::parse(text, &demo()), at, message);
    }
}

/// The kernel's verdict is that of the same text on `mode`, which has the same bytes unswapped.
#[test]
#[cfg(target_endian = "little")]
fn a_big_endian_field_is_compared_by_value_in_the_kernel_too() {
    let (mut random, format) = (fastrand::Rng::with_seed(1), demo());
    let mut number = || [0, 80, 443, 0xffff, random.u16(..)][random.usize(..5)];
    for _ in 0..300 {
        let (port, limit) = (number(), number());
        let raw = [&[0; 4][..], &port.to_be_bytes()].concat();
        let sample = Sample { raw: &raw, ..Sample::default() };
        for (operator, expected) in [
            ("==", port == limit),
            ("!=", port != limit),
            ("<", port < limit),
            ("<=", port <= limit),
            (">", port > limit),
            (">=", port >= limit),
            ("&", port & limit != 0),
        ] {
            let ours = fields::parse(&format!("port {operator} {limit}"), &format).unwrap();
            let for_kernel = fields::kernel_text(&ours).replace("port", "mode");
            for filter in [ours, fields::parse(&for_kernel, &format).unwrap()] {
                let verdict = filter.holds(&|test| test.passes(&sample, b""));
                assert_eq!(verdict, expected, "{port} {operator} {limit} as {for_kernel}");
            }
        }
    }
}

#[test]
fn no_text_panics() {
    let pieces: Vec<_> =
        "cpu comm ret path . ( ) ! || && , == < & ~ ' \" 1 0x - k é * [ CPUS{ } ms \0"
            .split(' ')
            .collect();
    let (mut random, format, mut accepted) = (fastrand::Rng::with_seed(1), demo(), 0);
    for _ in 0..100_000 {
        let text: String =
            (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let of_terms = parse(&text).map(|filter| _ = steps::divide(&filter, &|_| true));
        for result in [of_terms, fields::parse(&text, &format).map(drop)] {
            accepted += usize::from(result.is_ok());
            assert!(result.err().is_none_or(|error| text.is_char_boundary(error.offset)), "{text}");
        }
    }
    assert!(accepted > 20);
}

#[test]
fn a_sieve_removes_only_the_samples_that_fail() {
    let attr = Attr {
        sample_type: SampleType::IDENTIFIER | SampleType::TID | SampleType::TIME | SampleType::RAW,
        flags: Flags::SAMPLE_ID_ALL,
        ..Attr::new(pmu::SOFTWARE, software::BPF_OUTPUT)
    };
    let mut user_space = UserSpaceFilter::default();
    user_space.add_event(attr, vec![1, 2], Some(Rule::Terms(parse("comm == kept").unwrap())));
    user_space.add_event(attr, vec![3], None);
    let records = |samples: &[(u64, u32)]| {
        let mut records = SyntheticRecords::new(&attr);
        for &(id, tid) in samples {
            let sample = OutputSample { id, pid: tid, tid, time: 9, cpu: 0, payload: b"text" };
            records.output_sample(&attr, &sample).unwrap();
        }
        records.name(7, 7, b"kept");
        records.as_bytes().to_vec()
    };
    let mut all = records(&[(1, 8), (2, 7), (3, 8), (2, 8), (1, 7), (1, 9)]);
    user_space.learn_names(&all).unwrap();
    user_space.apply(&mut all).unwrap();
    assert_eq!(all, records(&[(2, 7), (3, 8), (1, 7)]));
    assert_eq!(
        [0, 1].map(|event| user_space.verdicts(event)),
        [Some(Verdicts { kept: 2, dropped: 3 }), None]
    );
}
