//! The options and stores that symbols come from, on made-up recordings of programs built here.

#[path = "../../perf-data/tests/builder/mod.rs"]
mod builder;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Output};
use std::sync::mpsc::{Receiver, channel};
use std::{fs, thread};

use builder::{Recording, at, attr, padded, record, string};
use probeline_perf_data::attr::{SampleType, pmu, software};
use probeline_perf_data::{feature, kind};
use tempfile::TempDir;
use zerocopy::IntoBytes;

/// `_text` is at its start, and `_Z5outerv` 16 bytes on, beginning with an inlined call.
const SOURCE: &str = r#"
asm(".globl _text; _text: .skip 16");
volatile int sink;
static inline __attribute__((always_inline)) void inner() { sink = 1; }
void outer() { inner(); }
"#;
const ID: &str = "0102030405060708090a0b0c0d0e0f1011121314";
const PROGRAM: &str = "/opt/my café/app";
const KERNEL_TEXT: u64 = 0xffff_ffff_9000_0000;

/// A folder that is also `HOME`, with the program as `full`, `stripped`, `debug` and, under another
/// build id, `other`.
struct Scene(TempDir);

impl Scene {
    fn new(records: Vec<Vec<u8>>, path: &str, cpumode: u16) -> Self {
        let scene = Self(TempDir::new().unwrap());
        fs::write(scene.0.path().join("a.cc"), SOURCE).unwrap();
        scene.shell(&format!(
            "build='clang -O1 -gdwarf-4 -nostdlib -static -fno-pic a.cc -Wl,-e,_text,-Ttext=0x401000'
            $build -Wl,--build-id=0x{ID} -o full; $build -Wl,--build-id=0xffff -o other
            objcopy --only-keep-debug full debug; objcopy -S full stripped"
        ));
        let id: Vec<u8> = (1..=20).chain([0; 4]).collect();
        let listed = record(0, cpumode, &[(-1_i32).as_bytes(), &id, &padded(path.as_bytes())]);
        let recording = Recording {
            events: vec![(attr(pmu::SOFTWARE, software::CPU_CLOCK, SampleType::empty()), "clock")],
            features: vec![(feature::BUILD_ID, listed), (feature::OSRELEASE, string("9.9"))],
            records,
        };
        fs::write(scene.0.path().join("perf.data"), recording.file()).unwrap();
        scene
    }

    fn of_program() -> Self {
        let mapping = at(7, 1).mmap([0x5000, 0x1000, 0x1000], PROGRAM);
        Self::new(vec![mapping, at(7, 2).sample(0x5011, &[])], PROGRAM, kind::misc::USER)
    }

    fn of_kernel() -> Self {
        let mapping = at(-1, 1).mmap([KERNEL_TEXT, 0x1000, KERNEL_TEXT], "[kernel.kallsyms]_text");
        let records = vec![mapping, at(7, 2).sample(KERNEL_TEXT + 0x11, &[])];
        Self::new(records, "[kernel.kallsyms]", kind::misc::KERNEL)
    }

    /// Nothing of the caller's surroundings, such as a server or a proxy, reaches the command.
    fn run(&self, script: &str) -> Output {
        let mut shell = Command::new("sh");
        shell.env_clear().env("PATH", env!("PATH")).env("HOME", self.0.path());
        shell.env("PROBELINE", env!("CARGO_BIN_EXE_probeline")).current_dir(&self.0);
        shell.args(["-ec", script]).output().unwrap()
    }

    /// The words of the output, and the messages.
    #[track_caller]
    fn shell(&self, script: &str) -> (String, String) {
        let output = self.run(script);
        let [text, messages] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success(), "{script}: {messages}");
        (text.split_whitespace().skip(1).collect::<Vec<_>>().join(" "), messages)
    }

    #[track_caller]
    fn symbol(&self, options: &str) -> String {
        let (text, messages) = self.shell(&format!("$PROBELINE script -F ip,sym,symoff {options}"));
        assert_eq!(messages, "");
        text
    }
}

#[test]
fn symfs_holds_programs_debug_files_and_a_cache() {
    let scene = Scene::of_program();
    let (text, messages) = scene.shell("$PROBELINE script -F ip,sym");
    assert_eq!(text, "[unknown]");
    assert!(
        messages.contains(&format!("{PROGRAM}: it is missing, and no copy has its build id {ID}"))
    );
    scene.shell(&format!("install -D stripped 'a root{PROGRAM}'"));
    assert_eq!(scene.symbol("--symfs 'a root'"), "[unknown]");
    let by_id = format!(".build-id/{}/{}", &ID[..2], &ID[2..]);
    for place in [
        format!("usr/lib/debug/{by_id}.debug"),
        format!("usr/lib/debug{PROGRAM}.debug"),
        format!(".debug/{by_id}/debug"),
    ] {
        scene.shell(&format!("install -D debug 'a root/{place}'"));
        assert_eq!(scene.symbol("--symfs 'a root/'"), "outer()+0x1", "{place}");
        assert_eq!(scene.symbol("--symfs 'a root' --no-demangle"), "_Z5outerv+0x1");
        scene.shell(&format!("cp other 'a root/{place}'"));
        assert_eq!(scene.symbol("--symfs 'a root'"), "[unknown]", "{place}");
    }
}

#[test]
fn a_file_that_is_cut_while_it_is_read_causes_no_crash_and_no_wrong_name() {
    let mut records = vec![at(7, 1).mmap([0x5000, 0x1000, 0x1000], PROGRAM)];
    // The reader waits on its full pipe long before it comes to the last address.
    records.extend((2..300_000).map(|time| at(7, time).sample(0x5011, &[])));
    records.push(at(7, 300_000).sample(0x5001, &[]));
    let scene = Scene::new(records, PROGRAM, kind::misc::USER);
    let read_while = |change: &str| {
        let script = format!(
            "install -D full 'root{PROGRAM}'
            {{ $PROBELINE script --symfs root -F ip,sym || echo status $? >&2; }} |
            {{ read first; {change}; tail -n 1; }}"
        );
        scene.shell(&script)
    };
    assert_eq!(read_while("true"), ("_text".into(), String::new()));
    for change in ["cat other >", ": >"] {
        let (text, messages) = read_while(&format!("{change} 'root{PROGRAM}'"));
        assert_eq!(text, "[unknown]");
        assert!(messages.ends_with("it was overwritten while it was read\n"), "{messages}");
    }
    let (_, messages) = read_while(": > perf.data");
    assert!(messages.contains("cut short while it was read\nstatus 255"), "{messages}");
}

#[test]
fn a_chosen_vmlinux_is_moved_to_where_the_kernel_lay_and_checked() {
    let scene = Scene::of_kernel();
    assert_eq!(scene.symbol("--vmlinux full"), "outer()+0x1");
    let (text, _) = scene.shell("$PROBELINE script -k full -F ip,sym,dso,srcline");
    assert_eq!(text, "outer() ([kernel.kallsyms]) a.cc:4");
    let (text, messages) = scene.shell("$PROBELINE script -k other -F ip,sym");
    assert_eq!(text, "[unknown]");
    assert!(messages.contains("no symbols for other: its build id is ffff, but"), "{messages}");

    scene.shell("install -D full root/usr/lib/debug/boot/vmlinux-9.9");
    assert_eq!(scene.symbol("--symfs root"), "outer()+0x1");
    // A list gives the names, and the image still gives the lines.
    scene.shell(r"printf 'ffffffff81000000 T _text\r\nffffffff81000010 t listed\r\n' > list");
    let (text, _) = scene.shell("$PROBELINE script --symfs root --kallsyms list -F ip,sym,srcline");
    assert_eq!(text, "listed a.cc:4");
}

#[test]
fn an_option_that_names_the_wrong_kind_of_file_is_an_error() {
    let scene = Scene::of_kernel();
    for (options, expected) in [
        ("script --symfs full", "--symfs \"full\": not a folder"),
        ("script --symfs absent", "--symfs \"absent\": No such file"),
        ("script --vmlinux stripped", "not a kernel image with symbols"),
        ("script --vmlinux a.cc", "not a kernel image with symbols"),
        ("script --vmlinux .", "not a regular file"),
        ("inject --jit -i perf.data", "cannot be written to a pipe"),
        ("inject --jit -i a.cc -o perf.data", "not a perf.data recording"),
        ("inject -i perf.data -o new.data", "--jit"),
    ] {
        let output = scene.run(&format!("$PROBELINE {options}"));
        let messages = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && messages.contains(expected), "{options}: {messages}");
    }
    assert_eq!(scene.symbol("-k full"), "outer()+0x1");
}

/// Serves the scene's files under [`ID`], on a port of this machine. Returns its URL and requests.
fn serve(scene: &Scene, files: &[(&str, &str)]) -> (String, Receiver<String>) {
    let read = |&(kind, file): &(&str, &str)| {
        (format!("/buildid/{ID}/{kind}"), fs::read(scene.0.path().join(file)).unwrap())
    };
    let files: Vec<_> = files.iter().map(read).collect();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (log, requests) = channel();
    thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let found = files.iter().find(|(served, _)| served == path);
            let (status, body) = found.map_or(("404 No", &[][..]), |(_, it)| ("200 OK", it));
            let _ = log.send(path.rsplit('/').next().unwrap().to_owned());
            let size = body.len();
            write!(
                client,
                "HTTP/1.1 {status}\r\nContent-Length: {size}\r\nConnection: close\r\n\r\n"
            )
            .unwrap();
            client.write_all(body).unwrap();
        }
    });
    (url, requests)
}

#[test]
fn debuginfod_is_asked_only_for_what_is_missing() {
    let scene = Scene::of_program();
    let ask = |files: &[(&str, &str)], options: &str| {
        let (url, requests) = serve(&scene, files);
        let script = format!(
            "rm -rf .cache .debuginfod*; DEBUGINFOD_URLS={url} $PROBELINE script {options}"
        );
        let (text, messages) = scene.shell(&script);
        assert_eq!(messages.is_empty(), text != "[unknown]", "{messages}");
        (text, requests.try_iter().collect::<Vec<_>>().join(" "))
    };
    let both = [("executable", "stripped"), ("debuginfo", "debug")];
    assert_eq!(ask(&both, "-F ip,sym"), ("outer()".into(), "executable debuginfo".into()));
    assert_eq!(ask(&[], "-F ip,sym"), ("[unknown]".into(), "executable".into()));
    assert_eq!(ask(&[("executable", "other")], "-F ip,sym").0, "[unknown]");

    scene.shell(&format!("objcopy -g full named; install -D named 'root{PROGRAM}'"));
    assert_eq!(ask(&both, "--symfs root -F ip,sym"), ("outer()".into(), String::new()));
    let with_lines = ask(&both, "--symfs root -F ip,sym,srcline");
    assert_eq!(with_lines, ("outer() a.cc:4".into(), "debuginfo".into()));
}

#[test]
fn a_file_that_is_too_large_to_fetch_stops_no_other() {
    let scene = Scene::of_program();
    scene.shell(&format!("head -c 200000 /dev/zero >> full; install -D stripped 'root{PROGRAM}'"));
    // The debug file is asked for twice: for symbols, and then for lines.
    let (url, requests) = serve(&scene, &[("debuginfo", "full")]);
    let settings =
        format!("DEBUGINFOD_MAXSIZE=100000 DEBUGINFOD_RETRY_LIMIT=0 DEBUGINFOD_URLS={url}");
    let (_, messages) =
        scene.shell(&format!("{settings} $PROBELINE script --symfs root -F ip,sym,srcline"));
    assert!(messages.contains(&format!("{ID} is larger than DEBUGINFOD_MAXSIZE")), "{messages}");
    assert!(!messages.contains("going on without"), "{messages}");
    assert_eq!(requests.try_iter().count(), 2);
}

#[test]
fn a_server_that_fails_is_told_of() {
    let scene = Scene::of_program();
    // It accepts no connection, and so never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = "DEBUGINFOD_TIMEOUT=1 DEBUGINFOD_RETRY_LIMIT=0 DEBUGINFOD_MAXTIME=1";
    let url = format!("http://{}", silent.local_addr().unwrap());
    let (text, messages) =
        scene.shell(&format!("{settings} DEBUGINFOD_URLS={url} $PROBELINE script -F ip,sym"));
    assert_eq!(text, "[unknown]");
    assert_eq!(messages.matches("going on without the servers").count(), 1, "{messages}");
}
