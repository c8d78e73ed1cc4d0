//! A program or a module that has been replaced has its own names or none, never its successor's.

use std::fs;

use probeline_kernel_tests::*;

use crate::names::REGISTER;
use crate::reading::*;

cases![
    a_rebuilt_program_never_lends_its_names => 400,
    a_pipe_and_a_killed_recording_have_build_ids,
    a_live_reader_outlives_an_overwritten_program,
    a_time_namespace_costs_no_names,
    the_cache_survives_its_programs,
    the_cache_is_bounded_and_leaves_others_files_alone,
    a_replaced_module_never_lends_its_names,
];

/// The workloads `stacks` and `compiler` call `sched_yield` straight from the function under test.
pub const CALLS: &str = "--call-graph fp -e syscalls:sys_enter_sched_yield";

/// The function that made each call.
pub fn callers(options: &str) -> Vec<String> {
    innermost(&sh(format!("probeline script {options}")).ok().stdout)
}

fn innermost(text: &str) -> Vec<String> {
    chains(text).iter().map(|chain| chain[0].to_owned()).collect()
}

/// The one function that made all ten calls of `stacks`.
#[track_caller]
fn caller(options: &str) -> String {
    let mut names = callers(options);
    assert_eq!(names.len(), 10);
    names.dedup();
    names.join(" ")
}

fn replace_all(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    for at in 0..=bytes.len() - old.len() {
        if bytes[at..].starts_with(old) {
            bytes[at..][..old.len()].copy_from_slice(new);
        }
    }
}

/// Where an ELF file has the note with its build id.
fn build_id_note(file: &[u8]) -> usize {
    let start = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
    file.windows(start.len()).position(|it| it == start).expect("a build id")
}

/// Writes a copy of `program` whose note with the build id is changed at this offset.
fn copy_with_changed_note(program: &str, copy: &str, offset: usize, value: u8) {
    let mut bytes = fs::read(program).unwrap();
    let note = build_id_note(&bytes);
    bytes[note + offset] ^= value;
    write(copy, bytes);
    sh(format!("chmod +x {copy}")).ok();
}

/// Records `./app` to `killed.data`, and kills the recorder once the samples are there.
fn record_and_kill() {
    let recorder =
        spawn(format!("probeline record {CALLS} -o killed.data sh -c './app 1 0; read x'"));
    sh("until probeline script -i killed.data -G 2>/dev/null | grep -c sched_yield | grep -q 10; do :; done")
        .ok();
    recorder.signal(Signal::KILL);
    recorder.send("");
    assert_eq!(recorder.wait().signal, Some(Signal::KILL));
}

fn a_rebuilt_program_never_lends_its_names() {
    const NOTE_TYPE: usize = 8;
    let files = ["finished.data", "bare.data", "switched.data.2*", "piped.data", "killed.data"];
    for has_id in [true, false] {
        let change = if has_id { 0 } else { 0x40 };
        copy_with_changed_note("/usr/bin/stacks", "old", NOTE_TYPE, change);
        copy_with_changed_note("/usr/bin/stacks-new", "new", NOTE_TYPE, change);
        sh("rm -rf *.data* app ~/.debug; touch -d 2020-01-01 old new; cp -p old app").ok();
        for options in [
            "-o finished.data",
            "-B -o bare.data",
            "--switch-output -o switched.data",
            "-o- > piped.data",
        ] {
            sh(format!("probeline record {CALLS} {options} ./app 1 0")).ok();
        }
        record_and_kill();
        let all = || files.map(|file| caller(&format!("-i {file}")));
        assert_eq!(all(), ["descend"; 5]);

        // The first way keeps the file's inode, size and time of modification.
        for replace in ["cp -p new app", "rm app; cp new app"] {
            sh(replace).ok();
            // A pipe with the id finds the copy that the finished file's recorder kept. The killed
            // recorder may or may not have stored the names.
            let kept = if has_id { "descend" } else { "[unknown]" };
            let [others @ .., killed] = all();
            assert_eq!(others, ["descend", "[unknown]", "descend", kept]);
            assert!(killed == kept || killed == "descend", "{killed}");
            let piped = sh("cat piped.data | PERF_BUILDID_DIR=/dev/null probeline script").ok();
            assert_eq!(innermost(&piped.stdout), ["[unknown]"; 10]);
            assert_has(&piped.stderr, "no symbols for /case/work/app: it");
        }
        sh("cp old app").ok();
        assert_eq!(caller("-i bare.data"), "[unknown]");
        assert_eq!(caller("-i bare.data --symfs /"), "descend");
    }
}

fn a_pipe_and_a_killed_recording_have_build_ids() {
    sh(format!("cp /usr/bin/stacks app; probeline record {CALLS} -o- ./app 1 0 > piped.data")).ok();
    record_and_kill();
    let id = sh("probeline buildid-list -i app; rm app").ok().stdout;
    for file in ["piped.data", "killed.data"] {
        // The killed recorder may have stored the names already.
        if file == "piped.data" || caller("-i killed.data") != "descend" {
            let missing = "/case/work/app: it is missing, and no copy has its build id";
            let warnings = sh(format!("probeline script -i {file}")).ok().stderr;
            assert_has(&warnings, &format!("{missing} {}", id.trim()));
        }
        for reader in ["perf", "perf-6.12"] {
            assert_eq!(sh(format!("{reader} script -G -i {file} | wc -l")).ok().stdout, "10\n");
        }
    }
    assert!(!sh("probeline script -i piped.data").ok().stderr.contains("the pipe ends"));
    sh(format!("probeline record {CALLS} -o- sh -c 'kill -9 $PPID' > cut.data || test $? = 137"))
        .ok();
    assert_has(
        &sh("probeline script -i cut.data").ok().stderr,
        "the pipe ends before its recorder",
    );
    // A copy at the same path will do, as it would on another machine.
    sh("cp /usr/bin/stacks app").ok();
    assert_eq!([caller("-i piped.data"), caller("-i killed.data")], ["descend"; 2]);
}

fn a_live_reader_outlives_an_overwritten_program() {
    let steps = "./app 1 0; read x; cp /usr/bin/stacks-new app; ./app 1 0; read x";
    sh("cp /usr/bin/stacks app").ok();
    let trace =
        spawn(format!("probeline trace -e sched_yield --call-graph fp sh -c '{steps}' 2>&1"));
    for name in ["descend", "not_run"] {
        trace.await_stdout(name);
        trace.send("");
    }
    assert_eq!(trace.wait().status, Some(0));
}

fn a_time_namespace_costs_no_names() {
    sh(format!("unshare -Tf --monotonic 86400 probeline record {CALLS} stacks 1 0")).ok();
    assert_eq!(caller(""), "descend");
}

fn the_cache_survives_its_programs() {
    sh("cp /usr/bin/stacks app; chown nobody app").ok();
    // Mappings have had build ids since Linux 5.12.
    for options in std::iter::once("").chain((kernel() >= (5, 12)).then_some("--buildid-mmap")) {
        sh(format!(
            "rm -rf ~/.debug; cp /usr/bin/stacks app; probeline record {options} {CALLS} ./app 1 0"
        ))
        .ok();
        // A pipe carries no names, and adds nothing to the cache.
        sh(format!("probeline record {options} {CALLS} -o- ./app 1 0 > piped.data")).ok();
        sh("cp /usr/bin/stacks-new app").ok();
        assert_eq!(caller("-i piped.data"), "descend");
        assert_has(&sh("perf-6.12 script").ok().stdout, " descend+0x");
    }
    // A copy that is spoilt is not used, and the next recording makes it anew.
    sh("for copy in ~/.debug/.probeline/*/elf; do cp /usr/bin/stacks-new $copy; done").ok();
    assert_eq!(caller("-i piped.data"), "[unknown]");
    sh(format!("cp /usr/bin/stacks app; probeline record {CALLS} ./app 1 0; rm app")).ok();
    assert_eq!(caller("-i piped.data"), "descend");
}

fn the_cache_is_bounded_and_leaves_others_files_alone() {
    const ID: usize = 16;
    sh("perf buildid-cache -a /usr/bin/spin; echo mine > ~/.debug/notes").ok();
    let others = || sh("find ~/.debug -type f ! -path '*/.probeline/*' | sort").ok().stdout;
    let before = others();
    assert_has(&before, "/usr/bin/spin/");
    write("~/.perfconfig", "[buildid]\nmax-size = 13M\n");
    for build in 1..=3 {
        copy_with_changed_note("/usr/bin/stacks", "app", ID, build);
        sh(format!("truncate -s 5M app; probeline record {CALLS} ./app 1 0")).ok();
        // A pipe has only the cache for its names.
        sh(format!("probeline record {CALLS} -o- ./app 1 0 > {build}.data; rm app")).ok();
    }
    let names = [1, 2, 3].map(|build| caller(&format!("-i {build}.data")));
    assert_eq!(names, ["[unknown]", "descend", "descend"]);
    assert_eq!(others(), before);
    assert_eq!(sh("find ~/.debug -xtype l").ok().stdout, "");
}

/// Loads a build of `binfmt_misc` with another build id, in which `bm_register_write` begins with
/// `prefix` and the module has this name.
fn load_variant(name: &str, prefix: &str) {
    let mut image = fs::read("/usr/lib/modules/binfmt_misc.ko").unwrap();
    replace_all(&mut image, b"binfmt_misc", name.as_bytes());
    // This name is the kernel's, and not the module's own.
    replace_all(&mut image, format!("init_{name}").as_bytes(), b"init_binfmt_misc");
    replace_all(&mut image, b"bm_register_write", format!("{prefix}_register_write").as_bytes());
    let note = build_id_note(&image);
    image[note + 16..][..2].copy_from_slice(prefix.as_bytes());
    // Without its last byte, the signature is not seen.
    image.pop();
    if let Err(error) = rustix::system::init_module(&image, c"") {
        assert!(kernel() >= (7, 0), "{error}");
        skip(&format!(
            "this kernel refuses the altered module: {}",
            sh("dmesg | tail -1").ok().stdout
        ));
    }
}

fn unload(name: &str) {
    // A file system is released a moment after its namespace has gone.
    sh(format!("until grep -q '^{name} [0-9]* 0 ' /proc/modules; do :; done")).ok();
    rustix::system::delete_module(&std::ffi::CString::new(name).unwrap(), 0).unwrap();
}

/// Has a thread named `label` call the module's `register_write`.
fn use_module(name: &str, label: &str) {
    let command = REGISTER.replacen("sh", &format!("./{label}"), 1);
    write(
        "inside",
        format!("ln -s /bin/sh {label}; mkdir -p misc; mount -t {name} none misc; {command}"),
    );
    sh("unshare -m sh -e inside").ok();
}

fn a_replaced_module_never_lends_its_names() {
    load_module();
    let recorders = ["-o perf.data", "-o- > piped.data"]
        .map(|output| start_recorder(&format!("-a -g -e kmem:kmalloc {output}")));
    use_module("binfmt_misc", "original");
    unload("binfmt_misc");
    load_variant("binfmt_temp", "tt");
    use_module("binfmt_temp", "passing");
    unload("binfmt_temp");
    load_variant("binfmt_misc", "nn");
    use_module("binfmt_misc", "successor");
    recorders.into_iter().for_each(|recorder| drop(stop_recorder(recorder)));

    let read =
        |file: &str, label: &str| sh(format!("probeline script -i {file} --comms {label}")).ok();
    let results = ["perf.data", "piped.data"]
        .map(|file| ["original", "passing", "successor"].map(|label| read(file, label)));
    unload("binfmt_misc");
    for [original, passing, successor] in results {
        assert_has(&successor.stdout, " nn_register_write+0x");
        for (run, module) in [(original, "[binfmt_misc]"), (passing, "[binfmt_temp]")] {
            assert_has(&run.stdout, &format!(" [unknown] ({module})"));
            let in_modules = run.stdout.lines().filter(|line| line.contains("([binfmt_"));
            in_modules.for_each(|line| assert_has(line, &format!(" [unknown] ({module})")));
            assert_has(
                &run.stderr,
                &format!("no symbols for {module}: the module has been unloaded"),
            );
        }
    }
}
