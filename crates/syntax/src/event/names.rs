//! The events that have the same name on every machine.

use probeline_perf_data::attr::pmu::{HARDWARE, HW_CACHE, RAW, SOFTWARE};

/// An entry's position is its config. It has the end of the kernel's `PERF_COUNT_` constant, and
/// the names that users type, the usual one first.
type Table = [(&'static str, &'static str)];

const HARDWARE_EVENTS: &Table = &[
    ("CPU_CYCLES", "cycles cpu-cycles"),
    ("INSTRUCTIONS", "instructions"),
    ("CACHE_REFERENCES", "cache-references"),
    ("CACHE_MISSES", "cache-misses"),
    ("BRANCH_INSTRUCTIONS", "branches branch-instructions"),
    ("BRANCH_MISSES", "branch-misses"),
    ("BUS_CYCLES", "bus-cycles"),
    ("STALLED_CYCLES_FRONTEND", "stalled-cycles-frontend idle-cycles-frontend"),
    ("STALLED_CYCLES_BACKEND", "stalled-cycles-backend idle-cycles-backend"),
    ("REF_CPU_CYCLES", "ref-cycles"),
];
const SOFTWARE_EVENTS: &Table = &[
    ("CPU_CLOCK", "cpu-clock"),
    ("TASK_CLOCK", "task-clock"),
    ("PAGE_FAULTS", "page-faults faults"),
    ("CONTEXT_SWITCHES", "context-switches cs"),
    ("CPU_MIGRATIONS", "cpu-migrations migrations"),
    ("PAGE_FAULTS_MIN", "minor-faults"),
    ("PAGE_FAULTS_MAJ", "major-faults"),
    ("ALIGNMENT_FAULTS", "alignment-faults"),
    ("EMULATION_FAULTS", "emulation-faults"),
    ("DUMMY", "dummy"),
    ("BPF_OUTPUT", "bpf-output"),
    ("CGROUP_SWITCHES", "cgroup-switches"),
];
const CACHES: &Table = &[
    ("L1D", "L1-dcache l1-d l1d L1-data"),
    ("L1I", "L1-icache l1-i l1i L1-instruction"),
    ("LL", "LLC L2"),
    ("DTLB", "dTLB d-tlb Data-TLB"),
    ("ITLB", "iTLB i-tlb Instruction-TLB"),
    ("BPU", "branch bpu btb bpc"),
    ("NODE", "node"),
];
const CACHE_OPERATIONS: &Table = &[
    ("READ", "loads load read"),
    ("WRITE", "stores store write"),
    ("PREFETCH", "prefetches prefetch speculative-read speculative-load"),
];
const CACHE_RESULTS: &Table = &[("ACCESS", "refs Reference ops access"), ("MISS", "misses miss")];

/// The attr's type and config for a hardware, software, cache or raw event.
pub fn lookup(name: &str) -> Option<(u32, u64)> {
    let whole = |table| take(table, name).filter(|(_, rest)| rest.is_empty()).map(|found| found.0);
    let raw = || {
        let digits = name.strip_prefix('r')?;
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    (whole(HARDWARE_EVENTS).map(|config| (HARDWARE, config)))
        .or_else(|| whole(SOFTWARE_EVENTS).map(|config| (SOFTWARE, config)))
        .or_else(|| cache_config(name).map(|config| (HW_CACHE, config)))
        .or_else(|| raw().map(|config| (RAW, config)))
}

/// The names of a hardware, software or cache event.
#[derive(Debug, PartialEq, Eq)]
pub struct GenericEvent {
    /// The usual name, as it is typed after `-e`.
    pub name: String,
    /// The kernel's constants for its config, such as `PERF_COUNT_SW_DUMMY`.
    pub constant: String,
}

/// The reverse of [`lookup`]: the names of the event with this type and config.
pub fn describe(pmu: u32, config: u64) -> Option<GenericEvent> {
    let (table, prefix) = match pmu {
        HARDWARE => (HARDWARE_EVENTS, "HW"),
        SOFTWARE => (SOFTWARE_EVENTS, "SW"),
        HW_CACHE => return describe_cache(config),
        _ => return None,
    };
    let (constant, names) = table.get(usize::try_from(config).ok()?)?;
    let name = names.split(' ').next()?.to_owned();
    Some(GenericEvent { name, constant: format!("PERF_COUNT_{prefix}_{constant}") })
}

fn describe_cache(config: u64) -> Option<GenericEvent> {
    const PREFIX: &str = "PERF_COUNT_HW_CACHE";
    let [cache, operation, result, ..] = config.to_le_bytes().map(usize::from);
    let (cache, cache_names) = CACHES.get(cache)?;
    let (operation, operation_names) = CACHE_OPERATIONS.get(operation)?;
    // Accesses use the operation's plural, as in `LLC-loads`, and misses use its singular.
    let operation_name = operation_names.split(' ').nth(result)?;
    let suffix = if result == 0 { "" } else { "-misses" };
    let (result, _) = CACHE_RESULTS.get(result)?;
    Some(GenericEvent {
        name: format!("{}-{operation_name}{suffix}", cache_names.split(' ').next()?),
        constant: format!("{PREFIX}_RESULT_{result} | {PREFIX}_OP_{operation} | {PREFIX}_{cache}"),
    })
}

/// Every hardware and software name, for suggestions.
pub fn all() -> impl Iterator<Item = &'static str> {
    HARDWARE_EVENTS.iter().chain(SOFTWARE_EVENTS).flat_map(|(_, names)| names.split(' '))
}

/// The names of each hardware and software event, the usual one first.
pub fn synonyms() -> impl Iterator<Item = Vec<&'static str>> {
    HARDWARE_EVENTS.iter().chain(SOFTWARE_EVENTS).map(|(_, names)| names.split(' ').collect())
}

/// The usual name of each cache event.
pub fn caches() -> Vec<String> {
    let mut names = Vec::new();
    for cache in 0..CACHES.len() as u64 {
        for operation in 0..CACHE_OPERATIONS.len() as u64 {
            let configs = [0, 1].map(|result| cache | operation << 8 | result << 16);
            names.extend(configs.into_iter().filter_map(describe_cache).map(|event| event.name));
        }
    }
    names.retain(|name| cache_config(name).is_some());
    names
}

fn cache_config(name: &str) -> Option<u64> {
    let (cache, rest) = take(CACHES, name)?;
    let (operation, rest) = take(CACHE_OPERATIONS, rest).unwrap_or((0, rest));
    let (result, rest) = take(CACHE_RESULTS, rest).unwrap_or((0, rest));
    // Instructions are never stored, and the instruction TLB and branch predictor only load.
    let impossible = matches!((cache, operation), (1, 1) | (4 | 5, 1..));
    (rest.is_empty() && !impossible).then_some(cache | operation << 8 | result << 16)
}

/// The entry of `table` that `text` starts with, and what follows its dash.
fn take<'a>(table: &Table, text: &'a str) -> Option<(u64, &'a str)> {
    (0..).zip(table).find_map(|(config, (_, words))| {
        words.split(' ').find_map(|word| {
            let (head, tail) = text.split_at_checked(word.len())?;
            let rest = tail.strip_prefix('-').filter(|rest| !rest.is_empty());
            let rest = if tail.is_empty() { tail } else { rest? };
            head.eq_ignore_ascii_case(word).then_some((config, rest))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_give_the_usual_names() {
        for name in synonyms().map(|names| names[0].to_owned()).chain(caches()) {
            let (pmu, config) = lookup(&name).unwrap();
            assert_eq!(describe(pmu, config).unwrap().name, name);
        }
        assert_eq!(describe(HW_CACHE, 0x10102).unwrap().name, "LLC-store-misses");
        assert_eq!(describe(SOFTWARE, 5).unwrap().constant, "PERF_COUNT_SW_PAGE_FAULTS_MIN");
        assert_eq!((describe(HW_CACHE, 0x20000), describe(RAW, 0)), (None, None));
    }

    #[test]
    fn names_give_the_kernels_numbers() {
        for (name, expected) in [
            ("cycles", (0, 0)),
            ("branch-misses", (0, 5)),
            ("ref-cycles", (0, 9)),
            ("cs", (1, 3)),
            ("bpf-output", (1, 10)),
            ("L1-dcache-load-misses", (3, 0x10000)),
            ("LLC-stores", (3, 0x102)),
            ("dTLB-misses", (3, 0x10003)),
            ("branch-load-misses", (3, 0x10005)),
            ("l1-d-speculative-read", (3, 0x200)),
            ("r003c", (4, 0x3c)),
        ] {
            assert_eq!(lookup(name), Some(expected), "{name}");
        }
        for bad in ["", "r", "cycles-", "L1-icache-stores", "iTLB-prefetches", "LLC-loads-loads"] {
            assert_eq!(lookup(bad), None, "{bad}");
        }
    }
}
