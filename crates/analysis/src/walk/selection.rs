//! Which samples a command looks at, and how much of their stacks.

use std::ops::RangeInclusive;
use std::sync::Arc;

use probeline_perf_data::attr::{SampleType, software};
use probeline_perf_data::{Event, Metadata, Origin};
use probeline_syntax::filter::Rule;

use super::{TimeRanges, expression};
use crate::EventList;
use crate::foresight::Foresight;

/// The options that all reading commands share. An empty list keeps everything.
#[derive(Clone, Debug, Default)]
pub struct SampleFilter {
    /// Names or patterns of events, or lists of them with commas.
    pub events: Vec<String>,
    /// The ranges of time to keep.
    pub times: Option<TimeRanges>,
    /// The names of the threads to keep.
    pub comms: Vec<String>,
    /// The processes to keep.
    pub pids: Vec<i32>,
    /// The threads to keep.
    pub tids: Vec<i32>,
    /// The CPUs to keep.
    pub cpus: Vec<RangeInclusive<u32>>,
    /// Expressions in the language of `--filter`, all of which must hold.
    pub expressions: Vec<String>,
    /// The most addresses of a chain. Inlined functions do not count.
    pub max_stack: Option<usize>,
    /// Where inlined functions get frames of their own.
    pub inline: Inline,
    /// Whether the samples of `lock-waits` that are not about a lock are kept.
    pub keeps_idle_waits: bool,
    /// What a first pass has learned, if the recording needs one and can be read twice.
    pub foresight: Option<Arc<Foresight>>,
}

/// Where inlined functions get frames of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inline {
    /// Inlined functions never have frames.
    Never,
    /// They have frames in stacks that are unwound from a copy, as in perf.
    #[default]
    Unwound,
    /// They also have frames in the chains that the kernel walked.
    Always,
}

/// Why a selection cannot be applied to a recording.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum SampleFilterError {
    #[error("no event matches {pattern:?}; the recording has {known}")]
    NoEvent { pattern: String, known: String },
    #[error("cannot apply {option}: event '{event}' did not sample it; {advice}")]
    NotSampled { option: &'static str, event: String, advice: &'static str },
    #[error(
        "cannot filter {event}: {reason}\nThe filter applies to each event that is read, and -e chooses those."
    )]
    Expression { event: String, reason: String },
    #[error("the recording does not say when its samples begin and end; give --time in seconds")]
    NoTimeSpan,
}

/// A [`SampleFilter`], resolved against the events and times of one recording.
#[derive(Default)]
pub(super) struct ResolvedFilter {
    pub options: SampleFilter,
    /// For each event, whether it is selected.
    pub events: Vec<bool>,
    /// For each event, the rules that its samples must pass.
    pub rules: Vec<Vec<Rule>>,
    times: Option<Vec<RangeInclusive<u64>>>,
    keeps_all: bool,
}

impl SampleFilter {
    pub(super) fn keeps_cpu(&self, cpu: i32) -> bool {
        let listed = |cpu| self.cpus.iter().any(|range| range.contains(&cpu));
        self.cpus.is_empty() || u32::try_from(cpu).map_or(true, listed)
    }

    fn pick_events(&self, names: &[String]) -> Result<Vec<bool>, SampleFilterError> {
        let mut picked = vec![self.events.is_empty(); names.len()];
        for list in &self.events {
            let mut in_terms = false;
            let ends_name = |letter| {
                in_terms ^= letter == '/';
                letter == ',' && !in_terms
            };
            let is_one_name = names.contains(list);
            let patterns =
                if is_one_name { vec![&**list] } else { list.split(ends_name).collect() };
            for pattern in patterns {
                let matches = matching(pattern, names);
                if matches.is_empty() {
                    let known = names.join(", ");
                    return Err(SampleFilterError::NoEvent { pattern: pattern.into(), known });
                }
                for event in matches {
                    picked[event] = true;
                }
            }
        }
        Ok(picked)
    }
}

/// The events that a pattern names in full or, failing that, without their system, modifiers or
/// label. Exports call the second event of a name `NAME#INDEX`.
fn matching(pattern: &str, names: &[String]) -> Vec<usize> {
    if let Some(index) = (0..names.len()).find(|&at| pattern == format!("{}#{at}", names[at])) {
        return vec![index];
    }
    let glob = glob::Pattern::new(pattern);
    let fits = |name: &str| name == pattern || glob.as_ref().is_ok_and(|glob| glob.matches(name));
    let fits_part = |name: &str| {
        name.match_indices([':', '/', '@']).any(|(at, _)| fits(&name[..at]))
            || name.split_once(':').is_some_and(|(_, rest)| fits(rest))
    };
    let all =
        |test: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&at| test(&names[at])).collect();
    let in_full: Vec<usize> = all(&fits);
    if in_full.is_empty() { all(&fits_part) } else { in_full }
}

impl ResolvedFilter {
    /// It selects no event until [`Self::resolve`] has been called.
    pub fn new(options: SampleFilter) -> Self {
        Self { options, ..Self::default() }
    }

    pub fn resolve(
        &mut self,
        metadata: &Metadata,
        list: &EventList,
    ) -> Result<(), SampleFilterError> {
        let selection = &self.options;
        let events = selection.pick_events(&list.names)?;
        let by_task = selection.comms.len() + selection.pids.len() + selection.tids.len() > 0;
        let needs = [
            (selection.times.is_some(), SampleType::TIME, "--time", "record with -T"),
            (!selection.cpus.is_empty(), SampleType::CPU, "--cpu", "record with --sample-cpu"),
            (by_task, SampleType::TID, "--comms, --pid or --tid", "leave it out with --event"),
        ];
        for (_, field, option, advice) in needs.into_iter().filter(|(asked, ..)| *asked) {
            let lacking = metadata.events.iter().enumerate().position(|(index, event)| {
                events[index]
                    && !event.attr.is_software(software::DUMMY)
                    && !event.attr.sample_type.contains(field)
            });
            if let Some(event) = lacking.map(|index| list.names[index].clone()) {
                return Err(SampleFilterError::NotSampled { option, event, advice });
            }
        }
        if let Some(times) = &selection.times {
            let times = times.within(metadata.sample_times.as_ref());
            self.times = Some(times.ok_or(SampleFilterError::NoTimeSpan)?);
        }
        self.rules.clear();
        for (index, Event { attr, .. }) in metadata.events.iter().enumerate() {
            let is_filtered = events[index] && !attr.is_software(software::DUMMY);
            let texts = selection.expressions.iter().filter(|_| is_filtered);
            let rules = texts.map(|text| expression::parse(text, attr, index, list));
            self.rules.push(rules.collect::<Result<_, _>>().map_err(|reason| {
                SampleFilterError::Expression { event: list.names[index].clone(), reason }
            })?);
        }
        self.events = events;
        self.keeps_all = needs.iter().all(|(asked, ..)| !asked);
        Ok(())
    }

    #[inline]
    pub fn keeps_time_and_cpu(&self, origin: &Origin) -> bool {
        let is_within =
            |all: &Vec<RangeInclusive<u64>>| all.iter().any(|it| it.contains(&origin.time));
        self.keeps_all
            || self.times.as_ref().is_none_or(is_within) && self.options.keeps_cpu(origin.cpu)
    }

    #[inline]
    pub fn keeps_thread(&self, origin: &Origin, name: Option<&str>) -> bool {
        let SampleFilter { pids, tids, comms, .. } = &self.options;
        let allows = |ids: &[i32], id| ids.is_empty() || ids.contains(&id);
        let is_named = |comm: &String| match name {
            Some(name) => name == comm,
            None => comm.strip_prefix(':').is_some_and(|tid| tid.parse() == Ok(origin.tid)),
        };
        self.keeps_all
            || allows(pids, origin.pid)
                && allows(tids, origin.tid)
                && (comms.is_empty() || comms.iter().any(is_named))
    }
}
