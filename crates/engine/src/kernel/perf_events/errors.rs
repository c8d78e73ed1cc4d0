//! When the kernel refuses an event or a ring: what to try instead, or what to tell the user.

use std::io;

use anyhow::{Result, anyhow, bail};
use probeline_host::cgroups::Hierarchy;
use probeline_host::diagnostics::{note, verbose, warn};
use probeline_host::kernel;
use probeline_host::kernel::NEEDS_ADMIN;
use probeline_host::pmu::Pmu;
use probeline_perf_data::attr::{Attr, Flags, SampleType, pmu, software};
use probeline_sys::clock;
use probeline_sys::perf_features::PerfFeature;
use rustix::io::Errno;

use crate::event::{Event, RingKind};

/// The kernel keeps no count of each event's losses. The events can be opened without.
#[derive(Debug, thiserror::Error)]
#[error("this kernel lacks {}", PerfFeature::LostCounts.name())]
pub struct NoLostCounts;

/// The rings would lock too much memory. Smaller ones may not.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OverLockLimit(String);

/// Fails if the kernel has refused `attr` for a part that it does not know.
pub fn check_features(
    attr: &Attr,
    error: &io::Error,
    is_missing: impl Fn(PerfFeature) -> bool,
) -> Result<()> {
    if !matches!(Errno::from_io_error(error), Some(Errno::INVAL | Errno::TOOBIG)) {
        return Ok(());
    }
    let mut used = PerfFeature::ALL.into_iter().filter(|feature| feature.is_used_by(attr));
    let Some(missing) = used.find(|&feature| is_missing(feature)) else { return Ok(()) };
    let option = match missing {
        PerfFeature::LostCounts => bail!(NoLostCounts),
        PerfFeature::BuildIds => "--buildid-mmap",
        PerfFeature::WeightStruct => "-W",
        PerfFeature::DataPageSize => "--data-page-size",
        PerfFeature::CodePageSize => "--code-page-size",
        PerfFeature::BranchPrivilege => "the branch type priv",
        PerfFeature::Config3 => "a term in config3",
        PerfFeature::Config4 => "a term in config4",
    };
    bail!("{option} requires {}, which this kernel lacks\nLeave it out.", missing.name())
}

/// Changes `event` as perf would after this error. False if nothing is left to try.
pub fn fall_back(event: &mut Event, error: &io::Error, for_tasks: bool) -> bool {
    let Event { name, attr, modifiers, .. } = event;
    let Some(errno) = Errno::from_io_error(error) else { return false };
    let is_invalid = matches!(errno, Errno::INVAL | Errno::OPNOTSUPP);
    let is_absent = matches!(errno, Errno::NOENT | Errno::NXIO | Errno::NODEV)
        || (errno == Errno::OPNOTSUPP && attr.precise_ip() == 0);
    let can_include_guests = attr.flags.contains(Flags::EXCLUDE_GUEST) && !modifiers.has('H');
    let names_a_level = "ukh".chars().any(|letter| modifiers.has(letter));
    let is_counted = event.ring_kind == RingKind::Counted;
    verbose(format_args!("opening {name} failed: {error}"));

    if is_invalid && modifiers.has('P') && attr.precise_ip() > 0 {
        // AMD's IBS is precise only if it need not exclude guests, so each level is tried both ways.
        if can_include_guests {
            attr.flags -= Flags::EXCLUDE_GUEST;
            return true;
        }
        attr.flags.set(Flags::EXCLUDE_GUEST, !modifiers.has('G'));
        attr.set_precise_ip(attr.precise_ip() - 1);
        let of_data = SampleType::DATA_SRC | SampleType::WEIGHT_STRUCT;
        if attr.precise_ip() == 0 && attr.sample_type.intersects(of_data) {
            warn(format_args!("{name} cannot be precise here, so -d and -W give it no data"));
        }
    } else if is_absent
        && !is_counted
        && attr.branch_sample_type == 0
        && (attr.pmu, attr.config as u32) == (pmu::HARDWARE, 0)
    {
        note(format_args!("this machine cannot sample cycles, so {name} falls back to cpu-clock"));
        (attr.pmu, attr.config) = (pmu::SOFTWARE, software::CPU_CLOCK);
        attr.set_precise_ip(0);
        if let Some(rest) = name.strip_prefix("cycles").or_else(|| name.strip_prefix("cpu-cycles"))
        {
            *name = format!("cpu-clock{}", rest.replace(":P", ":")).trim_end_matches(':').into();
        } else {
            *name = name.replace("/cpu-cycles", "/cycles").replace("/cycles", "/cpu-clock");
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
    } else if errno == Errno::ACCESS
        && attr.sample_type.contains(SampleType::CALLCHAIN)
        && attr.flags.contains(Flags::EXCLUDE_KERNEL)
        && !attr.flags.contains(Flags::EXCLUDE_CALLCHAIN_KERNEL)
    {
        // Some kernels guard these frames even for an event that has no samples in the kernel.
        attr.flags |= Flags::EXCLUDE_CALLCHAIN_KERNEL;
    } else if is_invalid && can_include_guests {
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

/// Whether the error only says that a new CPU is not of the kind of core that the event is for.
pub fn is_other_kind_of_core(event: &Event, error: &io::Error) -> bool {
    event.cpus.is_some()
        && event.pmu.as_ref().is_some_and(Pmu::is_of_cores)
        && Errno::from_io_error(error) == Some(Errno::NOENT)
}

fn paranoia() -> i64 {
    kernel::setting("perf_event_paranoid").unwrap_or(2)
}

/// Explains why `event` cannot be opened on `cpu`, after it has been opened elsewhere.
pub fn of_opened_event(
    event: &Event,
    error: &io::Error,
    for_tasks: bool,
    cpu: u32,
) -> anyhow::Error {
    if Errno::from_io_error(error) != Some(Errno::NOENT) {
        return of_event(event, error, for_tasks);
    }
    anyhow!(
        "cannot open {}: CPU {cpu} does not have the event, though others do\n\
         Name it for one kind of core, as PMU/EVENT/; 'probeline list pmu' shows the PMUs.",
        event.name
    )
}

/// Explains why `event` cannot be opened.
pub fn of_event(event: &Event, error: &io::Error, for_tasks: bool) -> anyhow::Error {
    let Event { name, attr, .. } = event;
    let for_tasks = for_tasks && !event.every_task;
    let is_ibs = event.pmu.as_ref().is_some_and(|pmu| pmu.name.starts_with("ibs_"));
    let is_uncore = event.pmu.as_ref().is_some_and(Pmu::is_uncore);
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
        Some(Errno::INVAL) if is_ibs && attr.flags.intersects(Flags::EXCLUDE_USER | Flags::EXCLUDE_KERNEL) => {
            "IBS cannot tell user space from the kernel by itself\n\
             Add the term swfilt where the PMU has it, or record as root without u and k.".into()
        }
        Some(Errno::INVAL) if is_uncore && event.ring_kind != RingKind::Counted => {
            "its PMU serves only whole CPUs, and most such PMUs can only count\nTry stat -a.".into()
        }
        Some(Errno::INVAL) if is_uncore && for_tasks => "its PMU serves only whole CPUs\nTry -a.".into(),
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
        Some(Errno::INVAL) if for_tasks && is_ibs => {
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
    let failure = format!("cannot map {rings} rings of {size} KiB");
    if Errno::from_io_error(error) != Some(Errno::PERM) {
        return anyhow!("{failure}: {error}\nUse smaller rings with -m.");
    }
    let per_cpu = kernel::setting("perf_event_mlock_kb").unwrap_or(0);
    let limit = kernel::memlock_kib();
    anyhow!(OverLockLimit(format!(
        "{failure}: that is over the locked-memory limit\n\
         All of a user's recordings share kernel.perf_event_mlock_kb ({per_cpu} KiB for each CPU); \
         beyond that, ulimit -l ({limit} KiB) applies.\n\
         Raise one of them, or use smaller rings with -m."
    )))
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

#[cfg(test)]
mod tests {
    use probeline_perf_data::attr::ReadFormat;

    use super::*;

    /// What `cycles` with these modifiers ends up as, on a kernel that answers as `refusal` does.
    fn settled(modifiers: &str, refusal: fn(&Attr) -> Option<Errno>) -> Result<Event> {
        let name = format!("cycles:{modifiers}");
        let items = probeline_syntax::event::parse(&name, |_| false).unwrap();
        let modifiers = items[0].events()[0].modifiers.clone();
        let mut attr = Attr { flags: Flags::EXCLUDE_GUEST, ..Attr::new(pmu::HARDWARE, 0) };
        attr.set_precise_ip(if modifiers.has('P') { 3 } else { modifiers.precision() });
        let mut event = Event { name, attr, modifiers, ..Event::default() };
        while let Some(error) = refusal(&event.attr).map(io::Error::from) {
            if !fall_back(&mut event, &error, true) {
                return Err(of_event(&event, &error, true));
            }
        }
        Ok(event)
    }

    fn excludes_guests(attr: &Attr) -> bool {
        attr.flags.contains(Flags::EXCLUDE_GUEST)
    }

    fn amd(attr: &Attr) -> Option<Errno> {
        match attr.precise_ip() {
            3 => Some(Errno::OPNOTSUPP),
            1.. if excludes_guests(attr) => Some(Errno::INVAL),
            _ => None,
        }
    }

    #[test]
    fn the_highest_precision_is_found() {
        let intel = |attr: &Attr| (attr.precise_ip() > 2).then_some(Errno::OPNOTSUPP);
        let apple = |attr: &Attr| {
            (attr.precise_ip() > 0 || !excludes_guests(attr)).then_some(Errno::OPNOTSUPP)
        };
        for (event, expected) in [
            (settled("P", amd), (2, false)),
            (settled("pp", amd), (2, false)),
            (settled("PH", amd), (0, true)),
            (settled("P", intel), (2, true)),
            (settled("P", apple), (0, true)),
        ] {
            let Event { name, attr, .. } = event.unwrap();
            assert_eq!((attr.precise_ip(), excludes_guests(&attr)), expected, "{name}");
            assert_eq!(attr.pmu, pmu::HARDWARE);
        }
        let error = settled("ppp", amd).err().unwrap().to_string();
        assert!(error.contains("it cannot be that precise"), "{error}");
    }

    #[test]
    fn cycles_that_cannot_be_sampled_become_the_clock() {
        let no_pmu = |attr: &Attr| (attr.pmu == pmu::HARDWARE).then_some(Errno::NOENT);
        let no_interrupt = |attr: &Attr| (attr.pmu == pmu::HARDWARE).then_some(Errno::OPNOTSUPP);
        for event in [settled("P", no_pmu), settled("P", no_interrupt)] {
            assert_eq!(event.unwrap().name, "cpu-clock");
        }
    }

    #[test]
    fn only_a_feature_that_is_used_and_missing_is_blamed() {
        let attr = Attr { read_format: ReadFormat::LOST, config4: 6, ..Attr::default() };
        let check =
            |errno: Errno, missing| check_features(&attr, &errno.into(), |it| it == missing);
        assert!(check(Errno::INVAL, PerfFeature::LostCounts).unwrap_err().is::<NoLostCounts>());
        let error = check(Errno::TOOBIG, PerfFeature::Config4).unwrap_err().to_string();
        assert!(error.contains("requires perf_event_attr.config4"), "{error}");
        assert!(check(Errno::INVAL, PerfFeature::WeightStruct).is_ok());
        assert!(check(Errno::ACCESS, PerfFeature::LostCounts).is_ok());
    }
}
