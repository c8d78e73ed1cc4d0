//! Opens each probe in the way that suits it.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::Result;
use probeline_host::diagnostics::warn;
use probeline_host::named_probes::ProbeKind;
use probeline_host::private_probes::PrivateProbes;
use probeline_perf_data::attr::{Attr, Flags, pmu};
use probeline_symbols::probes::definition;
use probeline_sys::mapped_file::{MappedFile, open_regular};
use probeline_sys::perf_event::{ANY_CPU, PerfEvent};

use crate::plan::programs::point::{ProbePoint, any_cpu};

/// The most calls that the kernel lets a kretprobe wait for at once.
const MOST_SLOTS: usize = 4096;
/// A program's kretprobes share this many, so that a wildcard does not take gigabytes.
const SHARED_SLOTS: usize = 64 * MOST_SLOTS;

/// The event that a program is attached to.
pub struct Hook {
    pub event: PerfEvent,
    /// The name of its kretprobe in tracefs, if it has one there.
    pub kretprobe: Option<String>,
}

/// It must outlive the events of its probes.
#[derive(Default)]
pub struct ProbeOpener {
    private: Option<PrivateProbes>,
    /// Whether tracefs has turned out to be of no use.
    lacks_tracefs: bool,
    /// The ids of the uprobes that are armed nowhere yet.
    pub unarmed: Vec<u64>,
}

impl ProbeOpener {
    /// A uprobe that `is_for_tasks` is left to be armed in those. `places` is how many the program has.
    pub fn open(
        &mut self,
        point: &mut ProbePoint,
        is_for_tasks: bool,
        places: usize,
    ) -> Result<Hook> {
        let unnamed = |event| Hook { event, kretprobe: None };
        let opened = match (point.opened.take(), &point.file) {
            (Some(event), _) => Ok(unnamed(event)),
            (_, Some(file))
                if is_for_tasks && let Some(private) = self.private(ProbeKind::User) =>
            {
                open_uprobe(private, point, file).map(|(event, id)| {
                    self.unarmed.push(id);
                    unnamed(event)
                })
            }
            (_, None)
                if point.is_return
                    && let Some(private) = self.private(ProbeKind::Kernel) =>
            {
                open_kretprobe(private, point, (SHARED_SLOTS / places).min(MOST_SLOTS))
            }
            (_, file) => {
                // Without a mapping, the kernel would find out too late that it cannot arm it.
                let _mapping = file.as_deref().and_then(|file| map(file).ok());
                point.open().map(unnamed)
            }
        };
        opened.map_err(|error| point.explain(&error))
    }

    fn private(&mut self, probe_kind: ProbeKind) -> Option<&mut PrivateProbes> {
        if self.private.is_none() && !self.lacks_tracefs {
            match PrivateProbes::start(probe_kind) {
                Ok(private) => self.private = Some(private),
                Err(error) => {
                    self.lacks_tracefs = true;
                    let outcome = match probe_kind {
                        ProbeKind::User => {
                            "user probes also slow down the processes that are not recorded"
                        }
                        ProbeKind::Kernel => {
                            "a return probe misses calls when more than a few are under way"
                        }
                    };
                    warn(format_args!("{outcome}: {error:#}"));
                }
            }
        }
        self.private.as_mut()
    }
}

/// The kernel tells that it cannot step over an instruction only when it arms a mapping that exists.
pub fn map(file: &Path) -> io::Result<MappedFile> {
    MappedFile::private(&open_regular(file)?)
}

/// The hook, and the id of its event.
fn open_uprobe(
    private: &mut PrivateProbes,
    point: &ProbePoint,
    file: &Path,
) -> io::Result<(PerfEvent, u64)> {
    // tracefs has no quoting, so the file is named by a descriptor.
    let file = open_regular(file)?;
    let (descriptor, offset) = (file.as_raw_fd(), definition::place(&point.site.place));
    let semaphore = point.semaphore.map(|at| format!("({at:#x})")).unwrap_or_default();
    let place = format!("/proc/self/fd/{descriptor}:{offset}{semaphore}");
    let (_, id) =
        private.define(ProbeKind::User, if point.is_return { "r" } else { "p" }, &place)?;

    // An event arms the probe in its own process, and its program runs wherever that is armed.
    let attr = Attr { flags: Flags::DISABLED, ..Attr::new(pmu::TRACEPOINT, id) };
    let hook = PerfEvent::open(&attr, Some(private.idle_process()), ANY_CPU, None)?;
    // The kernel tells that it cannot step over an instruction only when it arms a mapping that exists.
    let _mapping = MappedFile::private(&file)?;
    PerfEvent::open(&attr, Some(std::process::id()), ANY_CPU, None)?;
    Ok((hook, id))
}

fn open_kretprobe(
    private: &mut PrivateProbes,
    point: &ProbePoint,
    slots: usize,
) -> io::Result<Hook> {
    let place = definition::place(&point.site.place);
    let (name, id) = private.define(ProbeKind::Kernel, &format!("r{slots}"), &place)?;
    Ok(Hook { event: PerfEvent::tracepoint_hook(id, any_cpu())?, kretprobe: Some(name) })
}
