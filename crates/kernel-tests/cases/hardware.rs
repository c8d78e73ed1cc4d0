//! Machines that the guest is not: with little locked memory, with other PMUs, or with an older kernel.

use probeline_kernel_tests::*;

use crate::numbered::Numbered;
use crate::reading::*;

cases![
    default_rings_fit_a_low_limit,
    recordings_share_the_limit,
    uncore_events_are_counted_as_by_perf,
    hybrid_events_are_opened_for_each_kind_of_core,
    missing_features_are_named,
    losses_come_from_the_rings_on_an_old_kernel,
    unreported_losses_are_never_zero,
    programs_work_without_lost_counts,
];

fn default_rings_fit_a_low_limit() {
    sysctl("kernel.perf_event_paranoid", 2);
    let events = "-c 1 -e faults:u";
    for options in [
        "",
        "--overwrite",
        "--switch-output",
        "--tail-synthesize",
        "--overwrite --trigger alignment-faults:u",
        "-e minor-faults/overwrite/u -e major-faults:u -e major-faults:u --trigger alignment-faults:u",
        "-m 64 --overwrite --trigger alignment-faults:u",
    ] {
        let record = format!("probeline record -B {events} {options} faults");
        let messages = sh_as_nobody(format!("rm -f perf.data*; ulimit -l 0; {record}")).ok().stderr;
        assert_none_lost(&messages);
        let shrinks = !options.is_empty() && !options.starts_with("-m");
        assert_eq!(messages.contains("to fit the limit on locked memory"), shrinks, "{options}");
        let samples = sh_as_nobody("probeline script -i perf.data*").ok().stdout;
        assert!(samples_of("faults:u", &samples) >= 320, "{options}");
    }

    // Programs require capabilities, but not the one that lifts the limit.
    sysctl("kernel.perf_event_mlock_kb", 64);
    let limited = "ulimit -l 0; setpriv --bounding-set -ipc_lock probeline";
    if kernel() >= (5, 11) {
        // Before that, the limit also applies to BPF maps.
        let counts = sh(format!("{limited} stat -x, -e large_writes.o writes")).ok().stderr;
        assert!(counts.starts_with("100,"), "{counts}");
        let calls = sh(format!("{limited} trace -e write writes 20")).ok().stderr;
        assert_eq!(calls.matches(" write(").count(), 20);
    }
    assert!(sh(format!("{limited} stat -x, -e {WRITE} writes")).ok().stderr.starts_with("1000,"));
}

fn recordings_share_the_limit() {
    sysctl("kernel.perf_event_paranoid", 2);
    let inner = "probeline record -B -o inner.data -c 1 -e faults:u faults";
    let both = format!("ulimit -l 0; probeline record -B -m 64 -e alignment-faults:u {inner}");
    assert_has(&sh_as_nobody(both).ok().stderr, "rings have only 128 KiB");
    let samples = sh_as_nobody("probeline script -i inner.data").ok().stdout;
    assert!(samples_of("faults:u", &samples) >= 320);
}

/// Runs a command with more PMUs in sysfs. Each line of `pmus` has a name and its files.
fn with_pmus(pmus: &str, command: &str) -> Run {
    const DEVICES: &str = "/sys/bus/event_source/devices";
    for line in pmus.lines() {
        let (name, files) = line.trim().split_once(' ').unwrap();
        sh(format!("mkdir -p pmus/{name}/{{events,format}}")).ok();
        for file in files.split(' ').chain(["format/event=config:0-63"]) {
            let (path, text) = file.split_once('=').unwrap();
            write(&format!("pmus/{name}/{path}"), format!("{text}\n"));
        }
    }
    write("mocked", format!("mount --bind pmus {DEVICES} && {command}"));
    sh("unshare -m bash mocked")
}

/// The count, the unit and the name on each line of `stat -x,`.
fn lines_of(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| line.matches(',').count() >= 6);
    lines.map(|line| Vec::from_iter(line.split(',').take(3)).join(",")).collect()
}

fn uncore_events_are_counted_as_by_perf() {
    // These PMUs have the type of software events, and their event is the minor page fault.
    let files =
        "type=1 cpumask=1 events/reads=event=5 events/reads.scale=0.5 events/reads.unit=MiB";
    let pmus = format!("uncore_imc_0 {files}\nuncore_imc_1 {files}");
    let run = |command: &str| with_pmus(&pmus, command);
    let count = |line: &String| line.split(',').next().unwrap().parse::<f64>().unwrap();
    let unnumbered = |lines: &[String]| {
        Vec::from_iter(lines.iter().map(|line| line.split_once(',').unwrap().1.to_owned()))
    };

    let arguments = "stat -x, -e uncore_imc/reads/,reads,uncore_imc_1/event=5/ faults";
    let ours = lines_of(&run(&format!("probeline {arguments}")).ok().stderr);
    assert_eq!(unnumbered(&ours), ["MiB,uncore_imc/reads/", "MiB,reads", ",uncore_imc_1/event=5/"]);
    let theirs = lines_of(&run(&format!("perf-6.12 {arguments}")).ok().stderr);
    assert_eq!(unnumbered(&ours), unnumbered(&theirs));
    // Two halves of each fault make a whole. The counters start and stop one after the other.
    let faults = count(&ours[2]);
    assert!(
        faults >= 100.0 && ours.iter().all(|it| (count(it) / faults - 1.0).abs() < 0.1),
        "{ours:?}"
    );

    assert_has(&run("probeline stat -e imc/reads/ true").ok().stderr, "for 'system wide'");
    assert_has(&run("probeline stat -e imc/reads/,cs true").ok().stderr, "for 'true'");
    let apart = run("probeline stat --no-merge -x, -e imc/reads/ true").ok().stderr;
    assert_eq!(apart.lines().filter(|line| line.starts_with("CPU1,")).count(), 2, "{apart}");
    assert_has(&apart, ",MiB,uncore_imc_1/reads/,");
    assert_eq!(run("probeline list --raw-dump pmu").ok().stdout.trim(), "uncore_imc/reads/");
}

fn hybrid_events_are_opened_for_each_kind_of_core() {
    let pmus = "cpu_core type=4 cpus=0\ncpu_atom type=1 cpus=1";
    let counts = with_pmus(pmus, "probeline stat -a -d -x, true").ok().stderr;
    for pmu in ["cpu_atom", "cpu_core"] {
        assert_has(&counts, &format!("<not supported>,,{pmu}/L1-dcache-load-misses/,"));
    }
    // Neither kind has cycles, so one clock serves both.
    with_pmus(pmus, "probeline record spin 200").ok();
    assert!(samples_of("cpu-clock", &script()) > 0);

    // The event of the small cores is the minor page fault, and is opened on them alone.
    with_pmus(pmus, "probeline record -c 1 --sample-cpu -e cpu_atom/r5/u faults").ok();
    let cpus = sh("probeline script -F cpu").ok().stdout;
    assert!(cpus.lines().count() >= 100 && cpus.lines().all(|line| line.trim() == "[001]"));
}

fn missing_features_are_named() {
    for (option, feature, since) in [
        ("--buildid-mmap", "perf_event_attr.build_id", (5, 12)),
        ("-W", "PERF_SAMPLE_WEIGHT_STRUCT", (5, 12)),
        ("--data-page-size", "PERF_SAMPLE_DATA_PAGE_SIZE", (5, 11)),
        ("--code-page-size", "PERF_SAMPLE_CODE_PAGE_SIZE", (5, 11)),
        ("-e cs/config3=1/", "perf_event_attr.config3", (6, 3)),
        ("-e cs/config4=1/", "perf_event_attr.config4", (6, 19)),
    ] {
        let run = sh(format!("rm -f ran; probeline record -e faults {option} touch ran"));
        if kernel() >= since {
            run.ok();
        } else {
            assert_has(
                &run.fails().stderr,
                &format!("requires {feature}, which this kernel lacks"),
            );
            sh("test ! -e ran").ok();
        }
    }
    // Another cause of the same errno keeps its own message.
    for probeline in ["probeline", "no-lost-counts probeline"] {
        let refusal = sh(format!("{probeline} record -k realtime -e {WRITE} true")).fails().stderr;
        assert_has(&refusal, "the kernel gives that clock only to software events");
    }
}

fn start_old_recorder(workload: &Numbered, arguments: &str) -> Background {
    let pid = workload.0.pid();
    let recorder = spawn(format!("exec no-lost-counts probeline record -p {pid} {arguments}"));
    recorder.await_stderr("Recording");
    recorder
}

/// Makes 5,000 writes while the recorder cannot drain its rings.
fn overflow(workload: &Numbered, recorder: &Background) {
    recorder.signal(Signal::STOP);
    workload.make(5000);
}

/// Overflows the rings, and then makes a write that brings the report. Returns the messages.
fn record_reported_loss(events: &str) -> String {
    sh("rm -f control acks; mkfifo control acks").ok();
    let workload = Numbered::start();
    let recorder =
        start_old_recorder(&workload, &format!("-m 32 --control fifo:control,acks {events}"));
    overflow(&workload, &recorder);
    recorder.signal(Signal::CONT);
    sh("echo snapshot > control; head -n 1 acks").ok();
    workload.make(1);
    stop_recorder(recorder)
}

fn writes_read_by(reader: &str) -> usize {
    sh(format!("{reader} script -F event")).ok().stdout.matches(&format!("{WRITE}:")).count()
}

fn losses_come_from_the_rings_on_an_old_kernel() {
    let counts =
        sh(format!("no-lost-counts probeline stat -x, -e '{{{WRITE},cs}}' writes")).ok().stderr;
    assert!(counts.starts_with("1000,") && !counts.contains("warning"), "{counts}");
    let group = format!("'{{{WRITE},faults}}:S'");
    let messages = sh(format!("no-lost-counts probeline record -e {group} writes")).ok().stderr;
    assert_has(&messages, "1000 produced = 1000 recorded + 0 lost");
    assert!(!messages.contains("warning"), "{messages}");
    assert_has(&sh("probeline evlist -v").ok().stdout, "read_format: ID|GROUP,");

    // The other event's samples fit, and no loss is put down to it.
    let messages = record_reported_loss(&format!("-e {WRITE} -e syscalls:sys_enter_writev"));
    let recorded = writes_read_by("probeline");
    assert_eq!(["perf", "perf-6.12"].map(writes_read_by), [recorded; 2]);
    let sum = format!("{WRITE}: 5001 produced = {recorded} recorded + {} lost", 5001 - recorded);
    assert!(recorded < 2500 && !messages.contains("unknown"), "{messages}");
    for text in [messages, sh("probeline report --stats").ok().stdout] {
        assert_has(&text, &sum);
        assert_has(&text, "sys_enter_writev: 2 produced = 2 recorded + 0 lost");
    }

    // So many events share their rings.
    let messages = record_reported_loss(&format!("-e {WRITE} -e 'syscalls:sys_enter_sched_*'"));
    let lost = 5001 - writes_read_by("probeline");
    assert_has(&messages, &format!("lost {lost} records in rings that several events share"));
    assert_has(&messages, &format!("an unknown number of samples of {WRITE} and "));
    assert_has(&sh("probeline script").ok().stderr, &lost.to_string());
}

fn unreported_losses_are_never_zero() {
    let workload = Numbered::start();
    let recorder = start_old_recorder(&workload, &format!("-m 32 -e {WRITE}"));
    overflow(&workload, &recorder);
    // No later record reports this loss.
    recorder.signal(Signal::INT);
    recorder.signal(Signal::CONT);
    let messages = recorder.wait().stderr;
    assert_has(&messages, &format!("an unknown number of samples of {WRITE} may have met a full"));
    for text in [messages, sh("probeline report --stats").ok().stdout] {
        assert_has(&text, "an unknown number whose loss was not stored");
    }

    let recorder = start_old_recorder(&workload, &format!("--overwrite -e {WRITE}"));
    workload.make(100);
    assert_has(&stop_recorder(recorder), "100 produced = 100 recorded + 0 lost");
}

fn programs_work_without_lost_counts() {
    let messages = sh("no-lost-counts probeline record -e large_writes.o writes").ok().stderr;
    assert_has(&messages, "100 produced = 100 recorded + 0 lost");
    let stat = "no-lost-counts probeline stat -x, -e return_two.o";
    let counts = sh(format!("{stat} writes")).ok().stderr;
    assert!(counts.starts_with("1000,") && !counts.contains("warning"), "{counts}");
    let flood = "sh -c 'kill -STOP $PPID; taskset -c 1 writes 30000; kill -CONT $PPID'";
    assert!(sh(format!("{stat} {flood}")).ok().stderr.starts_with("30000,"));
    // What a program sends is counted by its samples, which a full ring drops.
    let sent = sh(format!("no-lost-counts probeline stat -x, -e slow-syscalls/min=0/ {flood}"));
    assert_has(&sent.ok().stderr, "may have met a full or paused ring");
}
