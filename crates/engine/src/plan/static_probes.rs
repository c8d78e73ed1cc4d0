//! Finds the USDT probes that an event names, in its file or in those of the target.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use probeline_host::cgroups::{self, Hierarchy};
use probeline_host::files::{self, LocalFiles};
use probeline_host::probing::RunningKernel;
use probeline_host::tasks::{self, Thread};
use probeline_symbols::probes::{Architecture, usdt};
use probeline_syntax::probe::{Point, Probe};

use crate::target::Target;

/// Where a probe that names no file is looked for.
#[derive(Clone, Copy, Default)]
pub struct TargetFiles<'a> {
    pub target: Option<&'a Target>,
    pub cgroups: &'a [String],
    pub command: Option<&'a OsString>,
}

impl TargetFiles<'_> {
    /// The programs and libraries that running tasks have mapped, or else the command's program.
    pub fn paths(self) -> Vec<PathBuf> {
        let processes: BTreeSet<_> = match self.target {
            None => return Vec::from_iter(self.command.and_then(files::executable)),
            Some(Target::Cpus(_)) => {
                let Ok(hierarchy) = Hierarchy::find() else { return Vec::new() };
                let named = self.cgroups.iter().flat_map(|name| hierarchy.open(name).map(Arc::new));
                cgroups::processes_in(&Vec::from_iter(named))
            }
            Some(target) => target.threads().into_iter().flatten().map(|it| it.pid).collect(),
        };
        let mut found = BTreeMap::new();
        for pid in processes {
            let maps = Thread { pid, tid: pid }.maps().unwrap_or_default();
            for mapping in tasks::mappings(&maps).filter(|it| it.is_executable() && it.inode != 0) {
                // This reaches the file that is mapped, even in a container or after an upgrade.
                let (start, end) = (mapping.start, mapping.start + mapping.len);
                let path = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
                found.entry((mapping.device, mapping.inode)).or_insert(path.into());
            }
        }
        found.into_values().collect()
    }

    /// A probe with a file and without wildcards for each USDT probe that this one matches.
    pub fn expand(self, probe: &Probe) -> Result<Vec<Probe>> {
        let wanted = probe.point.to_string();
        let pattern =
            glob::Pattern::new(&wanted).with_context(|| format!("bad pattern '{wanted}'"))?;
        let point = |provider: &str, name: &str| Point::Static {
            provider: provider.into(),
            name: name.into(),
        };
        let is_wanted =
            |provider: &str, name: &str| pattern.matches(&point(provider, name).to_string());
        let named = probe.exec.as_deref().map(files::find).transpose()?;
        let (kernel, mut probes) = (RunningKernel::default(), Vec::new());
        for path in named.clone().map_or_else(|| self.paths(), |path| vec![path]) {
            let found =
                usdt::in_file(&path, &is_wanted, &LocalFiles, &kernel, Architecture::NATIVE);
            // A process also maps files that are not for us to read.
            let places = if named.is_some() { found? } else { found.unwrap_or_default() };
            let exec = Some(path.to_string_lossy().into_owned());
            probes.extend(places.iter().map(|it| Probe {
                exec: exec.clone(),
                point: point(&it.provider, &it.name),
                ..probe.clone()
            }));
        }
        probes.dedup();
        match (probes.len(), named) {
            (0, Some(file)) => bail!(
                "'{}' has no USDT probe {wanted}\n'probeline list -x FILE sdt' lists its probes.",
                file.display()
            ),
            (0, None) => bail!(
                "no file of the target has the USDT probe {wanted}\n\
                 'probeline list -x FILE sdt' lists a file's probes, in whose names a dash is __. \
                 To look in another file, write 'exec=FILE;{wanted}'."
            ),
            _ => Ok(probes),
        }
    }
}
