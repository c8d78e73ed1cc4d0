//! The questions that `stat --by` and bpftrace both answer in a line.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::run::{self, number_in};
use crate::table::compare;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Trial {
    Sum,
    Wildcard,
    Counting,
}

pub fn run(trial: Trial, rounds: usize) -> Result<()> {
    match trial {
        Trial::Sum => sum(rounds),
        Trial::Wildcard => wildcard(rounds),
        Trial::Counting => counting(rounds),
    }
}

/// Makes the line that puts one question to a tool, for the time of a command.
type Question = Box<dyn Fn(&str) -> String>;

fn ours(options: &'static str) -> Question {
    Box::new(move |command| format!("probeline stat -a {options} -- {command}"))
}

fn bpftrace(program: &'static str) -> Question {
    Box::new(move |command| format!("bpftrace -e '{program}' -c '{command}'"))
}

/// Runs a line whose answer must have a row with this key, and a figure within a few of this one.
/// The workload's own result is one more write.
fn run_answered(line: &str, key: &str, figure: u64) -> Result<()> {
    let text = run::run(line).and_then(|_| run::printed())?;
    let rows = text.lines().filter(|row| row.contains(key));
    let mut figures = rows.flat_map(str::split_whitespace).filter_map(|it| it.parse().ok());
    let is_right = figures.any(|seen: u64| (figure..figure + 32).contains(&seen));
    ensure!(is_right, "`{line}` did not give {figure} for {key}:\n{text}");
    Ok(())
}

fn milliseconds(question: &Question) -> Result<f64> {
    Ok(run::run(&question("/usr/bin/true"))?.seconds * 1e3)
}

fn sum(rounds: usize) -> Result<()> {
    let ours = ours("-e syscalls:sys_enter_write --by comm --sum count");
    let theirs = bpftrace("tracepoint:syscalls:sys_enter_write { @[comm] = sum(args.count); }");
    for question in [&ours, &theirs] {
        run_answered(&question("./this writes 100"), "this", 819_200)?;
    }
    compare(
        "Start to finish, a sum by comm on a tracepoint (ms)",
        rounds,
        &[("probeline", &|| milliseconds(&ours)), ("bpftrace", &|| milliseconds(&theirs))],
    )
}

fn wildcard(rounds: usize) -> Result<()> {
    let ours = ours("-e tcp_* --by func");
    let theirs = bpftrace("kprobe:tcp_* { @[func] = count(); }");
    for question in [&ours, &theirs] {
        run_answered(&question("/usr/bin/cat /proc/net/tcp"), "tcp_seq_start", 1)?;
    }
    compare(
        "Start to finish, tcp_* by function (ms)",
        rounds,
        &[("probeline", &|| milliseconds(&ours)), ("bpftrace", &|| milliseconds(&theirs))],
    )
}

fn counting(rounds: usize) -> Result<()> {
    const CALLS: u64 = 300_000;
    let work = format!("./this writes {CALLS}");
    let cost = || Ok(number_in("cost")? * 1e9);
    let of =
        |question: Question| run_answered(&question(&work), "this", CALLS).and_then(|()| cost());
    compare(
        "A write that is counted by comm at vfs_write (ns)",
        rounds,
        &[
            ("probeline", &|| of(ours("-e vfs_write --by comm"))),
            ("bpftrace, fentry", &|| of(bpftrace("fentry:vfs_write { @[comm] = count(); }"))),
            ("bpftrace, kprobe", &|| of(bpftrace("kprobe:vfs_write { @[comm] = count(); }"))),
            ("floor: untraced", &|| run::run(&work).and_then(|_| cost())),
        ],
    )
}
