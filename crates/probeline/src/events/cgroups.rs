//! `-G`: confines events and programs to cgroups.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use probeline_format::attr::Flags;

use super::{Event, Selection, attr};
use crate::host::cgroups::Hierarchy;

impl Selection {
    /// One name is for all events. Several are for one each, and an empty one leaves its event free.
    pub fn confine(&mut self, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let hierarchy = Hierarchy::find().context("-G")?;
        let open = |name: &String| {
            let opened = (!name.is_empty()).then(|| hierarchy.open(name).map(Arc::new));
            opened.transpose().with_context(|| format!("-G {name}"))
        };
        let cgroups = names.iter().map(open).collect::<Result<Vec<_>>>()?;
        let has_switches =
            self.events.iter().any(|it| it.attr.flags.contains(Flags::CONTEXT_SWITCH));
        if has_switches {
            ensure!(cgroups.len() == 1, "with --switch-events, -G takes only one cgroup");
            self.set_switches_apart();
        }
        // The dummies stay free, since a task can join a cgroup long after it was named and mapped.
        let events = &mut self.events[..self.tracking];
        if let [only] = &cgroups[..] {
            let only = only.as_ref().context("-G needs the name of a cgroup")?;
            ensure!(
                self.objects.is_empty() || hierarchy.is_unified,
                "-G can confine BPF programs only under cgroup v2, and the perf_event controller is mounted as v1\n\
                 Name the container's processes with -p."
            );
            self.objects.iter_mut().for_each(|object| object.cgroup = Some(only.id));
        } else {
            ensure!(self.objects.is_empty(), "with BPF programs, -G takes only one cgroup");
            ensure!(
                cgroups.len() == events.len(),
                "-G names {} cgroups for {} events\nName one for all, or one for each.",
                cgroups.len(),
                events.len()
            );
        }
        events.iter_mut().zip(cgroups.iter().cycle()).for_each(|(it, own)| it.cgroup = own.clone());
        Ok(())
    }

    /// Moves the reports of context switches to a dummy of their own, among the confined events.
    fn set_switches_apart(&mut self) {
        let mut switches = Event { every_task: false, ..self.events[self.tracking].clone() };
        switches.attr.flags -= attr::SIDE_BAND | Flags::MMAP_DATA | Flags::BUILD_ID;
        switches.attr.flags |= Flags::CONTEXT_SWITCH;
        self.events.iter_mut().for_each(|event| event.attr.flags -= Flags::CONTEXT_SWITCH);
        self.events.insert(self.tracking, switches);
        self.tracking += 1;
    }
}
