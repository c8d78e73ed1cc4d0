//! An attr as `evlist -v` shows it.

use probeline_analysis::text::alternate_hex;
use probeline_perf_data::attr::{Attr, Flags, SampleType, pmu};

/// The bits of `branch_sample_type`, lowest first.
const BRANCH_TYPES: &str = "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX \
    COND CALL_STACK IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";

// The kernel's constants for the configs of generic events, in order and without their prefixes.
const HARDWARE: &str = "CPU_CYCLES INSTRUCTIONS CACHE_REFERENCES CACHE_MISSES BRANCH_INSTRUCTIONS \
    BRANCH_MISSES BUS_CYCLES STALLED_CYCLES_FRONTEND STALLED_CYCLES_BACKEND REF_CPU_CYCLES";
const SOFTWARE: &str = "CPU_CLOCK TASK_CLOCK PAGE_FAULTS CONTEXT_SWITCHES CPU_MIGRATIONS \
    PAGE_FAULTS_MIN PAGE_FAULTS_MAJ ALIGNMENT_FAULTS EMULATION_FAULTS DUMMY BPF_OUTPUT \
    CGROUP_SWITCHES";
const CACHES: &str = "L1D L1I LL DTLB ITLB BPU NODE";
const CACHE_OPERATIONS: &str = "READ WRITE PREFETCH";
const CACHE_RESULTS: &str = "ACCESS MISS";

/// The attr's type, its config and every other field that is not zero, on one line.
///
/// `pmu_name` names a PMU that has no fixed number, and `tracepoint` the one that `config` selects.
pub fn describe(attr: &Attr, pmu_name: Option<&str>, tracepoint: Option<&str>) -> String {
    let pmu_name = match attr.pmu {
        pmu::HARDWARE => Some("PERF_TYPE_HARDWARE"),
        pmu::SOFTWARE => Some("software"),
        pmu::TRACEPOINT => Some("tracepoint"),
        pmu::HW_CACHE => Some("PERF_TYPE_HW_CACHE"),
        pmu::RAW => pmu_name.or(Some("PERF_TYPE_RAW")),
        pmu::BREAKPOINT => Some("breakpoint"),
        _ => pmu_name,
    };
    let constant = config_constant(attr);
    let config = alternate_hex(attr.config);

    let mut line = AttrText::default();
    line.text("type", explained(attr.pmu.to_string(), pmu_name));
    line.decimal("size", attr.size);
    line.text("config", explained(config, constant.as_deref().or(tracepoint)));
    line.decimal("{ sample_period, sample_freq }", attr.sample_period);
    line.names("sample_type", sample_type_names(attr.sample_type));
    line.names("read_format", attr.read_format.iter_names().map(|(name, _)| name));
    for (name, flag) in Flags::all().iter_names() {
        let value = (attr.flags & flag).bits() >> flag.bits().trailing_zeros();
        line.decimal(&name.to_lowercase(), value);
    }
    line.decimal("{ wakeup_events, wakeup_watermark }", attr.wakeup_events);
    line.decimal("bp_type", attr.bp_type);
    line.hex("{ bp_addr, config1 }", attr.config1);
    line.hex("{ bp_len, config2 }", attr.config2);
    let branch_types = BRANCH_TYPES.split(' ').enumerate();
    let branch_types = branch_types.filter(|(bit, _)| attr.branch_sample_type >> bit & 1 != 0);
    line.names("branch_sample_type", branch_types.map(|(_, name)| name));
    line.hex("sample_regs_user", attr.sample_regs_user);
    line.decimal("sample_stack_user", attr.sample_stack_user);
    line.decimal("clockid", attr.clockid);
    line.hex("sample_regs_intr", attr.sample_regs_intr);
    line.decimal("aux_watermark", attr.aux_watermark);
    line.decimal("sample_max_stack", attr.sample_max_stack);
    line.decimal("aux_sample_size", attr.aux_sample_size);
    line.decimal("sig_data", attr.sig_data);
    line.hex("config3", attr.config3);
    line.hex("config4", attr.config4);
    line.0.join(", ")
}

fn config_constant(attr: &Attr) -> Option<String> {
    let word = |table: &'static str, index: u64| table.split(' ').nth(index.try_into().ok()?);
    match attr.pmu {
        pmu::HARDWARE => Some(format!("PERF_COUNT_HW_{}", word(HARDWARE, attr.config)?)),
        pmu::SOFTWARE => Some(format!("PERF_COUNT_SW_{}", word(SOFTWARE, attr.config)?)),
        pmu::HW_CACHE => {
            const PREFIX: &str = "PERF_COUNT_HW_CACHE";
            let [cache, operation, result, ..] = attr.config.to_le_bytes().map(u64::from);
            let (cache, result) = (word(CACHES, cache)?, word(CACHE_RESULTS, result)?);
            let operation = word(CACHE_OPERATIONS, operation)?;
            Some(format!("{PREFIX}_RESULT_{result} | {PREFIX}_OP_{operation} | {PREFIX}_{cache}"))
        }
        _ => None,
    }
}

fn explained(value: String, name: Option<&str>) -> String {
    name.map(|name| format!("{value} ({name})")).unwrap_or(value)
}

/// perf lists these in the order of their bits, but for four.
fn sample_type_names(fields: SampleType) -> impl Iterator<Item = &'static str> {
    use SampleType as S;
    let early = S::from_bits_retain(S::WEIGHT.bits() - 1) | S::IDENTIFIER | S::REGS_INTR;
    let parts = [early, S::DATA_SRC, !(early | S::DATA_SRC)];
    parts.into_iter().flat_map(move |part| (fields & part).iter_names().map(|(name, _)| name))
}

#[derive(Default)]
struct AttrText(Vec<String>);

impl AttrText {
    fn text(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.0.push(format!("{name}: {value}"));
        }
    }

    fn decimal(&mut self, name: &str, value: impl Into<i128>) {
        match value.into() {
            0 => {}
            value => self.text(name, value.to_string()),
        }
    }

    fn hex(&mut self, name: &str, value: u64) {
        if value != 0 {
            self.text(name, format!("{value:#x}"));
        }
    }

    fn names<'a>(&mut self, name: &str, set: impl Iterator<Item = &'a str>) {
        self.text(name, set.collect::<Vec<_>>().join("|"));
    }
}
