//! What is recorded: CPUs, a command, or tasks that are already running.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use crate::host::tasks::{self, Thread};

pub enum Target {
    /// Every task, on these CPUs or on all.
    Cpus(Option<Vec<u32>>),
    /// Our child with this pid, from its exec on.
    Command(u32),
    Running(RunningTasks),
}

impl Target {
    pub fn has_cpu(&self, cpu: u32) -> bool {
        !matches!(self, Self::Cpus(Some(chosen)) if !chosen.contains(&cpu))
    }

    /// Whether no CPU is left out.
    pub fn has_every_cpu(&self) -> bool {
        !matches!(self, Self::Cpus(Some(_)))
    }
}

/// The arguments of `-p` and `-t`.
pub struct RunningTasks {
    processes: Vec<u32>,
    threads: Vec<Thread>,
}

impl RunningTasks {
    pub fn new(pids: &[u32], tids: &[u32]) -> Result<Self> {
        let process = |what, id| {
            tasks::process_of(id)
                .with_context(|| format!("there is no {what} {id}; look it up with ps"))
        };
        let threads = tids.iter().map(|&tid| Ok(Thread { pid: process("thread", tid)?, tid }));
        let processes = pids.iter().map(|&pid| process("process", pid));
        Ok(Self {
            processes: processes.collect::<Result<_>>()?,
            threads: threads.collect::<Result<_>>()?,
        })
    }

    /// The threads that there are now, each once.
    pub fn threads(&self) -> BTreeSet<Thread> {
        let of_processes = self.processes.iter().flat_map(|&pid| tasks::threads(pid));
        of_processes.chain(self.threads.iter().copied()).collect()
    }
}
