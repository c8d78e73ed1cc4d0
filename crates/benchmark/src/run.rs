//! Runs one tool, and finds what it cost and what it delivered.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use probeline_host::tasks::{self, Thread};
use probeline_perf_data::{Reader, kind};
use probeline_sys::mapped_file::MappedFile;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    Pid, PidfdFlags, WaitId, WaitIdOptions, WaitOptions, pidfd_open, wait, waitid,
};

/// Where every recorder writes, and where a tool's standard output goes.
pub const DATA: &str = "perf.data";
const TEXT: &str = "stdout";

pub fn cpus() -> usize {
    thread::available_parallelism().map_or(1, Into::into)
}

/// Runs the chosen trials, or all of them, in a folder where `./this` is this program.
pub fn each<T: ValueEnum + Copy + PartialEq>(
    chosen: &[T],
    rounds: usize,
    run: fn(T, usize) -> Result<()>,
) -> Result<()> {
    // In memory, so that no disk is measured.
    let folder = tempfile::tempdir_in(if fs::exists("/dev/shm")? { "/dev/shm" } else { "/tmp" })?;
    env::set_current_dir(&folder)?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    std::os::unix::fs::symlink(env::current_exe()?, "this")?;
    let uname = rustix::system::uname();
    println!("Linux {}, {} CPUs, {rounds} rounds", uname.release().to_string_lossy(), cpus());

    let is_chosen = |trial: &&T| chosen.is_empty() || chosen.contains(trial);
    T::value_variants().iter().filter(is_chosen).try_for_each(|&trial| run(trial, rounds))
}

pub struct Running {
    line: String,
    child: Child,
    start: Instant,
}

pub struct Cost {
    pub seconds: f64,
    /// Of the tool's own threads, without its children.
    pub cpu_seconds: f64,
}

/// `line` is split as a shell would.
pub fn start(line: &str, input: Stdio) -> Result<Running> {
    let _ = fs::remove_file(DATA);
    let words = shlex::split(line).context("a quote is not closed")?;
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .stdin(input)
        .stdout(File::create(TEXT)?)
        .stderr(File::create("stderr")?);
    let start = Instant::now();
    let child = command.spawn().with_context(|| format!("cannot run {}", words[0]))?;
    Ok(Running { line: line.into(), child, start })
}

pub fn run(line: &str) -> Result<Cost> {
    start(line, Stdio::null())?.finish()
}

/// Runs a line while another is running, whose end [`run`] would wait for.
pub fn run_beside(line: &str) -> Result<()> {
    let ended = start(line, Stdio::null())?.child.wait()?;
    ensure!(ended.success(), "`{line}` failed:\n{}", printed()?);
    Ok(())
}

impl Running {
    /// The sum of a field over the files of one of its folders in `/proc`.
    pub fn sum(&self, folder: &str, file: &str, field: &str) -> Result<f64> {
        let entries = fs::read_dir(format!("/proc/{}/{folder}", self.child.id()))?.flatten();
        let texts = entries.filter_map(|entry| {
            fs::read_to_string(if file.is_empty() { entry.path() } else { entry.path().join(file) })
                .ok()
        });
        let value = |line: &str| line.strip_prefix(field)?.trim().parse::<f64>().ok();
        Ok(texts.filter_map(|text| text.lines().find_map(value)).sum())
    }

    /// Waits until there is something to read, or the tool has ended.
    pub fn await_input(&self, input: &File) -> Result<()> {
        let end = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?;
        poll(&mut [PollFd::new(input, PollFlags::IN), PollFd::new(&end, PollFlags::IN)], None)?;
        Ok(())
    }

    /// Also waits for whatever the tool left running, untimed, so that the next has a quiet machine.
    pub fn finish(mut self) -> Result<Cost> {
        drop(self.child.stdin.take());
        waitid(
            WaitId::Pid(Pid::from_child(&self.child)),
            WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
        )?;
        let seconds = self.start.elapsed().as_secs_f64();
        let status = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let times =
            status.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        let ticks: f64 = times.filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
        ensure!(
            self.child.wait()?.success(),
            "`{}` failed:\n{}",
            self.line,
            fs::read_to_string("stderr")?
        );
        while wait(WaitOptions::empty()).is_ok() {}
        wait_for_kernel_workers();
        Ok(Cost { seconds, cpu_seconds: ticks / rustix::param::clock_ticks_per_second() as f64 })
    }
}

/// A kernel worker closes a tool's tracepoints after its exit, and holds a lock that the next tool's
/// opening requires. Nothing signals its end, so this waits until no task has been blocked for a while.
fn wait_for_kernel_workers() {
    const QUIET: Duration = Duration::from_millis(200);
    const LONGEST: Duration = Duration::from_secs(30);
    let is_blocked = |pid| Thread { pid, tid: pid }.state() == Some('D');
    let (start, mut last_seen) = (Instant::now(), Instant::now());
    while last_seen.elapsed() < QUIET && start.elapsed() < LONGEST {
        thread::sleep(QUIET / 10);
        if tasks::processes().into_iter().any(is_blocked) {
            last_seen = Instant::now();
        }
    }
}

/// The events that the last tool delivered: samples in a recording, or else bpftrace's lines.
pub fn delivered() -> Result<u64> {
    let Ok(file) = File::open(DATA) else {
        return Ok(fs::read_to_string(TEXT)?.lines().filter(|line| *line == "8192").count() as u64);
    };
    let file = MappedFile::new(&file)?;
    let (mut reader, mut samples) = (Reader::from_slice(&file)?.unordered(), 0);
    while let Some(batch) = reader.next_batch()? {
        samples += batch.entries().filter(|entry| entry.record.kind == kind::SAMPLE).count() as u64;
    }
    Ok(samples)
}

/// Runs a tool that must deliver exactly `events`.
pub fn run_checked(line: &str, events: u64) -> Result<Cost> {
    let (cost, delivered) = (run(line)?, delivered()?);
    ensure!(delivered == events, "`{line}` delivered {delivered} events, not {events}");
    Ok(cost)
}

/// All that the last tool printed.
pub fn printed() -> Result<String> {
    Ok(fs::read_to_string(TEXT)? + &fs::read_to_string("stderr")?)
}

/// A number that a workload has left in a file.
pub fn number_in(file: &str) -> Result<f64> {
    Ok(fs::read_to_string(file)?.trim().parse()?)
}
