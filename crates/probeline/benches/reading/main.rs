//! Times `script` and `report` against perf. `scripts/bench-reading` makes the recordings and runs it.

mod resize;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const PROBELINE: &str = env!("CARGO_BIN_EXE_probeline");
const RUNS: usize = 5;
/// A reader that takes longer is timed once.
const SLOW: f64 = 15.0;

/// The work, its recording, its number of samples, its arguments and the ratio to reach.
const WORK: [(&str, &str, usize, &str, u32); 4] = [
    ("`script`, frame-pointer stacks", "stacks", 1_000_000, "script", 10),
    ("`script`, tracepoints", "tracepoint", 1_000_000, "script", 10),
    ("`script --inline`, DWARF stacks", "dwarf", 50_000, "script --inline", 20),
    ("`report --stdio`, call graphs", "stacks", 1_000_000, "report --stdio", 5),
];

/// In seconds.
#[derive(Clone, Copy)]
struct Times {
    wall: f64,
    cpu: f64,
}

fn main() -> Result<()> {
    let folder = std::env::args().nth(1).filter(|it| !it.starts_with('-'));
    let folder = PathBuf::from(folder.context("run scripts/bench-reading")?);
    let perf_6_12 = std::env::var("PROBELINE_PERF_6_12").context("run scripts/bench-reading")?;
    let scratch = tempfile::tempdir_in(&folder)?;
    let input = scratch.path().join("perf.data");
    println!(
        "{} cores; median wall time / mean CPU time of {RUNS} runs\n",
        std::thread::available_parallelism()?
    );
    println!(
        "| Work | Samples | perf 6.1 | perf 6.12 | probeline | Ratio | Aim | Memory | \
         Ten times the samples | Text beside 6.12's |\n|{}",
        " --- |".repeat(10)
    );
    for (title, recording, samples, arguments, aim) in WORK {
        let command = |program: &str| {
            let mut command = Command::new(program);
            command.args(arguments.split(' ')).arg("-i").arg(&input);
            command.arg("--kallsyms").arg(folder.join("kallsyms"));
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            command
        };
        let recording = folder.join(format!("{recording}.data"));
        resize::resize(&recording, &input, samples)?;
        let text = compare(&mut command(PROBELINE), &mut command(&perf_6_12), scratch.path())?;
        let [old, new, ours] = time(["perf", &perf_6_12, PROBELINE].map(command))?;
        let memory = peak_memory(&mut command(PROBELINE))?;
        resize::resize(&recording, &input, 10 * samples)?;
        let [tenfold] = time([command(PROBELINE)])?;
        let tenfold_memory = peak_memory(&mut command(PROBELINE))?;

        let shown = |times: Times| format!("{:.2} / {:.2} s", times.wall, times.cpu);
        let (wall, cpu) = (old.wall.min(new.wall) / ours.wall, old.cpu.min(new.cpu) / ours.cpu);
        let (growth, cpu_growth) = (tenfold.wall / ours.wall, tenfold.cpu / ours.cpu);
        println!(
            "| {title} | {samples} | {} | {} | {} | {wall:.1}× / {cpu:.1}× | {aim}× | {memory} MB | \
             {growth:.1}× / {cpu_growth:.1}×, {tenfold_memory} MB | {text} |",
            shown(old),
            shown(new),
            shown(ours),
        );
    }
    Ok(())
}

/// The times of each command. They take turns, so that other load falls on all alike.
fn time<const N: usize>(mut commands: [Command; N]) -> Result<[Times; N]> {
    let mut runs = [const { Vec::<Times>::new() }; N];
    for _ in 0..RUNS {
        for (command, runs) in commands.iter_mut().zip(&mut runs) {
            if runs.iter().all(|run| run.wall < SLOW) {
                let (start, cpu) = (Instant::now(), cpu_time_of_children()?);
                ensure!(command.status()?.success(), "{command:?} failed");
                runs.push(Times {
                    wall: start.elapsed().as_secs_f64(),
                    cpu: cpu_time_of_children()? - cpu,
                });
            }
        }
    }
    Ok(runs.map(|mut runs| {
        runs.sort_by(|a, b| a.wall.total_cmp(&b.wall));
        // CPU time comes in ticks, which only a mean can resolve.
        let cpu = runs.iter().map(|run| run.cpu).sum::<f64>() / runs.len() as f64;
        Times { wall: runs[runs.len() / 2].wall, cpu }
    }))
}

fn cpu_time_of_children() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/stat")?;
    // `cutime` and `cstime`, counted from the state, which follows the name.
    let fields = status.rsplit(") ").next().unwrap_or_default().split(' ').skip(13).take(2);
    let ticks: u64 = fields.map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// The most memory, in MB, that a command is seen to hold beyond mapped files.
fn peak_memory(command: &mut Command) -> Result<u64> {
    let (mut child, mut peak) = (command.spawn()?, 0);
    while child.try_wait()?.is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        peak =
            peak.max(line.and_then(|it| it.split_whitespace().next()?.parse().ok()).unwrap_or(0));
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(peak / 1000)
}

/// Says how alike the two commands' texts are.
fn compare(ours: &mut Command, theirs: &mut Command, scratch: &Path) -> Result<String> {
    let text = |command: &mut Command| {
        let path = scratch.join("text");
        ensure!(command.stdout(fs::File::create(&path)?).status()?.success(), "{command:?} failed");
        Ok(fs::read(path)?)
    };
    let (ours, theirs) = (text(ours)?, text(theirs)?);
    let lines = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count();
    Ok(match ours == theirs {
        true => format!("The same {} MB", ours.len() / 1_000_000),
        false => format!("{} lines for {}", lines(&ours), lines(&theirs)),
    })
}
