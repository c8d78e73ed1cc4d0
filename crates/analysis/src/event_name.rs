//! The kernel's generic events, and names for events that were recorded without one.

use probeline_format::attr::{Attr, Flags, pmu};

/// By config: perf's name, then the kernel's without its `PERF_COUNT_HW_`.
const HARDWARE: [(&str, &str); 10] = [
    ("cycles", "CPU_CYCLES"),
    ("instructions", "INSTRUCTIONS"),
    ("cache-references", "CACHE_REFERENCES"),
    ("cache-misses", "CACHE_MISSES"),
    ("branches", "BRANCH_INSTRUCTIONS"),
    ("branch-misses", "BRANCH_MISSES"),
    ("bus-cycles", "BUS_CYCLES"),
    ("stalled-cycles-frontend", "STALLED_CYCLES_FRONTEND"),
    ("stalled-cycles-backend", "STALLED_CYCLES_BACKEND"),
    ("ref-cycles", "REF_CPU_CYCLES"),
];

const SOFTWARE: [(&str, &str); 12] = [
    ("cpu-clock", "CPU_CLOCK"),
    ("task-clock", "TASK_CLOCK"),
    ("page-faults", "PAGE_FAULTS"),
    ("context-switches", "CONTEXT_SWITCHES"),
    ("cpu-migrations", "CPU_MIGRATIONS"),
    ("minor-faults", "PAGE_FAULTS_MIN"),
    ("major-faults", "PAGE_FAULTS_MAJ"),
    ("alignment-faults", "ALIGNMENT_FAULTS"),
    ("emulation-faults", "EMULATION_FAULTS"),
    ("dummy", "DUMMY"),
    ("bpf-output", "BPF_OUTPUT"),
    ("cgroup-switches", "CGROUP_SWITCHES"),
];

const CACHES: [(&str, &str); 7] = [
    ("L1-dcache", "L1D"),
    ("L1-icache", "L1I"),
    ("LLC", "LL"),
    ("dTLB", "DTLB"),
    ("iTLB", "ITLB"),
    ("branch", "BPU"),
    ("node", "NODE"),
];

/// perf's names for accesses and for misses, then the kernel's.
const CACHE_OPERATIONS: [([&str; 2], &str); 3] = [
    (["loads", "load-misses"], "READ"),
    (["stores", "store-misses"], "WRITE"),
    (["prefetches", "prefetch-misses"], "PREFETCH"),
];

/// The names of a generic event.
pub struct Generic {
    /// As typed after `-e`.
    pub name: String,
    /// The kernel's constants for its config.
    pub constant: String,
}

impl Generic {
    /// Returns `None` for an event that is not generic.
    pub fn of(attr: &Attr) -> Option<Self> {
        let listed = |table: &[(&str, &str)], prefix: &str| {
            let (name, constant) = table.get(usize::try_from(attr.config).ok()?)?;
            Some(Self { name: (*name).into(), constant: format!("PERF_COUNT_{prefix}_{constant}") })
        };
        match attr.pmu {
            pmu::HARDWARE => listed(&HARDWARE, "HW"),
            pmu::SOFTWARE => listed(&SOFTWARE, "SW"),
            pmu::HW_CACHE => Self::of_cache(attr.config),
            _ => None,
        }
    }

    fn of_cache(config: u64) -> Option<Self> {
        const PREFIX: &str = "PERF_COUNT_HW_CACHE";
        let [cache, operation, result, ..] = config.to_le_bytes().map(usize::from);
        let (cache_name, cache) = CACHES.get(cache)?;
        let (operation_names, operation) = CACHE_OPERATIONS.get(operation)?;
        let name = format!("{cache_name}-{}", operation_names.get(result)?);
        let result = if result == 0 { "ACCESS" } else { "MISS" };
        let constant =
            format!("{PREFIX}_RESULT_{result} | {PREFIX}_OP_{operation} | {PREFIX}_{cache}");
        Some(Self { name, constant })
    }
}

/// The name that would open this event, as far as its attr tells.
pub(crate) fn from_attr(attr: &Attr) -> String {
    let name = match (Generic::of(attr), attr.pmu) {
        (Some(generic), _) => generic.name,
        (None, pmu::RAW) => format!("raw {:#x}", attr.config),
        (None, pmu::BREAKPOINT) => {
            let access = [(1, 'r'), (2, 'w'), (4, 'x')].into_iter();
            let access = access.filter(|(bit, _)| attr.bp_type & bit != 0).map(|(_, it)| it);
            format!("mem:{:#x}:{}", attr.config1, String::from_iter(access))
        }
        (None, pmu) => return format!("{pmu}:{:#x}", attr.config),
    };
    match modifiers(attr) {
        none if none.is_empty() => name,
        modifiers => format!("{name}:{modifiers}"),
    }
}

fn modifiers(attr: &Attr) -> String {
    let excludes = |flags| attr.flags.intersects(flags);
    let included = |choices: &[(Flags, char)]| -> String {
        choices.iter().filter(|(flag, _)| !excludes(*flag)).map(|(_, letter)| letter).collect()
    };
    let mut text = String::new();
    let by_level = excludes(Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_USER | Flags::EXCLUDE_HV);
    if by_level {
        text += &included(&[
            (Flags::EXCLUDE_KERNEL, 'k'),
            (Flags::EXCLUDE_USER, 'u'),
            (Flags::EXCLUDE_HV, 'h'),
        ]);
    }
    text += &"p".repeat(attr.precise_ip().into());
    // perf shows these two only where they differ from what the other modifiers imply.
    let modified = by_level || attr.precise_ip() > 0;
    if excludes(Flags::EXCLUDE_HOST) || excludes(Flags::EXCLUDE_GUEST) == modified {
        text += &included(&[(Flags::EXCLUDE_HOST, 'H'), (Flags::EXCLUDE_GUEST, 'G')]);
    }
    text
}
