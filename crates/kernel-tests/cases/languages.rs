//! Stacks and probes in Go, Python, Node and Java, with the real runtimes.

use std::path::Path;

use probeline_kernel_tests::*;

use crate::reading::*;
use crate::unwinding::{assert_hottest, folded};

cases![
    stripped_go_has_names_and_lines,
    go_calls_count_once_as_stacks_grow,
    go_strings_have_their_lengths,
    open_go_calls_have_their_goroutines_stacks,
    the_newest_go_works_too,
    python_frames_lie_among_native_ones,
    newer_pythons_have_frames_too => 400,
    deep_python_is_marked_and_daemons_are_followed,
    a_running_python_is_filtered_and_seen_waiting,
    python_without_privileges_says_what_is_missing,
    node_names_what_it_compiles => 400,
    java_names_what_it_compiles => 400,
];

const RUNTIMES: &str = "/opt/runtimes/bin";

fn require_conda_forges(program: &str) {
    if !Path::new(RUNTIMES).join(program).exists() {
        skip("scripts/fetch-runtimes needs micromamba for this runtime");
    }
}

fn check_go_stacks(program: &str) {
    sh(format!("cp {RUNTIMES}/{program}-stripped app; probeline record -N -g ./app spin; rm app"))
        .ok();
    assert_hottest("runtime.goexit;runtime.main;main.main;main.spin;main.burn");
    let lines = sh("probeline report -q --no-children -g none -s srcline").ok().stdout;
    assert_has(lines.lines().next().unwrap(), "goroutines.go:4");
}

fn stripped_go_has_names_and_lines() {
    check_go_stacks("goroutines");
}

fn check_go_calls(program: &str) {
    let file = format!("{RUNTIMES}/{program}");
    let points = ["main.(*server).serve", "main.descend", "main.descend%return"];
    let events = points.map(|point| format!("-e 'exec={file};{point}'")).join(" ");
    let counts = sh(format!("probeline stat -x, {events} {file} 20")).ok().stderr;
    let counts: Vec<_> = counts.lines().filter_map(|line| line.split(',').next()).collect();
    assert_eq!(counts, ["20", "400", "400"]);

    for (function, least, expected) in [("descend", "0", 400), ("handle", "200ms", 4)] {
        let event = format!("'slow-calls/func={file}:main.{function},min={least}/'");
        let messages = sh(format!("probeline record -e {event} {file} 20")).ok().stderr;
        assert!(!messages.contains("unfinished"), "{messages}");
        // On a slow machine, a call that does not sleep can take as long.
        let found = samples_of("slow-calls", &script());
        assert!(
            found == expected || (function == "handle" && (4..=20).contains(&found)),
            "{found}"
        );
    }
    assert!(folded("").iter().all(|(stack, _)| stack.ends_with(";main.(*server).serve")));
    let event = format!("'latency/func={file}:main.handle/'");
    let totals = sh(format!("probeline stat --json -e {event} --by comm {file} 20")).ok().stderr;
    assert_has(&totals, r#""count":20,"#);
}

fn go_calls_count_once_as_stacks_grow() {
    check_go_calls("goroutines");
    check_go_calls("goroutines-stripped");
    let event = format!("'latency/func={RUNTIMES}/goroutines-stripped:runtime.memmove/'");
    assert_has(&sh(format!("probeline record -e {event} true")).fails().stderr, "Go's assembly");
}

fn check_go_strings(program: &str) {
    let file = format!("{RUNTIMES}/{program}");
    let probe = format!("exec={file};main.handle path from->method");
    sh(format!("probeline record -e '{probe}' {file} 4")).ok();
    let text = script();
    assert_eq!(values(&text, "path"), ["\"/orders\""; 4]);
    let mut methods = values(&text, "method");
    methods.sort_unstable();
    assert_eq!(methods, ["\"\"", "\"\"", "\"GET\"", "\"GET\""]);

    let totals = sh(format!("probeline stat --json -e '{probe}' --by path,method {file} 4")).ok();
    assert_has(&totals.stderr, r#"{"path":"/orders","method":"GET"},"count":2"#);
    assert_has(&totals.stderr, r#"{"path":"/orders","method":""},"count":2"#);

    let probe = probe.replace(";main", ";gets=main");
    write(
        "gets.c",
        format!(
            "__attribute__((section(\"{probe}\"), used))\n\
             int gets(void *ctx, int err, char *path, char *method)\n\
             {{ return !err && path[6] == 's' && !path[7] && method[0] == 'G' && !method[3]; }}\n\
             __attribute__((section(\"license\"), used)) char licence[] = \"GPL\";\n"
        ),
    );
    let counts = sh(format!("probeline stat -x, -e gets.c {file} 6")).ok().stderr;
    assert!(counts.starts_with("3,"), "{counts}");
}

fn go_strings_have_their_lengths() {
    check_go_strings("goroutines");
}

fn open_go_calls_have_their_goroutines_stacks() {
    let file = format!("{RUNTIMES}/goroutines-stripped");
    for exits in [false, true] {
        let program = spawn(format!("{file} hang"));
        program.await_stdout("ready");
        let event = format!("'slow-calls/func={file}:main.hang,min=0/'");
        let recorder = start_recorder(&format!("-e {event} -p {}", program.pid()));
        program.send("");
        program.await_stdout("hanging");
        let (messages, cause) = if exits {
            program.wait().ok();
            (recorder.wait().ok().stderr, "3 in threads that exited")
        } else {
            (stop_recorder(recorder), "3 still under way")
        };
        assert_has(&messages, &format!("[ unfinished calls: {cause} ]"));
        let stacks = folded("");
        assert_eq!(stacks.iter().map(|(_, count)| count).sum::<u64>(), 3);
        assert!(
            stacks.iter().all(|it| it.0.ends_with("main.startHanging;main.hang")),
            "{stacks:?}"
        );
    }
}

fn the_newest_go_works_too() {
    require_conda_forges("goroutines-newest");
    check_go_stacks("goroutines-newest");
    check_go_calls("goroutines-newest-stripped");
    check_go_strings("goroutines-newest");
}

/// `sorted` is in C, and calls back into Python.
const PYTHON: &str = "\
import sys, time
def inner(count):
    total = 0
    for number in range(count):
        total += number % 7
    return total
def outer():
    return sorted([30000] * 10, key=inner)
def nap():
    time.sleep(0.3)
def work():
    outer()
    nap()
";

/// The frames of Python's own code, and `*` for each run of others.
fn outline(stack: &str) -> String {
    let own = ["<module>", "work", "outer", "inner", "nap"];
    let mut frames: Vec<_> =
        stack.split(';').map(|frame| if own.contains(&frame) { frame } else { "*" }).collect();
    frames.dedup();
    frames.join(";")
}

fn weight_of(outlined: &str, options: &str) -> u64 {
    let stacks = folded(options).into_iter().filter(|it| outline(&it.0).starts_with(outlined));
    stacks.map(|(_, count)| count).sum()
}

fn check_python(version: &str) {
    write("my app é.py", format!("{PYTHON}work()\nwork()\n"));
    sh(format!("probeline record -N -g --off-cpu {RUNTIMES}/python{version} -S 'my app é.py'"))
        .ok();
    sh("rm my*").ok();
    assert!(weight_of("*;<module>;work;outer;*;inner", "-e cpu-clock") > 20);
    assert!(weight_of("*;<module>;work;nap;*", "-e offcpu-time") >= 2);
    assert_has(&sh("probeline script -F ip,sym,srcline").ok().stdout, "my app é.py:10\n");
    assert_has(&sh(format!("{} script", oracle())).ok().stdout, "Py_RunMain");
}

fn python_frames_lie_among_native_ones() {
    check_python("3.11");
}

fn newer_pythons_have_frames_too() {
    require_conda_forges("python3.14");
    ["3.12", "3.13", "3.14"].into_iter().for_each(check_python);
}

fn deep_python_is_marked_and_daemons_are_followed() {
    let daemon = "import posix\n\
                  def descend(depth):\n    return descend(depth - 1) if depth else outer()\n\
                  if posix.fork() or posix.fork():\n    posix._exit(0)\n\
                  nap()\nwork()\ndescend(400)\n";
    write("daemon.py", format!("{PYTHON}{daemon}"));
    sh(format!("probeline record -g sh -c '{RUNTIMES}/python3.11 -S daemon.py | cat'")).ok();
    assert!(weight_of("*;<module>;work;outer;*;inner", "") > 10);
    let deep = folded("").into_iter().filter(|it| it.0.contains("descend;outer"));
    let deep: Vec<_> = deep.map(|(stack, _)| stack).collect();
    assert!(!deep.is_empty() && deep.iter().all(|it| it.starts_with("[truncated];descend;")));
}

fn a_running_python_is_filtered_and_seen_waiting() {
    let serve = "print('ready', flush=True)\nfor line in sys.stdin:\n    work()\n    print('done', flush=True)\n";
    write("server.py", format!("{PYTHON}{serve}"));
    let server = spawn(format!("{RUNTIMES}/python3.11 -S server.py"));
    server.await_stdout("ready");
    for (filter, is_kept) in [("period > 0", true), ("period == 0", false)] {
        let events = format!("-e cpu-clock --filter '{filter}' -e off-cpu/min=100ms/");
        let recorder = start_recorder(&format!("-g {events} -p {}", server.pid()));
        for _ in 0..3 {
            server.send("");
            server.await_stdout("done");
        }
        stop_recorder(recorder);
        assert!(weight_of("*;<module>;work;nap;*", "-e offcpu-time") >= 2);
        if is_kept {
            assert!(weight_of("*;<module>;work;outer;*;inner", "-e cpu-clock") > 20);
        } else {
            assert_eq!(samples_of("cpu-clock", &script()), 0);
        }
    }
}

fn python_without_privileges_says_what_is_missing() {
    sysctl("kernel.perf_event_paranoid", "2");
    let program = "sum(number for number in range(300000))";
    let run = sh_as_nobody(format!("probeline record -g {RUNTIMES}/python3.11 -S -c '{program}'"));
    assert_has(&run.ok().stderr, "Python's frames are missing: ");
}

fn node_names_what_it_compiles() {
    let program = "function inner(sum) { for (let i = 0; i < 1e6; i++) sum = (sum * 31 + i) % 1000003; return sum }\
                   function outer() { let sum = 0; for (let i = 0; i < 150; i++) sum = inner(sum); return sum }\
                   outer()";
    let node = format!("{RUNTIMES}/node --no-turbo-inlining -e '{program}'");
    sh(format!("probeline record -N -g -F 200 --jit {node} && rm /tmp/perf-*.map")).ok();
    let stacks = folded("");
    let frames: Vec<_> = stacks[0].0.split(';').collect();
    assert_eq!(frames[0], "_start", "{frames:?}");
    let [.., caller, hot] = frames[..] else { panic!("{frames:?}") };
    assert!(hot.contains("inner") && caller.contains("outer"), "{frames:?}");

    let messages = sh(format!("probeline record -g -F 200 {node}")).ok().stderr;
    assert_has(&messages, "Start it with record --jit, or with --perf-basic-prof");
}

fn java_names_what_it_compiles() {
    let options =
        "-Xshare:off -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-Inline -XX:-UsePerfData";
    // Its map is that of a user whose process is gone when it is read.
    let other_user = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let java = format!("{other_user} {RUNTIMES}/../java/bin/java {options} -cp {RUNTIMES} Layers");
    sh(format!("probeline record -N -g -F 200 --jit {java} && rm /tmp/perf-*.map")).ok();
    let stacks = folded("");
    let frames: Vec<_> = stacks[0].0.split(';').collect();
    assert!(frames.contains(&"JavaMain") && frames[0] != "[truncated]", "{frames:?}");
    let [.., caller, hot] = frames[..] else { panic!("{frames:?}") };
    assert!(hot.contains("Layers.inner") && caller.contains("Layers.outer"), "{frames:?}");
}
