//! How large the rings are: as large as is useful, and no larger than may be locked.

use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::{note, warn};

use crate::event::Event;

const DEFAULT_KIB: u64 = 512;
/// For events that come in bursts, if we may lock so much and all rings take under 1/256 of memory.
const BURST_KIB: u64 = 2048;
/// Copies of stacks make samples about this many times as large, or far more for whole stacks.
const STACKS_FACTOR: usize = 4;
/// While counting, a ring holds the samples of programs, or else only the records of tasks.
const COUNTED_SAMPLES_KIB: u64 = 512;
const COUNTED_TASKS_KIB: u64 = 64;
/// However small the rings for samples are, triggers and tasks get this much if it may be locked.
const SIDE_KIB: u64 = 128;

/// What a run wants of the rings for its samples.
#[derive(Clone, Copy, Debug)]
pub enum RingDemand {
    /// This many pages, which the user has chosen.
    Pages(u64),
    Recording {
        has_bursts: bool,
        /// Whether the recorder unwinds copies of stacks.
        unwinds: bool,
    },
    Counting {
        has_programs: bool,
    },
}

/// A number for each of the two sizes of ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BySize {
    /// For the rings of ordinary and overwritten samples.
    pub samples: usize,
    /// For the rings of triggers and tasks.
    pub side: usize,
}

/// All that the sizes depend on, but for the number of rings, which depends on the kernel.
#[derive(Clone, Copy, Debug)]
pub struct RingSizing {
    demand: RingDemand,
    page_kib: u64,
    /// The pages that each ring has if that much may be locked.
    wanted: BySize,
    /// The pages that the rings of one CPU may lock.
    allowance: usize,
}

impl RingSizing {
    pub fn new(demand: RingDemand, page_kib: u64, capabilities: Capabilities) -> Self {
        let Capabilities { may_lock_memory, memlock_per_cpu_kib, memory_per_cpu_kib, .. } =
            capabilities;
        let mlock_kib = capabilities.mlock_kib.unwrap_or(DEFAULT_KIB + page_kib);
        // The kernel requires a power of two.
        let pages_in = |kib: u64| 1 << (kib / page_kib).max(1).ilog2();
        let samples = match demand {
            RingDemand::Pages(pages) => pages.next_power_of_two() as usize,
            RingDemand::Recording { has_bursts, unwinds } => {
                let burst_kib = (memory_per_cpu_kib / 256).min(BURST_KIB);
                let least = if has_bursts && (may_lock_memory || unwinds) { burst_kib } else { 0 };
                pages_in(mlock_kib.saturating_sub(page_kib).max(least))
            }
            RingDemand::Counting { has_programs: true } => pages_in(COUNTED_SAMPLES_KIB),
            RingDemand::Counting { has_programs: false } => pages_in(COUNTED_TASKS_KIB),
        };
        let mut wanted = BySize { samples, side: pages_in(SIDE_KIB).max(samples / 2) };
        if let RingDemand::Recording { unwinds: true, .. } = demand {
            wanted.samples *= STACKS_FACTOR;
        }
        let allowed = mlock_kib / page_kib + memlock_per_cpu_kib / page_kib;
        let allowance = if may_lock_memory { usize::MAX } else { allowed as usize };
        Self { demand, page_kib, wanted, allowance }
    }

    /// The pages in each ring, if a CPU has this many `rings`.
    pub fn pages(self, rings: BySize) -> BySize {
        let is_fixed = matches!(self.demand, RingDemand::Pages(_));
        let mut pages = self.wanted;
        while locked(rings, pages) > self.allowance {
            if pages.side > 1 && (is_fixed || pages.side * 4 > pages.samples) {
                pages.side /= 2;
            } else if pages.samples > 1 && !is_fixed {
                pages.samples /= 2;
            } else {
                break;
            }
        }
        pages
    }

    /// What to try if the kernel refuses these `rings`. A user's recordings share one allowance,
    /// and the kernel does not tell how much of it is left.
    pub fn smaller(self, rings: BySize) -> Option<Self> {
        let before = locked(rings, self.pages(rings));
        let smaller = Self { allowance: before * 3 / 4, ..self };
        (locked(rings, smaller.pages(rings)) < before).then_some(smaller)
    }

    /// Tells the user if a recording's rings for samples have other `pages` than expected.
    pub fn explain(self, pages: usize) {
        let kib = pages as u64 * self.page_kib;
        match self.demand {
            RingDemand::Pages(asked) if asked != pages as u64 => {
                note(format_args!("rings have {pages} pages ({kib} KiB), the next power of two"));
            }
            RingDemand::Recording { .. } if pages < self.wanted.samples && kib < DEFAULT_KIB => {
                note(format_args!("rings have only {kib} KiB, to fit the limit on locked memory"));
            }
            _ => {}
        }
    }
}

/// Makes an event's copies of the stack so small that a ring of this many bytes holds several.
pub(super) fn fit_copies(event: &mut Event, ring_size: u64) {
    const LEAST_SAMPLES: u64 = 8;
    let (most, size) = (ring_size / LEAST_SAMPLES, &mut event.attr.sample_stack_user);
    if event.unwinding.is_some() && u64::from(*size) > most {
        *size = most as u32;
        warn(format_args!(
            "{} copies only {most} bytes of stack, to fit the rings of -m",
            event.name
        ));
    }
}

/// The pages that one CPU's rings lock. Each has one more, for its positions.
fn locked(rings: BySize, pages: BySize) -> usize {
    rings.samples * (pages.samples + 1) + rings.side * (pages.side + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDING: RingDemand = RingDemand::Recording { has_bursts: true, unwinds: false };

    /// An ordinary user, on a kernel with its default `perf_event_mlock_kb`.
    fn user(cpus: u64, page_kib: u64, ulimit_kib: u64) -> Capabilities {
        Capabilities {
            mlock_kib: Some(512 + page_kib),
            memlock_per_cpu_kib: ulimit_kib / cpus,
            memory_per_cpu_kib: 4 << 20,
            ..Capabilities::default()
        }
    }

    #[test]
    fn default_rings_always_fit_and_waste_little() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..100_000 {
            let (cpus, page_kib) = (random.u64(1..=1024), 4 << (2 * random.u32(..3)));
            let ulimit_kib = random.choice([0, 64, 256, 8 << 10, u64::MAX >> 10]).unwrap();
            let mlock_kib = if random.bool() { 512 + page_kib } else { random.u64(..20_000) };
            let demand = match random.bool() {
                true => RingDemand::Recording { has_bursts: random.bool(), unwinds: random.bool() },
                false => RingDemand::Counting { has_programs: random.bool() },
            };
            let rings = BySize { samples: random.usize(..5), side: random.usize(..3) };
            let capabilities =
                Capabilities { mlock_kib: Some(mlock_kib), ..user(cpus, page_kib, ulimit_kib) };
            let sizing = RingSizing::new(demand, page_kib, capabilities);
            let (pages, case) = (sizing.pages(rings), (cpus, ulimit_kib, rings, sizing));

            // This is the kernel's sum.
            let limit = mlock_kib / page_kib * cpus + ulimit_kib / page_kib;
            let used = |pages| locked(rings, pages) as u64 * cpus;
            let least = BySize { samples: 1, side: 1 };
            assert!(used(pages) <= limit || pages == least, "{case:?}");
            assert!(pages.samples.is_power_of_two() && pages.side.is_power_of_two(), "{case:?}");
            assert!(pages == sizing.wanted || 2 * used(pages) + 2 * cpus > limit, "{case:?}");
        }
    }

    #[test]
    fn large_machines_keep_useful_rings() {
        let counting = RingDemand::Counting { has_programs: true };
        for (demand, cpus, page_kib, [samples, side], expected_kib) in [
            (RECORDING, 8, 4, [1, 2], [512, 256]),
            (RECORDING, 256, 4, [1, 0], [512, 256]),
            (RECORDING, 256, 4, [1, 1], [256, 128]),
            (RECORDING, 256, 4, [2, 2], [128, 64]),
            (RECORDING, 256, 64, [1, 0], [512, 256]),
            (RECORDING, 256, 64, [1, 1], [256, 128]),
            (RECORDING, 256, 64, [2, 2], [64, 64]),
            (counting, 256, 64, [1, 0], [512, 256]),
            (RingDemand::Pages(100), 256, 4, [1, 1], [512, 16]),
        ] {
            let sizing = RingSizing::new(demand, page_kib, user(cpus, page_kib, 8 << 10));
            let rings = BySize { samples, side };
            let pages = sizing.pages(rings);
            assert!(locked(rings, pages) <= sizing.allowance, "{sizing:?} {rings:?}");
            let kib = [pages.samples, pages.side].map(|it| it as u64 * page_kib);
            assert_eq!(kib, expected_kib, "{sizing:?} {rings:?}");
        }
    }

    #[test]
    fn refused_rings_shrink_down_to_a_page_unless_they_were_chosen() {
        let rings = BySize { samples: 1, side: 1 };
        for (demand, samples) in [(RECORDING, 1), (RingDemand::Pages(64), 64)] {
            let first = RingSizing::new(demand, 4, user(2, 4, 8 << 10));
            let last = std::iter::successors(Some(first), |it| it.smaller(rings)).last().unwrap();
            assert_eq!(last.pages(rings), BySize { samples, side: 1 });
        }
    }
}
