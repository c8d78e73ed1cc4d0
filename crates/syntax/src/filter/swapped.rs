//! Compares a big-endian field by its value, in the language of the kernel, which swaps no bytes.

use probeline_perf_data::tracepoint::Field;

use crate::filter::parser::Operator;

/// Writes the comparison in the kernel's filter language. The field is unsigned, and can hold
/// `value`.
pub fn comparison(field: &Field, operator: Operator, value: u64) -> String {
    let at_least = || match value.checked_sub(1) {
        Some(less) => above(field, less),
        None => format!("{} >= 0", field.name),
    };
    match operator {
        Operator::Above => above(field, value),
        Operator::AtMost => format!("!({})", above(field, value)),
        Operator::AtLeast => at_least(),
        Operator::Below => format!("!({})", at_least()),
        _ => format!("{} {} {}", field.name, operator.symbol(), stored(field, value)),
    }
}

/// Swapping does not keep order, so this tests bit by bit. The highest bit that differs decides.
fn above(field: &Field, value: u64) -> String {
    let never = format!("{} & 0", field.name);
    (0..8 * field.size).map(|position| 1 << position).fold(never, |lower, bit| {
        let joint = if value & bit == 0 { "||" } else { "&&" };
        format!("({} & {} {joint} {lower})", field.name, stored(field, bit))
    })
}

fn stored(field: &Field, value: u64) -> u64 {
    value.swap_bytes() >> (64 - 8 * field.size)
}
