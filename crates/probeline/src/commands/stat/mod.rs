//! `probeline stat`.

mod args;
mod counters;
mod run;

use std::io::Write;

use anyhow::{Context, Result};
use probeline_output::stat::{Layout, Table};
use rustix::process::{Resource, getrlimit, setrlimit};

pub use self::args::Args;
use self::run::{Run, Totals};
use super::Ending;
use crate::messages::{self, Verbosity};
use crate::session::Signals;

/// Where the counts go, and how.
struct Report {
    output: Box<dyn Write>,
    layout: Layout,
}

impl Report {
    fn write(&mut self, text: &str) -> Result<()> {
        self.output.write_all(text.as_bytes()).context("cannot write the counts")
    }
}

pub fn run(args: &Args) -> Result<Ending> {
    messages::set_verbosity(if args.verbose > 0 { Verbosity::Verbose } else { Verbosity::Normal });
    let mut signals = Signals::catch()?;
    let (mut opened, mut table, mut runs) = (None, Table::default(), 0);
    let descriptors = getrlimit(Resource::Nofile);
    let ending = loop {
        setrlimit(Resource::Nofile, descriptors)?; // The last run raised it, and the command would inherit that.
        let prepared = Run::prepare(args);
        // A Ctrl-C also ends clang, whose failure is then no news.
        if let Some(signal) = signals.take().stop {
            break Ending::Signal(signal);
        }
        let mut run = prepared?;
        // Only now, so that a mistyped event leaves an earlier file as it was.
        let report = match &mut opened {
            Some(report) => report,
            None => opened.insert(Report { output: args.open_output()?, layout: args.layout() }),
        };
        runs += 1;
        let stopped =
            run.count(&mut signals, report).and_then(|Totals { lines, elapsed, times, stop }| {
                table.add(lines, elapsed);
                if args.interval_print.is_none()
                    && (args.repeat <= 1 || runs == args.repeat || stop.is_some())
                {
                    report.write(&report.layout.totals(
                        &std::mem::take(&mut table),
                        &args.subject(),
                        times,
                    ))?;
                }
                Ok(stop)
            });
        let is_last = runs == args.repeat || !matches!(stopped, Ok(None));
        let ending = Ending::after(stopped, run.workload.take(), &mut signals)?;
        if is_last {
            return Ok(ending);
        }
    };
    // The signal came between two runs.
    if let Some(mut report) = opened.filter(|_| args.repeat > 1) {
        report.write(&report.layout.totals(&table, &args.subject(), None))?;
    }
    Ok(ending)
}
