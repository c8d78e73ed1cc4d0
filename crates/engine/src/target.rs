//! What is recorded: CPUs, a command, or tasks that are already running.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use probeline_host::cgroups::Hierarchy;
use probeline_host::diagnostics::{UsageError, note, warn};
use probeline_host::tasks::Thread;
use probeline_host::{cpus, services, tasks};
use probeline_syntax::number;

use crate::event::Event;

/// Each pass over a running target's threads covers one more generation of them.
pub const MOST_PASSES: usize = 16;

/// Chooses a target other than the command.
#[derive(Clone, Default)]
pub struct TargetOptions {
    /// Every task on every CPU.
    pub all_cpus: bool,
    /// Every task on a list of CPUs, such as `0,2-3`.
    pub cpu: Option<String>,
    /// Processes.
    pub pid: Vec<u32>,
    /// The processes of the programs that have these names.
    pub programs: Vec<String>,
    /// The processes of this user.
    pub user: Option<String>,
    /// The processes of this systemd unit.
    pub unit: Option<String>,
    /// Whether the running descendants of the processes are in the target too.
    pub has_descendants: bool,
    /// Threads.
    pub tid: Vec<u32>,
    /// One cgroup for all events, or one for each.
    pub cgroup: Vec<String>,
    /// Whether the threads and processes that the target starts are left out.
    pub no_inherit: bool,
}

impl TargetOptions {
    /// Turns a unit into its cgroup or, where perf events do not follow that, into its processes.
    pub(crate) fn without_unit(&self) -> Result<Self> {
        let mut options = self.clone();
        if let Some(name) = options.unit.take() {
            let unit = services::unit(&name)?;
            if Hierarchy::find().is_ok_and(|hierarchy| hierarchy.is_unified) {
                options.cgroup.push(unit.cgroup);
            } else {
                (options.pid, options.has_descendants) = (unit.processes, true);
            }
        }
        Ok(options)
    }

    /// Whether it names tasks that are running.
    pub fn names_tasks(&self) -> bool {
        self.user.is_some() || self.pid.len() + self.programs.len() + self.tid.len() > 0
    }

    fn running_tasks(&self) -> Result<RunningTasks> {
        let process = |what, id| {
            tasks::process_of(id)
                .with_context(|| format!("there is no {what} {id}; look it up with ps"))
        };
        let threads = self.tid.iter().map(|&tid| Ok(Thread { pid: process("thread", tid)?, tid }));
        let threads = threads.collect::<Result<_>>()?;
        let processes = self.pid.iter().map(|&pid| process("process", pid));
        let mut processes = processes.collect::<Result<Vec<_>>>()?;
        for name in &self.programs {
            processes.extend(services::of_program(name)?);
        }
        let named = processes.len();
        processes
            .extend(self.user.as_deref().map(services::of_user).transpose()?.unwrap_or_default());
        if self.has_descendants {
            processes.extend(services::descendants(&processes));
        } else {
            note_children(&processes[..named], &processes);
        }
        let mut running = RunningTasks { processes, threads, other_children: None };
        if self.inherits() {
            let mut others = BTreeSet::from([std::process::id()]);
            if !self.has_descendants {
                others.extend(running.threads().into_iter().flat_map(Thread::children));
            }
            running.other_children = Some(others);
        }
        Ok(running)
    }

    /// The target, unless it is the command.
    pub(crate) fn resolve(&self, has_command: bool) -> Result<Option<Target>> {
        ensure!(
            tasks::are_numbered_as_ours(),
            "/proc is not that of this pid namespace\nMount one, as unshare --mount-proc does."
        );
        if self.names_tasks() {
            if self.all_cpus || self.cpu.is_some() {
                warn(
                    "-p and -t override -a and -C: only the named tasks are recorded, on every CPU",
                );
            }
            return Ok(Some(Target::Running(self.running_tasks()?)));
        }
        let Some(list) = &self.cpu else {
            return Ok(self.is_system_wide(has_command).then_some(Target::Cpus(None)));
        };
        let Some(ranges) = number::ranges(list) else {
            bail!(UsageError(format!("-C requires CPUs such as 0,2-3, not '{list}'")))
        };
        let mut chosen = cpus::online()?;
        if let Some(absent) = ranges.iter().cloned().flatten().find(|cpu| !chosen.contains(cpu)) {
            bail!("CPU {absent} is not online; see /sys/devices/system/cpu/online");
        }
        let online = chosen.len();
        chosen.retain(|cpu| ranges.iter().any(|range| range.contains(cpu)));
        Ok(Some(Target::Cpus((chosen.len() < online).then_some(chosen))))
    }

    /// Whether the target is whole CPUs, and not some tasks.
    pub fn is_system_wide(&self, has_command: bool) -> bool {
        let names_cgroups = !self.cgroup.is_empty() || self.unit.is_some();
        let names_cpus = self.all_cpus || self.cpu.is_some() || names_cgroups;
        !self.names_tasks() && (names_cpus || !has_command)
    }

    /// Whether the tasks that the target starts join it.
    pub(crate) fn inherits(&self) -> bool {
        !self.no_inherit && (self.tid.is_empty() || self.pid.len() + self.programs.len() > 0)
    }
}

/// A server's work is often done by children that were started long ago.
fn note_children(parents: &[u32], processes: &[u32]) {
    let is_left_out = |&pid: &u32| {
        pid != std::process::id()
            && !processes.contains(&pid)
            && Thread { pid, tid: pid }.is_alive()
    };
    let threads = parents.iter().flat_map(|&pid| tasks::threads(pid));
    match threads.flat_map(Thread::children).filter(is_left_out).count() {
        0 => {}
        1 => note("-p leaves out a child that is already running; add --tree to include it"),
        count => note(format_args!(
            "-p leaves out {count} children that are already running; add --tree to include them"
        )),
    }
}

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

    /// Whether it is some tasks, and not whole CPUs.
    pub fn follows_tasks(&self) -> bool {
        !matches!(self, Self::Cpus(_))
    }

    /// Whether an event is opened for each of its threads, and not for every task.
    pub fn is_per_task(&self, event: &Event) -> bool {
        !event.every_task && self.follows_tasks()
    }

    /// The threads that it has now, unless it is every task.
    pub fn threads(&self) -> Option<BTreeSet<Thread>> {
        match self {
            Self::Cpus(_) => None,
            &Self::Command(pid) => Some([Thread { pid, tid: pid }].into()),
            Self::Running(running) => Some(running.threads()),
        }
    }

    /// Whether no CPU is left out.
    pub fn has_every_cpu(&self) -> bool {
        !matches!(self, Self::Cpus(Some(_)))
    }
}

/// Tasks that run, and start others, while their events are being opened.
pub struct RunningTasks {
    processes: Vec<u32>,
    threads: Vec<Thread>,
    /// The children that do not belong to it. `None` if none do.
    other_children: Option<BTreeSet<u32>>,
}

impl RunningTasks {
    /// A process, and all that descends from it but for `other_children`. `None` leaves them all out.
    pub fn family(pid: u32, other_children: Option<BTreeSet<u32>>) -> Self {
        Self { processes: vec![pid], threads: Vec::new(), other_children }
    }

    /// Whether the tasks that it starts join it.
    pub fn inherits(&self) -> bool {
        self.other_children.is_some()
    }

    /// The threads that there are now, each once.
    pub fn threads(&self) -> BTreeSet<Thread> {
        let of_processes = self.processes.iter().flat_map(|&pid| tasks::threads(pid));
        let mut waiting: Vec<_> = of_processes.chain(self.threads.iter().copied()).collect();
        let mut found = BTreeSet::new();
        while let Some(thread) = waiting.pop() {
            if found.insert(thread)
                && let Some(others) = &self.other_children
            {
                let children = thread.children().into_iter().filter(|pid| !others.contains(pid));
                waiting.extend(children.flat_map(tasks::threads));
            }
        }
        found
    }
}
