//! `-G`: confines events and programs to cgroups.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use probeline_host::cgroups::{Cgroup, Hierarchy};
use probeline_host::diagnostics::UsageError;
use probeline_perf_data::attr::Flags;

use super::programs::ObjectPlan;
use crate::event::attr::ALL_SIDE_BAND;
use crate::event::{Event, Evlist, Role};

impl Evlist {
    /// One name is for all events. Several are for one each, and an empty one leaves its event free.
    pub fn confine(&mut self, names: &[String], objects: &mut [ObjectPlan]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let hierarchy = Hierarchy::find().context("-G")?;
        let open = |name: &String| {
            let opened = (!name.is_empty()).then(|| hierarchy.open(name).map(Arc::new));
            opened.transpose().with_context(|| format!("-G {name}"))
        };
        let cgroups = names.iter().map(open).collect::<Result<Vec<_>>>()?;
        let has_switches = |event: &Event| event.attr.flags.contains(Flags::CONTEXT_SWITCH);
        ensure!(
            cgroups.len() == 1 || !self.events.iter().any(has_switches),
            UsageError("with --switch-events, -G accepts only one cgroup".into())
        );
        let requested = self.events.iter().filter(|it| it.role == Role::Requested);
        let places: BTreeSet<_> = requested.map(|event| event.place).collect();
        let requested = places.len();
        if let [only] = &cgroups[..] {
            let only =
                only.as_ref().context(UsageError("-G requires the name of a cgroup".into()))?;
            ensure!(
                objects.is_empty() || hierarchy.is_unified,
                "-G can confine BPF programs only under cgroup v2, and the perf_event controller is mounted as v1\n\
                 Name the container's processes with -p."
            );
            for object in objects.iter_mut().filter(|it| !it.is_for_explaining) {
                object.cgroup = Some(only.clone());
            }
        } else {
            ensure!(
                objects.is_empty(),
                UsageError("with BPF programs, -G accepts only one cgroup".into())
            );
            ensure!(
                cgroups.len() == requested,
                UsageError(format!(
                    "-G names {} cgroups for {requested} events\nName one for all, or one for each.",
                    cgroups.len()
                ))
            );
        }
        for event in self.events.iter_mut().filter(|it| !it.is_for_explaining) {
            if event.role == Role::Requested || has_switches(event) {
                event.cgroup = cgroups[places.range(..event.place).count() % cgroups.len()].clone();
            }
        }
        if let Some(cgroups) = cgroups.into_iter().collect() {
            self.confine_tracking(cgroups);
        }
        Ok(())
    }

    /// Keeps the names and mappings of other tasks out of the recording, unless it samples them.
    fn confine_tracking(&mut self, mut cgroups: Vec<Arc<Cgroup>>) {
        let tracking = self.events[self.tracking].clone();
        if tracking.every_task || !tracking.attr.flags.contains(Flags::MMAP) {
            return;
        }
        cgroups.sort_by_key(|cgroup| cgroup.id);
        cgroups.dedup_by_key(|cgroup| cgroup.id);
        self.events.truncate(self.tracking.index());
        for cgroup in cgroups {
            let mut confined = Event { cgroup: Some(cgroup), ..tracking.clone() };
            confined.attr.flags -= Flags::KSYMBOL;
            self.events.push(confined);
        }
        // Code that anyone adds to the kernel can run in the cgroup.
        let mut kernel = Event { cgroup: None, ..tracking };
        kernel.attr.flags -= (ALL_SIDE_BAND - Flags::KSYMBOL) | Flags::CONTEXT_SWITCH;
        self.lifeline = self.events.push(kernel);
    }
}
