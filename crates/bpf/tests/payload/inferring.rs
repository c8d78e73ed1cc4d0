use probeline_bpf::catalog::{Catalog, Inference, TypeError};
use probeline_bpf::survey::Survey;

use crate::{compile, damage, without_dwarf};

const SOURCE: &str = r#"
struct event { u64 bytes; int descriptor; char comm[16]; };
struct twin { u64 a, b, c, d; };
struct small { u32 x; };
struct path { u32 length; char text[60]; };
typedef struct { u64 p, q, r, s, t; } hidden_t;
struct setting { u64 v[6]; };
MAP(stack) MAP(ring) MAP(number) MAP(words) MAP(mixed) MAP(clash) MAP(copied) MAP(tail) MAP(shared)
MAP(confirmed) MAP(constant) MAP(inner) MAP(sized) MAP(coincidence) MAP(left) MAP(right) MAP(called) MAP(__bpf_stdout__)
MAP(declared, struct twin *value;) MAP(heap, u32 *key; struct path *value;)
MAP(settings, u32 *key; struct setting *value;)
struct { int type, key, value, entries; } legacy SEC("maps");
struct { u64 count; struct small last; } totals;
const hidden_t *unused;

PROGRAM(a) {
    struct twin decoy = {now()}; struct event e = {now()};
    lookup(&heap, &decoy);
    SEND(stack, e); SEND(__bpf_stdout__, e); SEND(declared, e);
    return 0;
}
PROGRAM(b) {
    struct twin *decoy = lookup(&legacy, ctx);
    struct event *e = reserve(&ring, sizeof *e, 0);
    if (!e || !decoy) return 0;
    e->bytes = decoy->a; submit(e, 0);
    return 0;
}
PROGRAM(c) {
    u64 elapsed = now(); char hello[32] = "hello";
    SEND(number, elapsed); SEND(words, hello);
    return 0;
}
PROGRAM(initialized) { struct event e = {1, 2, "x"}; SEND(constant, e); return 0; }
PROGRAM(twice) {
    struct setting s = {{now()}}, *stored = lookup(&settings, ctx);
    SEND(confirmed, s); SEND(confirmed, *stored);
    return 0;
}
PROGRAM(d) {
    if (now()) { struct event e = {now()}; SEND(mixed, e); SEND(clash, e); }
    else { struct twin t = {now()}; SEND(clash, t); struct small s = {now()}; SEND(mixed, s); }
    return 0;
}
PROGRAM(e) {
    struct path *p = lookup(&heap, ctx);
    if (p) { SEND(copied, *p); output(ctx, &tail, 0, p, now() & 63); }
    SEND(shared, totals.count); SEND(inner, totals.last);
    return 0;
}
PROGRAM(f) {
    output(ctx, &sized, 0, (void *)now(), 40);
    output(ctx, &coincidence, 0, (void *)now(), 48);
    struct { u64 ktime; int cpu; } __attribute__((packed)) data = {now(), now()};
    SEND(legacy, data);
    return 0;
}
static inline void one(void *ctx) { struct event e = {now()}; SEND(left, e); }
static inline void two(void *ctx) { struct twin t = {now()}; SEND(right, t); }
static __attribute__((noinline)) void send(void *ctx, void *data) { output(ctx, &called, 0, data, 4); }
PROGRAM(g) { one(ctx); two(ctx); struct small s = {now()}; send(ctx, &s); return 0; }
"#;

fn inferred(object: &[u8], map: &str) -> String {
    match Catalog::read(object).unwrap().infer(&Survey::of(object).unwrap(), map) {
        Inference::Untyped => "untyped".into(),
        Inference::Ambiguous(names) => names.join(" or ") + "?",
        Inference::Typed(payload) => {
            let variants = payload.variants().iter().map(|variant| {
                let size = variant.size.map_or("any".into(), |size| size.to_string());
                format!("{}.{}:{size}", variant.of.name(), variant.of.fields()[0].name)
            });
            let mut variants: Vec<_> = variants.collect();
            variants.sort();
            variants.join(" ")
        }
    }
}

#[test]
fn payloads_are_typed_only_where_that_is_certain() {
    // What DWARF shows, and what BTF alone does.
    let cases = [
        ("stack", "event.bytes:32", "twin?"),
        ("constant", "event.bytes:32", "twin?"),
        ("confirmed", "setting.v:48", "setting.v:48"),
        ("ring", "event.bytes:32", "twin?"),
        ("number", "unsigned long long.elapsed:8", "untyped"),
        ("words", "untyped", "twin?"),
        ("__bpf_stdout__", "untyped", "untyped"),
        ("mixed", "event.bytes:32 small.x:4", "small or twin?"),
        ("clash", "event or twin?", "twin?"),
        ("copied", "path.length:64", "path.length:64"),
        ("tail", "path.length:any", "path.length:any"),
        ("shared", "unsigned long long.count:8", "unsigned long long.count:8"),
        ("inner", "small.x:4", "small.x:4"),
        ("sized", "hidden_t.p:40", "hidden_t.p:40"),
        ("coincidence", "setting?", "setting?"),
        ("declared", "twin.a:32", "twin.a:32"),
        ("legacy", ".ktime:12", "untyped"),
        ("left", "event.bytes:32", "twin?"),
        ("right", "twin.a:32", "twin?"),
        ("called", "small.x:4", "small?"),
        ("heap_of_no_output", "untyped", "untyped"),
    ];
    let plain = compile(SOURCE, &[]);
    for options in [["-gdwarf-4", "-mcpu=v1"], ["-gdwarf-5", "-mcpu=v3"]] {
        let whole = compile(SOURCE, &options);
        let stripped = without_dwarf(whole.clone());
        let found = cases.map(|(map, ..)| (map, inferred(&whole, map), inferred(&stripped, map)));
        assert_eq!(found, cases.map(|(map, a, b)| (map, a.to_owned(), b.to_owned())));
    }
    assert!(cases.iter().all(|(map, ..)| inferred(&plain, map) == "untyped"));
}

#[test]
fn a_type_can_be_named() {
    let object = compile(SOURCE, &["-g"]);
    let (catalog, survey) = (Catalog::read(&object).unwrap(), Survey::of(&object).unwrap());
    for (name, size) in [("struct event", 32), ("event", 32), ("hidden_t", 40), ("u32", 4)] {
        let payload = catalog.payload_named(&survey, "clash", name).unwrap();
        assert_eq!((payload.variants()[0].of.size(), payload.variants()[0].size), (size, Some(32)));
    }
    assert_eq!(
        catalog.type_named("evnt").unwrap_err().to_string(),
        "the object has no type 'evnt'; its structs are: \
         event, hidden_t, path, setting, small, twin"
    );
    let plain = compile(SOURCE, &[]);
    assert_eq!(Catalog::read(&plain).unwrap().type_named("event"), Err(TypeError::NoTypes));
}

#[test]
fn whatever_a_damaged_object_yields_can_be_stored() {
    let whole = compile(SOURCE, &["-g"]);
    let survey = Survey::of(&whole).unwrap();
    let (mut random, mut typed) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..500 {
        let bytes = (0..4).fold(whole.clone(), |bytes, _| damage(&mut random, &bytes));
        let Ok(catalog) = Catalog::read(&bytes) else { continue };
        let map = random.choice(survey.maps.keys()).unwrap();
        if let Inference::Typed(payload) = catalog.infer(&survey, map) {
            assert_eq!(probeline_ctypes::payload::Payload::decode(&payload.encode()), Ok(payload));
            typed += 1;
        }
    }
    assert!(typed > 50, "{typed}");
}
