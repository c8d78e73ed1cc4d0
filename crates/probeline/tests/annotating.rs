//! `annotate` and the browser's key for it, on made-up recordings of programs built here.

#[path = "../../perf-data/tests/builder/mod.rs"]
mod builder;
mod terminal;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, SystemTime};

use builder::{Recording, at, attr, padded, record};
use probeline_perf_data::attr::{SampleType as S, pmu, software};
use probeline_perf_data::{context, feature, kind};
use tempfile::TempDir;
use terminal::Session;
use zerocopy::IntoBytes;

const PROBELINE: &str = env!("CARGO_BIN_EXE_probeline");
/// Hidden labels tell the test where instructions are, and name no code.
const SOURCE: &str =
    "#define MARK(name) asm volatile(\".globl \" #name \"; .hidden \" #name \"; \" #name \": nop\")
static inline __attribute__((always_inline)) void pick(void) {
\tMARK(hot); /* \x1b[2J */
}
__attribute__((noinline)) void search(void) {
\tMARK(warm);
\tpick();
}
void serve(void) {
\tsearch();
\tMARK(returned);
}
asm(\".globl _text; _text: .skip 16\");
";
const TEXT: u64 = 0x40_0000;
const KERNEL_SHIFT: u64 = 0xffff_ffff_9000_0000;
const X86_64: &str = "--target=x86_64-linux-gnu -g";

/// A folder that is also `HOME`, with `app.c`, `app` and a recording of that.
struct Scene(TempDir);

impl Scene {
    /// `search` has three samples in `pick`, and one of its own that weighs twice as much.
    fn new(options: &str, is_kernel: bool) -> Self {
        let scene = Self(TempDir::new().unwrap());
        fs::write(scene.0.path().join("app.c"), SOURCE).unwrap();
        scene.build(options, "01");
        let symbols = scene.run("nm", "app").1;
        let shift = if is_kernel { KERNEL_SHIFT } else { 0x7000_0000 };
        let address = |name: &str| {
            let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
            shift + u64::from_str_radix(&line[..16], 16).unwrap()
        };
        let program = scene.0.path().join("app").display().to_string();
        let (mapping, path, cpumode, marker) = if is_kernel {
            let place = [address("_text"), 0x1000, address("_text")];
            let mapping = at(-1, 1).mmap(place, "[kernel.kallsyms]_text");
            (mapping, "[kernel.kallsyms]", kind::misc::KERNEL, context::KERNEL)
        } else {
            let mapping = at(7, 1).mmap([shift + TEXT, 0x1000, 0x1000], &program);
            (mapping, &*program, kind::misc::USER, context::USER)
        };
        let sample = |name, period| {
            let words = [period, 3, marker, address(name), address("returned")];
            at(7, 2).sample(address(name), words.as_bytes())
        };
        let mut records = vec![mapping, sample("warm", 2000)];
        records.extend(vec![sample("hot", 1000); 3]);
        let id = [&[1; 20][..], &[0; 4]].concat();
        let listed = record(0, cpumode, &[(-1_i32).as_bytes(), &id, &padded(path.as_bytes())]);
        let event = attr(pmu::SOFTWARE, software::CPU_CLOCK, S::PERIOD | S::CALLCHAIN);
        let (events, features) = (vec![(event, "clock")], vec![(feature::BUILD_ID, listed)]);
        let recording = Recording { events, features, records };
        fs::write(scene.0.path().join("perf.data"), recording.file()).unwrap();
        fs::write(scene.0.path().join("pipe.data"), recording.pipe()).unwrap();
        scene
    }

    fn build(&self, options: &str, id: &str) {
        let link = format!("-Ttext={TEXT:#x},-zmax-page-size=4096,--build-id=0x{}", id.repeat(20));
        let fixed = "-O1 -nostdlib -static -fuse-ld=lld app.c -o app -Wl,-e,serve";
        let (status, _, messages) = self.run("clang", &format!("{options} {fixed},{link}"));
        assert_eq!(status, 0, "{messages}");
    }

    /// The status, the lines with single spaces, and the messages.
    fn run(&self, program: &str, args: &str) -> (i32, String, String) {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", env!("PATH")).env("HOME", self.0.path());
        let output = command.args(args.split(' ')).current_dir(&self.0).output().unwrap();
        let [text, messages] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        let lines =
            text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n");
        (output.status.code().unwrap(), lines.collect(), messages)
    }

    /// Requires the text and the messages to have all of `shown` and none of `absent`.
    #[track_caller]
    fn annotate(&self, args: &str, shown: &[&str], absent: &[&str]) {
        let (status, text, messages) =
            self.run(PROBELINE, &format!("annotate -i perf.data {args}"));
        let all = text + &messages;
        assert!(status == 0 && shown.iter().all(|it| all.contains(it)), "{shown:?} in:\n{all}");
        assert!(!absent.iter().any(|it| all.contains(it)), "{absent:?} in:\n{all}");
    }
}

const LINES: &str = r"Percent Source
40.00% app.c:6 MARK(warm);
60.00% app.c:7 pick();
60.00% app.c:3 (pick) MARK(hot); /* \x1b[2J */
app.c:8 }
";
const HOTTEST: &str = "The hottest line has 60.00%: app.c:3 in pick, inlined at app.c:7 in search";

#[test]
fn inlined_lines_and_instructions_are_shown_on_both_architectures() {
    for (target, second, call) in [("x86_64", "400011", "call"), ("aarch64", "400014", "bl")] {
        let scene = Scene::new(&format!("--target={target}-linux-gnu -g"), false);
        let hot = format!("(pick) MARK(hot); /* \\x1b[2J */\n60.00% {second}: nop\n");
        let shown = [LINES, HOTTEST, "40.00% 400010: nop\n", &hot, ": ret\n\n"];
        scene.annotate("--stdio search", &shown, &["warning", "serve"]);
        let call = format!(": {call} 0x400010 <search>");
        scene.annotate("serve", &["100.00% app.c:10 search();", &call, "at their calls"], &[]);
    }
}

#[test]
fn options_choose_the_weight_and_the_columns() {
    let scene = Scene::new(X86_64, false);
    scene.annotate("-s search -w samples", &["25.00% app.c:6", "75.00% app.c:7"], &[]);
    scene.annotate("-n --show-total-period", &["60.00% 3 3000 app.c:7"], &["serve"]);
    scene.annotate("--children --no-instructions", &["# search", "# serve"], &["nop"]);
    scene.annotate("--no-source search", &["60.00% 400011: nop"], &["MARK"]);
    scene.annotate("-P search", &["/app.c:3 (pick)"], &[]);
    let (status, _, messages) = scene.run(PROBELINE, "annotate -i perf.data pick");
    assert!(status == 255 && messages.contains("caller\nSome functions that have samples: search"));
}

#[test]
fn the_kernels_code_comes_from_its_image() {
    let scene = Scene::new(X86_64, true);
    scene.annotate("-k app search", &[LINES, "60.00% 400011: nop"], &[]);
}

#[test]
fn without_source_there_are_instructions_and_a_reason() {
    let bare = Scene::new("--target=x86_64-linux-gnu", false);
    bare.annotate("search", &["60.00% 400011: nop", "build it with -g"], &["Source"]);

    let scene = Scene::new(X86_64, false);
    fs::create_dir(scene.0.path().join("moved")).unwrap();
    fs::rename(scene.0.path().join("app.c"), scene.0.path().join("moved/app.c")).unwrap();
    scene.annotate(
        "search",
        &[HOTTEST, "400011: nop", "app.c is not shown: it is missing"],
        &["MARK"],
    );
    let depth = scene.0.path().canonicalize().unwrap().components().count() - 1;
    scene.annotate(
        &format!("--prefix moved --prefix-strip {depth} search"),
        &[LINES],
        &["warning"],
    );
}

#[test]
fn no_other_builds_code_is_shown() {
    let scene = Scene::new(X86_64, false);
    let source = File::open(scene.0.path().join("app.c")).unwrap();
    source.set_permissions(Permissions::from_mode(0o666)).unwrap();
    scene.annotate("search", &[HOTTEST, "another user could have written it"], &["MARK"]);
    source.set_permissions(Permissions::from_mode(0o644)).unwrap();
    source.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    scene.annotate("search", &[HOTTEST, "has changed since the program was built"], &["MARK"]);
    scene.annotate("--force search", &[LINES, "although it has changed since"], &[]);

    let original = fs::read(scene.0.path().join("app")).unwrap();
    scene.build(X86_64, "02");
    scene.annotate("--force", &["its build id is 0202"], &["MARK", "nop", "app.c"]);

    // With a cached copy there is code, but nothing tells which build the source belongs to.
    let cached = scene.0.path().join(".debug/.build-id/01");
    fs::create_dir_all(&cached).unwrap();
    fs::write(cached.join("01".repeat(19)), original).unwrap();
    source.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    scene.annotate("search", &[HOTTEST, "nop", "has been replaced or removed"], &["MARK"]);
    scene.annotate("--prefix / search", &[LINES], &["warning"]);
}

#[test]
fn the_browser_annotates_a_row_of_a_file_or_a_pipe() {
    let scene = Scene::new(X86_64, false);
    fs::write(scene.0.path().join("piped"), format!("cat pipe.data | '{PROBELINE}' report"))
        .unwrap();
    for (program, args) in [(PROBELINE, "report -i perf.data"), ("sh", "piped")] {
        let mut session = Session::start(program, args, scene.0.path());
        session.press("", &["a: annotate", "[.] serve"], &[]);
        session.press("a", &[HOTTEST, "60.00% app.c:7 pick();"], &["Samples"]);
        session.press("\t\t\t", &["60.00% 400011: nop"], &[]);
        session.press("qja", &["# serve in", "100.00% app.c:10 search();"], &[]);
        session.press("q", &["Samples"], &["app.c"]);
        assert!(session.end("q").success());
    }
    let mut session = Session::start(PROBELINE, "report -i perf.data -s dso", scene.0.path());
    session.press("", &["Samples"], &[]);
    session.press("a", &["the column sym is needed"], &[]);
    assert!(session.end("q").success());
}

#[test]
fn the_browser_ends_when_its_terminal_hangs_up() {
    let scene = Scene::new(X86_64, false);
    let mut session = Session::start(PROBELINE, "report -i perf.data", scene.0.path());
    session.press("", &["Samples"], &[]);
    let status = session.hang_up();
    assert!(status.signal() == Some(1) || status.code() == Some(255), "{status}");
}
