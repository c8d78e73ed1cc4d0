//! The figure beside a count: a rate, or its ratio to another count.

use probeline_format::attr::pmu::{HARDWARE, HW_CACHE, SOFTWARE};
use probeline_format::attr::software::{CPU_CLOCK, TASK_CLOCK};

use super::{Row, Table};

const CYCLES: u64 = 0;
const CACHE_MISS: u64 = 1 << 16;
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
    let peer = |event| {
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
    let ratio = match own.event {
        event if is_clock(event) => {
            Some(plain(count / 1e9 / table.elapsed.mean.max(1e-9), 3, "CPUs utilized"))
        }
        (HARDWARE, CYCLES) => clock.map(|clock| plain(count / clock, 3, "GHz")),
        (HARDWARE, 1) => {
            peer((HARDWARE, CYCLES)).map(|cycles| plain(count / cycles, 2, "insn per cycle"))
        }
        (HARDWARE, 3) => share((HARDWARE, 2), "of all cache refs"),
        (HARDWARE, 5) => share((HARDWARE, 4), "of all branches"),
        (HARDWARE, 7) => share((HARDWARE, CYCLES), "frontend cycles idle"),
        (HARDWARE, 8) => share((HARDWARE, CYCLES), "backend cycles idle"),
        (HW_CACHE, config) if config & CACHE_MISS != 0 => {
            CACHES.get(config as usize & 0xff).and_then(|cache| {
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
