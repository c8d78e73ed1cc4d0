//! When the kernel refuses an event or a ring: what to try instead, or what to tell the user.

use std::io;

use anyhow::anyhow;
use probeline_host::cgroups::Hierarchy;
use probeline_host::diagnostics::{note, verbose, warn};
use probeline_host::kernel;
use probeline_host::kernel::NEEDS_ADMIN;
use probeline_perf_data::attr::{Flags, ReadFormat, SampleType, pmu, software};
use probeline_sys::clock;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::event::{Event, RingKind};

/// Changes `event` as perf would after this error. False if nothing is left to try.
pub fn fall_back(event: &mut Event, error: &io::Error, for_tasks: bool) -> bool {
    let Event { name, attr, modifiers, .. } = event;
    let Some(errno) = Errno::from_io_error(error) else { return false };
    let is_invalid = matches!(errno, Errno::INVAL | Errno::OPNOTSUPP);
    let is_absent = matches!(errno, Errno::NOENT | Errno::NXIO | Errno::NODEV | Errno::OPNOTSUPP);
    let names_a_level = "ukh".chars().any(|letter| modifiers.has(letter));
    let is_counted = event.ring_kind == RingKind::Counted;
    verbose(format_args!("opening {name} failed: {error}"));

    if is_invalid && modifiers.has('P') && attr.precise_ip() > 0 {
        attr.set_precise_ip(attr.precise_ip() - 1);
    } else if is_absent
        && !is_counted
        && attr.branch_sample_type == 0
        && (attr.pmu, attr.config) == (pmu::HARDWARE, 0)
    {
        note(format_args!("this machine cannot sample cycles, so {name} falls back to cpu-clock"));
        (attr.pmu, attr.config) = (pmu::SOFTWARE, software::CPU_CLOCK);
        attr.set_precise_ip(0);
        if let Some(rest) = name.strip_prefix("cycles").or_else(|| name.strip_prefix("cpu-cycles"))
        {
            *name = format!("cpu-clock{}", rest.replace(":P", ":")).trim_end_matches(':').into();
        }
    } else if errno == Errno::ACCESS
        && for_tasks
        && !names_a_level
        && !attr.flags.intersects(Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_USER)
        && attr.pmu != pmu::TRACEPOINT
        && paranoia() == 2
    {
        // A count's name stands beside it, and programs parse the stream that both are on.
        if !is_counted {
            note(format_args!(
                "{name} samples only user space, since kernel.perf_event_paranoid is 2"
            ));
        }
        attr.flags |= Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_HV;
        *name += if name.contains([':', '/']) { "u" } else { ":u" };
    } else if is_invalid && attr.flags.contains(Flags::EXCLUDE_GUEST) && !modifiers.has('H') {
        attr.flags -= Flags::EXCLUDE_GUEST; // Some PMUs cannot exclude anything.
    } else if is_invalid && modifiers.has('W') && event.leader.take().is_some() {
        warn(format_args!("{name} does not fit in its weak group, and is scheduled apart from it"));
        attr.flags |= Flags::DISABLED;
    } else {
        return false;
    }
    true
}

/// Whether the error says that this machine cannot count the event at all.
pub fn is_absent_counter(event: &Event, error: &io::Error) -> bool {
    let is_generic = matches!(event.attr.pmu, pmu::HARDWARE | pmu::HW_CACHE);
    event.ring_kind == RingKind::Counted
        && match Errno::from_io_error(error) {
            Some(Errno::NOENT | Errno::NXIO | Errno::NODEV | Errno::OPNOTSUPP) => true,
            Some(Errno::INVAL) => is_generic && event.leader.is_none(),
            _ => false,
        }
}

fn paranoia() -> i64 {
    kernel::setting("perf_event_paranoid").unwrap_or(2)
}

/// Explains why `event` cannot be opened.
pub fn of_event(event: &Event, error: &io::Error, for_tasks: bool) -> anyhow::Error {
    let Event { name, attr, .. } = event;
    let for_tasks = for_tasks && !event.every_task;
    let reason = match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM) => {
            let needed = highest_paranoia_for(event, for_tasks);
            match paranoia() {
                _ if kernel::may_load_bpf() && kernel::wants_admin_for_events() => NEEDS_ADMIN.into(),
                _ if kernel::may_load_bpf() => "the kernel does not allow it to be sampled".to_owned(),
                level if level > needed => format!(
                    "no permission, since kernel.perf_event_paranoid is {level}\n\
                     Run probeline as root, or allow it with: sysctl kernel.perf_event_paranoid={needed}"
                ),
                _ => "no permission\nAnother user's tasks and kernel addresses require root.".to_owned(),
            }
        }
        Some(Errno::NOENT) if event.cgroup.is_some() && Hierarchy::find().is_ok_and(|it| it.may_be_dormant()) => {
            "the kernel tells cgroups apart only once a controller has been enabled\n\
             Enable any, as with: echo +pids > /sys/fs/cgroup/cgroup.subtree_control".into()
        }
        Some(Errno::NOENT | Errno::NXIO | Errno::NODEV | Errno::OPNOTSUPP) if attr.branch_sample_type != 0 => {
            "this machine cannot record those branches with it\n\
             That requires a hardware event and a CPU with branch records, which virtual machines seldom have.".into()
        }
        Some(Errno::NOENT | Errno::NXIO | Errno::NODEV) => {
            "this machine does not have the event\nVirtual machines often have no PMU; cpu-clock always works.".into()
        }
        Some(Errno::OPNOTSUPP) if attr.precise_ip() > 0 => "it cannot be that precise\nUse fewer p modifiers, or P.".into(),
        Some(Errno::OPNOTSUPP) => "its PMU cannot take such samples".into(),
        Some(Errno::NOSPC) => "all of the CPU's breakpoints are in use".into(),
        Some(Errno::OVERFLOW) => "its call chains would be deeper than kernel.perf_event_max_stack".into(),
        Some(Errno::MFILE) => "there are too many open files\nRaise ulimit -n, or record fewer events or threads.".into(),
        Some(Errno::INVAL) if attr.pmu == pmu::BREAKPOINT => "the CPU cannot watch that\n\
             The length must be 1, 2, 4 or 8 and divide the address; x86 watches w, rw or x."
            .into(),
        Some(Errno::INVAL) if !kernel::is_at_least(6, 0) && attr.read_format.contains(ReadFormat::LOST) => {
            "counting lost events requires Linux 6.0 or later".into()
        }
        // The kernel cannot read the other clocks in an NMI, where most events can happen.
        Some(Errno::INVAL) if attr.flags.contains(Flags::USE_CLOCKID)
            && attr.pmu != pmu::SOFTWARE
            && !clock::NMI_SAFE.contains(&attr.clockid) => {
            "the kernel gives that clock only to software events\n\
             Use -k mono. Then script -F +tod shows the time of day.".into()
        }
        Some(Errno::INVAL) if event.leader.is_some() => {
            "it does not fit in its group\nMembers must share a PMU and its counters, and agree on inherit.".into()
        }
        Some(Errno::INVAL) if for_tasks && event.cpus.is_some() => {
            "its PMU refuses these settings, or serves only whole CPUs\nTry -a.".into()
        }
        Some(Errno::INVAL) => "its PMU refuses these settings, or can only count and not sample".into(),
        _ => error.to_string(),
    };
    anyhow!("cannot open {name}: {reason}")
}

/// Explains why `rings` rings of `pages` pages cannot be mapped.
pub fn of_ring(error: &io::Error, pages: usize, rings: usize) -> anyhow::Error {
    let size = (pages as u64 + 1).saturating_mul(rustix::param::page_size() as u64) >> 10;
    let reason = match Errno::from_io_error(error) {
        Some(Errno::PERM) => {
            let per_cpu = kernel::setting("perf_event_mlock_kb").unwrap_or(0);
            let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) >> 10;
            format!(
                "that is over the locked-memory limit\n\
                 All of a user's recordings share kernel.perf_event_mlock_kb ({per_cpu} KiB for each CPU); \
                 beyond that, ulimit -l ({limit} KiB) applies.\n\
                 Raise one of them, or use smaller rings with -m."
            )
        }
        _ => format!("{error}\nUse smaller rings with -m."),
    };
    anyhow!("cannot map {rings} rings of {size} KiB: {reason}")
}

/// The highest `kernel.perf_event_paranoid` at which an ordinary user may open the event.
fn highest_paranoia_for(Event { attr, ring_kind, .. }: &Event, for_tasks: bool) -> i64 {
    let is_tracepoint = attr.pmu == pmu::TRACEPOINT;
    let sees_kernel = attr.flags.contains(Flags::EXCLUDE_USER)
        || attr.sample_type.contains(SampleType::PHYS_ADDR);
    if is_tracepoint && *ring_kind != RingKind::Counted {
        -1
    } else if !for_tasks {
        0
    } else if is_tracepoint || sees_kernel {
        1
    } else {
        2
    }
}
