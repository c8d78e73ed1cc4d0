//! The pieces of work, as each tool spells them.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::run::{self, DATA, delivered, number_in, run_checked};
use crate::table::compare;

const OURS: &str = "probeline record -o perf.data";
const PERF: &str = "perf record -o perf.data";
const PERF_6_12: &str = "perf-6.12 record -o perf.data";
const WRITE: &str = "syscalls:sys_enter_write";
const BPFTRACE: &str = r#"bpftrace -e 'tracepoint:syscalls:sys_enter_write /args->count > 4096/ { printf("%d\n", args->count); }' -c"#;
const SYSCALLS: &str = "/sys/kernel/tracing/events/syscalls";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Trial {
    Object,
    Source,
    Tracepoints,
    Cpu,
    Rate,
    Overhead,
    Filter,
    Memory,
    Idle,
}

pub fn run(trial: Trial, rounds: usize) -> Result<()> {
    if !fs::exists("select.c")? {
        compile_programs()?;
    }
    match trial {
        Trial::Object => object(rounds),
        Trial::Source => source(rounds),
        Trial::Tracepoints => tracepoints(rounds),
        Trial::Cpu => recorder_cpu(rounds),
        Trial::Rate => highest_rate(rounds),
        Trial::Overhead => overhead(rounds),
        Trial::Filter => filter(rounds),
        Trial::Memory => memory(rounds),
        Trial::Idle => idle(),
    }
}

fn compile_programs() -> Result<()> {
    fs::write("select.c", include_str!("../../../examples/large_writes.c"))?;
    fs::write("send.c", include_str!("../programs/send.c"))?;
    let clang = format!("clang -target bpf -O2 -g -c -DCPUS={}", run::cpus());
    for rest in ["select.c", "-DPAYLOAD=16 send.c -o small.o", "-DPAYLOAD=2048 send.c -o large.o"] {
        run::run(&format!("{clang} {rest}"))?;
    }
    Ok(())
}

/// Shows once that a recorder delivers a workload's events, which also fills its caches.
fn start_up(recorder: &str, events: Option<u64>) -> Result<impl Fn() -> Result<f64> + use<>> {
    let quote = if recorder == BPFTRACE { "'" } else { "" };
    let line = format!("{recorder} {quote}./this writes 100{quote}");
    events.map_or_else(|| run::run(&line), |events| run_checked(&line, events))?;
    let line = format!("{recorder} /usr/bin/true");
    Ok(move || Ok(run::run(&line)?.seconds * 1e3))
}

fn floor(tracepoints: &[String]) -> Result<impl Fn() -> Result<f64> + use<>> {
    let ids = tracepoints.iter().map(|name| fs::read_to_string(format!("{SYSCALLS}/{name}/id")));
    let line = format!("./this floor {}", ids.collect::<Result<String, _>>()?);
    Ok(move || Ok(run::run(&line)?.seconds * 1e3))
}

fn object(rounds: usize) -> Result<()> {
    let with_object = |recorder: &str| start_up(&format!("{recorder} -e select.o"), Some(100));
    compare(
        "Start, attach a .o, run true and finish (ms)",
        rounds,
        &[
            ("probeline", &with_object(OURS)?),
            ("perf 6.1", &with_object(PERF)?),
            ("perf 6.1 --no-bpf-event -B", &with_object(&format!("{PERF} --no-bpf-event -B"))?),
            ("floor: the bare system calls", &floor(&["sys_enter_write".into()])?),
        ],
    )
}

fn source(rounds: usize) -> Result<()> {
    compare(
        "The same with an unchanged .c file (ms)",
        rounds,
        &[
            ("probeline", &start_up(&format!("{OURS} -e select.c"), Some(100))?),
            ("perf 6.1", &start_up(&format!("{PERF} -e select.c"), Some(100))?),
            ("bpftrace", &start_up(BPFTRACE, Some(100))?),
            ("floor: the bare system calls", &floor(&["sys_enter_write".into()])?),
        ],
    )
}

fn tracepoints(rounds: usize) -> Result<()> {
    let names =
        fs::read_dir(SYSCALLS)?.flatten().filter_map(|it| it.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.starts_with("sys_enter_")).collect();
    names.sort();
    names.truncate(100);
    let events = format!("-e syscalls:{}", names.join(",syscalls:"));
    let ours = start_up(&format!("{OURS} {events}"), None)?;
    let expected = delivered()?;
    compare(
        "Start and stop with 100 tracepoints (ms)",
        rounds,
        &[
            ("probeline", &ours),
            ("perf 6.12", &start_up(&format!("{PERF_6_12} {events}"), Some(expected))?),
            ("floor: the bare system calls", &floor(&names)?),
        ],
    )
}

fn sending(recorder: &str, object: &str) -> String {
    format!("{recorder} -a -e bpf-output/no-inherit,name=evt/ -e {object}/map:channel.event=evt/")
}

fn recorder_cpu(rounds: usize) -> Result<()> {
    const EVENTS: u64 = 1_000_000;
    // Rings that lose nothing, and less what a run without events takes.
    let cpu = |recorder| {
        let cost = |count| {
            run_checked(
                &format!("{} -m 8M ./this writes {count}", sending(recorder, "small.o")),
                count,
            )
        };
        Ok((-cost(0)?.cpu_seconds + cost(EVENTS)?.cpu_seconds) * 1e3)
    };
    let copy = || {
        let (piece, mut copy, start) = (vec![1; 1 << 20], File::create("copy")?, Instant::now());
        (0..fs::metadata(DATA)?.len() >> 20).try_for_each(|_| copy.write_all(&piece))?;
        let spent = start.elapsed();
        Ok(fs::remove_file("copy").map(|()| spent.as_secs_f64() * 1e3)?)
    };
    compare(
        "Recorder CPU for a million bpf-output events (ms)",
        rounds,
        &[
            ("probeline", &|| cpu(OURS)),
            ("perf 6.1", &|| cpu(PERF)),
            ("perf 6.1 -B, with no last pass over its file", &|| {
                cpu("perf record -B -o perf.data")
            }),
            ("floor: a plain copy", &copy),
        ],
    )
}

fn highest_rate(rounds: usize) -> Result<()> {
    // The rate rises by half until events are lost, or until the workload can go no faster.
    let highest = |line: &dyn Fn(u64) -> String| {
        let (mut rate, mut best) = (6000, 0.0);
        loop {
            run::run(&line(rate))?;
            let made = number_in("made")?;
            if delivered()? != made as u64 || made < best * 1.1 {
                return Ok(best / 1e3);
            }
            (rate, best) = (rate * 3 / 2, made);
        }
    };
    let of = |recorder, object| {
        highest(&|rate| format!("{} ./this flood {rate}", sending(recorder, object)))
    };
    let untraced = || run::run("./this flood 10000000").and_then(|_| Ok(number_in("made")? / 1e3));
    let title = |size| {
        format!(
            "Highest rate without loss, {size} from every CPU, default settings (thousands a second)"
        )
    };
    compare(
        &title("16 bytes"),
        rounds,
        &[
            ("probeline", &|| of(OURS, "small.o")),
            ("perf 6.1", &|| of(PERF, "small.o")),
            ("bpftrace", &|| highest(&|rate| format!("{BPFTRACE} './this flood {rate}'"))),
            ("ceiling: untraced", &untraced),
        ],
    )?;
    // bpftrace cannot send so much.
    compare(
        &title("2 KiB"),
        rounds,
        &[("probeline", &|| of(OURS, "large.o")), ("perf 6.1", &|| of(PERF, "large.o"))],
    )
}

fn overhead(rounds: usize) -> Result<()> {
    // Few enough for every tool's buffers, since a lost event costs less than a kept one.
    const EVENTS: u64 = 5000;
    let cost = |line: String, events| {
        run_checked(&line, events).and_then(|_| Ok(number_in("cost")? * 1e9))
    };
    let of = |recorder: &str| cost(format!("{recorder} ./this writes {EVENTS}"), EVENTS);
    compare(
        "A write whose tracepoint a program keeps (ns)",
        rounds,
        &[
            ("probeline", &|| of(&format!("{OURS} -e select.o"))),
            ("perf 6.1", &|| of(&format!("{PERF} -e select.o"))),
            ("floor: a field filter", &|| {
                of(&format!("{OURS} -e {WRITE} --filter 'count > 4096'"))
            }),
            ("floor: untraced", &|| cost(format!("./this writes {EVENTS}"), 0)),
        ],
    )?;
    let bpftrace = format!("env BPFTRACE_PERF_RB_PAGES=256 {BPFTRACE} './this writes {EVENTS}'");
    compare(
        "A write for which a program sends 16 bytes (ns)",
        rounds,
        &[
            ("probeline", &|| of(&sending(OURS, "small.o"))),
            ("perf 6.1", &|| of(&sending(PERF, "small.o"))),
            ("bpftrace", &|| cost(bpftrace.clone(), EVENTS)),
        ],
    )
}

/// Runs `recorder` over a shell that does `work`, and then waits until `look` is done.
fn while_waiting(
    recorder: &str,
    work: &str,
    look: impl Fn(&run::Running) -> Result<f64>,
) -> Result<f64> {
    let _ = fs::remove_file("ready");
    run::run("mkfifo ready")?;
    // With both ends, opening does not wait for a shell that may never start.
    let ready = File::options().read(true).write(true).open("ready")?;
    let running = run::start(
        &format!("{recorder} sh -c '{work}; echo > ready; read line; true'"),
        Stdio::piped(),
    )?;
    let seen = running.await_input(&ready).and_then(|()| look(&running));
    running.finish().and(seen)
}

/// Wall time is too coarse for this, so the kernel times the programs.
fn filter(rounds: usize) -> Result<()> {
    const SWITCH: &str = "/proc/sys/kernel/bpf_stats_enabled";
    let time = |recorder: &str, filter: &str| {
        let recorder =
            format!("{recorder} -e cpu-clock -c 100000 -d --sample-cpu --filter '{filter}'");
        let each = while_waiting(&recorder, "./this writes 500000", |running| {
            Ok(running.sum("fdinfo", "", "run_time_ns:")?
                / running.sum("fdinfo", "", "run_cnt:")?)
        })?;
        ensure!(
            delivered()? == 0 && each.is_finite(),
            "`{recorder}` kept samples, or ran no program"
        );
        Ok(each)
    };
    let (before, four) = (fs::read(SWITCH)?, "pid > 1, tid > 1, cpu < 9999, ip == 1");
    fs::write(SWITCH, "1")?;
    let compared = compare(
        "A sample that the last of four terms rejects (ns in the program)",
        rounds,
        &[
            ("probeline", &|| time(OURS, four)),
            ("perf 6.12", &|| time(&format!("{PERF_6_12} --no-bpf-event"), four)),
            ("floor: one term", &|| time(OURS, "ip == 1")),
        ],
    );
    fs::write(SWITCH, before)?;
    compared
}

fn memory(rounds: usize) -> Result<()> {
    // How much of a ring counts as resident varies, so the rings are small and are left in.
    // GNU time gives the peak of the tool or of its workload, whichever is higher.
    let peak = |line: &str| {
        run::run(&format!("time -f %M -o peak {line}"))
            .and_then(|_| Ok(number_in("peak")? / 1024.0))
    };
    let of = |recorder| {
        let peak = peak(&format!(
            "{recorder} -m 256K -e {WRITE} --filter 'count == 8192' ./this flood 5000"
        ))?;
        ensure!(delivered()? == number_in("made")? as u64, "`{recorder}` lost events");
        Ok(peak)
    };
    of(OURS)?;
    compare(
        "Peak resident memory, with rings of 256 KiB (MiB)",
        rounds,
        &[
            ("probeline", &|| of(OURS)),
            ("perf 6.12", &|| of(PERF_6_12)),
            ("floor: an empty program", &|| peak("true")),
        ],
    )
}

fn idle() -> Result<()> {
    let wakeups = |recorder| {
        while_waiting(
            &format!("{recorder} --overwrite --switch-output -e {WRITE}"),
            "sleep 2",
            |running| {
                let count = || running.sum("task", "status", "voluntary_ctxt_switches:");
                let before = count()?;
                thread::sleep(Duration::from_secs(5));
                Ok(count()? - before)
            },
        )
    };
    compare(
        "Wake-ups of an idle flight recorder in 5 s",
        1,
        &[("probeline", &|| wakeups(OURS)), ("perf 6.12", &|| wakeups(PERF_6_12))],
    )
}
