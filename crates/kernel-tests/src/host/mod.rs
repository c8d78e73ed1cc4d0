//! Boots each kernel with the cases inside, and counts the verdicts. Nothing here traces.

mod image;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use image::Image;
use rustix::process::{Pid, Signal, kill_process};

use crate::verdict::Verdict;
use crate::{Case, layout};

const KERNELS: [&str; 2] = ["6.1", "6.12"];
/// How long past a case's own limit a guest may be silent: enough to boot, or to clean up.
const GRACE: Duration = Duration::from_secs(180);

#[derive(Default)]
struct Tally {
    passed: usize,
    /// A case's name, once for each kernel on which it was skipped.
    skipped: Vec<String>,
    failures: Vec<String>,
}

impl Tally {
    /// Runs each kernel's share of the cases. Each guest keeps one core busy, so they run together.
    fn run_shares(
        &mut self,
        kernels: &[&'static str],
        shares: &[Vec<&Case>],
        run_on: &(impl Fn(&'static str, &[&Case]) -> Result<Self> + Sync),
    ) -> Result<()> {
        let tallies: Vec<_> = thread::scope(|scope| {
            let shares = kernels.iter().zip(shares).filter(|(_, share)| !share.is_empty());
            let guests: Vec<_> =
                shares.map(|(&kernel, share)| scope.spawn(move || run_on(kernel, share))).collect();
            guests.into_iter().map(|guest| guest.join().expect("a guest's thread")).collect()
        });
        for own in tallies {
            let Self { passed, skipped, failures } = own?;
            self.passed += passed;
            self.skipped.extend(skipped);
            self.failures.extend(failures);
        }
        Ok(())
    }
}

pub fn run(cases: &[&Case], show_passing: bool) -> Result<ExitCode> {
    let kernels = kernels()?;
    let mut tally = Tally::default();
    if !cases.is_empty() {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
        let image = Image::build(&checkout)?;
        let run_on = |kernel, cases: &[&Case]| {
            println!("running {} cases on Linux {kernel}", cases.len());
            let mut guest = Command::new(checkout.join("scripts/guest"));
            guest.args([kernel, "--timeout", "0"]).args(image.guest_options());
            guest.args(["--", r#"exec "$@""#, layout::TEST_BINARY, "--exact"]);
            guest.args(show_passing.then_some("--nocapture"));
            guest.args(cases.iter().map(|case| case.name()));
            boot(guest, kernel, cases)
        };
        let is_split = env::var_os("PROBELINE_TEST_SPLIT").is_some();
        let mut shares = vec![Vec::new(); kernels.len()];
        for (number, &case) in cases.iter().enumerate() {
            for (position, share) in shares.iter_mut().enumerate() {
                if !is_split || number % kernels.len() == position {
                    share.push(case);
                }
            }
        }
        tally.run_shares(&kernels, &shares, &run_on)?;
        if is_split && kernels.len() > 1 {
            // What one kernel had to skip goes to the other.
            for share in &mut shares {
                share.retain(|case| tally.skipped.iter().any(|name| name == case.name()));
            }
            shares.reverse();
            tally.run_shares(&kernels, &shares, &run_on)?;
        }
    }

    let Tally { passed, skipped, mut failures } = tally;
    // A case may need the newer kernel, but it must run on some kernel.
    if env::var_os("PROBELINE_TEST_NO_SKIPS").is_some() {
        for name in cases.iter().map(|case| case.name()) {
            if skipped.iter().filter(|other| *other == name).count() == kernels.len() {
                failures.push(format!("{name} was skipped on every kernel"));
            }
        }
    }
    println!();
    failures.iter().for_each(|failure| println!("failed: {failure}"));
    if passed == 0 && failures.is_empty() {
        println!("failed: no kernel case ran; --list shows their names");
    }
    println!("{passed} passed, {} failed, {} skipped", failures.len(), skipped.len());
    Ok(if passed > 0 && failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn kernels() -> Result<Vec<&'static str>> {
    let Some(wanted) = env::var_os("PROBELINE_TEST_KERNEL") else {
        return Ok(KERNELS.into());
    };
    match KERNELS.into_iter().find(|kernel| wanted == *kernel) {
        Some(kernel) => Ok(vec![kernel]),
        None => bail!("PROBELINE_TEST_KERNEL is {wanted:?}; use {}", KERNELS.join(" or ")),
    }
}

/// Passes on what the guest prints. A case for which it gives no verdict has failed.
fn boot(mut guest: Command, kernel: &str, cases: &[&Case]) -> Result<Tally> {
    guest.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut guest = guest.spawn().context("running scripts/guest")?;
    let output = BufReader::new(guest.stdout.take().context("the guest's output")?);
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || output.split(b'\n').try_for_each(|line| sender.send(line)));

    let mut tally = Tally::default();
    let mut pending = cases.iter().peekable();
    loop {
        let patience = GRACE + pending.peek().map_or(Duration::ZERO, |case| case.time_limit);
        let line = match lines.recv_timeout(patience) {
            Ok(line) => String::from_utf8_lossy(&line?).into_owned(),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                println!("{kernel:>4}| the guest was silent for {patience:?}");
                kill_process(Pid::from_child(&guest), Signal::TERM)?;
                break;
            }
        };
        println!("{kernel:>4}| {line}");
        if let Some((verdict, name)) = Verdict::parse(&line)
            && pending.next_if(|case| case.name() == name).is_some()
        {
            match verdict {
                Verdict::Passed => tally.passed += 1,
                Verdict::Skipped => tally.skipped.push(name.into()),
                Verdict::Failed => tally.failures.push(format!("{name} on Linux {kernel}")),
            }
        }
    }

    let ended = guest.wait()?;
    let unfinished = |case: &&Case| format!("{} on Linux {kernel}: the guest died", case.name());
    tally.failures.extend(pending.map(unfinished));
    if !ended.success() && tally.failures.is_empty() {
        tally.failures.push(format!("the guest of Linux {kernel} ended with {ended}"));
    }
    Ok(tally)
}
