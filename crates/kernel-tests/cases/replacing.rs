//! What other programs ask of perf.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    cargo_flamegraph_draws_the_right_graph => 400,
    profilers_command_lines_work => 600,
    context_switches_are_recorded,
    options_for_samples_give_perfs_attrs => 400,
    a_functions_lines_are_listed,
    hostile_names_stay_text,
];

fn cargo_flamegraph_draws_the_right_graph() {
    if sh("command -v flamegraph").status != Some(0) {
        skip("PROBELINE_FLAMEGRAPH is not set; scripts/test sets it");
    }
    sh("PERF=probeline flamegraph -o graph.svg -- spin-nofp 1000").ok();
    let graph = sh("cat graph.svg").ok().stdout;
    let share = |function: &str| {
        let title = graph.split(&format!("<title>{function} (")).nth(1).expect(function);
        let percent = title.split_once("samples, ").and_then(|it| it.1.split('%').next());
        percent.unwrap().parse::<f64>().unwrap()
    };
    let shares = ["main", "spin_outer", "spin_middle", "spin_inner"].map(share);
    assert!(shares.is_sorted_by(|a, b| a >= b) && shares[3] > 50.0, "{shares:?}");
}

fn profilers_command_lines_work() {
    let _cgroups = crate::confinement::Cgroups::new();
    let script = |options: &str| sh(format!("probeline script {options}")).ok().stdout;
    for (recording, reading, expected) in [
        // Hotspot
        (
            "-o perf.data --call-graph dwarf --event cycles --aio -z --compression-level=3 --sample-cpu --mmap-pages 1024",
            "",
            "spin_middle",
        ),
        (
            "-o perf.data --call-graph fp --switch-events --event sched:sched_switch --all-cpus",
            "",
            "prev_comm=",
        ),
        // FlameGraph and inferno
        ("-F 99 -a -g --", "--header -F comm,pid,tid,cpu,time,event,ip,sym,dso,trace", "# cmdline"),
        ("-F 99 -g --", "-F+srcline", "spin.c:"),
        // JMH
        (
            "--freq max --event cycles --output perf.data",
            "--fields time,event,ip,sym,dso --input perf.data",
            "spin_inner",
        ),
        // rustc-perf
        (
            "--call-graph=dwarf --output=perf.data --freq=299 --event=cycles:u",
            "-F +pid",
            "spin_outer",
        ),
        // BOLT and llvm-profgen
        (
            "-e cycles:u -T -vv --",
            "--show-mmap-events --no-itrace -f -i perf.data",
            "PERF_RECORD_MMAP2",
        ),
        ("-k boot", "-D", "PERF_RECORD_SAMPLE(IP, 0x2)"),
    ] {
        sh(format!("probeline record {recording} spin 200")).ok();
        assert_has(&script(reading), expected);
    }
    assert_has(
        &sh("probeline script -F pid,event,addr,ip").fails().stderr,
        "do not have ADDR attribute set. Cannot print 'addr' field.",
    );
    assert_has(&sh("probeline record -q --event cycles -o - echo 1 >piped").ok().stderr, "1\n");

    sh("probeline record spin 50 && probeline script report gecko").ok();
    sh("probeline script report gecko --save-only named && cmp named gecko_profile.json").ok();

    // gProfiler
    let recorder = start_recorder(
        "-F 99 -g -o out --switch-output=1000s,signal --switch-max-files=1 -m 129 -k 1 -a -e cpu-clock -e cpu-clock -G a,b",
    );
    sh("test -e out && within b spin 300 && spin-nofp 300").ok();
    recorder.signal(Signal::USR2);
    recorder.await_stderr("Dump out.");
    sh("probeline inject --jit -o injected -i out.2*").ok();
    recorder.signal(Signal::TERM);
    assert_eq!(recorder.wait().signal, Some(Signal::TERM));
    let text = script("-F +pid -i injected");
    assert!(text.contains("spin_inner") && !text.contains("spin-nofp"), "{text}");

    let events =
        "instructions:u,cycles:u,task-clock,cpu-clock,faults,context-switches,branch-misses";
    let counts = sh(format!("probeline stat '-x;' -e {events} --log-fd 1 true")).ok().stdout;
    assert_has(&counts, ";msec;task-clock;");
    let jmh = "--log-fd 2 --delay 1 --field-separator , --detailed --detailed --detailed --interval-print 100";
    assert_has(&sh(format!("probeline stat {jmh} spin 300")).ok().stderr, ",msec,task-clock,");
}

fn context_switches_are_recorded() {
    sh("probeline record -e cs -c 1 --switch-events requests").ok();
    let [ours, theirs] = ["probeline", "perf-6.12"]
        .map(|reader| sh(format!("{reader} script --show-switch-events")).ok().stdout);
    assert_same_lines(&ours, &theirs);
    assert!(samples_of("cs", &ours) >= 5);
    assert_eq!(ours.matches("PERF_RECORD_SWITCH OUT").count(), samples_of("cs", &ours));
}

fn options_for_samples_give_perfs_attrs() {
    if kernel() < (5, 12) {
        skip("samples have had page sizes and latencies since Linux 5.12");
    }
    const COMPARED: [&str; 4] =
        ["sample_type", "branch_sample_type", "exclude_user", "exclude_kernel"];
    let attr = |text: &str| {
        let words = text.split([',', '|', '\n']).flat_map(|it| it.split(": ")).map(str::trim);
        let mut words: Vec<_> = words.filter(|it| *it != "IDENTIFIER").collect();
        words.retain(|it| {
            COMPARED.contains(it) || it.chars().all(|c| c.is_ascii_uppercase() || c == '_')
        });
        words.join(" ")
    };
    for options in
        ["-d --phys-data --data-page-size --code-page-size -W --all-user", "-R --all-kernel"]
    {
        let [ours, theirs] = ["probeline", "perf-6.12"].map(|recorder| {
            let record =
                format!("{recorder} record -B -N --no-bpf-event -e faults {options} faults");
            attr(&sh(format!("{record} && probeline evlist -v | sed -n 1p")).ok().stdout)
        });
        assert_eq!(ours, theirs);
        assert_has(&ours, "sample_type IP TID TIME");
    }
    // The guests have no PMU, so branches can be asked for, and no more.
    for options in ["-b", "-j any_call,u", "--call-graph lbr"] {
        let refusal = sh(format!("probeline record {options} true")).fails().stderr;
        assert_has(&refusal, "this machine cannot record those branches");
    }
    assert_has(&sh("probeline record -b -e cs true").ok().stderr, "gives it no branches");
}

fn a_functions_lines_are_listed() {
    let run = sh("probeline probe -x /usr/bin/orders -L place_order").ok();
    assert_has(&run.stderr, "so lines have no text");
    let path = run.stdout.split(['@', ':']).nth(1).unwrap().to_owned();
    write("orders.c", include_str!("../workloads/orders.c"));
    let show = format!(
        "mkdir -p \"$(dirname '{path}')\" && cp orders.c '{path}' && probeline probe -x /usr/bin/orders -L place_order && rm '{path}'"
    );
    let text = sh(show).ok().stdout;
    assert_has(&text, "\n      0  __attribute__((noipa)) static long place_order(");
    assert_has(&text, "\n      6      orders_placed++;");
    assert!(!text.contains("main("), "{text}");
    assert_has(&sh("probeline probe -L vfs_read").fails().stderr, "requires the kernel's DWARF");
}

fn hostile_names_stay_text() {
    // The program's name is also its thread's and its object's, and is given to a function.
    let name = b"<b>\"'\x1b[2J\n\xff&;";
    let mut program = std::fs::read("/usr/bin/spin").unwrap();
    for at in 0..program.len() - 11 {
        if program[at..].starts_with(b"spin_middle") {
            program[at..][..11].copy_from_slice(&name[..11]);
        }
    }
    write("program", program);
    write("name", name);
    let run = "\"./$(cat name)\" 100";
    sh(format!("chmod +x program && mv program \"$(cat name)\" && probeline record -g {run}")).ok();
    sh("ln -s \"$(cat name)\" link").ok();
    for (command, escape) in [
        ("script --header --show-task-events --show-mmap-events -F +srcline", r"\x1b[2J"),
        ("script -D", r"\x1b[2J"),
        ("report --stdio --header", r"\x1b[2J"),
        ("buildid-list", r"\x1b[2J"),
        ("flamegraph --folded", r"\x1b[2J"),
        ("flamegraph -o -", r"\x1b[2J"),
        ("data convert --to-json -", "[2J"),
        ("data convert --to-jsonl -", "[2J"),
        ("data convert --to-firefox -", "[2J"),
        // No probe could spell the function, so it is not listed.
        ("list -x ./link", "spin_inner"),
        (&format!("trace -e execve,exit_group sh -c '{run}'"), r"\x1b[2J"),
        (&format!("stat -e faults {run}"), r"\x1b[2J"),
    ] {
        sh(format!("probeline {command} >out 2>&1")).ok();
        let text = String::from_utf8(std::fs::read("out").unwrap()).expect(command);
        assert_has(&text, escape);
        assert!(!text.contains('\x1b') && !text.contains("[2J\n"), "{command}");
        assert!(command != "flamegraph -o -" || !text.contains("<b>\""));
    }
}
