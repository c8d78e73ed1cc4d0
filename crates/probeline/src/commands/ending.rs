//! How the process ends.

use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use probeline_engine::Interrupts;
use probeline_sys::workload::Workload;

use crate::signals::Signals;

pub enum Ending {
    Status(u8),
    /// By this signal, which a shell tells apart from any status.
    Signal(i32),
}

impl Ending {
    /// Ends the command of a run, if it has one. `stopped` has the signal that stopped the run.
    pub fn after(
        stopped: Result<Option<i32>>,
        workload: Option<Workload>,
        signals: &mut Signals,
    ) -> Result<Self> {
        let Some(mut workload) = workload else {
            return Ok(stopped?.map_or(Self::Status(0), Self::Signal));
        };

        // As in perf: the signal that killed the command, or else the one that stopped us, or its status.
        let outlived_target = workload.status()?.is_none() && matches!(stopped, Ok(None));
        workload.terminate()?;
        let stop = stopped?;
        loop {
            if let Some(status) = workload.status()? {
                return Ok(match status.signal().filter(|_| !outlived_target).or(stop) {
                    Some(signal) => Self::Signal(signal),
                    None => Self::Status(status.code().unwrap_or(0) as u8),
                });
            }
            signals.wait()?;
            if let Some(again) = signals.take().stop {
                return Ok(Self::Signal(again));
            }
        }
    }
}
