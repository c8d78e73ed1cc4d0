//! Sets the USDT semaphores that the kernel gets wrong, in each process that loads their file.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use probeline_bpf::code::semaphore::repair;
use probeline_host::diagnostics::{verbose, warn};
use probeline_sys::bpf::{Link, Map, Program, ProgramType, map_type};

use crate::kernel::programs::opener::Hook;
use crate::plan::programs::SemaphoreRepair;
use crate::plan::programs::point::ProbePoint;

/// The program that repairs one semaphore, which runs while this lives.
pub struct RunningRepair {
    _link: Link,
    _hook: Hook,
    probe: String,
    failures: Map,
}

impl RunningRepair {
    /// Processes that are already running need no repair, so a failure here ends nothing.
    pub fn start(
        plan: &mut SemaphoreRepair,
        open: impl FnOnce(&mut ProbePoint) -> Result<Hook>,
    ) -> Option<Self> {
        let (started, probe) = (Self::try_start(plan, open), &plan.probe);
        match started {
            Ok(running) => return Some(running),
            Err(error) if plan.semaphore.is_shadowed => warn(format_args!(
                "{probe} will not fire in processes that start from now on, because its semaphore cannot be set: {error:#}"
            )),
            Err(error) => verbose(format_args!("cannot set the semaphore of {probe}: {error:#}")),
        }
        None
    }

    fn try_start(
        plan: &mut SemaphoreRepair,
        open: impl FnOnce(&mut ProbePoint) -> Result<Hook>,
    ) -> Result<Self> {
        let (point, start) = (plan.point.as_mut().zip(plan.semaphore.start))
            .context("its file has neither an .init section nor an entry point")?;
        let failures = Map::array("probeline_sema", map_type::ARRAY, 8, 1)?;
        let code = repair(&plan.semaphore, start.address, failures.as_raw_fd());
        let program = Program::load("probeline_sema", ProgramType::Probe, &code)
            .context("that requires CAP_SYS_ADMIN, and a kernel that is not locked down")?;
        let hook = open(point)?;
        let link = program.attach(&hook.event, 0)?;
        Ok(Self { _link: link, _hook: hook, probe: plan.probe.clone(), failures })
    }

    /// Says in how many processes it failed, if in any.
    pub fn failure(&self) -> Option<String> {
        let count = u64::from_ne_bytes(*self.failures.get(&[0; 4]).ok()??.first_chunk()?);
        (count > 0).then(|| {
            format!(
                "{} may not have fired in {count} processes, because its semaphore could not be set as they started; use -p once they run",
                self.probe
            )
        })
    }
}
