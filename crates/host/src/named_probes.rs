//! The kprobes and uprobes that are defined in tracefs, by us or by any other tracer.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use probeline_symbols::probes::definition::Definition;

use super::tracefs::{PRIVATE_GROUP, Tracefs};

/// Which of tracefs's two lists a probe is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProbeKind {
    /// `kprobe_events`.
    Kernel,
    /// `uprobe_events`.
    User,
}

/// The probes that are defined in tracefs.
pub struct NamedProbes(Tracefs);

impl NamedProbes {
    /// Fails if tracefs cannot be found.
    pub fn find() -> Result<Self> {
        Tracefs::find().map(Self)
    }

    fn path(&self, probe_kind: ProbeKind) -> PathBuf {
        self.0.0.join(if probe_kind == ProbeKind::Kernel {
            "kprobe_events"
        } else {
            "uprobe_events"
        })
    }

    /// Lists the probes that are not private to a run.
    pub fn list(&self) -> Result<Vec<(ProbeKind, Definition)>> {
        let mut all = self.list_all()?;
        all.retain(|(_, definition)| definition.group != PRIVATE_GROUP);
        Ok(all)
    }

    pub(super) fn list_all(&self) -> Result<Vec<(ProbeKind, Definition)>> {
        let mut all = Vec::new();
        for probe_kind in [ProbeKind::Kernel, ProbeKind::User] {
            let bytes = match fs::read(self.path(probe_kind)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read
                    .with_context(|| format!("cannot read {}", self.path(probe_kind).display()))?,
            };
            let text = String::from_utf8_lossy(&bytes);
            all.extend(text.lines().filter_map(Definition::parse).map(|found| (probe_kind, found)));
        }
        Ok(all)
    }

    /// Whether any event has this name, be it a probe or not.
    pub fn is_taken(&self, group: &str, name: &str) -> bool {
        self.0.0.join("events").join(group).join(name).exists()
    }

    pub(super) fn id(&self, group: &str, name: &str) -> Result<u64> {
        Ok(super::read_line(self.0.0.join("events").join(group).join(name).join("id"))?.parse()?)
    }

    /// Makes an event, or adds a place to the one of that name.
    pub fn add(&self, probe_kind: ProbeKind, definition: &Definition) -> Result<()> {
        let log = || fs::read_to_string(self.0.0.join("error_log")).unwrap_or_default();
        let earlier = log();
        self.command(probe_kind, &definition.to_string()).map_err(|error| match error.kind() {
            ErrorKind::NotFound if !self.path(probe_kind).exists() => anyhow!(
                "this kernel has no {}\nGive the probe to -e directly, or use a kernel with CONFIG_KPROBE_EVENTS and CONFIG_UPROBE_EVENTS.",
                self.path(probe_kind).display()
            ),
            ErrorKind::PermissionDenied => anyhow!("no permission\nIt requires root, and a kernel that is not locked down."),
            _ => {
                let log = Some(log()).filter(|log| *log != earlier).unwrap_or_default();
                let reason = log.lines().rev().find_map(|line| Some(line.split_once("error: ")?.1.to_owned()));
                anyhow!("the kernel refuses '{definition}': {}", reason.unwrap_or(error.to_string()))
            }
        })
    }

    /// Removes the event, with all of its places.
    pub fn remove(
        &self,
        probe_kind: ProbeKind,
        Definition { group, name, .. }: &Definition,
    ) -> io::Result<()> {
        self.command(probe_kind, &format!("-:{group}/{name}"))
    }

    pub(super) fn command(&self, probe_kind: ProbeKind, line: &str) -> io::Result<()> {
        self.writer(probe_kind)?.write_all(format!("{line}\n").as_bytes())
    }

    /// Opening these files to truncate them would remove everyone's probes.
    pub(super) fn writer(&self, probe_kind: ProbeKind) -> io::Result<File> {
        File::options().append(true).open(self.path(probe_kind))
    }
}
