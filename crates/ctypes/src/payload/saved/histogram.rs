//! A map as bars, one for each power of two.

use super::plain::{Column, by_key, is_cut};
use super::{MapKind, SavedMap};
use crate::payload::printer::put;
use crate::payload::text::escaped;
use crate::payload::{Field, FieldRef, Shape, Type};

const BAR_WIDTH: u128 = 40;
/// No 64-bit value reaches a later slot, so a count in one is shown by the slot's number.
const SLOTS: u128 = 64;

/// A map's values are not counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a histogram requires integer counts under integer keys, or values that hold one array of counts"
)]
pub struct NotAHistogram;

/// Where a map keeps its counts.
pub(super) enum HistogramLayout {
    /// The map is one histogram, and its keys are the slots.
    Entries(Type),
    /// Each value has a histogram in this array, beside any other fields.
    Inside { array: Field, others: Vec<Field> },
}

fn is_counts(of: &Type) -> bool {
    matches!(of.shape(), Shape::Array { element, length: 1.. } if element.is_integer())
        && !of.is_byte_array()
}

impl HistogramLayout {
    pub fn of(map: &SavedMap) -> Result<Self, NotAHistogram> {
        let value = map.value_or_integer().ok_or(NotAHistogram)?;
        if value.is_integer() {
            let has_slots = map.key_or_integer().is_some_and(|key| key.is_integer());
            return has_slots.then_some(Self::Entries(value)).ok_or(NotAHistogram);
        }
        let value = value.into_struct("counts").filter(|of| !of.has_overlap());
        let fields = value.ok_or(NotAHistogram)?.fields().to_vec();
        let (arrays, others): (Vec<_>, _) = fields.into_iter().partition(|it| is_counts(&it.of));
        let [array] = arrays.try_into().map_err(|_| NotAHistogram)?;
        Ok(Self::Inside { array, others })
    }
}

pub(super) fn write(out: &mut Vec<u8>, map: &SavedMap, counts: &HistogramLayout, unit: &str) {
    let (keys, size, start) = (Column::of_keys(map), map.value_size as usize, out.len());
    let entries = by_key(map, &keys);
    let total = |place: FieldRef, copies: &[u8]| -> i128 {
        place.of.sum(copies.chunks(size).filter_map(|copy| place.read(copy)?.as_integer()))
    };
    let (array, others) = match counts {
        HistogramLayout::Inside { array, others } => (array, others),
        HistogramLayout::Entries(count) => {
            let slots = entries.iter().filter_map(|(key, copies)| {
                let slot = keys.total(key, map.key_size)?;
                Some((slot.cast_unsigned(), total(FieldRef::whole(count), copies)))
            });
            return write_bars(out, slots, unit);
        }
    };
    let Shape::Array { element, length } = array.of.shape() else { return };
    let has_one_key = map.kind != MapKind::Hash && map.iter().count() == 1;
    for (key, copies) in entries {
        let heading = out.len();
        if !has_one_key {
            out.extend_from_slice(b" [");
            keys.write(out, key);
            out.push(b']');
        }
        // Only the CPUs that counted have set the other fields, such as a name.
        let used = copies.chunks(size).find(|copy| copy.iter().any(|&byte| byte != 0));
        for field in others {
            let place = FieldRef::whole(&field.of).field(field);
            put(out, format_args!(" {}=", escaped(&field.name)));
            if field.of.is_integer() {
                put(out, format_args!("{}", total(place, copies)));
            } else {
                let value = place.read(used.unwrap_or(&copies[..size]));
                if let Some(value) = value {
                    value.write(out);
                }
            }
            if is_cut(out, start) {
                return;
            }
        }
        if out.len() > heading {
            out.insert(heading, b' ');
            out.push(b'\n');
        }
        let slot = |slot: u32| {
            let bit_offset = u64::from(array.bit_offset) + u64::from(slot * element.size()) * 8;
            (slot.into(), total(FieldRef { of: element, bit_offset, bits: 0 }, copies))
        };
        write_bars(out, (0..*length).map(slot), unit);
        if is_cut(out, start) {
            return;
        }
    }
}

/// Prints a histogram's slots with their counts, from the first that has a count to the last.
pub fn write_bars(out: &mut Vec<u8>, slots: impl Iterator<Item = (u128, i128)>, unit: &str) {
    let mut rows: std::collections::BTreeMap<_, _> = slots.filter(|slot| slot.1 != 0).collect();
    let Some(most) = rows.values().map(|count| count.unsigned_abs()).max() else { return };
    let mut used = rows.range(..SLOTS).map(|(slot, _)| *slot);
    if let Some((first, last)) = used.next().zip(used.next_back()) {
        (first..last).for_each(|slot| _ = rows.entry(slot).or_default());
    }
    let bound = |value: u128| if unit == "ns" { duration(value) } else { value.to_string() };
    let range = |slot: u128| match slot {
        0 => format!("[{}, {})", bound(0), bound(2)),
        1..SLOTS => format!("[{}, {})", bound(1 << slot), bound(2 << slot)),
        _ => format!("slot {}", slot.cast_signed()),
    };
    let title = match unit {
        "" => "value".into(),
        "ns" => "time".into(),
        unit => escaped(unit),
    };
    let left = rows.keys().map(|&slot| range(slot).len()).fold(title.chars().count(), usize::max);
    let right = rows.values().map(|count| count.to_string().len()).fold(5, usize::max);
    put(out, format_args!("  {title:left$}  {:>right$}\n", "count"));
    for (slot, count) in rows {
        let bar = "#".repeat((count.max(0) as u128 * BAR_WIDTH).div_ceil(most) as usize);
        let line = format!("  {:left$}  {count:right$}  {bar}", range(slot));
        put(out, format_args!("{}\n", line.trim_end()));
    }
}

fn duration(nanoseconds: u128) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us")];
    match units.into_iter().find(|(scale, _)| nanoseconds >= *scale) {
        Some((scale, unit)) => format!("{:.1}{unit}", nanoseconds as f64 / scale as f64),
        None => format!("{nanoseconds}ns"),
    }
}
