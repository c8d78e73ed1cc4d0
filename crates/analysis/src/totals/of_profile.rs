//! Totals from the stacks of a profile.

use std::borrow::Cow;

use probeline_perf_data::attr::Flags;
use probeline_perf_data::kind::misc;

use super::query::{Grouping, Measure, Query, StackPart, Statistic};
use super::table::{Cell, Table, TableBuilder};
use crate::distribution::{Distribution, Summary};
use crate::profile::{Key, KeyValue, MeasuredField, Profile, ProfileEvent, SampleKey, Stack, Unit};

/// A table for each counted event of a profile that was made with [`Query::profile`], with the
/// event's index.
pub fn tables(profile: &Profile, query: &Query) -> Vec<(usize, Table)> {
    let builder = |event: &ProfileEvent| {
        let (weight, mut query) = (event.weight.as_ref()?, Cow::Borrowed(query));
        // The number of an event's samples says little if they stand for different amounts.
        let is_sampled = event.attr.flags.contains(Flags::FREQ) || event.attr.sample_period > 1;
        let sums_weight = query.measures.is_empty()
            && (weight.is_duration() || (weight.is_period() && is_sampled));
        if sums_weight {
            query
                .to_mut()
                .measures
                .push(Measure { statistic: Statistic::Sum, field: weight.name() });
        }
        let unit = |field: &str| match field {
            MeasuredField::PERIOD => Unit::of_period(&event.attr),
            _ => Unit::of_field(field),
        };
        Some((TableBuilder::new(event.name.clone(), &query, unit), sums_weight))
    };
    let mut builders: Vec<_> = profile.events.iter().map(builder).collect();
    for (stack, total) in &profile.stacks {
        let Some((builder, sums_weight)) = &mut builders[stack.event()] else { continue };
        let key = query.keys.iter().map(|key| cell(profile, stack, &key.grouping)).collect();
        if *sums_weight {
            let (mut weights, sum) = (Distribution::default(), total.weight as i128);
            weights.add(0, Summary { count: total.samples, sum, least: 0, most: sum });
            builder.add(key, total.samples, &[weights]);
        } else {
            builder.add(key, total.samples, profile.measured.get(stack).map_or(&[], |it| it));
        }
    }
    let finished = builders.into_iter().enumerate();
    finished.filter_map(|(index, builder)| Some((index, builder?.0.finish()))).collect()
}

fn cell(profile: &Profile, stack: &Stack, grouping: &Grouping) -> Cell {
    match grouping {
        Grouping::User => Cell::Missing,
        Grouping::Stack(part) => {
            let frames = stack.chain().iter().map(|&frame| profile.frame(frame));
            let chosen = frames.filter(|frame| match part {
                StackPart::Whole => true,
                StackPart::Kernel => frame.cpumode == misc::KERNEL,
                StackPart::User => frame.cpumode != misc::KERNEL,
            });
            Cell::Stack(chosen.map(|frame| frame.label()).collect())
        }
        Grouping::Key(Key::Frame(key)) => {
            (&KeyValue::of_frame(*key, profile.frame(stack.sampled_frame()))).into()
        }
        Grouping::Key(key) => {
            let Some(index) = profile.keys.iter().position(|own| own == key) else {
                return Cell::Missing;
            };
            let value = profile.value(stack, index);
            match key {
                Key::Sample(SampleKey::Thread) => Cell::Number(value.number),
                // A thread may be named by a number.
                Key::Sample(SampleKey::Comm) => Cell::Text(value.text.clone()),
                _ => value.into(),
            }
        }
    }
}
