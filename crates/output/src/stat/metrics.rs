//! The figure beside a count: a rate, or its ratio to another count.

use probeline_analysis::event_name;
use probeline_perf_data::attr::pmu::{HARDWARE, HW_CACHE, SOFTWARE};
use probeline_perf_data::attr::software::{CPU_CLOCK, TASK_CLOCK};
use probeline_syntax::event::names::lookup;

use super::{Row, Table};

/// The bit of a cache event's config that counts misses in place of accesses.
const CACHE_MISS: u64 = 1 << 16;
/// How perf's metrics name the caches, in the order of their numbers in a config's lowest byte.
const CACHES: [&str; 5] = ["L1-dcache", "L1-icache", "LL-cache", "dTLB cache", "iTLB cache"];

pub(super) struct Metric {
    pub value: f64,
    pub decimals: usize,
    pub is_percentage: bool,
    pub unit: String,
}

pub(super) fn of(row: &Row, table: &Table) -> Option<Metric> {
    let (own, count) = (&row.counter, Some(row.counts).filter(|it| it.count > 0)?.mean);
    let others = || {
        table.rows.iter().filter(|it| {
            (it.counter.cpu, &it.counter.cgroup) == (own.cpu, &own.cgroup) && it.counts.mean > 0.0
        })
    };
    // The upper half of a generic event's config can bind it to one kind of core.
    let (pmu, config) = own.event;
    let core = if matches!(pmu, HARDWARE | HW_CACHE) { config >> 32 << 32 } else { 0 };
    let peer = |(pmu, config): (u32, u64)| {
        let event = (pmu, config | core);
        let found =
            others().find(|it| (it.counter.event, it.counter.excluded) == (event, own.excluded));
        found.map(|it| it.counts.mean)
    };
    let is_clock = |event| matches!(event, (SOFTWARE, CPU_CLOCK | TASK_CLOCK));
    let clock = others().find(|it| is_clock(it.counter.event)).map(|it| it.counts.mean);

    let plain = |value, decimals, unit: &str| Metric {
        value,
        decimals,
        is_percentage: false,
        unit: unit.into(),
    };
    let share = |whole, unit: &str| {
        Some(Metric { is_percentage: true, ..plain(100.0 * count / peer(whole)?, 2, unit) })
    };
    let ratio = match event_name::generic(pmu, config - core).as_deref() {
        _ if is_clock(own.event) => {
            Some(plain(count / 1e9 / table.elapsed.mean.max(1e-9), 3, "CPUs utilized"))
        }
        Some("cycles") => clock.map(|clock| plain(count / clock, 3, "GHz")),
        Some("instructions") => {
            peer(lookup("cycles")?).map(|cycles| plain(count / cycles, 2, "insn per cycle"))
        }
        Some("cache-misses") => share(lookup("cache-references")?, "of all cache refs"),
        Some("branch-misses") => share(lookup("branches")?, "of all branches"),
        Some("stalled-cycles-frontend") => share(lookup("cycles")?, "frontend cycles idle"),
        Some("stalled-cycles-backend") => share(lookup("cycles")?, "backend cycles idle"),
        _ if pmu == HW_CACHE && config & CACHE_MISS != 0 => {
            CACHES.get(usize::from(config as u8)).and_then(|cache| {
                share((HW_CACHE, config - CACHE_MISS), &format!("of all {cache} accesses"))
            })
        }
        _ => None,
    };
    ratio.or_else(|| {
        let rate = count * own.scale * 1e9 / clock?;
        let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "K")];
        let (size, prefix) =
            prefixes.into_iter().find(|&(size, _)| rate > size).unwrap_or((1.0, ""));
        Some(plain(rate / size, 3, &format!("{prefix}/sec")))
    })
}
