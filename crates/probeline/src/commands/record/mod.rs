//! `probeline record`.

mod accounts;
mod args;
mod control;
mod files;
mod flight_args;
mod recorder;
mod schedule;
mod sources;

use std::os::unix::process::ExitStatusExt;

use anyhow::{Context, Result};
use probeline_sys::workload::HeldWorkload;

pub use self::args::Args;
use self::recorder::Recorder;
use super::Ending;
use crate::session::Signals;
use crate::{filters, messages};

pub fn run(args: &Args) -> Result<Ending> {
    messages::set_verbosity(args.verbosity());
    if let Some(action) = args.filters.setup {
        return filters::setup::run(action).map(|()| Ending::Status(0));
    }
    let mut signals = Signals::catch()?;
    let prepared = Recorder::prepare(args);
    // A Ctrl-C also ends clang, whose failure is then no news.
    if let Some(signal) = signals.take().stop {
        return Ok(Ending::Signal(signal));
    }
    let Some((mut recorder, held)) = prepared? else { return Ok(Ending::Status(0)) };

    recorder.start()?;
    let failure = || format!("cannot run '{}'", args.command[0].display());
    let mut workload = held.map(HeldWorkload::start).transpose().with_context(failure)?;
    let recorded = recorder.record(&mut workload, &mut signals);
    let Some(mut workload) = workload else {
        return Ok(recorded?.map_or(Ending::Status(0), Ending::Signal));
    };

    // As in perf: the signal that killed the command, or else the one that stopped us, or its status.
    let outlived_target = workload.status()?.is_none() && matches!(recorded, Ok(None));
    workload.terminate()?;
    let stop = recorded?;
    loop {
        if let Some(status) = workload.status()? {
            return Ok(match status.signal().filter(|_| !outlived_target).or(stop) {
                Some(signal) => Ending::Signal(signal),
                None => Ending::Status(status.code().unwrap_or(0) as u8),
            });
        }
        signals.wait()?;
        if let Some(again) = signals.take().stop {
            return Ok(Ending::Signal(again));
        }
    }
}
