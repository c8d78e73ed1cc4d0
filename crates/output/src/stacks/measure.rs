//! How much a sample weighs, and in what unit.

use probeline_analysis::walk::ResolvedSample;
use probeline_analysis::{EventFields, escaped};
use probeline_format::attr::{Attr, Flags, SampleType, software};
use probeline_payload::{Shape, Type};

/// The fields in which the built-in programs say how long something took.
const DURATIONS: [&str; 2] = ["off_cpu_ns", "latency_ns"];
/// perf's own event of this name has the time as its period.
const OFF_CPU_EVENT: &str = "offcpu-time";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Measure {
    source: Source,
    pub unit: Unit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Source {
    Samples,
    Period,
    /// The cost that the hardware gave the sample. As a struct, its first 32 bits.
    Weight {
        is_struct: bool,
    },
    Field(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Bytes,
    Count,
}

impl Unit {
    fn of_field(path: &str) -> Self {
        let words = || path.split(['_', '.']);
        match words().next_back() {
            Some("ns" | "nsec" | "nsecs") => Self::Nanoseconds,
            Some("us" | "usec" | "usecs") => Self::Microseconds,
            Some("ms" | "msec" | "msecs") => Self::Milliseconds,
            _ if words().any(|word| word == "bytes") => Self::Bytes,
            _ => Self::Count,
        }
    }

    /// As pprof knows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Microseconds => "microseconds",
            Self::Milliseconds => "milliseconds",
            Self::Bytes => "bytes",
            Self::Count => "count",
        }
    }

    /// How long one is, if it is a time.
    pub fn nanoseconds(self) -> Option<u32> {
        match self {
            Self::Nanoseconds => Some(1),
            Self::Microseconds => Some(1_000),
            Self::Milliseconds => Some(1_000_000),
            Self::Bytes | Self::Count => None,
        }
    }
}

impl Measure {
    /// `None` if the event lacks what was `asked` for. A leading dot there marks a field.
    pub fn of(attr: &Attr, name: &str, fields: &EventFields, asked: Option<&str>) -> Option<Self> {
        let counting = |source| Self { source, unit: Unit::Count };
        let has = |field| attr.sample_type.intersects(field);
        let period = || {
            let is_clock =
                [software::CPU_CLOCK, software::TASK_CLOCK].map(|it| attr.is_software(it));
            let is_time = is_clock.contains(&true)
                || name == OFF_CPU_EVENT && fields.payload().is_none() && !has(SampleType::RAW);
            let unit = if is_time { Unit::Nanoseconds } else { Unit::Count };
            // An attr's frequency says nothing of what one sample stands for.
            let is_known =
                has(SampleType::PERIOD | SampleType::READ) || !attr.flags.contains(Flags::FREQ);
            is_known.then_some(Self { source: Source::Period, unit })
        };
        match asked {
            None => (DURATIONS.iter().find_map(|path| Self::of_field(fields, path)))
                .or_else(period)
                .or(Some(counting(Source::Samples))),
            Some("samples") => Some(counting(Source::Samples)),
            Some("period") => period(),
            Some("weight") if has(SampleType::WEIGHT | SampleType::WEIGHT_STRUCT) => {
                Some(counting(Source::Weight { is_struct: has(SampleType::WEIGHT_STRUCT) }))
            }
            Some(path) => Self::of_field(fields, path.strip_prefix('.').unwrap_or(path)),
        }
    }

    fn of_field(fields: &EventFields, path: &str) -> Option<Self> {
        is_number(fields.type_at(path)?)
            .then(|| Self { source: Source::Field(path.into()), unit: Unit::of_field(path) })
    }

    /// `None` if the sample lacks the field, or it is negative.
    #[inline]
    pub fn weigh(&self, sample: &ResolvedSample<'_>) -> Option<u64> {
        match &self.source {
            Source::Samples => Some(1),
            Source::Period => Some(sample.weight()),
            Source::Weight { is_struct: true } => Some((sample.weight as u32).into()),
            Source::Weight { is_struct: false } => Some(sample.weight),
            Source::Field(path) if crate::fields::is_fault(sample, path) => None,
            Source::Field(path) => sample.field(path)?.as_integer()?.try_into().ok(),
        }
    }

    /// As `--weight` names it.
    pub fn name(&self) -> String {
        match &self.source {
            Source::Samples => "samples".into(),
            Source::Period => "period".into(),
            Source::Weight { .. } => "weight".into(),
            Source::Field(path) => escaped(path),
        }
    }

    pub fn is_period(&self) -> bool {
        self.source == Source::Period
    }

    /// Whether it is something that took place over time and ended with the sample.
    pub fn is_duration(&self) -> bool {
        matches!(&self.source, Source::Field(path) if DURATIONS.contains(&&**path))
    }
}

/// Whether a field of this type can be a weight.
pub(super) fn is_number(of: &Type) -> bool {
    matches!(of.shape(), Shape::Integer { .. }) && of.size() <= 8
}
