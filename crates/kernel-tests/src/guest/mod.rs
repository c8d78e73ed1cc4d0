//! Runs the cases inside the guest, each in a process and a directory of its own.

mod kernel_log;
mod leftovers;
mod transcript;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use kernel_log::KernelLog;
use leftovers::KernelObjects;
use rustix::process::{Pid, Signal, kill_process};

use crate::Case;
use crate::layout::{self, state};
use crate::verdict::Verdict;

/// The topics in which addresses matter. The others run without address randomization, which makes
/// programs start faster, since QEMU translates code anew at each address.
const RANDOMIZED_TOPICS: [&str; 8] = [
    "changed_code",
    "generated_code",
    "names",
    "probing",
    "replacing",
    "returns",
    "stacks",
    "usdt",
];

/// Whether `scripts/guest` booted this kernel.
pub fn is_throwaway() -> bool {
    static MARKED: LazyLock<bool> = LazyLock::new(|| {
        let line = fs::read_to_string("/proc/cmdline").unwrap_or_default();
        line.split_whitespace().any(|word| word == "probeline.throwaway")
    });
    *MARKED
}

pub fn run(cases: &[&Case], show_passing: bool) -> Result<ExitCode> {
    let mut log = KernelLog::open()?;
    let mut status = ExitCode::SUCCESS;
    for case in cases {
        let started = Instant::now();
        let problems = run_case(case, &mut log).context(case.name())?;
        let time = format!("{:.1} s", started.elapsed().as_secs_f64());
        let (verdict, remark) = match fs::read_to_string(state::SKIP_REASON) {
            _ if !problems.is_empty() => (Verdict::Failed, time),
            Ok(reason) => (Verdict::Skipped, reason.replace('\n', " ")),
            Err(_) => (Verdict::Passed, time),
        };
        println!("{}", verdict.line(case.name(), &remark));
        if verdict == Verdict::Failed {
            status = ExitCode::FAILURE;
        }
        if verdict == Verdict::Failed || show_passing {
            transcript::print(&problems);
        }
        fs::remove_dir_all(layout::CASE).context("removing the case's files")?;
    }
    Ok(status)
}

/// Returns what went wrong with the case. An error means that the guest is unfit for more.
fn run_case(case: &Case, log: &mut KernelLog) -> Result<Vec<String>> {
    for directory in [layout::WORK, layout::HOME, state::COMMANDS, state::SYSCTLS, layout::CGROUP] {
        fs::create_dir_all(directory).context(directory)?;
    }
    let topic = case.name().split("::").next().unwrap_or_default();
    let level = if RANDOMIZED_TOPICS.contains(&topic) { "2" } else { "0" };
    fs::write("/proc/sys/kernel/randomize_va_space", level).context("setting randomization")?;
    let before = KernelObjects::list()?;
    let mut problems = Vec::from_iter(run_process(case)?);
    kill_processes()?;
    restore_sysctls()?;
    problems.extend(before.leftovers()?);
    problems.extend(log.new_faults()?);
    Ok(problems)
}

fn run_process(case: &Case) -> Result<Option<String>> {
    let log = File::create(state::LOG)?;
    let mut child = Command::new(env::current_exe()?)
        .args(["--run-case", case.name()])
        .current_dir(layout::WORK)
        .env("HOME", layout::HOME)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait()));
    let Ok(ended) = receiver.recv_timeout(case.time_limit) else {
        return Ok(Some(format!("the case hit its time limit of {:?}", case.time_limit)));
    };
    let ended = ended?;
    Ok((!ended.success()).then(|| format!("the case ended with {ended}")))
}

fn kill_processes() -> Result<()> {
    let removed = poll(|| Ok(remove_cgroup(Path::new(layout::CGROUP)).is_ok()))?;
    ensure!(removed, "a process survived SIGKILL");
    Ok(())
}

/// Kills the processes of a cgroup and of those below it. It can be removed only once they are gone.
fn remove_cgroup(path: &Path) -> Result<()> {
    // Linux 5.10 has no `cgroup.kill`. A threaded cgroup lists no processes.
    for pid in fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default().lines() {
        let pid = Pid::from_raw(pid.parse()?).context("a process of another namespace")?;
        // It may have ended since it was listed.
        kill_process(pid, Signal::KILL).ok();
    }
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_cgroup(&entry.path())?;
        }
    }
    Ok(fs::remove_dir(path)?)
}

fn restore_sysctls() -> Result<()> {
    for saved in fs::read_dir(state::SYSCTLS)? {
        let saved = saved?;
        let path = layout::sysctl(&saved.file_name().to_string_lossy());
        fs::write(&path, fs::read(saved.path())?).with_context(|| format!("restoring {path}"))?;
    }
    Ok(())
}

/// Waits for the kernel to finish freeing something, which it does not announce.
fn poll(mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !done()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(true)
}
