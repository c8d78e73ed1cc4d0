//! Aligned tables with units, each followed by its histograms.

use probeline_analysis::escaped;
use probeline_analysis::profile::Unit;
use probeline_analysis::totals::{Cell, Statistic, Table};

use super::{Figure, Keyless, Line, figure_names, lines};
use crate::report::write_slots;
use crate::text::{Text, amount, column_widths, group_digits, lined_up};

const NO_VALUE: &str = "-";

pub fn write(tables: &[Table], end: Option<&str>, groups_digits: bool) -> Vec<u8> {
    let mut out = Vec::new();
    let time = end.map(|end| format!(", until {end} s")).unwrap_or_default();
    let filled: Vec<_> = tables.iter().filter(|table| lines(table).next().is_some()).collect();
    for table in &filled {
        out.put(format!("\n {}{time}\n\n", table.event));
        write_rows(&mut out, table, groups_digits);
        write_histograms(&mut out, table);
    }
    let empty = match tables.len() - filled.len() {
        0 => return [out, b"\n".into()].concat(),
        1..=3 => {
            let empty = tables.iter().filter(|table| lines(table).next().is_none());
            Vec::from_iter(empty.map(|table| &*table.event)).join(", ")
        }
        count => format!("{count} of the {} events", tables.len()),
    };
    out.put(format!("\n {empty}{time}: no hits\n\n"));
    out
}

/// The figures come first, since a key can be long. A stack follows its row.
fn write_rows(out: &mut Vec<u8>, table: &Table, groups_digits: bool) {
    let is_stack = |key: usize| table.rows.iter().any(|row| matches!(row.key[key], Cell::Stack(_)));
    let in_line: Vec<_> = (0..table.keys.len()).filter(|&key| !is_stack(key)).collect();
    let mut headings = vec!["count".to_owned()];
    for column in &table.columns {
        let (names, field) =
            (figure_names(column.measure.statistic), escaped(&column.measure.field));
        headings.extend(names.iter().map(|name| format!("{name}({field})")));
    }
    let figures = headings.len();
    headings.extend(in_line.iter().map(|&key| escaped(&table.keys[key])));

    let lines: Vec<_> = lines(table).collect();
    let cells = |line: &Line<'_>| {
        let mut cells =
            vec![with_unit(Figure::Whole(line.count.into()), Unit::Count, groups_digits)];
        for column in &table.columns {
            let text = |it: Option<_>| {
                it.map_or(NO_VALUE.into(), |it| with_unit(it, column.unit, groups_digits))
            };
            cells.extend(line.figures(column).into_iter().map(text));
        }
        if let (Some(row), None) = (line.row, line.keyless) {
            cells.extend(in_line.iter().map(|&key| cell(&row.key[key])));
        }
        cells
    };
    let grid: Vec<_> = [headings].into_iter().chain(lines.iter().map(cells)).collect();
    let widths = column_widths(&grid);
    for (cells, line) in grid.iter().zip([None].into_iter().chain(lines.iter().map(Some))) {
        let remark = match line.and_then(|line| line.keyless) {
            Some(Keyless::Other) => "  [other keys, for which the table had no room]",
            Some(Keyless::Lost) => "  [lost]",
            Some(Keyless::Skipped) => "  [skipped by the kernel, in any task]",
            None => "",
        };
        out.put(format!("  {}{remark}\n", lined_up(cells, &widths, figures)));
        for cell in line.and_then(|line| line.row).iter().flat_map(|row| &row.key) {
            if let Cell::Stack(frames) = cell {
                frames.iter().for_each(|frame| out.put(format!("          {frame}\n")));
                out.push(b'\n');
            }
        }
    }
}

fn write_histograms(out: &mut Vec<u8>, table: &Table) {
    let Some(column) = table.column(Statistic::Hist) else { return };
    for line in lines(table) {
        let (Some(row), Some(bars)) = (line.row, line.histogram(table)) else { continue };
        let named = table
            .keys
            .iter()
            .zip(&row.key)
            .map(|(name, it)| format!("{} = {}", escaped(name), cell(it)));
        let names = Vec::from_iter(named).join(", ");
        out.put(if names.is_empty() { "\n".into() } else { format!("\n {names}:\n") });
        let slots =
            bars.into_iter().map(|(exponent, count)| (exponent.map_or(-1, i128::from), count));
        write_slots(out, &slots.collect(), &column.measure.field, column.unit);
    }
}

fn cell(cell: &Cell) -> String {
    match cell {
        Cell::Number(number) => number.to_string(),
        Cell::Text(text) => text.clone(),
        Cell::Stack(frames) => frames.join(" <- "),
        Cell::Missing => NO_VALUE.into(),
    }
}

/// A time is rounded, in the largest unit that it has one of. Every other figure is exact.
fn with_unit(figure: Figure, unit: Unit, groups_digits: bool) -> String {
    if unit.nanoseconds().is_some() {
        return match figure {
            Figure::Whole(number) => amount(number as f64, unit),
            Figure::Mean(mean) => amount(mean, unit),
        };
    }
    let number = if groups_digits { group_digits(figure.to_string()) } else { figure.to_string() };
    if unit == Unit::Bytes { number + " B" } else { number }
}
