//! `--histogram`: a field's values by powers of two, for each group of samples.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use probeline_analysis::escaped;
use probeline_analysis::profile::{KeyValue, Unit};
use probeline_ctypes::payload::write_bars;

use super::Table;
use crate::text::Text;

/// Writes a histogram for each distinct set of cells in each table, the fullest first.
/// The tables' last column holds the slot.
pub fn write_histograms(out: &mut dyn Write, tables: &[Table]) -> io::Result<()> {
    for table in tables {
        let options = &table.shared.options;
        let field = options.histogram.as_deref().unwrap_or_default();
        let mut groups: BTreeMap<Vec<&KeyValue>, BTreeMap<i128, u64>> = BTreeMap::new();
        for row in &table.rows {
            let mut cells: Vec<_> = table.values(row).collect();
            let slot = cells.pop().map_or(0, |cell| cell.number);
            *groups.entry(cells).or_default().entry(slot).or_default() += row.own[0].samples;
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_cached_key(|(_, slots)| Reverse(slots.values().sum::<u64>()));
        if !options.quiet {
            writeln!(out, "# {}\n# Histogram of {}", table.samples_line(), escaped(field))?;
        }
        for (cells, slots) in groups {
            let samples: u64 = slots.values().sum();
            if crate::text::percent(samples, table.totals[0].samples) < options.percent_limit {
                break;
            }
            writeln!(out)?;
            let names = table.columns.iter().zip(cells);
            let names = names.map(|((_, key), cell)| {
                format!("{} = {}", escaped(key.heading().trim()), cell.text.trim_start())
            });
            if let names @ [_, ..] = &names.collect::<Vec<_>>()[..] {
                writeln!(out, "{}:", names.join(", "))?;
            }
            let mut bars = Vec::new();
            write_slots(&mut bars, &slots, field, Unit::of_field(field));
            out.write_all(&bars)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Draws the counts by powers of two. Slot -1 has the negative values, and -2 the missing ones.
pub(crate) fn write_slots(out: &mut Vec<u8>, slots: &BTreeMap<i128, u64>, field: &str, unit: Unit) {
    let counts = slots.range(0..).map(|(&slot, &count)| (slot.cast_unsigned(), count.into()));
    write_bars(out, counts, if unit == Unit::Nanoseconds { "ns" } else { field });
    for (&slot, count) in slots.range(..0) {
        let what = if slot == -1 { "a negative value" } else { "no value" };
        out.put(format!("  and {count} with {what}\n"));
    }
}
