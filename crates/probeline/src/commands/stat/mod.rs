//! `probeline stat`.

mod args;
mod totals;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use probeline_engine::{CountingSink, Interrupts, Plan, Run, Totals};
use probeline_host::capabilities::Capabilities;
use probeline_output::stat::Table;

pub use self::args::Args;
use super::Ending;
use crate::messages::{self, warn};
use crate::signals::Signals;

/// Where the counts go. It is opened late, so that a mistyped event leaves an earlier file as it was.
#[derive(Default)]
struct Output(Mutex<Option<Box<dyn Write + Send>>>);

impl Output {
    fn lock(&self) -> MutexGuard<'_, Option<Box<dyn Write + Send>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(&self, args: &Args) -> Result<()> {
        if let unopened @ None = &mut *self.lock() {
            *unopened = Some(args.open_output()?);
        }
        Ok(())
    }

    fn write(&self, text: impl AsRef<[u8]>) -> Result<()> {
        let Some(output) = &mut *self.lock() else { return Ok(()) };
        output.write_all(text.as_ref()).context("cannot write the counts")
    }
}

pub fn run(args: &Args) -> Result<Ending> {
    messages::set_verbosity(false, args.verbose);
    let (config, layout) = (args.config()?, args.layout());
    let mut signals = Signals::catch()?;
    if config.totals.is_some() {
        return totals::run(args, &config, &mut signals);
    }
    let (output, mut table, mut runs) = (Output::default(), Table::default(), 0);
    let print_interval =
        |table: &Table, number, end| output.write(layout.interval(table, number, end));
    let ending = loop {
        let prepared = Plan::new(&config, Capabilities::detect()).and_then(|plan| {
            let run = Run::open(&config, plan, false)?;
            Ok((CountingSink::new(args.count_options(), &run.source, &print_interval)?, run))
        });
        // A Ctrl-C also ends clang, whose failure must then not be reported.
        if let Some(signal) = signals.take().stop {
            break Ending::Signal(signal);
        }
        let (mut sink, mut run) = prepared?;
        output.open(args)?;
        runs += 1;
        let stopped = run.execute(&mut sink, &mut signals).and_then(|stopped| {
            if stopped.elapsed.is_none() {
                warn("the run ended before --delay had passed");
            }
            let Totals { lines, elapsed, times, warnings } =
                sink.finish(&mut run.source, &stopped)?;
            warnings.iter().for_each(warn);
            table.add(lines, elapsed);
            let is_table_whole =
                args.repeat <= 1 || runs == args.repeat || stopped.signal.is_some();
            if args.interval_print.is_none() && is_table_whole {
                output.write(layout.totals(&std::mem::take(&mut table), &args.subject(), times))?;
            }
            Ok(stopped.signal)
        });
        let is_last = runs == args.repeat || !matches!(stopped, Ok(None));
        let ending = Ending::after(stopped, run.take_command(), &mut signals)?;
        if is_last {
            return Ok(ending);
        }
    };
    // The signal came between two runs.
    if args.repeat > 1 {
        output.write(layout.totals(&table, &args.subject(), None))?;
    }
    Ok(ending)
}
