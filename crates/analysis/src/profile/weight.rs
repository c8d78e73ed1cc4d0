//! How much a sample weighs, and in what unit.

use std::sync::Arc;

use probeline_perf_data::attr::{Attr, Flags, SampleType};

use super::ProfileEvent;
use crate::field_names::DURATIONS;
use crate::walk::ResolvedSample;
use crate::{EventFields, ResolvedField, escaped};

/// The fields in which the built-in programs give an amount, other than a duration, that a sample
/// stands for.
const AMOUNTS: [&str; 2] = ["leaked_bytes", "waited_ns"];
/// perf's own event of this name has the time as its period.
const OFF_CPU_EVENT: &str = "offcpu-time";

/// What the samples of one event weigh.
#[derive(Clone)]
pub struct Weight {
    source: WeightSource,
    /// What the weight counts.
    pub unit: Unit,
    /// Whether `--weight` chose it.
    pub is_chosen: bool,
}

#[derive(Clone)]
enum WeightSource {
    Samples,
    Period,
    Hardware,
    Field { name: String, field: Arc<ResolvedField> },
}

/// The unit of a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of the units")]
pub enum Unit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Bytes,
    Count,
}

impl Unit {
    /// The unit that the name of a field implies.
    pub fn of_field(path: &str) -> Self {
        let words = || path.split(['_', '.']);
        match words().next_back() {
            Some("ns" | "nsec" | "nsecs") => Self::Nanoseconds,
            Some("us" | "usec" | "usecs") => Self::Microseconds,
            Some("ms" | "msec" | "msecs") => Self::Milliseconds,
            _ if words().any(|word| word == "bytes") => Self::Bytes,
            _ => Self::Count,
        }
    }

    /// The unit of an event's periods.
    pub fn of_period(attr: &Attr) -> Self {
        if attr.is_clock() { Self::Nanoseconds } else { Self::Count }
    }

    /// The unit's name, as pprof knows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Microseconds => "microseconds",
            Self::Milliseconds => "milliseconds",
            Self::Bytes => "bytes",
            Self::Count => "count",
        }
    }

    /// The length of one unit, if it is a unit of time.
    pub fn nanoseconds(self) -> Option<u32> {
        match self {
            Self::Nanoseconds => Some(1),
            Self::Microseconds => Some(1_000),
            Self::Milliseconds => Some(1_000_000),
            Self::Bytes | Self::Count => None,
        }
    }
}

impl Weight {
    /// The weight that `--weight` asked for, or else the event's default. Returns `None` if the event
    /// lacks what was asked for.
    pub(super) fn new(event: &ProfileEvent, asked: Option<&str>) -> Option<Self> {
        let attr = &event.attr;
        let has = |flags| attr.sample_type.intersects(flags);
        let field = |name: &str| {
            let field = Arc::new(event.integer_field(name)?);
            Some((WeightSource::Field { name: name.into(), field }, Unit::of_field(name)))
        };
        let is_off_cpu = event.name == OFF_CPU_EVENT && !has(SampleType::RAW);
        let unit = if is_off_cpu { Unit::Nanoseconds } else { Unit::of_period(attr) };
        let period = (WeightSource::Period, unit);
        // An attr's frequency says nothing of what one sample stands for.
        let has_period =
            has(SampleType::PERIOD | SampleType::READ) || !attr.flags.contains(Flags::FREQ);
        let (source, unit) = match asked {
            None if let Some(own) = DURATIONS.into_iter().chain(AMOUNTS).find_map(field) => own,
            None | Some("period") if has_period => period,
            None | Some("samples") => (WeightSource::Samples, Unit::Count),
            Some("period") => return None,
            Some("weight") if has(SampleType::WEIGHT | SampleType::WEIGHT_STRUCT) => {
                (WeightSource::Hardware, Unit::Count)
            }
            Some(name) => field(name.strip_prefix('.').unwrap_or(name))?,
        };
        Some(Self { source, unit, is_chosen: asked.is_some() })
    }

    /// What a profile takes for the weight of this event, unless it is asked for another.
    pub fn usual(name: &str, attr: Attr, fields: &Arc<EventFields>) -> Option<Self> {
        Self::new(&ProfileEvent::new(name, attr, fields), None)
    }

    /// Returns `None` if the sample lacks the field, or its value is negative.
    #[inline]
    pub fn of(&self, sample: &ResolvedSample<'_>) -> Option<u64> {
        match &self.source {
            WeightSource::Samples => Some(1),
            WeightSource::Period => Some(sample.effective_period()),
            WeightSource::Hardware => Some(sample.hardware_weight()),
            WeightSource::Field { field, .. } => field.integer(sample.raw)?.try_into().ok(),
        }
    }

    /// The weight's name for `--weight`, escaped.
    pub fn name(&self) -> String {
        match &self.source {
            WeightSource::Samples => "samples".into(),
            WeightSource::Period => "period".into(),
            WeightSource::Hardware => "weight".into(),
            WeightSource::Field { name, .. } => escaped(name),
        }
    }

    /// Whether each sample weighs its period.
    pub fn is_period(&self) -> bool {
        matches!(self.source, WeightSource::Period)
    }

    /// Whether each sample weighs one of its fields.
    pub fn is_field(&self) -> bool {
        matches!(self.source, WeightSource::Field { .. })
    }

    /// Whether the weight is the length of something that ended with the sample.
    pub fn is_duration(&self) -> bool {
        let WeightSource::Field { name, .. } = &self.source else { return false };
        name.rsplit('.').next().is_some_and(|last| DURATIONS.contains(&last))
    }
}
