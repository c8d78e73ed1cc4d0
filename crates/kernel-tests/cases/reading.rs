//! What the cases use to read a recording, with stock perf as the oracle.

use probeline_kernel_tests::*;

pub const WRITE: &str = "syscalls:sys_enter_write";

/// `probeline script`'s text for `perf.data`.
pub fn script() -> String {
    sh("probeline script").ok().stdout
}

/// The oldest perf here that can print the running kernel's tracepoints, and lays text out as we do.
pub fn oracle() -> &'static str {
    if kernel() >= (6, 19) { "newest-perf" } else { "perf-6.12" }
}

/// The same as [`script`] without types, after checking that the [`oracle`] prints it to the letter
/// and perf 6.1 the same samples.
pub fn agreed_script() -> String {
    let text = sh("probeline script --untyped --no-demangle").ok().stdout;
    // perf writes a dump's high bytes raw, and demangles only some of probeline's own names.
    let theirs = format!("{} script --no-inline --no-demangle", oracle());
    let theirs = sh(format!("{theirs} | LC_ALL=C tr '\\240-\\377' .")).ok().stdout;
    // For the same reason the two can disagree on whether a number's bytes are a string.
    let is_chance =
        |line: &str| line.contains("BPF string:") && (line.contains('.') || !line.is_ascii());
    let certain =
        |text: &str| text.split_inclusive('\n').filter(|it| !is_chance(it)).collect::<String>();
    // Recent versions of perf would take a plain `offcpu-time` for their own, so it has a space.
    assert_same_lines(
        &certain(&text),
        &certain(&theirs.replace("  offcpu-time:", " offcpu-time:")),
    );
    let samples = |reader| {
        let listing = sh(format!("{reader} script -G -F tid,time,event")).ok().stdout;
        listing.split_whitespace().map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(samples("perf"), samples("probeline"));
    text
}

/// How many of `text`'s samples are of this event.
pub fn samples_of(event: &str, text: &str) -> usize {
    text.lines().filter(|line| line.contains(&format!(" {event}:"))).count()
}

/// Records with these arguments, and counts the samples of `event`.
pub fn recorded(event: &str, arguments: &str) -> usize {
    sh(format!("probeline record {arguments}")).ok();
    samples_of(event, &script())
}

/// Each sample's value of a field that holds no space.
pub fn values<'a>(text: &'a str, field: &str) -> Vec<&'a str> {
    text.split_whitespace().filter_map(|word| word.strip_prefix(field)?.strip_prefix('=')).collect()
}

/// Compiles a source to the `.o` beside it, for a case that records with it several times.
pub fn compile(source: &str) {
    write("dump.config", "[llvm]\ndump-obj = true\n");
    sh(format!("PERF_CONFIG=dump.config probeline record --dry-run -e {source}")).ok();
}

/// The function of each frame of each call chain, leaf first.
pub fn chains(text: &str) -> Vec<Vec<&str>> {
    let function = |frame| str::split_whitespace(frame).nth(1)?.split('+').next();
    let samples = text.split("\n\n").filter(|sample| !sample.is_empty());
    samples.map(|sample| sample.lines().skip(1).filter_map(function).collect()).collect()
}

/// Starts a recorder with no command, and waits until it records.
pub fn start_recorder(arguments: &str) -> Background {
    let recorder = spawn(format!("probeline record {arguments}"));
    recorder.await_stderr("Press Ctrl-C");
    recorder
}

/// Stops it as a user would, and returns its messages.
pub fn stop_recorder(recorder: Background) -> String {
    recorder.ctrl_c();
    let run = recorder.wait();
    assert_eq!(run.signal, Some(Signal::INT));
    run.stderr
}

#[track_caller]
pub fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

#[track_caller]
pub fn assert_none_lost(messages: &str) {
    assert!(!messages.replace(" 0 lost", "").contains("lost"), "{messages}");
}

#[track_caller]
pub fn assert_same_lines(ours: &str, theirs: &str) {
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!(ours.lines().count(), theirs.lines().count());
}
