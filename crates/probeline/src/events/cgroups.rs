//! `-G`: confines events and programs to cgroups.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Selection;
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
}
