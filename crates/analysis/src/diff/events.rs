//! Finds the same event in several recordings, and measures its stacks in each.

use std::collections::BTreeMap;

use probeline_perf_data::attr::{Flags, SampleType, pmu, software};

use super::noise::{Change, Measurement, deviations};
use crate::profile::{Profile, ProfileEvent, Stack, Weight};

/// The profile of one recording.
pub struct Recorded {
    /// The recording's name, escaped.
    pub name: String,
    /// Its samples.
    pub profile: Profile,
}

/// An event that every recording has.
pub struct SharedEvent<'a> {
    /// Its name in the first recording.
    pub name: &'a str,
    /// What its samples weigh.
    pub weight: &'a Weight,
    /// Each recording, with the event's index in it. Those of the base come first.
    pub(super) parts: Vec<(&'a Profile, usize)>,
    bases: usize,
    deviations: f64,
}

/// Why recordings cannot be compared.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Mismatch {
    #[error(
        "the recordings have no event with samples in common; check any options that choose samples, and list a recording's events with `probeline evlist -i FILE`"
    )]
    NoEvent,
    #[error("'{0}' has one kind of weight in {1} and another in {2}; choose one with --weight")]
    Weights(String, String, String),
    #[error(
        "'{0}' was sampled at different rates in {1} and {2}, so only its periods can be compared; \
         use --weight period, or record at one rate"
    )]
    Rates(String, String, String),
}

/// The events with samples that all recordings have, and a warning about each other one. The first
/// `bases` recordings are the base.
pub fn shared_events(
    recordings: &[Recorded],
    bases: usize,
) -> Result<(Vec<SharedEvent<'_>>, Vec<String>), Mismatch> {
    let counted = |it: &Recorded| {
        let events = &it.profile.events;
        Vec::from_iter((0..events.len()).filter(|&index| events[index].weight.is_some()))
    };
    let mut unmatched: Vec<_> = recordings.iter().map(counted).collect();
    let (mut shared, mut warnings) = (Vec::new(), Vec::new());
    while let Some(first) = unmatched.iter().position(|events| !events.is_empty()) {
        let event = &recordings[first].profile.events[unmatched[first][0]];
        let (mut parts, mut lacking) = (Vec::new(), None);
        for (Recorded { name, profile }, left) in recordings.iter().zip(&mut unmatched) {
            let named = left.iter().position(|&it| profile.events[it].name == event.name);
            let alike = || left.iter().position(|&it| counts_the_same(&profile.events[it], event));
            match named.or_else(alike) {
                Some(at) => parts.push((profile, left.remove(at))),
                None => lacking = Some(name),
            }
        }
        let has_samples = parts.iter().any(|(it, index)| it.totals[*index].counted.samples > 0);
        let Some(weight) = event.weight.as_ref().filter(|_| has_samples) else { continue };
        if let Some(name) = lacking {
            warnings.push(format!("'{}' is left out, because {name} lacks it", event.name));
            continue;
        }
        for (recorded, &(profile, index)) in recordings.iter().zip(&parts) {
            check(event, &profile.events[index], [&recordings[0].name, &recorded.name])?;
            if profile.totals[index].counted.samples == 0 {
                warnings.push(format!("{} has no samples of '{}'", recorded.name, event.name));
            }
        }
        let deviations = deviations(bases, parts.len() - bases);
        shared.push(SharedEvent { name: &event.name, weight, parts, bases, deviations });
    }
    if shared.is_empty() { Err(Mismatch::NoEvent) } else { Ok((shared, warnings)) }
}

/// A name can include a rate, as in `cpu-clock/freq=99/`. Only the kernel's fixed events have the
/// same numbers on every machine.
fn counts_the_same(one: &ProfileEvent, other: &ProfileEvent) -> bool {
    let identity = |ProfileEvent { attr, .. }: &ProfileEvent| {
        (attr.pmu, attr.config, attr.flags & (Flags::EXCLUDE_USER | Flags::EXCLUDE_KERNEL))
    };
    [pmu::HARDWARE, pmu::SOFTWARE].contains(&one.attr.pmu)
        && !one.attr.is_software(software::BPF_OUTPUT)
        && identity(one) == identity(other)
}

fn check(one: &ProfileEvent, other: &ProfileEvent, names: [&String; 2]) -> Result<(), Mismatch> {
    let weight = |event: &ProfileEvent| event.weight.as_ref().map(|it| (it.name(), it.unit));
    let rate = |it: &ProfileEvent| (it.attr.flags.contains(Flags::FREQ), it.attr.sample_period);
    let mismatch = if weight(one) != weight(other) {
        Mismatch::Weights
    } else if rate(one) != rate(other) && !one.weight.as_ref().is_some_and(Weight::is_period) {
        Mismatch::Rates
    } else {
        return Ok(());
    };
    Err(mismatch(one.name.clone(), names[0].clone(), names[1].clone()))
}

/// Whether only some occurrences of the event have a sample.
fn is_sampled(ProfileEvent { attr, .. }: &ProfileEvent) -> bool {
    attr.sample_period != 1
        || attr.flags.contains(Flags::FREQ)
        || attr.sample_type.contains(SampleType::READ)
        || attr.is_clock()
}

impl SharedEvent<'_> {
    /// The number of recordings in the base, and that of the new ones.
    pub fn recordings(&self) -> [usize; 2] {
        [self.bases, self.parts.len() - self.bases]
    }

    /// Whether any recording has only some of the event's occurrences.
    pub fn is_sampled(&self) -> bool {
        self.parts.iter().any(|(profile, event)| is_sampled(&profile.events[*event]))
    }

    /// The change in some measurements, of which there is one for each recording.
    pub fn change<'m>(&self, measurements: &'m [Measurement]) -> Change<'m> {
        let (base, new) = measurements.split_at(self.bases);
        Change { base, new, deviations: self.deviations }
    }

    /// The measurements of something that has no samples. It could easily have had one.
    pub(super) fn nothing(&self) -> Vec<Measurement> {
        let of_part = |&(profile, event): &(&Profile, usize)| {
            let total = profile.totals[event].counted;
            let usual = total.weight as f64 / total.samples.max(1) as f64;
            let variance = if is_sampled(&profile.events[event]) { usual * usual } else { 0.0 };
            Measurement { variance, ..Measurement::default() }
        };
        self.parts.iter().map(of_part).collect()
    }

    /// Adds each stack, once, to every group that `groups_of` lists for it and its recording's index.
    pub fn measure<G: Ord>(
        &self,
        mut groups_of: impl FnMut(usize, &Stack, &mut Vec<G>),
    ) -> BTreeMap<G, Vec<Measurement>> {
        let (mut measured, mut groups, nothing) = (BTreeMap::new(), Vec::new(), self.nothing());
        for (recording, &(profile, event)) in self.parts.iter().enumerate() {
            let is_sampled = is_sampled(&profile.events[event]);
            let stacks = profile.stacks.iter().zip(&profile.squares);
            for ((stack, total), squares) in stacks.filter(|((it, _), _)| it.event() == event) {
                groups_of(recording, stack, &mut groups);
                groups.sort_unstable();
                groups.dedup();
                for group in groups.drain(..) {
                    let own =
                        &mut measured.entry(group).or_insert_with(|| nothing.clone())[recording];
                    own.samples += total.samples;
                    own.weight += total.weight;
                    own.variance += if is_sampled { *squares } else { 0.0 };
                }
            }
        }
        measured
    }
}
