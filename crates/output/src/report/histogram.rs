//! `--histogram`: a field's values by powers of two, for each group of samples.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use probeline_analysis::escaped;
use probeline_analysis::profile::{KeyValue, Unit};
use probeline_ctypes::payload::write_bars;

use super::Table;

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
            if super::table::percent(samples, table.totals[0].samples) < options.percent_limit {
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
            write_slots(out, &slots, field)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn write_slots(out: &mut dyn Write, slots: &BTreeMap<i128, u64>, field: &str) -> io::Result<()> {
    let mut text = Vec::new();
    let counts = slots.range(0..).map(|(&slot, &count)| (slot.cast_unsigned(), count.into()));
    let is_time = Unit::of_field(field) == Unit::Nanoseconds;
    write_bars(&mut text, counts, if is_time { "ns" } else { field });
    out.write_all(&text)?;
    for (&slot, count) in slots.range(..0) {
        let what = if slot == -1 { "a negative value" } else { "no value" };
        writeln!(out, "  and {count} with {what}")?;
    }
    Ok(())
}
