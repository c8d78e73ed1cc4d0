//! What the running kernel can do, and what it allows this process to do.

use crate::features::Feature;
use crate::pmu::Pmu;
use crate::{cpus, kernel};

/// All that a run's plan depends on. It is found out once and passed down, so that a test can
/// describe another kernel. The default is that of an old kernel and an ordinary user.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// Whether this process may load BPF programs that trace.
    pub may_load_bpf: bool,
    /// Whether its rings are exempt from the limits on locked memory.
    pub may_lock_memory: bool,
    /// Whether the kernel describes its own types.
    pub has_btf: bool,
    /// Whether it has kprobes.
    pub has_kprobes: bool,
    /// Whether it is known not to preempt its own code.
    pub is_never_preempted: bool,
    /// Whether it is the running kernel, which can be asked for its features. Any other has none.
    pub is_running: bool,
    /// `kernel.perf_event_max_sample_rate`.
    pub max_sample_rate: Option<u64>,
    /// `kernel.perf_event_max_stack`.
    pub max_stack: Option<u16>,
    /// `kernel.perf_event_mlock_kb`.
    pub mlock_kib: Option<u64>,
    /// What `ulimit -l` lets it lock beyond that, divided among the CPUs that are online.
    pub memlock_per_cpu_kib: u64,
    /// The machine's memory, divided among the CPUs that are online.
    pub memory_per_cpu_kib: u64,
}

impl Capabilities {
    /// Asking takes time, and may load a program, so only a run that depends on a feature asks.
    pub fn has(self, feature: Feature) -> bool {
        self.is_running && feature.is_present()
    }

    /// Finds out what this process can do on the running kernel.
    pub fn detect() -> Self {
        let setting = |name| u64::try_from(kernel::setting(name)?).ok();
        let cpus = cpus::online_count() as u64;
        Self {
            may_load_bpf: kernel::may_load_bpf(),
            may_lock_memory: kernel::may_lock_memory(),
            has_btf: kernel::has_btf(),
            has_kprobes: Pmu::named("kprobe").is_some(),
            is_never_preempted: kernel::is_never_preempted(),
            is_running: true,
            max_sample_rate: setting("perf_event_max_sample_rate"),
            max_stack: setting("perf_event_max_stack").and_then(|depth| depth.try_into().ok()),
            mlock_kib: setting("perf_event_mlock_kb"),
            memlock_per_cpu_kib: kernel::memlock_kib() / cpus,
            memory_per_cpu_kib: kernel::memory_kib() / cpus,
        }
    }
}
