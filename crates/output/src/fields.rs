//! A sample's fields, where a probe's arguments can have been unreadable.

use probeline_analysis::walk::ResolvedSample;
use probeline_payload::Value;
use probeline_tracepoint::FAULTS;

/// How `script` marks an argument that could not be read.
pub const FAULT_TEXT: &str = "(fault)";

/// Whether a field is one of those that describe a probe, and none of its arguments.
pub fn describes_probe(name: &str) -> bool {
    matches!(name, "__probe_ip" | "__probe_func" | "__probe_ret_ip" | FAULTS)
}

/// Each field's name and value. An argument that could not be read has none.
pub fn all<'a>(
    sample: &ResolvedSample<'a>,
) -> impl Iterator<Item = (&'a str, Option<Value<'a>>)> + use<'a> {
    let faults = fault_bits(sample);
    let is_read = move |index| faults.checked_shr(index).is_none_or(|bits| bits & 1 == 0);
    sample
        .fields()
        .zip(0..)
        .map(move |((name, value), index)| (name, is_read(index).then_some(value)))
}

/// Whether `path` is, or is within, an argument that could not be read.
pub(crate) fn is_fault(sample: &ResolvedSample<'_>, path: &str) -> bool {
    let field = path.split('[').next();
    fault_bits(sample) != 0
        && all(sample).any(|(name, value)| Some(name) == field && value.is_none())
}

fn fault_bits(sample: &ResolvedSample<'_>) -> u64 {
    match sample.field(FAULTS) {
        Some(Value::Unsigned(bits)) => bits,
        _ => 0,
    }
}
