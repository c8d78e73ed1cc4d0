//! Boots each kernel with the cases inside, and counts the verdicts. Nothing here traces.

mod image;
pub mod schedule;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use image::Image;
use rustix::process::{Pid, Signal, kill_process};
use schedule::{Schedule, Selections, Share};

use crate::verdict::Verdict;
use crate::{Case, layout};

/// How long past a case's own limit a guest may be silent: enough to boot, or to clean up.
const GRACE: Duration = Duration::from_secs(180);

/// Shares are cut to this many cases, so that all cores stay busy until the end.
const CASES_PER_GUEST: usize = 60;

/// How each case ended on each kernel that ran it.
#[derive(Default)]
struct Tally {
    verdicts: Vec<(&'static str, &'static str, Verdict)>,
    failures: Vec<String>,
}

impl Tally {
    /// A guest keeps one core busy, so as many run at once as there are cores.
    fn run_shares(
        &mut self,
        shares: &[Share],
        run_on: &(impl Fn(&'static str, &[&Case]) -> Result<Self> + Sync),
    ) -> Result<()> {
        let mut guests: Vec<_> = shares
            .iter()
            .flat_map(|share| share.cases.chunks(CASES_PER_GUEST).map(|it| (share.kernel, it)))
            .collect();
        guests.sort_by_key(|(_, cases)| cases.len());
        let (guests, tally) = (Mutex::new(guests), Mutex::new(self));
        let next = || guests.lock().expect("no thread panics").pop();
        let work = || {
            while let Some((kernel, cases)) = next() {
                let own = run_on(kernel, cases)?;
                let mut tally = tally.lock().expect("no thread panics");
                tally.verdicts.extend(own.verdicts);
                tally.failures.extend(own.failures);
            }
            Ok(())
        };
        let cores = thread::available_parallelism()?.get();
        thread::scope(|scope| {
            let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("no thread panics"))
        })
    }

    fn count(&self, wanted: Verdict) -> usize {
        self.verdicts.iter().filter(|&&(.., verdict)| verdict == wanted).count()
    }

    /// The kernels that skipped a case, if there are some and no other ran it.
    fn only_skipped_on(&self, case: &Case) -> Option<Vec<&'static str>> {
        let own = self.verdicts.iter().filter(|(name, ..)| *name == case.name());
        let kernels =
            own.map(|&(_, kernel, verdict)| (verdict == Verdict::Skipped).then_some(kernel));
        kernels.collect::<Option<Vec<_>>>().filter(|kernels| !kernels.is_empty())
    }
}

pub fn run(cases: &[&Case], selections: &Selections, show_passing: bool) -> Result<ExitCode> {
    let schedule = Schedule::from_environment()?;
    let mut tally = Tally::default();
    if !cases.is_empty() {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
        let (image, suffix) = match env::var_os(layout::ARM64_VARIABLE) {
            Some(programs) => (Image::build_for_arm64(&checkout, programs.as_ref())?, "-arm64"),
            None => (Image::build(&checkout)?, ""),
        };
        let run_on = |kernel, cases: &[&Case]| {
            println!("running {} cases on Linux {kernel}{suffix}", cases.len());
            let mut guest = Command::new(checkout.join("scripts/guest"));
            guest
                .args([&format!("{kernel}{suffix}"), "--timeout", "0"])
                .args(image.guest_options());
            guest.args(["--", r#"exec "$@""#, layout::TEST_BINARY, "--exact"]);
            guest.args(show_passing.then_some("--nocapture"));
            guest.args(cases.iter().map(|case| case.name()));
            boot(guest, kernel, cases)
        };
        tally.run_shares(&schedule.shares(cases, selections), &run_on)?;
        for &kernel in schedule.second_choices().iter().rev() {
            let is_left =
                |case: &&Case| tally.only_skipped_on(case).is_some_and(|it| !it.contains(&kernel));
            let cases = cases.iter().copied().filter(is_left).collect();
            tally.run_shares(&[Share { kernel, cases }], &run_on)?;
        }
    }

    // A case may require a newer kernel, but it must run on some kernel.
    if env::var_os("PROBELINE_TEST_NO_SKIPS").is_some() {
        for case in cases {
            if tally.only_skipped_on(case).is_some() {
                tally.failures.push(format!("{} was skipped on every kernel", case.name()));
            }
        }
    }
    let (passed, skipped) = (tally.count(Verdict::Passed), tally.count(Verdict::Skipped));
    let failures = tally.failures;
    println!();
    failures.iter().for_each(|failure| println!("failed: {failure}"));
    if passed == 0 && failures.is_empty() {
        println!("failed: no kernel case ran; --list shows their names");
    }
    println!("{passed} passed, {} failed, {skipped} skipped", failures.len());
    Ok(if passed > 0 && failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Passes on what the guest prints. A case for which it gives no verdict has failed.
fn boot(mut guest: Command, kernel: &'static str, cases: &[&Case]) -> Result<Tally> {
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
            && let Some(case) = pending.next_if(|case| case.name() == name)
        {
            tally.verdicts.push((case.name(), kernel, verdict));
            if verdict == Verdict::Failed {
                tally.failures.push(format!("{name} on Linux {kernel}"));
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
