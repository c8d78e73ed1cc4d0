//! The recorded machine at one moment: its threads, their mappings and its kernel.

mod address_space;
mod kernel;
mod object;
mod tasks;

use probeline_format::SideBand;

pub(crate) use self::kernel::Kernel;
use self::object::Objects;
pub(crate) use self::object::{Object, Source};
pub(crate) use self::tasks::{Space, TaskView, Tasks};
use crate::Warning;

/// Everything that the records so far have said about the machine.
#[derive(Default)]
pub struct State {
    pub(crate) tasks: Tasks,
    pub(crate) kernel: Kernel,
    objects: Objects,
}

impl State {
    /// Moves past one record. Records must come in time order.
    pub fn apply(&mut self, record: &SideBand<'_>) {
        match *record {
            SideBand::Mmap(mmap) if mmap.kernel => self.kernel.map(&mmap),
            SideBand::Mmap(mmap) => self.tasks.map(&mmap, self.objects.mapped_by(&mmap)),
            // An exec keeps the mappings: it is sampled with the old program's addresses on its stack.
            SideBand::Comm { pid, tid, name, .. } => self.tasks.rename(pid, tid, name),
            SideBand::Fork(task) => self.tasks.fork(task),
            SideBand::Ksymbol { address, len, name, removed, .. } => {
                self.kernel.set_generated(address, len, (!removed).then_some(name));
            }
            SideBand::Exit(task) => self.tasks.exit(task.tid),
            _ => {}
        }
    }

    /// Why symbols that were asked for could not be given.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.kernel.warning().into_iter().chain(self.objects.warnings())
    }
}
