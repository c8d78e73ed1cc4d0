//! Real recordings that go to every perf, and those that only the newest perf makes.

use std::collections::BTreeSet;

use probeline_kernel_tests::*;

use crate::numbered::*;
use crate::reading::*;

cases![
    every_perf_reads_each_kind_of_recording => 600,
    deferred_chains_and_folders_read_as_in_perf => 400,
    pipes_and_traces_take_any_number_of_threads => 900,
];

const PERFS: [&str; 3] = ["perf", "perf-6.12", "newest-perf"];
/// The older perfs warn of the format that newer kernels have for the entry of a write.
const WRITTEN: &str = "syscalls:sys_exit_write";
/// On two CPUs, these have more descriptors than one record of a pipe can list.
const THREADS: usize = 4100;

/// The words that a reader prints for the samples, without a warning if it is a perf.
fn words(reader: &str, fields: &str, file: &str) -> Vec<String> {
    let read = sh(format!("{reader} script -G -F {fields} -i {file}")).ok();
    assert!(reader == "probeline" || read.stderr.is_empty(), "{reader}: {}", read.stderr);
    read.stdout.split_whitespace().map(str::to_owned).collect()
}

/// Checks that every perf finds the samples that probeline does, and returns each one's tid and event.
fn agreed_samples(file: &str) -> Vec<(String, String)> {
    let ours = words("probeline", "tid,time,event", file);
    for perf in PERFS {
        assert!(words(perf, "tid,time,event", file) == ours, "{perf} differs for {file}");
    }
    ours.chunks(3).map(|sample| (sample[0].clone(), sample[2].clone())).collect()
}

fn every_perf_reads_each_kind_of_recording() {
    let workload = Numbered::start();
    let recorder = workload.record(&format!("-z -g --switch-output -e {WRITTEN}"));
    workload.make(5);
    switch(&recorder);
    workload.make(7);
    while samples_of(WRITTEN, &script()) < 7 {}
    recorder.signal(Signal::KILL);
    assert_eq!(recorder.wait().signal, Some(Signal::KILL));
    assert_eq!(agreed_samples("perf.data.2*").len(), 5);
    assert_eq!(agreed_samples("perf.data").len(), 7);

    let record = "probeline record -e off-cpu/min=150ms/";
    sh(format!("{record} -o waits.data requests && {record} -o- requests >waits.pipe")).ok();
    for file in ["waits.data", "waits.pipe"] {
        let events: Vec<_> = agreed_samples(file).into_iter().map(|(_, event)| event).collect();
        assert_eq!(events, ["offcpu-time:"; 5]);
    }
    for file in ["perf.data", "waits.data", "waits.pipe"] {
        let report = sh(format!("newest-perf report --stdio -s comm -g none -i {file}")).ok();
        assert_has(&report.stdout, "# Samples: ");
        assert_eq!(report.stderr, "");
    }
}

fn deferred_chains_and_folders_read_as_in_perf() {
    if kernel() < (6, 19) {
        skip("this kernel cannot defer call chains");
    }
    for options in ["", "--threads", "--threads -z"] {
        let record = "newest-perf record -N --no-bpf-event -o perf.data --call-graph fp,defer";
        sh(format!("{record} {options} -e {WRITE} forks 3 4")).ok();
        assert_has(&sh("probeline report --stats").ok().stdout, "CALLCHAIN_DEFERRED");
        let script = "script --no-inline -F comm,tid,time,event,ip,dso";
        let ours = sh(format!("probeline {script}")).ok();
        assert_eq!(ours.stderr, "");
        assert_same_lines(&ours.stdout, &sh(format!("newest-perf {script}")).ok().stdout);

        let text = ours.stdout;
        let writes = chains(&text);
        assert_eq!(writes.len(), 12, "{text}");
        assert!(writes.iter().all(|chain| chain.iter().any(|it| it.contains("libc"))), "{text}");
        sh("rm -r perf.data").ok();
    }
}

fn pipes_and_traces_take_any_number_of_threads() {
    let crowd = spawn(format!("crowd {THREADS}"));
    crowd.await_stdout("ready");
    let watch = |command: String| {
        let recorder = spawn(format!("exec probeline {command} -p {}", crowd.pid()));
        recorder.await_stderr("Press Ctrl-C");
        crowd.send("");
        crowd.await_stdout("done");
        assert_none_lost(&stop_recorder(recorder));
    };

    watch(format!("record -m 4M -e {WRITTEN} -o- >pipe"));
    let samples = agreed_samples("pipe");
    assert!(samples.iter().all(|(_, event)| *event == format!("{WRITTEN}:")));
    assert_eq!([samples.len(), BTreeSet::from_iter(samples).len()], [THREADS; 2]);

    watch("trace -e write -o calls".into());
    assert_eq!(sh("grep -c 'write(.* = 1$' calls").ok().stdout, format!("{THREADS}\n"));
}
