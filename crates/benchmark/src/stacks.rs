//! What whole stacks cost, beside frame pointers and perf's copies of the stack.

use std::fs;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::run::{self, DATA, number_in, run_checked};
use crate::table::compare;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Trial {
    Size,
    Cpu,
    Overhead,
    Memory,
}

const FULL: &str = "probeline record --call-graph full";
const FRAME_POINTERS: &str = "probeline record --call-graph fp";
/// This is perf 6.1, since perf 6.12 with libdw cannot unwind this program.
const DWARF: &str = "perf record --no-bpf-event --call-graph dwarf";

pub fn run(trial: Trial, rounds: usize) -> Result<()> {
    match trial {
        Trial::Size => size(rounds),
        Trial::Cpu => cpu(rounds),
        Trial::Overhead => overhead(rounds),
        Trial::Memory => memory(rounds),
    }
}

/// The line that records this many samples, in rings that hold them all.
fn recording(recorder: &str, samples: u64) -> String {
    let event = "-e syscalls:sys_enter_write --filter 'count == 8192'";
    format!("{recorder} -m 64M {event} ./this writes --deep {samples}")
}

fn size(rounds: usize) -> Result<()> {
    const SAMPLES: u64 = 500;
    let of = |recorder| {
        run_checked(&recording(recorder, SAMPLES), SAMPLES)?;
        Ok(fs::metadata(DATA)?.len() as f64 / SAMPLES as f64)
    };
    compare(
        "File size, from 500 samples of 30 frames (bytes a sample)",
        rounds,
        &[("probeline", &|| of(FULL)), ("perf, dwarf", &|| of(DWARF))],
    )
}

fn cpu(rounds: usize) -> Result<()> {
    const SAMPLES: u64 = 2000;
    let of = |recorder, reader| {
        let recording = run_checked(&recording(recorder, SAMPLES), SAMPLES)?;
        fs::rename(DATA, "kept.data")?;
        let reading = run::run(&format!("{reader} -i kept.data"))?;
        ensure!(run::printed()?.contains("descend"), "`{reader}` has not unwound the stacks");
        Ok((recording.cpu_seconds + reading.cpu_seconds) * 1e3)
    };
    compare(
        "CPU to record 2,000 such samples and get their stacks (ms)",
        rounds,
        &[
            ("probeline", &|| of(FULL, "probeline flamegraph -o -")),
            ("perf, dwarf and script", &|| of(DWARF, "perf script --no-inline")),
        ],
    )
}

fn overhead(rounds: usize) -> Result<()> {
    const SAMPLES: u64 = 2000;
    let cost = |_| Ok(number_in("cost")? * 1e9);
    let of = |recorder| run_checked(&recording(recorder, SAMPLES), SAMPLES).and_then(cost);
    compare(
        "A write that is sampled with its stack (ns)",
        rounds,
        &[
            ("probeline, full", &|| of(FULL)),
            ("probeline, -g", &|| of("probeline record -g")),
            ("probeline, fp", &|| of(FRAME_POINTERS)),
            ("perf, dwarf", &|| of(DWARF)),
            ("floor: untraced", &|| run::run("./this writes --deep 2000").and_then(cost)),
        ],
    )
}

fn memory(rounds: usize) -> Result<()> {
    let of = |seconds: u32| {
        let workload = format!("timeout {seconds} ./this writes --deep 100000000");
        run::run(&format!("time -f %M -o peak probeline record -g sh -c '{workload}; true'"))?;
        Ok(number_in("peak")? / 1024.0)
    };
    compare(
        "Peak resident memory of record -g, with its rings (MiB)",
        rounds,
        &[("2 seconds", &|| of(2)), ("10 seconds", &|| of(10))],
    )
}
