//! Reads the keys and rows that tallies have made.

use probeline_analysis::distribution::{Distribution, Summary};
use probeline_analysis::profile::KeyValue;
use probeline_analysis::totals::Cell;
use probeline_analysis::{FAULT_TEXT, escaped};
use probeline_bpf::code::tally::layout::{KEY_FAULTS, KEY_SLOT, KeySource, ROW_COUNT, RowWord};
use probeline_bpf::code::tally::{Measured, ValueSource};
use probeline_ctypes::payload::Type;
use probeline_ctypes::payload::text::until_nul;
use probeline_perf_data::tracepoint::{Field, FieldKind};

use super::names::Names;
use crate::event::EventTally;

/// What ends a string that the key had no room for.
const CUT_TEXT: &str = "...";
/// The last frame of a stack that it had no room for.
const CUT_STACK: &str = "[truncated]";

/// The 8 bytes at an offset, or as many as there are.
pub fn word(bytes: &[u8], offset: usize) -> u64 {
    probeline_ctypes::payload::little_endian(&bytes[offset..bytes.len().min(offset + 8)]) as u64
}

/// The slot of the histogram that a key's row is for.
pub fn slot(key: &[u8]) -> i16 {
    word(key, KEY_SLOT) as i16
}

/// The count and the values of a row, given each CPU's copy.
pub fn totals<'a>(
    planned: &EventTally,
    slot: i16,
    copies: impl Iterator<Item = &'a [u8]>,
) -> (u64, Vec<Distribution>) {
    let (mut count, mut values) = (0, vec![Distribution::default(); planned.tally.values.len()]);
    for copy in copies {
        count += word(copy, ROW_COUNT);
        for (index, measured) in planned.tally.values.iter().enumerate() {
            if let Some(summary) = summary(copy, index, measured) {
                values[index].add(if measured.has_slots { slot } else { 0 }, summary);
            }
        }
    }
    (count, values)
}

fn summary(row: &[u8], index: usize, measured: &Measured) -> Option<Summary> {
    let read = |which: RowWord| word(row, which.of(index));
    let number =
        |bits: u64| if measured.is_signed() { (bits as i64).into() } else { i128::from(bits) };
    let sign = u64::from(measured.is_signed()) << 63;
    let count = word(row, ROW_COUNT).saturating_sub(read(RowWord::Missing));
    (count > 0 && !matches!(measured.source, ValueSource::Absent)).then(|| Summary {
        count,
        sum: (number(read(RowWord::SumHigh)) << 32) + number(read(RowWord::SumLow)),
        least: number(!read(RowWord::Least) ^ sign),
        most: number(read(RowWord::Most) ^ sign),
    })
}

/// The value of each part of a key.
pub fn cells(planned: &EventTally, key: &[u8], names: &mut Names) -> Vec<Cell> {
    let faults = word(key, KEY_FAULTS) as u16;
    let parts = planned.tally.key.iter().zip(&planned.types).enumerate();
    let cells = parts.map(|(index, (part, of))| {
        let bytes = &key[part.offset..][..part.size];
        match (&part.source, of) {
            _ if faults >> index & 1 != 0 => Cell::Text(FAULT_TEXT.into()),
            (KeySource::Field(field), Some(of)) => field_cell(field, of, bytes),
            (KeySource::Field(_) | KeySource::Absent, _) => Cell::Missing,
            (KeySource::Name(_), _) => Cell::Text(escaped(until_nul(bytes))),
            (KeySource::Cgroup, _) => Cell::Text(names.cgroup(word(bytes, 0))),
            (KeySource::Function, _) => (planned.functions.get(word(bytes, 0) as usize))
                .map_or(Cell::Missing, |name| Cell::Text(escaped(name))),
            (KeySource::KernelStack, _) => stack_cell(bytes, names),
            _ => Cell::Number(word(bytes, 0).into()),
        }
    });
    cells.collect()
}

fn field_cell(field: &Field, of: &Type, bytes: &[u8]) -> Cell {
    if matches!(field.kind, FieldKind::Scalar | FieldKind::Array) {
        let value = of.read(&bytes[..field.size]);
        return value.map_or(Cell::Missing, |value| (&KeyValue::of_field(&value)).into());
    }
    match until_nul(bytes) {
        text if text.len() + 1 < bytes.len() => Cell::Text(escaped(text)),
        text => Cell::Text(escaped(text) + CUT_TEXT),
    }
}

fn stack_cell(bytes: &[u8], names: &mut Names) -> Cell {
    let addresses = bytes.chunks(8).map(|it| word(it, 0)).take_while(|&address| address != 0);
    // The function that made a call may end right before the address that the call returns to.
    let name = |(depth, address)| names.function(address - u64::from(depth > 0));
    let mut frames: Vec<_> = addresses.enumerate().map(name).collect();
    if frames.len() * 8 == bytes.len() {
        frames.push(CUT_STACK.into());
    }
    Cell::Stack(frames)
}
