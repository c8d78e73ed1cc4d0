//! The events that have the same name on every machine.

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;
const RAW: u32 = 4;

// In each table an entry's position is its config, and its words are synonyms.
const HARDWARE_EVENTS: &[&str] = &[
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
];
const SOFTWARE_EVENTS: &[&str] = &[
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
    "cgroup-switches",
];
const CACHES: &[&str] = &[
    "L1-dcache l1-d l1d L1-data",
    "L1-icache l1-i l1i L1-instruction",
    "LLC L2",
    "dTLB d-tlb Data-TLB",
    "iTLB i-tlb Instruction-TLB",
    "branch bpu btb bpc",
    "node",
];
const CACHE_OPERATIONS: &[&str] = &[
    "loads load read",
    "stores store write",
    "prefetches prefetch speculative-read speculative-load",
];
const CACHE_RESULTS: &[&str] = &["refs Reference ops access", "misses miss"];

/// The attr's type and config for a hardware, software, cache or raw event.
pub fn lookup(name: &str) -> Option<(u32, u64)> {
    let whole = |table| take(table, name).filter(|(_, rest)| rest.is_empty()).map(|found| found.0);
    let raw = || {
        let digits = name.strip_prefix('r')?;
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    (whole(HARDWARE_EVENTS).map(|config| (HARDWARE, config)))
        .or_else(|| whole(SOFTWARE_EVENTS).map(|config| (SOFTWARE, config)))
        .or_else(|| cache_config(name).map(|config| (CACHE, config)))
        .or_else(|| raw().map(|config| (RAW, config)))
}

/// Every hardware and software name, for suggestions.
pub fn all() -> impl Iterator<Item = &'static str> {
    HARDWARE_EVENTS.iter().chain(SOFTWARE_EVENTS).flat_map(|words| words.split(' '))
}

/// The names of each hardware and software event, the usual one first.
pub fn synonyms() -> impl Iterator<Item = Vec<&'static str>> {
    HARDWARE_EVENTS.iter().chain(SOFTWARE_EVENTS).map(|words| words.split(' ').collect())
}

/// The usual name of each cache event.
pub fn caches() -> Vec<String> {
    let mut names = Vec::new();
    for cache in CACHES.iter().filter_map(|words| words.split(' ').next()) {
        for mut words in CACHE_OPERATIONS.iter().map(|words| words.split(' ')) {
            names.extend(words.next().map(|plural| format!("{cache}-{plural}")));
            names.extend(words.next().map(|singular| format!("{cache}-{singular}-misses")));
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
fn take<'a>(table: &[&str], text: &'a str) -> Option<(u64, &'a str)> {
    (0..).zip(table).find_map(|(config, words)| {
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
    use super::lookup;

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
