//! `--filter` on the samples of a recording.

use std::hash::BuildHasher;

use probeline_perf_data::Sample;
use probeline_perf_data::attr::{Attr, SampleType};
use probeline_perf_data::tracepoint::Machine;
use probeline_syntax::filter::{Rule, fields, payload, sample};
use rustc_hash::FxBuildHasher;

use crate::{EventList, escaped};

/// The rule that an expression means for one event, or why it has no meaning there.
pub fn parse(text: &str, attr: &Attr, event: usize, list: &EventList) -> Result<Rule, String> {
    let cgroup = |path: &str| Ok(cgroup_number(&escaped(path)));
    let own = &list.fields[event];
    let rule = match (list.tracepoint(attr), own.payload()) {
        (Some(tracepoint), _) => fields::parse(text, &tracepoint.format).map(Rule::Fields),
        (_, Some(sent)) => payload::parse(text, sent, &cgroup).map(Rule::Payload),
        _ => sample::parse(text, &cgroup).map(Rule::Terms),
    };
    let rule = rule.map_err(|error| error.message)?;
    if let Some(test) = rule.needs_kernel() {
        return Err(format!("only the kernel can judge '{test}'\nGive the filter to record."));
    }
    if own.tracepoint().is_some_and(|(_, machine)| machine != Machine::NATIVE) {
        return Err("its fields have another machine's byte order or word size".into());
    }
    if matches!(rule, Rule::Fields(_)) && !attr.sample_type.contains(SampleType::RAW) {
        return Err("its fields were not recorded".into());
    }
    // The id of a sample is also in the field that perf uses for it.
    let sampled = match attr.sample_type.contains(SampleType::ID) {
        true => attr.sample_type | SampleType::IDENTIFIER,
        false => attr.sample_type,
    };
    match rule.terms().into_iter().find(|test| !sampled.contains(test.term.word.field())) {
        Some(test) => Err(format!(
            "its samples have no '{}'\nGive the filter to record, which adds what it needs.",
            test.term.name
        )),
        None => Ok(rule),
    }
}

/// Whether a sample passes every rule. The name of its thread and the path of its cgroup are escaped.
pub fn keeps(
    rules: &[Rule],
    sample: &Sample<'_>,
    name: Option<&str>,
    cgroup: Option<&str>,
) -> bool {
    let sample = Sample { cgroup: cgroup.map_or(0, cgroup_number), ..*sample };
    rules.iter().all(|rule| rule.keeps(&sample, name.unwrap_or_default().as_bytes()))
}

/// Stands in for a cgroup's id, which a recording tells only on the way.
fn cgroup_number(path: &str) -> u64 {
    FxBuildHasher.hash_one(path.strip_prefix("/sys/fs/cgroup").unwrap_or(path).trim_matches('/'))
}
