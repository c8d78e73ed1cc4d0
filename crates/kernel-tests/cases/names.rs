//! Where names come from, and that they are right after the machine or its files have changed.

use std::collections::BTreeSet;

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    a_file_carries_its_kernel_module_and_vdso,
    perfs_cache_names_its_recordings_elsewhere,
    a_damaged_or_foreign_kernel_cache_is_not_used,
    a_replaced_program_comes_from_the_cache_or_is_refused,
    programs_that_share_a_path_are_told_apart,
    a_container_has_its_own_files,
    perf_maps_are_read_if_they_are_the_processs_own,
    a_container_has_its_own_perf_map,
    jitdump_names_code_by_time,
    injected_code_is_named_by_all_readers,
    inject_takes_pipes_and_compressed_files,
    build_ids_are_listed_as_perf_lists_them,
];

const CLOCK: &str = "-e cpu-clock -F 500";
pub const REGISTER: &str =
    "sh -c 'echo :names:E::names::/bin/true: > misc/register; echo -1 > misc/names'";

/// Runs a command as if on a machine with another kernel.
fn elsewhere(command: &str) -> Output {
    write("notes", [&[4, 0, 0, 0, 4, 0, 0, 0, 3, 0, 0, 0][..], b"GNU\0", b"else"].concat());
    let hide = "mount --bind /dev/null /proc/kallsyms; mount --bind notes /sys/kernel/notes";
    sh(format!("unshare -m sh -ec '{hide}; {command}'")).ok()
}

/// Runs a command with `binfmt_misc` mounted on `misc`.
fn with_module(command: &str) {
    load_module();
    write("inside", format!("mkdir -p misc; mount -t binfmt_misc none misc; {command}"));
    sh("unshare -m sh -e inside").ok();
}

/// Each thread's name with each function that it was sampled in, for objects with `part` in their name.
fn functions_in(part: &str, reader: &str) -> BTreeSet<String> {
    let text = sh(format!("{reader} -G -F comm,ip,sym,dso")).ok().stdout;
    let samples = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let inside = samples.filter(|words| words[3].contains(part));
    inside.map(|words| format!("{} {}", words[0], words[2])).collect()
}

fn both_functions() -> BTreeSet<String> {
    ["first first", "second second"].map(String::from).into()
}

/// Checks that generated code was unwound to `main`.
#[track_caller]
fn assert_unwinds_generated_code(text: &str) {
    let chains = chains(text);
    let inside: Vec<_> = chains.iter().filter(|chain| chain.first() == Some(&"second")).collect();
    assert!(inside.len() > 10, "{text}");
    // A sample in the first or last instruction is outside the frame.
    let whole =
        inside.iter().filter(|chain| chain.starts_with(&["second", "run_generated", "main"]));
    assert!(whole.count() + 2 >= inside.len(), "{text}");
}

fn a_file_carries_its_kernel_module_and_vdso() {
    // The first recording finds the module loaded along the way, if no other case has loaded it.
    let recorder = start_recorder("-a -g -e kmem:kmalloc -o during.data");
    with_module(REGISTER);
    stop_recorder(recorder);
    assert_has(&elsewhere("probeline script -i during.data").stdout, " bm_register_write+0x");

    with_module(&format!("probeline record -z -g -e kmem:kmalloc {REGISTER}"));
    let here = script();
    assert_has(&here, "call_site=bm_register_write+0x");
    assert_has(&here, "([binfmt_misc])");
    let there = elsewhere("probeline script");
    assert_eq!(there.stdout, here);
    assert_only_cut_stacks(&there.stderr);
    let theirs = sh("perf-6.12 script --no-inline").ok().stdout;
    assert_eq!(chains(&here), chains(&theirs));
    assert_eq!(samples_of("kmem:kmalloc", &sh("perf script").ok().stdout), chains(&here).len());

    sh("probeline record -B --call-graph dwarf -e syscalls:sys_enter_clock_gettime spin-nofp 1")
        .ok();
    let text = elsewhere("probeline script").stdout;
    assert_has(&text, "([vdso])");
    assert!(chains(&text).iter().all(|chain| chain.contains(&"main")), "{text}");

    // A pipe has no end at which to put them.
    sh("probeline record -g -e sched:sched_process_exec -o- true > piped.data").ok();
    assert_has(&sh("probeline script -i piped.data").ok().stdout, " __x64_sys_execve+0x");
    let there = elsewhere("probeline script -i piped.data");
    assert_has(&there.stderr, "no kernel symbols");
    assert!(!there.stdout.contains("__x64_sys_execve"));
}

fn perfs_cache_names_its_recordings_elsewhere() {
    // perf finds a module's file, and so records its build id, only in this folder.
    let installed = "/lib/modules/$(uname -r)/kernel";
    sh(format!("mkdir -p {installed}; cp /usr/lib/modules/binfmt_misc.ko {installed}")).ok();
    // With /proc/kcore it would take the module for a part of the kernel.
    with_module(&format!(
        "mount --bind /dev/null /proc/kcore
        perf-6.12 record -o perf.data --buildid-all -g -e kmem:kmalloc {REGISTER}
        perf-6.12 script --no-inline > theirs"
    ));
    let theirs = sh("cat theirs").ok().stdout;
    sh(format!("rm -r $(dirname {installed})")).ok();
    assert_has(&theirs, "binfmt_misc.ko)");
    assert_same_lines(&elsewhere("probeline script").stdout, &theirs);

    // With a list from another boot, only the module's own file can name it.
    sh("grep -v '\\[' /proc/kallsyms > image-only").ok();
    let text = sh("probeline script --kallsyms image-only").ok().stdout;
    assert_eq!(chains(&text), chains(&theirs));
    sh("mv ~/.debug ~/moved").ok();
    assert!(
        !sh("probeline script --kallsyms image-only").ok().stdout.contains(" bm_register_write")
    );
    write("~/.perfconfig", "[BuildID]\r\n\tDir = /case/home/moved\r\n");
    assert_eq!(chains(&elsewhere("probeline script").stdout), chains(&theirs));
}

fn a_damaged_or_foreign_kernel_cache_is_not_used() {
    let names_the_kernel = || {
        sh("probeline record -g -e syscalls:sys_enter_write -e sched:sched_process_exec writes 1")
            .ok();
        assert_has(&elsewhere("probeline script").stdout, " __x64_sys_execve+0x");
    };
    let size = || sh("stat -c %s ~/.cache/probeline/kernel-symbols/*").ok().stdout;
    names_the_kernel();
    let whole = size();
    // With the cache, a recording needs only the start of the list.
    sh("head -n 2000 /proc/kallsyms > start").ok();
    let record = "probeline record -g -e sched:sched_process_exec true";
    sh(format!("unshare -m sh -ec 'mount --bind start /proc/kallsyms; {record}'")).ok();
    assert_has(&agreed_script(), " __x64_sys_execve+0x");

    sh("truncate -s -3 ~/.cache/probeline/kernel-symbols/*").ok();
    names_the_kernel();
    assert_eq!(size(), whole);

    sh("sed -i s/__x64_sys_execve/__x64_sys_forged/g ~/.cache/probeline/kernel-symbols/*").ok();
    names_the_kernel();
    sh("! grep -q __x64_sys_forged ~/.cache/probeline/kernel-symbols/*").ok();

    sh("cd ~/.cache/probeline/kernel-symbols; rm *; touch 1 2 3 4 5 6").ok();
    names_the_kernel();
    assert_eq!(size().lines().count(), 4);

    sh("chown nobody ~/.cache").ok();
    names_the_kernel();
}

fn a_replaced_program_comes_from_the_cache_or_is_refused() {
    sh(format!("cp /usr/bin/spin app; probeline record {CLOCK} ./app 100")).ok();
    let before = agreed_script();
    assert_has(&before, " spin_inner+0x");
    sh("rm app; cp /usr/bin/requests app").ok();
    assert_eq!(agreed_script(), before);

    // A pipe carries no names.
    let record = format!("probeline record -o- {CLOCK} ./app 1500 | cat > perf.data");
    sh(format!("rm -r app ~/.debug; cp /usr/bin/spin app; {record}")).ok();
    sh("cp /usr/bin/requests app").ok();
    let run = sh("probeline script").ok();
    assert_has(&run.stderr, "no symbols for /case/work/app: its build id is ");
    assert_eq!(functions_in("/app", "probeline script"), ["app [unknown]".into()].into());

    sh("mkdir -p root/case/work; cp /usr/bin/spin root/case/work/app").ok();
    let named = functions_in("/app", "probeline script --symfs root");
    assert!(named.contains("app spin_inner"), "{named:?}");
    assert_eq!(named, functions_in("/app", "perf-6.12 script --symfs root"));
}

fn programs_that_share_a_path_are_told_apart() {
    // The link gives the second program's thread another name. Overwritten, a file keeps its inode.
    sh("ln -s app new").ok();
    for replace in ["rm app; cp", "cp"] {
        let builds =
            format!("cp /usr/bin/spin app; ./app 100; {replace} /usr/bin/jit app; ./new map");
        sh(format!("rm -f app; probeline record -g {CLOCK} sh -c '{builds}'")).ok();
        let run = sh("probeline script").ok();
        // The first has its names only if the recorder has read them before it was replaced.
        let first = functions_in("/app", "probeline script --comms app");
        if !first.contains("app spin_inner") {
            assert_has(&run.stderr, "no symbols for /case/work/app: it");
            assert_eq!(first, ["app [unknown]".into()].into());
        }
        assert!(!first.contains("app run_generated"), "{first:?}");
        assert_has(&run.stdout, " run_generated+0x");
    }

    // One that is still running can be had from its process.
    sh("cp /usr/bin/spin app").ok();
    let old = spawn("./app 600000 --ready");
    old.await_stdout("ready");
    sh("rm app; cp /usr/bin/requests app").ok();
    sh(format!("probeline record {CLOCK} -p {} sleep 0.3", old.pid())).ok();
    old.signal(Signal::KILL);
    assert_eq!(old.wait().signal, Some(Signal::KILL));
    assert_has(&agreed_script(), " spin_inner+0x");
}

/// Starts a command in its own mount and pid namespaces, where `app` is `program` and `/tmp` is empty.
/// Returns it with its id outside.
fn start_container(program: &str, command: &str) -> (Background, String) {
    sh("cp /usr/bin/requests app").ok();
    let mounts =
        format!("mount -t tmpfs none /tmp; cp {program} /tmp/app; mount --bind /tmp/app app");
    let container = spawn(format!("unshare -mpf --kill-child sh -ec '{mounts}; exec {command}'"));
    container.await_stdout("ready");
    let children = format!("cat /proc/{0}/task/{0}/children", container.pid());
    let pid = sh(children).ok().stdout.trim().to_owned();
    (container, pid)
}

fn a_container_has_its_own_files() {
    let (container, pid) = start_container("/usr/bin/spin", "./app 600000 --ready");
    sh(format!("probeline record {CLOCK} -N -p {pid} -o uncached.data sleep 0.3")).ok();
    sh(format!("probeline record {CLOCK} -p {pid} -o- sleep 0.3 > piped.data")).ok();
    for file in ["uncached.data", "piped.data"] {
        let run = sh(format!("probeline script -i {file}")).ok();
        assert_has(&run.stdout, " spin_inner+0x");
        assert_eq!(run.stderr, "");
    }
    // The host runs its own program of that path meanwhile.
    sh(format!("probeline record -a -g {CLOCK} -e syscalls:sys_enter_clock_nanosleep ./app")).ok();
    container.signal(Signal::KILL);
    assert_eq!(container.wait().signal, Some(Signal::KILL));
    sh(format!("while [ -e /proc/{pid}/root/usr ]; do :; done")).ok();

    let run = sh("probeline script").ok();
    assert_has(&run.stdout, " spin_inner+0x");
    assert_has(&run.stdout, " (/case/work/app)\n");
    assert!(
        chains(&run.stdout).iter().any(|chain| chain.contains(&"handle_request")),
        "{}",
        run.stdout
    );
    assert_only_cut_stacks(&run.stderr);
    assert_eq!(sh("probeline buildid-list | grep -c /app$").ok().stdout, "2\n");
    assert_has(&sh("probeline script -i piped.data").ok().stdout, " spin_inner+0x");
}

fn perf_maps_are_read_if_they_are_the_processs_own() {
    sh(format!("rm -f /tmp/perf-*.map; probeline record -g {CLOCK} jit map")).ok();
    assert_unwinds_generated_code(&agreed_script());
    assert_eq!(functions_in(".map", "probeline script"), both_functions());

    // A file carries the lines that it needs, and a pipe does not.
    sh("rm /tmp/perf-*.map").ok();
    assert_eq!(functions_in(".map", "probeline script"), both_functions());
    sh(format!("probeline record -g {CLOCK} -o- jit map > perf.data")).ok();
    sh("chown nobody /tmp/perf-*.map").ok();
    assert_has(&sh("probeline script").ok().stderr, "it belongs to user 65534");
    assert!(functions_in(".map", "probeline script").iter().all(|it| it.ends_with("[unknown]")));
    assert_eq!(functions_in(".map", "probeline script -f"), both_functions());
    sh("chown root /tmp/perf-*.map; chmod 666 /tmp/perf-*.map").ok();
    assert_has(&sh("probeline script").ok().stderr, "any user can write it");
    sh("m=$(echo /tmp/perf-*.map); chmod 600 $m; mv $m own; ln -s $PWD/own $m").ok();
    assert_eq!(functions_in(".map", "probeline script"), both_functions());
    sh("chown -h nobody /tmp/perf-*.map").ok();
    assert_has(&sh("probeline script").ok().stderr, "it belongs to user 65534");

    sh(format!("rm /tmp/perf-*.map; probeline record --call-graph dwarf {CLOCK} jit map")).ok();
    assert_unwinds_generated_code(&script());
    sh("rm /tmp/perf-*.map").ok();
}

fn a_container_has_its_own_perf_map() {
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups ./app map --wait";
    let (container, pid) = start_container("/usr/bin/jit", as_nobody);
    let recorder = start_recorder(&format!("-g {CLOCK} -p {pid}"));
    container.send("run");
    container.await_stdout("done");
    stop_recorder(recorder);
    assert_eq!(sh(format!("stat -c %U /proc/{pid}/root/tmp/perf-1.map")).ok().stdout, "nobody\n");
    assert_unwinds_generated_code(&script());
    assert_eq!(functions_in(".map", "probeline script"), functions_in(".map", "perf-6.12 script"));
    let while_running = script();
    container.signal(Signal::KILL);
    assert_eq!(container.wait().signal, Some(Signal::KILL));
    sh(format!("while [ -e /proc/{pid}/root/usr ]; do :; done")).ok();
    assert_same_lines(&script(), &while_running);
}

fn jitdump_names_code_by_time() {
    sh(format!("probeline record --call-graph dwarf {CLOCK} jit dump")).ok();
    assert_eq!(functions_in(".dump", "probeline script"), both_functions());
    assert_unwinds_generated_code(&script());
    let lines = sh("probeline script -G -F ip,sym,srcline").ok().stdout;
    ["script.js:11", "script.js:21"].iter().for_each(|line| assert_has(&lines, line));

    sh(format!("probeline record -k boot {CLOCK} jit dump; echo earlier > jit.data")).ok();
    assert_has(&sh("probeline script").ok().stderr, "none of them is named; record with -k mono");
    assert!(functions_in(".map", "probeline script").iter().all(|it| it.ends_with("[unknown]")));
    assert!(functions_in(".dump", "probeline script").is_empty());
    assert_has(&sh("probeline inject -j -i perf.data -o jit.data").fails().stderr, "-k mono");
    assert_eq!(sh("cat jit.data").ok().stdout, "earlier\n");
}

fn injected_code_is_named_by_all_readers() {
    let injected =
        |reader| functions_in("/case/work/jitted-", &format!("{reader} script -i jit.data"));
    sh(format!("probeline record --call-graph dwarf {CLOCK} jit dump")).ok();
    sh("probeline inject --jit -i perf.data -o jit.data").ok();
    assert_eq!(
        ["probeline", "perf", "perf-6.12"].map(injected),
        [(); 3].map(|()| both_functions())
    );
    assert_eq!(
        sh("addr2line -e jitted-*-2.so 100 104").ok().stdout,
        "script.js:20\nscript.js:21\n"
    );
    // The copy still carries its kernel symbols, and is still in order.
    let run = elsewhere("probeline script -i jit.data");
    assert_unwinds_generated_code(&run.stdout);
    assert_only_cut_stacks(&run.stderr);

    sh("rm -r jitted-* ~/.debug; perf inject --jit -i perf.data -o jit.data").ok();
    assert_eq!(injected("probeline"), both_functions());
    assert_has(
        &sh("probeline script -i jit.data -G -F ip,sym,srcline").ok().stdout,
        "script.js:21",
    );
    assert_unwinds_generated_code(&sh("probeline script -i jit.data").ok().stdout);
}

fn inject_takes_pipes_and_compressed_files() {
    let record = format!("perf-6.12 record -q -z -k 1 {CLOCK}");
    sh(format!("{record} -o- jit dump | probeline inject -j > piped.data")).ok();
    sh(format!("{record} -o packed.data jit dump; probeline inject -j -i packed.data -o jit.data"))
        .ok();
    for file in ["piped.data", "jit.data"] {
        assert_eq!(
            functions_in("jitted-", &format!("perf-6.12 script -i {file}")),
            both_functions()
        );
    }
}

fn build_ids_are_listed_as_perf_lists_them() {
    load_module();
    let agreed = |options: &str| {
        let list = |reader| {
            let names = "s|/proc/kcore|[kernel.kallsyms]|; s|/tmp/perf-vdso.*|[vdso]|";
            sh(format!("{reader} buildid-list {options} | sed '{names}' | sort")).ok().stdout
        };
        assert_eq!(list("probeline"), list("perf-6.12"), "{options}");
        list("probeline")
    };
    for recorder in ["probeline", "perf-6.12"] {
        sh(format!(
            "{recorder} record -o perf.data -g {CLOCK} -e sched:sched_process_exec spin 100"
        ))
        .ok();
        let spin = format!("{} /usr/bin/spin\n", agreed("-i /usr/bin/spin").trim());
        let kernel = format!("{} [kernel.kallsyms]\n", agreed("-k").trim());
        for list in [agreed(""), agreed("-H")] {
            assert_has(&list, &spin);
            assert_has(&list, &kernel);
        }
    }
    // perf 6.12 ends the kernel after its data.
    assert_has(&agreed("-m | cut -d ' ' -f 1,2,4"), "[binfmt_misc]");
}

/// A sample can land in code without frame pointers, whose stack may then be cut.
#[track_caller]
fn assert_only_cut_stacks(warnings: &str) {
    assert!(warnings.lines().all(|line| line.contains("stacks are truncated")), "{warnings}");
}
