//! `probeline record`.

mod accounts;
mod args;
mod control;
mod files;
mod flight_args;
mod live;
mod recorder;
mod sample_args;
mod schedule;
mod summary;

use anyhow::{Context, Result};
use probeline_sys::workload::HeldWorkload;

pub use self::args::{Args, parse_pages};
pub use self::live::Live;
use self::recorder::Recorder;
pub use self::sample_args::parse_call_graph;
use super::Ending;
use crate::session::Signals;
use crate::{filters, messages};

pub fn run(args: &Args) -> Result<Ending> {
    messages::set_verbosity(args.verbosity());
    if let Some(action) = args.setup_filter {
        return filters::setup::run(action).map(|()| Ending::Status(0));
    }
    let mut signals = Signals::catch()?;
    let prepared = Recorder::prepare(args);
    // A Ctrl-C also ends clang, whose failure is then no news.
    if let Some(signal) = signals.take().stop {
        return Ok(Ending::Signal(signal));
    }
    let Some((mut recorder, held)) = prepared? else { return Ok(Ending::Status(0)) };

    held.iter().for_each(|held| signals.set_command(held.pid()));
    recorder.start()?;
    let failure = || crate::commands::cannot_run(&args.command[0]);
    let mut workload = held.map(HeldWorkload::start).transpose().with_context(failure)?;
    let recorded = recorder.record(&mut workload, &mut signals);
    Ending::after(recorded, workload, &mut signals)
}
