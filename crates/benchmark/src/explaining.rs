//! What `--explain` costs a busy server, and what `leaks` costs a program that allocates often.

use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::run::{self, DATA, number_in};
use crate::table::compare;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Trial {
    Server,
    Leaks,
}

pub fn run(trial: Trial, rounds: usize) -> Result<()> {
    match trial {
        Trial::Server => server(rounds),
        Trial::Leaks => leaks(rounds),
    }
}

/// With one client, each request is two wake-ups and two context switches, which is the worst case.
/// Only the second run counts, since a recorder loads its tables during the first.
const LOAD: &str = "sh -c 'for run in 1 2; do redis-benchmark -s redis.sock -c 1 -n 15000 -t get --csv >rate; done'";

fn server(rounds: usize) -> Result<()> {
    let of = |recorder: &str| {
        let server =
            run::start("redis-server --port 0 --unixsocket redis.sock --save ''", Stdio::null())?;
        run::run_beside("sh -c 'until redis-cli -s redis.sock ping; do sleep 0.1; done'")?;
        run::run_beside(&format!("{recorder} {LOAD}"))?;
        let rates = fs::read_to_string("rate")?;
        let rate: f64 = rates
            .lines()
            .last()
            .and_then(|row| row.split('"').nth(3))
            .context("no rate")?
            .parse()?;
        let _ = fs::remove_file(DATA);
        run::run_beside("redis-cli -s redis.sock shutdown")?;
        server.finish().map(|_| 1e6 / rate)
    };
    let explain = "probeline record -a --explain -e slow-calls/func=vfs_fsync_range,min=200ms/ --";
    compare(
        "A request to redis (us)",
        rounds,
        &[
            ("probeline, --explain", &|| of(explain)),
            ("perf 6.12, sched record -g", &|| of("perf-6.12 sched record -g --")),
            ("floor: untraced", &|| of("")),
        ],
    )
}

fn leaks(rounds: usize) -> Result<()> {
    const WORK: &str = "./this allocations 5000";
    const PAIRING: &str = "\
        uprobe:/lib/x86_64-linux-gnu/libc.so.6:malloc /pid == cpid/ { @size[tid] = arg0; } \
        uretprobe:/lib/x86_64-linux-gnu/libc.so.6:malloc /@size[tid]/ { @live[retval] = (@size[tid], ustack); delete(@size[tid]); } \
        uprobe:/lib/x86_64-linux-gnu/libc.so.6:free /pid == cpid/ { delete(@live[arg0]); }";
    let of = |line: &str, answer: &str| {
        let mut text = run::run(line).and_then(|_| run::printed())?;
        if fs::exists(DATA)? {
            fs::rename(DATA, "kept.data")?;
            text = run::run("probeline script -i kept.data").and_then(|_| run::printed())?;
        }
        ensure!(text.contains(answer), "`{line}` did not find the leak:\n{text}");
        Ok(number_in("cost")? * 1e6)
    };
    compare(
        "A malloc and its free (us)",
        rounds,
        &[
            ("probeline, leaks", &|| {
                of(&format!("probeline record -e leaks {WORK}"), "leaked_bytes=4321 ")
            }),
            ("bpftrace", &|| of(&format!("bpftrace -e '{PAIRING}' -c '{WORK}'"), "(4321,")),
            ("floor: untraced", &|| of(WORK, "")),
        ],
    )
}
