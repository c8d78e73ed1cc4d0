//! What the survey learns from clang's code.

use std::io::Write;
use std::process::{Command, Stdio};

use probeline_bpf::survey::{OutputHelper, PayloadOrigin, Survey};

const SOURCE: &str = r#"
#define SEC(name) __attribute__((section(name), used))
#define PROGRAM(name) SEC("kprobe/" #name) int name(long *ctx)
#define APART static __attribute__((noinline))
struct { int type, key, value, entries; } old SEC("maps"), counters SEC("maps");
static struct { int (*type)[27]; } ring SEC(".maps"), other SEC(".maps"), heap SEC(".maps");
static void *(*lookup)(void *, void *) = (void *)1;
static long (*now)(void) = (void *)5;
static long (*printk)(const char *, int) = (void *)6;
static long (*tail_call)(void *, void *, int) = (void *)12;
static long (*read_counter)(void *, long) = (void *)22;
static long (*output)(void *, void *, long, void *, long) = (void *)25;
static long (*probe_read)(void *, int, void *) = (void *)113;
static long (*ring_output)(void *, void *, long, long) = (void *)130;
static void *(*reserve)(void *, long, long) = (void *)131;
static long (*loop)(int, void *, void *, long) = (void *)181;
long first = 1, second[4] = {2};

APART int send(void *ctx, void *map, void *data) { output(ctx, map, 0, data, 16); return 0; }
APART long peek(long *ctx) { return ctx[3]; }
static long each(int index, void *data) { return printk("x", 2); }

PROGRAM(quiet) { long data[2] = {now()}; return send(ctx, &old, data); }
PROGRAM(filter) { return ctx[1] > 4; }
PROGRAM(deep) { first = peek(ctx); return 0; }
PROGRAM(copies) { probe_read(&first, 8, ctx); return 0; }
PROGRAM(keeps) { first = (long)ctx; return 0; }
PROGRAM(jumps) { tail_call(ctx, &old, 0); return 0; }
PROGRAM(loops) { loop(3, each, 0, 0); return 0; }
PROGRAM(counts) { return read_counter(&counters, 0); }
PROGRAM(reserves) { long *at = reserve(&ring, 24, 0); if (!at) return 0; *at = 1; return 0; }
PROGRAM(looks_up) {
    long *value = lookup(&heap, &first);
    if (value) ring_output(&ring, value + 1, *value & 63, 0);
    return 0;
}
PROGRAM(merged) {
    if (now()) ring_output(&ring, &first, 8, 0); else ring_output(&other, second + 1, 24, 0);
    return 0;
}
PROGRAM(spills) {
    long a = now(), b = now(), c = now(), d = now(), e = now(), f = now();
    long data[6] = {now() + a, now() + b, now() + c, now() + d, now() + e, now() + f};
    output(ctx, &old, 0, data, sizeof data);
    return 0;
}
#ifdef ENDLESS
#define LEVEL(name, next) APART long name(long n) { n <<= 2; \
    return next(n) + next(n + 1) + next(n + 2) + next(n + 3); }
APART long z(long n) { return n + now(); }
LEVEL(a, z) LEVEL(b, a) LEVEL(c, b) LEVEL(d, c) LEVEL(e, d) LEVEL(f, e) LEVEL(g, f) LEVEL(h, g)
LEVEL(i, h) LEVEL(j, i) LEVEL(k, j) LEVEL(l, k) LEVEL(m, l) LEVEL(o, m)
PROGRAM(endless) { o(1); return 0; }
#endif
#ifdef CO_RE
struct task { int first; };
PROGRAM(relocated) { return __builtin_preserve_field_info(((struct task *)0)->first, 0); }
#endif
"#;

fn compile(options: &[&str]) -> Vec<u8> {
    let mut clang = Command::new("clang");
    clang.args(["-target", "bpf", "-O2", "-c", "-x", "c", "-", "-o", "-"]).args(options);
    let mut clang = clang.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("clang");
    clang.stdin.take().unwrap().write_all(SOURCE.as_bytes()).unwrap();
    let output = clang.wait_with_output().unwrap();
    assert!(output.status.success());
    output.stdout
}

#[test]
fn results_contexts_and_outputs_are_followed() {
    for options in [&["-mcpu=v1"][..], &["-g", "-mcpu=v3"]] {
        let survey = Survey::of(&compile(options)).unwrap();
        let those = |test: fn(&probeline_bpf::survey::ProgramFacts) -> bool| {
            let names = survey.programs.iter().filter(|(_, program)| test(program));
            names.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(those(|it| !it.always_returns_zero), "counts filter jumps");
        assert_eq!(those(|it| it.reads_context), "copies deep filter jumps keeps");
        assert_eq!(those(|it| it.calls_printk), "loops");
        assert_eq!(those(|it| it.incomplete), "");

        let sends_to = |map: &str| {
            let is_sent =
                |output: &probeline_bpf::survey::Output| output.map.as_deref() == Some(map);
            let senders = survey.programs.iter().filter(|(_, it)| it.outputs.iter().any(is_sent));
            senders.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            ["old", "ring", "heap"].map(sends_to),
            ["quiet spills", "looks_up merged reserves", ""]
        );
        assert!(survey.maps["counters"].iter().eq(["counts"]));
        assert!(survey.maps["heap"].is_empty());

        let outputs = |name: &str| -> Vec<_> {
            let outputs = survey.programs[name].outputs.iter();
            outputs.map(|it| (it.map.as_deref().unwrap(), it.size, it.source.clone())).collect()
        };
        assert!(matches!(
            outputs("quiet")[..],
            [("old", Some(16), PayloadOrigin::Stack { offset: -16, frame_size: 16, .. })]
        ));
        let value = PayloadOrigin::MapValue { map: "heap".into(), offset: 8 };
        assert_eq!(outputs("looks_up"), [("ring", None, value)]);
        let global = |offset| PayloadOrigin::Global { section: ".data".into(), offset };
        let mut merged = outputs("merged");
        merged.sort();
        assert_eq!(merged, [("other", Some(24), global(16)), ("ring", Some(8), global(0))]);
        assert!(matches!(
            outputs("reserves")[..],
            [("ring", Some(24), PayloadOrigin::Reservation { .. })]
        ));
        assert_eq!(survey.programs["reserves"].outputs[0].helper, OutputHelper::RingbufReserve);
    }
}

#[test]
fn a_zero_that_the_loader_replaces_is_no_constant() {
    let survey = Survey::of(&compile(&["-g", "-DCO_RE"])).unwrap();
    assert!(!survey.programs["relocated"].always_returns_zero);
}

#[test]
fn code_that_cannot_be_followed_gets_the_cautious_answers() {
    let whole = compile(&[]);
    let mut random = fastrand::Rng::with_seed(5);
    let mut incomplete = 0;
    for _ in 0..2_000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..20) {
            bytes[random.usize(..whole.len())] = random.u8(..);
        }
        let Ok(survey) = Survey::of(&bytes) else { continue };
        for program in survey.programs.values().filter(|program| program.incomplete) {
            assert!(program.reads_context && !program.always_returns_zero);
            incomplete += 1;
        }
    }
    assert!(incomplete > 0);
}

#[test]
fn calls_that_multiply_are_given_up_on_without_harm_to_other_programs() {
    let survey = Survey::of(&compile(&["-DENDLESS"])).unwrap();
    assert!(survey.programs["endless"].incomplete);
    assert!(survey.programs["quiet"].always_returns_zero);
}
