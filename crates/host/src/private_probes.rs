//! Probes that one run defines in tracefs for itself.
//!
//! Only there can a uprobe be confined to some processes and their children, and a kretprobe be
//! given enough slots. But a definition outlives its maker. So a second process, the janitor, waits
//! for ours to end in whatever way, and removes them. If it is killed too, the next run does that.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use probeline_sys::clock;
use rustix::fs::{FlockOperation, flock};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::named_probes::{NamedProbes, ProbeKind};
use super::tracefs::{PRIVATE_GROUP, Tracefs};

/// The name that a janitor is started under.
const JANITOR: &str = "probeline-janitor";
/// The kernel closes the events of a killed process in its own time, so a removal is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const MOST_TRIES: u32 = 1000;

/// The probes that one run has defined in tracefs, with the janitor that removes them.
pub struct PrivateProbes {
    probes: NamedProbes,
    /// What the names of this run's probes start with.
    prefix: String,
    count: u32,
    janitor: Child,
    /// Every run holds a shared lock on it, so that no other takes its probes for abandoned.
    _tracefs: File,
}

impl PrivateProbes {
    /// Fails unless probes can be defined in this space.
    pub fn start(probe_kind: ProbeKind) -> Result<Self> {
        let probes = NamedProbes::find()?;
        probes.writer(probe_kind).context("cannot define probes in tracefs")?;
        let tracefs = File::open(Tracefs::find()?.0)?;
        if flock(&tracefs, FlockOperation::NonBlockingLockExclusive).is_ok() {
            remove(&probes, "");
        }
        flock(&tracefs, FlockOperation::LockShared)?;

        let prefix = format!("p{}_{}_", std::process::id(), clock::now(clock::MONOTONIC)?);
        let mut janitor = Command::new("/proc/self/exe");
        janitor.arg0(JANITOR).arg(&prefix).current_dir("/").process_group(0);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let janitor = janitor.spawn().context("cannot start a process")?;
        Ok(Self { probes, prefix, count: 0, janitor, _tracefs: tracefs })
    }

    /// Defines a probe, such as one of `kind` `p` at `place` `vfs_read+0`. Gives its name and its id.
    pub fn define(
        &mut self,
        probe_kind: ProbeKind,
        kind: &str,
        place: &str,
    ) -> io::Result<(String, u64)> {
        self.count += 1;
        let name = format!("{}{}", self.prefix, self.count);
        self.probes.command(probe_kind, &format!("{kind}:{PRIVATE_GROUP}/{name} {place}"))?;
        let id = self.probes.id(PRIVATE_GROUP, &name).map_err(io::Error::other)?;
        Ok((name, id))
    }

    /// A process that does nothing for as long as the probes are needed.
    pub fn idle_process(&self) -> u32 {
        self.janitor.id()
    }
}

/// Their events must have been closed.
impl Drop for PrivateProbes {
    fn drop(&mut self) {
        // Waiting closes its input first.
        if !self.janitor.wait().is_ok_and(|status| status.success()) {
            remove(&self.probes, &self.prefix);
        }
    }
}

/// How many hits the kernel could not handle at the kprobes with these names.
pub fn missed_hits<'a>(names: impl Iterator<Item = &'a str>) -> Result<u64> {
    let names: std::collections::HashSet<_> = names.collect();
    if names.is_empty() {
        return Ok(0);
    }
    let profile = fs::read_to_string(Tracefs::find()?.0.join("kprobe_profile"))?;
    let missed = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, _, missed] if names.contains(name) => missed.parse::<u64>().ok(),
        _ => None,
    };
    Ok(profile.lines().filter_map(missed).sum())
}

/// If this process was started as a janitor, does that work and tells whether it succeeded.
pub fn serve_as_janitor() -> Option<bool> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == JANITOR)?;
    let prefix = arguments.next()?.into_string().ok()?;
    // A service manager sends these to every process of a service, and the recorder goes first.
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        let _ = signal_hook::flag::register(signal, Arc::default());
    }
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    let Ok(probes) = NamedProbes::find() else { return Some(false) };
    let try_once = |attempt| {
        std::thread::sleep(if attempt == 0 { Duration::ZERO } else { RETRY_PAUSE });
        remove(&probes, &prefix)
    };
    Some((0..MOST_TRIES).any(try_once))
}

/// Removes the private probes whose names start like this. False if some remain.
fn remove(probes: &NamedProbes, prefix: &str) -> bool {
    let Ok(mut all) = probes.list_all() else { return false };
    all.retain(|(_, it)| it.group == PRIVATE_GROUP && it.name.starts_with(prefix));
    all.iter()
        .filter(|(probe_kind, definition)| probes.remove(*probe_kind, definition).is_err())
        .count()
        == 0
}
